//! The text task.

mod agreement;
mod inputs;
mod models;
mod pairs;
mod scores;
mod tuning;
mod variants;

use std::fs;

use lowburn_data::text::generate;

use crate::{
    harness::{MIB, Sandbox, fixture, quoted, real_data},
    promises::{Case, number, promises},
};

pub const TINY: &str = "--model scratch:bert-tiny";

/// A sandbox whose file `corpus.txt` has `count` sentences.
pub fn with_corpus(count: usize) -> Sandbox {
    let here = Sandbox::new();
    generate(&here.path("corpus.txt"), count, 1).unwrap();
    here
}

/// The folder of one of the tiny models that `scripts/text_reference.py` makes, as a word of a command line.
pub fn model(family: &str) -> String {
    quoted(&fixture(&format!("text/{family}/model")))
}

/// The rows of a `.npy` file of embeddings.
pub fn embeddings(here: &Sandbox, name: &str, dimension: usize) -> Vec<Vec<f32>> {
    let file = fs::read(here.path(name)).unwrap();
    let data = &file[10 + usize::from(u16::from_le_bytes([file[8], file[9]]))..];
    let values: Vec<f32> = data.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    values.chunks(dimension).map(Vec::from).collect()
}

/// `count` lines that each have more than 512 tokens.
fn long_lines(count: usize) -> String {
    (0..count).map(|line| format!("{line}{}\n", " so it goes on".repeat(200))).collect()
}

/// Dropout and noise are on. Sentences run from 3 tokens to the limit, so that a tight budget makes uneven parts.
pub struct Tsdae;

impl Case for Tsdae {
    const TASK: &str = "text";
    const SAMPLES: u64 = 14;
    const BATCH: u64 = 8;

    fn prepare(here: &Sandbox) -> String {
        generate(&here.path("corpus.txt"), 9, 1).unwrap();
        here.write("corpus.txt", here.text("corpus.txt") + "it\nso\n" + &long_lines(3));
        format!("--data corpus.txt {TINY} --split lines --min-chars 2 --max-tokens 60 --lr 1e-3")
    }

    fn spoil(here: &Sandbox) -> (u64, String) {
        here.write("corpus.txt", here.text("corpus.txt") + "x\n");
        (Self::SAMPLES, "corpus.txt".into())
    }
}

promises!(Tsdae);
#[cfg(feature = "wgpu")]
crate::gpu::checks!(Tsdae);

#[test]
fn the_built_in_example_learns_offline_and_its_model_can_be_used() {
    let here = with_corpus(30).with("HF_HUB_OFFLINE", "1");
    here.run("train text --max-steps 30").ok().says("generated data");
    let (losses, summary) = (here.curve("runs/text-1", "loss"), here.json("runs/text-1/summary.json"));
    assert!(losses[25..].iter().sum::<f64>() < 0.7 * losses[..5].iter().sum::<f64>(), "{losses:?}");
    let [before, after] = ["eval_before", "eval"].map(|key| summary[key]["loss"].as_f64().unwrap());
    let unseen = here.run("eval runs/text-1 --data corpus.txt --json").ok().json()["loss"].as_f64().unwrap();
    assert!(after < 0.7 * before && (unseen / after - 1.0).abs() < 0.1, "{before}, {after} and {unseen}");

    here.run("predict runs/text-1 --data corpus.txt --out all.npy").ok();
    assert_eq!(embeddings(&here, "all.npy", 128).len(), 30);
}

#[test]
fn memory_grows_with_neither_the_corpus_nor_the_steps() {
    let job = format!("train text --data corpus.txt --model {} --no-eval --batch-size 4", model("bert"));
    let [few, many] = [(20_000, 20), (400_000, 600)]
        .map(|(sentences, steps)| with_corpus(sentences).peak(&format!("{job} --max-steps {steps}"), "run"));
    assert!(many < few + 3 * MIB, "{few} for 1 MB and 20 steps, {many} for 20 MB and 600");
}

#[test]
fn the_plan_is_close_to_the_peak_where_activations_dominate() {
    let here = Sandbox::new();
    here.write("long.txt", long_lines(24));
    let job = format!("train text --data long.txt --split lines {TINY} --max-tokens 512 --batch-size 24 --no-eval");
    let peak = here.peak(&format!("{job} --memory 16GiB"), "run");
    let (summary, step) = (here.json("run/summary.json"), &here.steps("run")[0]);
    let planned = number(&summary["memory"]["planned_bytes"]);
    assert!(peak <= planned && peak >= planned / 5 * 3, "a peak of {peak} for a plan of {planned}");
    assert_eq!([&step["tokens"], &step["truncated"]], [24 * 511, 24]);
}

#[test]
fn the_headline_job_fits_its_budget() {
    let here = with_corpus(20);
    let job = "plan text --data corpus.txt --model scratch:bert-base --batch-size 16 --max-tokens 512 --threads 8";
    here.run(&format!("{job} --memory 3GiB")).ok();
    here.run(&format!("{job} --memory 1GiB")).exits(3).says("the minimum is");
}

#[test]
#[ignore = "needs LOWBURN_TEST_DATA"]
fn a_pretrained_model_learns_real_questions_at_its_minimum_budget() {
    let (here, data) = (Sandbox::new(), quoted(&real_data("banking77/train.csv")));
    let job = format!("text --data {data} --model sentence-transformers/all-MiniLM-L6-v2 --pooling cls --no-eval");
    let minimum = number(&here.run(&format!("plan {job} --json")).ok().json()["minimum_bytes"]);
    assert!(here.peak(&format!("train {job} --max-steps 10 --memory {minimum}B"), "run") <= minimum);
    let losses = here.curve("run", "loss");
    assert!((10.0..12.0).contains(&losses[0]) && losses[9] < losses[0] - 1.0, "{losses:?}");
}
