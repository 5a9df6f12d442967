//! Model folders that are odd or damaged. The agreement tests cover `pytorch_model.bin`, `vocab.txt` and both layouts.

use std::fs;

use serde_json::{Value, json};

use super::{embeddings, model, with_corpus};
use crate::harness::{Sandbox, fixture};

/// A sandbox with a corpus, and a copy of a tiny model in `model`.
fn with_model(family: &str) -> Sandbox {
    let here = with_corpus(4);
    here.copy(&fixture(&format!("text/{family}/model")), "model");
    here
}

fn predict(here: &Sandbox, model: &str) -> Vec<Vec<f32>> {
    here.run(&format!("predict {model} --data corpus.txt --out rows.npy")).ok();
    embeddings(here, "rows.npy", 16)
}

#[test]
fn what_is_not_supported_or_does_not_fit_is_refused_by_name() {
    let edits: [(&str, &str, Value, &str); 9] = [
        ("config.json", "/model_type", json!("modernbert"), "modernbert\" are not supported"),
        ("config.json", "/hidden_act", json!("relu"), "hidden_act"),
        ("config.json", "/num_attention_heads", json!(0), "the number of heads is 0"),
        ("config.json", "/num_attention_heads", json!(5), "do not divide"),
        ("config.json", "/vocab_size", json!(20), "only 20 rows"),
        ("config.json", "/num_hidden_layers", json!(3), "no tensor `encoder.layer.2"),
        ("modules.json", "/2/type", json!("models.LSTM"), "is a models.LSTM"),
        ("2_Dense/config.json", "/in_features", json!(7), "takes 7 values"),
        ("tokenizer.json", "/post_processor", Value::Null, "one token before each sentence"),
    ];
    for (file, key, value, words) in edits {
        let (here, file) = (with_model("xlm-roberta"), format!("model/{file}"));
        let mut content = here.json(&file);
        *content.pointer_mut(key).unwrap() = value;
        here.write(&file, content.to_string());
        here.run("train text --data corpus.txt --model model --out run").exits(1).says(words);
        assert!(!here.path("run/model").exists());
    }
}

#[test]
fn missing_files_never_give_random_weights() {
    for (file, words) in [("pytorch_model.bin", "it has no weights"), ("vocab.txt", "no tokenizer.json, vocab.txt")] {
        let here = with_model("bert");
        fs::remove_file(here.path("model").join(file)).unwrap();
        here.run("train text --data corpus.txt --model model --out run").exits(1).says(words);
    }
    with_corpus(4).run("train text --data corpus.txt --model scratch:bert-huge").exits(1).says("is not supported");
}

#[test]
fn a_model_in_the_cache_of_huggingface_hub_is_used_offline() {
    let here = with_corpus(4).with("HF_HUB_CACHE", "hub").with("HF_HUB_OFFLINE", "1");
    let (cached, names) = ("hub/models--somebody--tiny", ["config.json", "model.safetensors", "tokenizer.json"]);
    for name in names {
        here.copy(&fixture(&format!("text/roberta/model/{name}")), &format!("{cached}/snapshots/abc/{name}"));
    }
    here.write(&format!("{cached}/refs/main"), "abc");
    let files: serde_json::Map<_, _> = names.into_iter().map(|name| (name.into(), serde_json::json!({}))).collect();
    here.write(&format!("{cached}/trees/abc.json"), serde_json::json!({ "files": files }).to_string());
    here.run("predict somebody/tiny --data corpus.txt --out rows.npy").ok();
}

#[test]
fn a_later_format_is_refused() {
    let here = with_model("format-1");
    here.write(
        "model/config.json",
        here.text("model/config.json").replace("\"format_version\": 1", "\"format_version\": 2"),
    );
    here.run("predict model --data corpus.txt --out rows.npy").exits(1).says("update lowburn");
}

#[test]
fn merges_txt_stands_in_for_tokenizer_json() {
    let here = with_model("roberta");
    let (expected, pairs) = (predict(&here, "model"), &here.json("model/tokenizer.json")["model"]);
    let line = |pair: &Value| format!("{} {}\r\n", pair[0].as_str().unwrap(), pair[1].as_str().unwrap());
    let merges: String = pairs["merges"].as_array().unwrap().iter().map(line).collect();
    here.write("model/merges.txt", format!("#version: 0.2\r\n{merges}"));
    here.write("model/vocab.json", pairs["vocab"].to_string());
    fs::remove_file(here.path("model/tokenizer.json")).unwrap();
    assert!(predict(&here, "model") == expected);
}

#[test]
fn pooling_replaces_the_modules_and_a_second_run_goes_on_with_the_decoder() {
    let (here, job) = (with_corpus(16), "train text --data corpus.txt --no-eval --lr 1e-2");
    here.run(&format!("{job} --model {} --pooling cls --epochs 20 --out first", model("xlm-roberta"))).ok();
    assert_eq!(here.json("first/model/modules.json").as_array().unwrap().len(), 2);
    assert_eq!(here.json("first/model/1_Pooling/config.json")["pooling_mode_cls_token"], true);

    here.run(&format!("{job} --model first --out second")).ok();
    let (first, second) = (here.curve("first", "loss"), here.curve("second", "loss"));
    assert!(second[0] < first[19] + 0.1 && first[19] < first[0] - 1.0, "{first:?}, then {second:?}");
}
