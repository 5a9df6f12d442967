//! The less usual settings of models, against the figures that `scripts/model_variants.py` has written.

use std::{fs, path::Path};

use lowburn_models::{
    Hardware,
    bert::{Config, Encoder},
    weights::{Source, WeightsFile},
};
use serde_json::{Value, json};

use super::{embeddings, model, with_corpus};
use crate::harness::{Sandbox, fixture};

const SETTINGS: &str = "model/sentence_bert_config.json";

fn figures() -> Value {
    serde_json::from_slice(&fs::read(fixture("variants/text.json")).unwrap()).unwrap()
}

/// A JSON merge patch: objects are merged, and null removes a key.
fn merge(content: &mut Value, patch: &Value) {
    let Some(entries) = patch.as_object() else { return content.clone_from(patch) };
    if !content.is_object() {
        *content = json!({});
    }
    for (key, value) in entries {
        match value {
            Value::Null => _ = content.as_object_mut().unwrap().remove(key),
            _ => merge(&mut content[key], value),
        }
    }
}

fn patch(here: &Sandbox, file: &str, patch: &Value) {
    if patch.is_null() {
        return fs::remove_file(here.path(file)).unwrap();
    }
    let mut content = if here.path(file).exists() { here.json(file) } else { Value::Null };
    merge(&mut content, patch);
    here.write(file, content.to_string());
}

/// A sandbox with a corpus, and the variant `name` in `model`.
fn with_variant(name: &str) -> Sandbox {
    let (here, variant) = (with_corpus(8), &figures()["variants"][name]);
    here.copy(&fixture(&format!("text/{}/model", variant["base"].as_str().unwrap())), "model");
    for (file, change) in variant["patches"].as_object().unwrap() {
        patch(&here, &format!("model/{file}"), change);
    }
    let own = fixture(&format!("variants/{name}"));
    if own.is_dir() {
        here.copy(&own, "model");
    }
    here
}

fn load(folder: &Path) -> Encoder {
    let source = Source::open(folder.to_str().unwrap(), |_| {}).unwrap();
    let encoder = Encoder::open(&source, Config::open(&source).unwrap()).unwrap();
    encoder.load(&source, 0, Hardware::cpu().device()).unwrap();
    encoder
}

/// The largest difference between an element of `expected` and that of `encoder`.
fn error(encoder: &Encoder, texts: &[String], expected: &[Vec<f32>]) -> f32 {
    let config = encoder.config();
    let differences = texts.iter().zip(expected).flat_map(|(text, expected)| {
        let tokens = encoder.tokenizer().encode(&format!("{}{text}", config.prompt()), config.max_tokens());
        let found = encoder.embed(&[&tokens.ids], Hardware::cpu().device()).unwrap();
        assert_eq!([found.len(), config.dimension()], [expected.len(); 2]);
        found.into_iter().zip(expected).map(|(found, expected)| (found - expected).abs())
    });
    differences.max_by(f32::total_cmp).unwrap()
}

#[test]
fn each_variant_embeds_as_in_sentence_transformers_before_and_after_saving() {
    let figures = figures();
    let texts: Vec<String> = serde_json::from_value(figures["texts"].clone()).unwrap();
    let mut wrong = Vec::new();
    for (name, variant) in figures["variants"].as_object().unwrap() {
        let expected: Vec<Vec<f32>> = serde_json::from_value(variant["embeddings"].clone()).unwrap();
        let here = with_variant(name);
        let encoder = load(&here.path("model"));
        fs::create_dir(here.path("saved")).unwrap();
        encoder.save(&here.path("saved")).unwrap();
        let errors = [encoder, load(&here.path("saved"))].map(|encoder| error(&encoder, &texts, &expected));
        println!("{name}: {errors:?}");
        if !errors.iter().all(|&error| error < 1e-4) {
            wrong.push(name);
        }
    }
    assert!(wrong.is_empty(), "{wrong:?}");
}

fn train(here: &Sandbox) {
    here.run("train text --data corpus.txt --model model --lr 1e-2 --max-steps 2 --no-eval --out run").ok();
}

#[test]
fn settings_for_queries_reach_the_export() {
    let here = with_variant("prompt-left-out");
    patch(&here, SETTINGS, &json!({ "query_length": 5 }));
    train(&here);
    assert_eq!(here.json("run/model/1_Pooling/config.json")["include_prompt"], false);
    assert_eq!(here.json(&format!("run/{SETTINGS}"))["query_length"], 5);
}

#[test]
fn a_model_that_cuts_its_embeddings_trains_whole_and_predicts_them_cut() {
    let here = with_variant("truncated");
    train(&here);
    here.run("predict run --data corpus.txt --out rows.npy").ok();
    assert_eq!(embeddings(&here, "rows.npy", 8).len(), 8);
    let whole = with_variant("truncated");
    patch(&whole, "model/config_sentence_transformers.json", &json!({ "truncate_dim": null }));
    train(&whole);
    assert_eq!(here.curve("run", "loss"), whole.curve("run", "loss"));
}

#[test]
fn a_dense_module_without_a_bias_gains_none_and_is_saved_in_both_formats() {
    let here = with_variant("no-bias");
    train(&here);
    assert_eq!(here.checkpoint("run", 2, "weights")["2_Dense.linear.bias"], [0.0; 16]);
    let saved = here.tensors("run/model/2_Dense/model.safetensors");
    assert!(saved.len() == 1 && saved != here.tensors("model/2_Dense/model.safetensors"));
    let mut pickle = WeightsFile::open(&here.path("run/model/2_Dense/pytorch_model.bin")).unwrap();
    assert_eq!(pickle.read("linear.weight", &[16, 16]).unwrap(), saved["linear.weight"]);
}

#[test]
fn a_setting_that_cannot_be_obeyed_is_refused_by_name() {
    let settings = [
        (json!({ "processing_kwargs": { "text": { "add_special_tokens": false } } }), "add_special_tokens to false"),
        (json!({ "model_args": { "num_hidden_layers": 1 } }), "num_hidden_layers to 1"),
        (json!({ "modality_config": { "text": { "method_output_name": "pooler_output" } } }), "pooler_output"),
        (json!({ "tokenizer_name_or_path": "other" }), "tokenizer_name_or_path"),
    ];
    for (setting, words) in settings {
        let here = with_variant("prefix-space");
        patch(&here, SETTINGS, &setting);
        here.run("predict model --data corpus.txt --out rows.npy").exits(1).says(words);
    }
}

#[test]
fn a_lost_shard_and_a_pointer_of_git_lfs_are_named() {
    let predict = |here: &Sandbox| here.run("predict model --data corpus.txt --out rows.npy").exits(1);
    let here = with_variant("shards");
    fs::remove_file(here.path("model/model-00002-of-00002.safetensors")).unwrap();
    predict(&here).says("it has no model-00002-of-00002.safetensors");

    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n";
    for (variant, file) in [
        ("pytorch-shards", "pytorch_model.bin"),
        ("pieces-albert", "spiece.model"),
        ("prefix-space", "tokenizer.json"),
        ("prefix-space", "model.safetensors"),
    ] {
        let here = with_variant(variant);
        here.write(&format!("model/{file}"), pointer);
        predict(&here).says(file).says("git lfs pull");
    }
}

#[test]
fn the_pooling_of_a_bare_transformer_is_a_guess_that_is_printed() {
    let here = with_corpus(2);
    let predict = |flags: String| here.run(&format!("predict {flags} --data corpus.txt --out rows.npy")).ok();
    predict(model("bert")).says("sentence-transformers would take --pooling mean");
    for flags in [format!("{} --pooling mean", model("bert")), model("roberta")] {
        assert!(!predict(flags).stderr.contains("pooling"));
    }
}
