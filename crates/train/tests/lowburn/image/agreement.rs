//! Agreement with timm in float64, from the figures that `scripts/image_reference.py` wrote.
//!
//! Both sides make the weights and pictures from one hash. A tensor is compared by its dot products with two vectors
//! of unit variance: the error in each is about the L2 norm of the difference.

use std::{collections::BTreeMap, fs};

use lowburn_data::pixels::Rgb;
use lowburn_models::{
    Hardware, Pass, Stage, ops,
    resnet::{Classifier, Config},
    weights::Source,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::harness::{Sandbox, Tensors, fixture};

const LOGITS: f64 = 1e-4;
const LOSS: f64 = 1e-5;
/// For ResNet-50, where PyTorch's own float32 loss is up to 1.7e-5 from these figures.
const DEEP_LOSS: f64 = 5e-5;
const STATISTICS: f64 = 1e-4;
/// A ReLU whose input rounds to the other side of zero changes every gradient before it.
const GRADIENTS: f64 = 2e-3;
/// Through 50 layers that adds up. PyTorch's own float32 gradients are up to 4e-2 from these figures.
const DEEP_GRADIENTS: f64 = 5e-2;
/// Adam's first steps are near the gradient's sign, which rounding decides where the gradient is near zero.
const ADAMW_STEPS: f64 = 3e-2;

const PICTURES: usize = 6;
const SIDE: u32 = 44;

#[derive(Deserialize)]
struct Reference {
    config: Value,
    shapes: BTreeMap<String, Vec<usize>>,
    logits: Vec<f64>,
    runs: Vec<Run>,
}

#[derive(Deserialize)]
struct Run {
    flags: String,
    losses: Vec<f64>,
    gradient_norms: Vec<f64>,
    /// For each tensor, the norm of its change over the run, and two dot products of that change.
    changes: BTreeMap<String, [f64; 3]>,
}

/// Uniform in -1 to 1.
fn noise(name: &str) -> impl Iterator<Item = f64> + use<> {
    let seed = name.bytes().fold(0u32, |seed, byte| seed.wrapping_mul(131).wrapping_add(byte.into()));
    (0u32..).map(move |index| {
        let x = index.wrapping_mul(0x9E37_79B1).wrapping_add(seed);
        let x = (x ^ (x >> 16)).wrapping_mul(0x85EB_CA6B);
        let x = (x ^ (x >> 13)).wrapping_mul(0xC2B2_AE35);
        f64::from(x ^ (x >> 16)) / 2f64.powi(31) - 1.0
    })
}

fn write_model(here: &Sandbox, reference: &Reference) -> Tensors {
    let (mut tensors, mut header, mut data) = (Tensors::new(), json!({}), Vec::<u8>::new());
    for (name, shape) in &reference.shapes {
        let (middle, spread) = match shape[..] {
            [_] if name.ends_with("weight") => (0.6, 0.3),
            [_] if name.ends_with("var") => (1.0, 0.3),
            [_] => (0.0, 0.2),
            _ => (0.0, (6.0 / shape[1..].iter().product::<usize>() as f64).sqrt()),
        };
        let values: Vec<f32> = noise(name).take(shape.iter().product()).map(|x| (middle + spread * x) as f32).collect();
        header[name] =
            json!({ "dtype": "F32", "shape": shape, "data_offsets": [data.len(), data.len() + 4 * values.len()] });
        data.extend_from_slice(bytemuck::cast_slice(&values));
        tensors.insert(name.clone(), values);
    }
    let header = header.to_string();
    here.write(
        "model/model.safetensors",
        [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &data].concat(),
    );
    here.write("model/config.json", reference.config.to_string());
    tensors
}

fn write_pictures(here: &Sandbox) -> Vec<Rgb> {
    let picture = |number: usize| {
        let mut levels = noise(&format!("picture{number}")).map(|x| (128.0 + x * (127 - 20 * number) as f64) as u8);
        let picture = Rgb::from_fn(SIDE, SIDE, |_, _| [(); 3].map(|()| levels.next().unwrap()));
        here.write(&format!("photos/{}/{number}.png", ["a", "b", "c"][number % 3]), picture.to_png());
        picture
    };
    (0..PICTURES).map(picture).collect()
}

fn logits(here: &Sandbox, pictures: &[Rgb]) -> Vec<f32> {
    let (source, cpu) = (Source::open(here.path("model").to_str().unwrap(), |_| ()).unwrap(), Hardware::cpu());
    let model = Classifier::new(Config::open(&source).unwrap());
    model.load(&source, 0, cpu.device()).unwrap();
    let stages = model.stages(pictures.iter().map(|picture| &picture.data[..]).collect(), cpu.device());
    ops::read(Stage::chain(&stages, Pass::Evaluate).pop::<2>()).unwrap()
}

#[track_caller]
fn assert_near(what: &str, ours: impl IntoIterator<Item = f64>, theirs: &[f64], tolerance: f64) {
    let ours: Vec<f64> = ours.into_iter().collect();
    let is_near = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance * b.abs().max(1.0);
    assert!(ours.len() == theirs.len() && ours.iter().zip(theirs).all(is_near), "{what}: {ours:?} against {theirs:?}");
}

fn agrees(architecture: &str, loss: f64, gradients: f64) {
    let reference = fs::read(fixture(&format!("image/{architecture}.json"))).unwrap();
    let (here, reference): (_, Reference) = (Sandbox::new(), serde_json::from_slice(&reference).unwrap());
    let (before, pictures) = (write_model(&here, &reference), write_pictures(&here));
    assert_near("logits", logits(&here, &pictures).into_iter().map(f64::from), &reference.logits, LOGITS);

    for (number, run) in reference.runs.iter().enumerate() {
        let (flags, out) = (&run.flags, format!("run{number}"));
        here.run(&format!("train image --data photos --model model --no-augment --no-eval {flags} --out {out}")).ok();
        let (by_adam, losses) = (flags.contains("adamw"), here.curve(&out, "loss"));
        assert_near(flags, [losses[0]], &run.losses[..1], loss);
        assert_near(flags, losses, &run.losses, GRADIENTS);
        assert_near(flags, [here.curve(&out, "grad_norm")[0]], &run.gradient_norms[..1], GRADIENTS);

        let after = here.tensors(&format!("{out}/model/model.safetensors"));
        assert!(after.keys().eq(run.changes.keys()));
        for (name, &[norm, first, second]) in &run.changes {
            let dot = |vector: &str| {
                let change = after[name].iter().zip(&before[name]).map(|(&a, &b)| f64::from(a) - f64::from(b));
                3f64.sqrt() * change.zip(noise(vector)).map(|(change, x)| change * x).sum::<f64>()
            };
            let error = (dot("first") - first).hypot(dot("second") - second) / 2f64.sqrt();
            let tolerance = match (by_adam, name.contains("running_")) {
                (false, true) => STATISTICS,
                (false, false) | (true, true) => gradients,
                (true, false) => ADAMW_STEPS,
            };
            assert!(error <= tolerance * norm, "{name} with {flags}: an error of {error} in a change of {norm}");
        }
    }
}

#[test]
fn resnet18_agrees_with_timm() {
    agrees("resnet18", LOSS, GRADIENTS);
}

#[test]
fn resnet50_agrees_with_timm() {
    agrees("resnet50", DEEP_LOSS, DEEP_GRADIENTS);
}
