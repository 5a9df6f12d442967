//! `--lora` and `--freeze` on an encoder.

use super::{Tsdae, model, with_corpus};
use crate::{
    harness::{Sandbox, assert_same_tensors},
    promises::{Case, PLAIN_SGD, number, promises},
};

/// The decoder shares the adapted layers, and the frozen vocabulary.
struct Lora;

impl Case for Lora {
    const TASK: &str = Tsdae::TASK;
    const SAMPLES: u64 = Tsdae::SAMPLES;
    const BATCH: u64 = Tsdae::BATCH;

    fn prepare(here: &Sandbox) -> String {
        Tsdae::prepare(here) + " --lora 4 --freeze 1"
    }

    fn spoil(here: &Sandbox) -> (u64, String) {
        Tsdae::spoil(here)
    }
}

promises!(Lora: the_budget_holds the_budget_never_changes_the_result no_work_is_lost);

#[test]
fn a_vocabulary_of_many_blocks_is_streamed_from_its_file_with_the_same_result() {
    let here = with_corpus(8);
    here.run("train text --data corpus.txt --model scratch:bert-tiny --max-steps 1 --no-eval --out small").ok();
    let mut config = here.json("small/model/config.json");
    let (words, width) = (100_000, number(&config["hidden_size"]) as usize);
    config["vocab_size"] = words.into();
    here.write("small/model/config.json", config.to_string());
    std::fs::remove_file(here.path("small/model/tsdae_decoder.safetensors")).unwrap();
    let (mut params, cpu) = (lowburn_models::Params::default(), lowburn_models::Hardware::cpu());
    let file = lowburn_models::weights::WeightsFile::open(&here.path("small/model/model.safetensors")).unwrap();
    for name in here.tensors("small/model/model.safetensors").keys() {
        let shape = if name.contains("word_embeddings") { &[words, width] } else { file.shape(name).unwrap() };
        params.weight(name, shape, lowburn_models::Init::Normal(0.3));
    }
    drop(file);
    params.initialise(0, cpu.device());
    lowburn_models::weights::save(&here.path("small/model/model.safetensors"), params.iter()).unwrap();

    let job =
        format!("text --data corpus.txt --model small --lora 2 {PLAIN_SGD} --max-tokens 12 --max-steps 2 --no-eval");
    let minimum = number(&here.run(&format!("plan {job} --json")).ok().json()["minimum_bytes"]);
    here.run(&format!("train {job} --out ample")).ok();
    assert!(here.peak(&format!("train {job} --memory {minimum}B"), "tight") <= minimum);
    assert!(number(&here.json("tight/summary.json")["plan"]["streamed_bytes"]) as usize >= 4 * words * width);
    assert_same_tensors(&here.checkpoint("tight", 2, "optimizer"), &here.checkpoint("ample", 2, "optimizer"));
}

#[test]
fn an_encoder_without_a_head_cannot_be_frozen_whole() {
    let here = with_corpus(8);
    here.run(&format!("train text --data corpus.txt --model {} --freeze all", model("bert")))
        .exits(2)
        .says("nothing to train");
}
