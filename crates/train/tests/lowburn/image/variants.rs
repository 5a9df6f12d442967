//! The configurations that timm saves, as `scripts/model_variants.py` had it write them.

use std::fs;

use lowburn_models::{resnet::Config, weights::Source};
use serde_json::Value;

use crate::harness::{Sandbox, fixture};

fn open(name: &str) -> lowburn_models::Result<Config> {
    let configs: Value = serde_json::from_slice(&fs::read(fixture("variants/timm.json")).unwrap()).unwrap();
    let here = Sandbox::new();
    here.write("model/config.json", configs[name].to_string());
    Config::open(&Source::open(here.path("model").to_str().unwrap(), |_| {})?)
}

#[test]
fn arguments_that_change_nothing_are_accepted_and_others_are_named() {
    let plain = open("plain").unwrap();
    assert_eq!((plain.class_count, plain.classes.len(), plain.image_size, plain.crop), (3, 0, 224, 0.95));
    for argument in ["global_pool", "in_chans", "output_stride"] {
        let message = open(argument).unwrap_err().to_string();
        assert!(message.contains(&format!("changes the architecture with `{argument}`")), "{message}");
    }
}

#[test]
fn class_names_are_found_in_every_form() {
    assert_eq!(open("list").unwrap().classes, ["cat", "dog", "eel"]);
    assert_eq!(open("inner").unwrap().classes, ["cat", "dog", "eel"]);
    assert_eq!(open("map").unwrap().classes, ["cat", "1", "eel"]);
}
