//! Models that cannot be had.

use super::with_photos;
use crate::harness::Sandbox;

const RESNET: &str = r#"{"architecture": "resnet18"}"#;

fn refused(here: &Sandbox, model: &str, words: &str) {
    here.run(&format!("train image --data photos --image-size 32 --model {model} --out run")).exits(1).says(words);
    assert!(!here.path("run/model").exists());
}

#[test]
fn missing_weights_and_other_architectures_never_give_random_weights() {
    let here = with_photos(2, 2);
    here.write("swin/config.json", r#"{"architecture": "swin_tiny_patch4_window7_224"}"#);
    refused(&here, "swin", "is not supported; choose one of timm's resnet, resnext");
    refused(&here, "scratch:resnet19", "is not supported");
    here.write("bare/config.json", RESNET);
    refused(&here, "bare", "it has no weights");
    here.write("bare/model.safetensors", b"\x02\0\0\0\0\0\0\0{}");
    refused(&here, "bare", "conv1.weight");
}

#[test]
fn a_budget_below_the_weights_is_refused_before_they_are_looked_for() {
    let here = with_photos(2, 2);
    here.write("bare/config.json", RESNET);
    here.run("train image --data photos --model bare --memory 100MiB --out run").exits(3).says("the minimum is");
}
