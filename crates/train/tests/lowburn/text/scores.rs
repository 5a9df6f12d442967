//! The three kinds of validation data.

use super::{embeddings, model, with_corpus};
use crate::harness::Sandbox;

fn cosine(a: &[f32], b: &[f32]) -> f32 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()
}

/// The lines of a corpus of `count`, and what the tiny RoBERTa makes of them.
fn embedded(count: usize) -> (Sandbox, Vec<String>, Vec<Vec<f32>>) {
    let here = with_corpus(count);
    here.run(&format!("predict {} --data corpus.txt --out rows.npy", model("roberta"))).ok();
    let (lines, rows) =
        (here.text("corpus.txt").lines().map(String::from).collect(), embeddings(&here, "rows.npy", 16));
    (here, lines, rows)
}

#[test]
fn pairs_get_spearman_before_and_after_and_a_warning_when_it_falls() {
    // The scores rise with the model's own cosines, though not in a line, so training can only do harm.
    let (here, lines, rows) = embedded(60);
    let pair = |at: usize| {
        format!("{},{},{}\n", lines[at], lines[at + 1], (50.0 * cosine(&rows[at], &rows[at + 1]) - 45.0).exp())
    };
    here.write("pairs.csv", (0..59).map(pair).collect::<String>());
    let job = format!("train text --data corpus.txt --val pairs.csv --model {} --lr 0.05 --out run", model("roberta"));
    here.run(&job).ok().says("Before training: spearman 1.0000").says("training made the model worse");
    let plan =
        format!("plan text --data pairs.csv --column 1 --min-chars 40 --val pairs.csv --model {}", model("roberta"));
    here.run(&plan).ok().says("59 scored pairs");

    let summary = here.json("run/summary.json");
    assert!(summary["eval_before"]["pearson"].as_f64().unwrap() < 0.99 && summary["samples_seen"] == 60);
    assert!(summary["kept_start"] == true && summary["eval_last"]["spearman"].as_f64().unwrap() < 0.99);
    assert_eq!(here.run("eval run --data pairs.csv --json").ok().json(), summary["eval"]);
}

#[test]
fn labelled_sentences_get_the_accuracy_of_their_nearest_other() {
    let (here, lines, rows) = embedded(120);
    let label = |at: usize| lines[at].contains("the small") || lines[at].contains(" at ");
    let row = |at: usize| format!("{},{}\n", lines[at], if label(at) { "one" } else { "other" });
    here.write("labelled.csv", "text,label\n".to_owned() + &(0..120).map(row).collect::<String>());
    let nearest = |at: usize| {
        let others = (0..120).filter(|&other| other != at);
        others.max_by(|&a, &b| cosine(&rows[at], &rows[a]).total_cmp(&cosine(&rows[at], &rows[b]))).unwrap()
    };
    let right = (0..120).filter(|&at| label(nearest(at)) == label(at)).count();
    let scores = here.run(&format!("eval {} --data labelled.csv --json", model("roberta"))).ok().json();
    assert!(right < 120 && scores["accuracy"] == right as f64 / 120.0, "{scores} for {right} of 120");
}

#[test]
fn validation_far_larger_than_the_training_data_stays_inside_the_minimum() {
    let here = with_corpus(50);
    let row = |at: usize| format!("the {} net,{}\n", ["small", "teacher", "shore"][at % 3], at % 3);
    here.write("labelled.csv", "text,label\n".to_owned() + &(0..6000).map(row).collect::<String>());
    let job = format!("text --data corpus.txt --val labelled.csv --model {}", model("bert"));
    let minimum = here.run(&format!("plan {job} --json")).ok().json()["minimum_bytes"].as_u64().unwrap();
    assert!(here.peak(&format!("train {job} --memory {minimum}B"), "run") <= minimum);
    assert_eq!(here.json("run/summary.json")["eval"], serde_json::json!({ "accuracy": 1.0, "samples": 6000 }));
}

#[test]
fn the_loss_of_a_model_without_a_decoder_comes_with_a_warning() {
    with_corpus(5).run(&format!("eval {} --data corpus.txt", model("mpnet"))).ok().says("no trained decoder");
}
