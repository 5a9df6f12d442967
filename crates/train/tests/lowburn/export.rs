//! `lowburn export`, held against ONNX Runtime.

use std::{
    env,
    io::Write,
    path::Path,
    process::{Command, Stdio},
};

use lowburn_models::{
    bert::{Config, Encoder},
    weights::Source,
};
use serde_json::{Value, json};

use crate::{
    harness::{Sandbox, fixture, quoted},
    image::agreement::{Reference, SIDE, write_model, write_pictures},
    text::embeddings,
};

const BACKBONES: [&str; 12] = [
    "vit",
    "deit",
    "dinov2",
    "convnext",
    "convnextv2",
    "efficientnet",
    "mobilenet",
    "resnext",
    "resnet18",
    "transformers-vit",
    "transformers-dinov2",
    "transformers-resnet",
];
const SENTENCES: [&str; 3] =
    ["the captain mends the small net near the shore and reads a letter in the library", "yes", "a net"];

/// What `scripts/onnx_run.py` makes of `jobs`.
fn in_onnx_runtime(jobs: &[Value]) -> Vec<Value> {
    let python = env::var_os("LOWBURN_ONNX_PYTHON").expect("LOWBURN_ONNX_PYTHON names a Python with onnxruntime");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/onnx_run.py");
    let mut child = Command::new(python).arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(json!(jobs).to_string().as_bytes()).unwrap();
    serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap()
}

fn numbers(list: &Value) -> Vec<f64> {
    serde_json::from_value(list.clone()).unwrap()
}

#[test]
#[ignore = "needs LOWBURN_TEST_DATA"]
fn every_backbone_gives_the_probabilities_of_predict() {
    let here = Sandbox::new();
    let pictures = write_pictures(&here);
    let (mean, deviation) = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
    let level =
        |picture: usize, c: usize, x, y| (f64::from(pictures[picture].pixel(x, y)[c]) / 255.0 - mean[c]) / deviation[c];
    let plane =
        |picture, c| (0..SIDE).map(|y| (0..SIDE).map(|x| level(picture, c, x, y)).collect()).collect::<Vec<Vec<_>>>();
    let (mut jobs, mut tables) = (Vec::new(), Vec::new());
    for (name, count) in BACKBONES.into_iter().zip([1, 3].into_iter().cycle()) {
        write_model(&here, &Reference::of(name));
        let still = format!("--image-size {SIDE} --lr 0 --batch-norm frozen --max-steps 1 --no-eval");
        here.run(&format!("train image --data photos --model model {still} --out {name}")).ok();
        here.run(&format!("export {name} --out {name}.onnx")).ok();
        let pixels: Vec<_> = (0..count).map(|picture| [0, 1, 2].map(|c| plane(picture, c))).collect();
        jobs.push(json!({ "model": here.path(&format!("{name}.onnx")), "inputs": { "pixel_values": pixels } }));
        tables
            .push(here.run(&format!("predict {name} --data photos/a/0.png photos/b/1.png photos/c/2.png")).ok().stdout);
    }
    for ((name, found), table) in BACKBONES.iter().zip(in_onnx_runtime(&jobs)).zip(tables) {
        assert_eq!(found["labels"], r#"["a","b","c"]"#);
        assert!(found["preprocessing"].as_str().unwrap().contains(r#""size":44"#));
        for (logits, row) in numbers(&found["logits"]).chunks(3).zip(table.lines().skip(1)) {
            let [_, label, confidence] = row.split(',').collect::<Vec<_>>()[..] else { panic!("{row}") };
            let own = logits["abc".find(label).unwrap()];
            let probability = logits.iter().map(|logit| (logit - own).exp()).sum::<f64>().recip();
            assert!((probability - confidence.parse::<f64>().unwrap()).abs() < 1e-4, "{name}: {logits:?} for {row}");
        }
    }
}

#[test]
#[ignore = "needs LOWBURN_TEST_DATA"]
fn every_encoder_and_pooling_gives_the_embeddings_of_predict_however_it_is_padded() {
    let here = Sandbox::new();
    here.write("lines.txt", SENTENCES.join("\n"));
    let families = ["bert", "roberta", "xlm-roberta", "distilbert", "mpnet"].map(|family| (family, None));
    let poolings =
        ["cls", "mean", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"].map(|mode| ("mpnet", Some(mode)));
    let (mut jobs, mut expected) = (Vec::new(), Vec::new());
    for (number, (family, pooling)) in families.into_iter().chain(poolings).enumerate() {
        let name = format!("model{number}");
        here.copy(&fixture(&format!("text/{family}/model")), &name);
        pooling.into_iter().for_each(|mode| {
            here.write(&format!("{name}/1_Pooling/config.json"), json!({ "pooling_mode": mode }).to_string())
        });
        here.run(&format!("export {name} --out {name}.onnx")).ok();
        here.run(&format!("predict {name} --data lines.txt --out found.npy")).ok();
        expected.push(embeddings(&here, "found.npy", 1).concat());

        let source = Source::open(here.path(&name).to_str().unwrap(), |_| {}).unwrap();
        let encoder = Encoder::open(&source, Config::open(&source).unwrap()).unwrap();
        let encode = |text| {
            encoder
                .tokenizer()
                .encode(&format!("{}{text}", encoder.config().prompt()), encoder.config().max_tokens())
                .ids
        };
        let ids = SENTENCES.map(encode);
        let padded = |row: usize, values: Vec<u32>| {
            let padding = vec![0; ids[0].len() - values.len()];
            if row == 1 { [padding, values] } else { [values, padding] }.concat()
        };
        let inputs = json!({
            "input_ids": ([0, 1, 2].map(|row| padded(row, ids[row].clone()))),
            "attention_mask": ([0, 1, 2].map(|row| padded(row, vec![1; ids[row].len()]))),
        });
        jobs.push(json!({ "model": here.path(&format!("{name}.onnx")), "inputs": inputs }));
    }
    for (number, (found, expected)) in in_onnx_runtime(&jobs).iter().zip(expected).enumerate() {
        let found = numbers(&found["sentence_embedding"]);
        let is_near = found.iter().zip(&expected).all(|(found, &expected)| (found - f64::from(expected)).abs() < 1e-4);
        assert!(is_near && found.len() == expected.len(), "model {number}: {found:?} for {expected:?}");
    }
}

#[test]
fn what_cannot_be_exported_leaves_no_file() {
    let here = Sandbox::new();
    here.run(&format!("export {} --out grid.onnx", quoted(&fixture("occupancy-v1")))).exits(1).says("no ONNX form");
    here.run("export scratch:resnet18 --out model.safetensors").exits(2).says("end it in .onnx");
    here.write("bare/config.json", r#"{"architecture": "resnet18"}"#);
    here.run("export bare --out bare.onnx").exits(1).says("it has no weights");
    here.copy(&fixture("text/mpnet/model"), "prompted");
    here.write("prompted/1_Pooling/config.json", r#"{"pooling_mode": "mean", "include_prompt": false}"#);
    here.write("prompted/config_sentence_transformers.json", r#"{"prompts": {"query": "query: "}}"#);
    here.run("export prompted --out prompted.onnx").exits(1).says("leaves prompts out of its pooling");
    assert_eq!(here.names("."), ["bare", "prompted"]);
}
