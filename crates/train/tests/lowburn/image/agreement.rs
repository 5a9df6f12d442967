//! Agreement with timm and transformers in float64, from the figures that `scripts/image_reference.py` and
//! `scripts/backbone_reference.py` wrote.
//!
//! Both sides make the weights and pictures from one hash. A tensor is compared by its dot products with two vectors
//! of unit variance: the error in each is about the L2 norm of the difference.

use std::{collections::BTreeMap, fs};

use lowburn_data::pixels::Rgb;
use lowburn_models::{
    Hardware, Pass, Stage, ops,
    vision::{Classifier, Config},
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
pub const SIDE: u32 = 44;
/// The bound of the second promise, for models that have no kink or few.
const SMOOTH: f64 = 1e-4;

#[derive(Deserialize)]
pub struct Reference {
    config: Value,
    processor: Option<Value>,
    shapes: BTreeMap<String, Vec<usize>>,
    logits: Vec<f64>,
    runs: Vec<Run>,
}

#[derive(Deserialize)]
struct Run {
    flags: String,
    /// Those of the pictures, unless their folders say.
    labels: Option<Vec<String>>,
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

impl Reference {
    pub fn of(name: &str) -> Self {
        serde_json::from_slice(&fs::read(fixture(&format!("image/{name}.json"))).unwrap()).unwrap()
    }
}

/// Into the folder `model`.
pub fn write_model(here: &Sandbox, reference: &Reference) -> Tensors {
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
    reference.processor.iter().for_each(|json| here.write("model/preprocessor_config.json", json.to_string()));
    tensors
}

pub fn write_pictures(here: &Sandbox) -> Vec<Rgb> {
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
    let mut config = Config::open(&source).unwrap();
    config.image_size = SIDE as usize;
    let model = Classifier::new(config);
    model.load(&source, 0, cpu.device()).unwrap();
    let stages = model.stages(pictures.iter().map(|picture| &picture.data[..]).collect(), &[], cpu.device());
    ops::read(Stage::chain(&stages, Pass::Evaluate).pop::<2>()).unwrap()
}

#[track_caller]
fn assert_near(what: &str, ours: impl IntoIterator<Item = f64>, theirs: &[f64], tolerance: f64) {
    let ours: Vec<f64> = ours.into_iter().collect();
    let is_near = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance * b.abs().max(1.0);
    assert!(ours.len() == theirs.len() && ours.iter().zip(theirs).all(is_near), "{what}: {ours:?} against {theirs:?}");
}

fn agrees(architecture: &str, loss: f64, gradients: f64) {
    agrees_on("cpu", architecture, loss, gradients);
}

fn agrees_on(device: &str, architecture: &str, loss: f64, gradients: f64) {
    let (here, reference) = (Sandbox::new(), Reference::of(architecture));
    let (before, pictures) = (write_model(&here, &reference), write_pictures(&here));
    assert_near("logits", logits(&here, &pictures).into_iter().map(f64::from), &reference.logits, LOGITS);

    for (number, run) in reference.runs.iter().enumerate() {
        let (flags, out) = (&run.flags, format!("run{number}"));
        let row = |(number, label)| format!("photos/{}/{number}.png,{label}\n", ["a", "b", "c"][number % 3]);
        here.write(
            "labels.csv",
            "file,label\n".to_owned() + &run.labels.iter().flatten().enumerate().map(row).collect::<String>(),
        );
        let data = if run.labels.is_some() { "labels.csv" } else { "photos" };
        here.run(&format!(
            "train image --data {data} --model model --image-size {SIDE} --no-augment --no-eval {flags} --device {device} --out {out}"
        ))
        .ok();
        let (by_adam, losses) = (flags.contains("adamw"), here.curve(&out, "loss"));
        assert_near(flags, [losses[0]], &run.losses[..1], loss);
        assert_near(flags, losses, &run.losses, GRADIENTS);
        assert_near(flags, [here.curve(&out, "grad_norm")[0]], &run.gradient_norms[..1], GRADIENTS);

        let after = here.tensors(&format!("{out}/model/model.safetensors"));
        assert!(after.keys().eq(run.changes.keys()));
        let whole = run.changes.values().map(|[norm, ..]| norm * norm).sum::<f64>().sqrt();
        for (name, &[norm, first, second]) in &run.changes {
            let dot = |vector: &str| {
                // Positions that were resized are taken whole.
                let before = if before[name].len() == after[name].len() { &before[name][..] } else { &[] };
                let change = after[name]
                    .iter()
                    .zip(before.iter().chain(std::iter::repeat(&0.0)))
                    .map(|(&a, &b)| f64::from(a) - f64::from(b));
                3f64.sqrt() * change.zip(noise(vector)).map(|(change, x)| change * x).sum::<f64>()
            };
            let error = (dot("first") - first).hypot(dot("second") - second) / 2f64.sqrt();
            let tolerance = match (by_adam, name.contains("running_")) {
                (false, true) => STATISTICS,
                (false, false) | (true, true) => gradients,
                (true, false) => ADAMW_STEPS,
            };
            // Some gradients are zero but for rounding, such as that of a bias before a norm.
            assert!(
                error <= tolerance * norm + 1e-6 * whole,
                "{name} with {flags}: an error of {error} in a change of {norm}"
            );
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

#[test]
fn transformers_agree_with_timm_under_each_flag_of_the_recipe_and_at_other_sizes() {
    ["vit", "deit", "dinov2"].into_iter().for_each(|name| agrees(name, LOSS, SMOOTH));
}

#[test]
fn both_convnexts_agree_with_timm() {
    ["convnext", "convnextv2"].into_iter().for_each(|name| agrees(name, LOSS, SMOOTH));
}

#[test]
fn efficientnet_mobilenet_and_resnext_agree_with_timm() {
    ["efficientnet", "mobilenet", "resnext"].into_iter().for_each(|name| agrees(name, LOSS, SMOOTH));
}

#[test]
fn the_folders_of_transformers_agree_with_it() {
    ["vit", "dinov2", "resnet"].into_iter().for_each(|name| agrees(&format!("transformers-{name}"), LOSS, SMOOTH));
}

#[test]
#[cfg(feature = "wgpu")]
fn each_family_agrees_on_the_gpu_too() {
    ["deit", "convnext", "mobilenet", "resnext"].into_iter().for_each(|name| agrees_on("wgpu", name, LOSS, SMOOTH));
}
