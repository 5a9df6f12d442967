//! `eval --out` and `compare`: where a model is wrong, and which run is better.

use serde_json::Value;

use crate::{
    harness::{Sandbox, fixture, quoted},
    image::{TINY, with_photos},
    occupancy::with_streets,
    predictions::rows,
    text::{model, with_corpus},
};

/// Evaluates into the folder `out`. Returns the scores, which `--out` must not change, and the rows of the samples.
fn explained(here: &Sandbox, line: &str) -> (Value, Vec<Vec<String>>) {
    let scores = here.run(&format!("eval {line} --out out --json")).ok().json();
    for (name, plain) in here.run(&format!("eval {line} --json")).ok().json().as_object().unwrap() {
        let gap = plain.as_f64().zip(scores[name].as_f64()).map_or(0.0, |(plain, own)| (plain - own).abs());
        assert!(gap < 1e-5, "{name} is {plain} without --out, and {} with it", scores[name]);
    }
    assert_eq!(here.json("out/scores.json"), scores);
    assert!(here.text("out/report.html").contains("The samples with the highest loss"));
    let samples = rows(&here.text("out/samples.csv"))[1..].to_vec();
    assert_eq!(scores["samples"], samples.len());
    (scores, samples)
}

fn mean(rows: &[Vec<String>], value: impl Fn(&[String]) -> f64) -> f64 {
    rows.iter().map(|row| value(row)).sum::<f64>() / rows.len() as f64
}

#[track_caller]
fn assert_near(actual: f64, expected: &Value) {
    assert!((actual - expected.as_f64().unwrap()).abs() < 1e-4, "{actual} is not {expected}");
}

fn number(cell: &str) -> f64 {
    cell.parse().unwrap()
}

#[test]
fn the_rows_of_images_add_up_to_the_scores() {
    let here = with_photos(3, 3);
    here.run(&format!("train image --data photos {TINY} --max-steps 1 --optimizer sgd --no-eval --out run")).ok();
    here.write("photos/red-dots/<b>.jpg", "");
    let (scores, samples) = explained(&here, "run --data photos");
    assert_near(mean(&samples, |row| f64::from(row[1] == row[2])), &scores["accuracy"]);
    assert_near(mean(&samples, |row| number(&row[4])), &scores["loss"]);
    assert!(samples.iter().all(|row| row[0].contains(&row[1])));
    let classes = rows(&here.text("out/classes.csv"));
    assert_eq!(classes[0], ["class", "images", "precision", "recall", "f1"]);
    assert!((mean(&classes[1..], |row| number(&row[3])) - scores["accuracy"].as_f64().unwrap()).abs() < 1e-3);
    let page = here.text("out/report.html");
    assert!(page.contains("Confusion matrix") && page.contains("&lt;b&gt;.jpg"));
    assert_eq!(rows(&here.text("out/skipped.csv")).len(), 2);

    here.run("eval run --data photos --out run").exits(2).says("holds a run");
    here.write("mine/classes.csv", "keep me");
    here.run("eval run --data photos --out mine").exits(2).says("not from an evaluation");
}

#[test]
fn the_rows_of_each_kind_of_text_add_up_to_the_scores() {
    let here = with_corpus(40);
    let (corpus, model) = (here.text("corpus.txt"), model("bert"));
    let lines: Vec<&str> = corpus.lines().collect();
    let (scores, samples) = explained(&here, &format!("{model} --data corpus.txt"));
    assert!(samples.iter().map(|row| &row[0]).eq(&lines));
    let tokens = mean(&samples, |row| number(&row[2]));
    assert_near(mean(&samples, |row| number(&row[2]) * number(&row[3])) / tokens, &scores["loss"]);

    let labelled: String = (0..40).map(|at| format!("{},{}\n", lines[at], ["=one", "two", "six"][at % 3])).collect();
    here.write("labelled.csv", format!("text,label\n{labelled}"));
    let (scores, samples) = explained(&here, &format!("{model} --data labelled.csv"));
    assert_near(mean(&samples, |row| f64::from(row[1] == row[2])), &scores["accuracy"]);
    assert!(samples.iter().all(|row| number(&row[4]) == 0.0 || (row[1] == row[2]) == (number(&row[4]) < 0.0)));
    assert_eq!(rows(&here.text("out/classes.csv"))[1][..2], ["'=one", "14"]);

    here.write("pairs.csv", (0..39).map(|at| format!("{},{},{at}.5\n", lines[at], lines[at + 1])).collect::<String>());
    let (scores, samples) = explained(&here, &format!("{model} --data pairs.csv"));
    // Spearman's formula for ranks without ties.
    let squares = mean(&samples, |row| (number(&row[4]) * 39.0).powi(2));
    assert_near(1.0 - 6.0 * squares / (39.0 * 39.0 - 1.0), &scores["spearman"]);
}

#[test]
fn the_row_of_a_frame_has_its_own_scores() {
    let here = with_streets(1, 1);
    let (scores, samples) = explained(&here, &format!("{} --data streets", quoted(&fixture("occupancy-v1"))));
    assert_near(number(&samples[0][5]), &scores["iou"]);
    assert_near(1.0 - number(&samples[0][7]), &scores["miou"]);
    assert_eq!(rows(&here.text("out/classes.csv")).len(), 1 + scores["class_iou"].as_object().unwrap().len());
}

#[test]
fn a_comparison_shows_the_best_run_and_what_differs_and_knows_when_it_is_unfair() {
    let here = with_corpus(60);
    let train = |flags: &str| {
        let job = format!("text --data corpus.txt --model {} --memory 1GiB --val-fraction 0.2", model("bert"));
        here.run(&format!("train {job} {flags}")).ok()
    };
    train("--lr 1e-6 --out runs/slow");
    train("--lr 0.01 --out runs/a&b");
    let outcome = here.run("compare runs").ok();
    let table: Vec<Vec<&str>> = outcome.stdout.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(table[0], ["run", "loss", "steps", "time", "peak", "lr"]);
    let loss = format!("{:.4}", here.json("runs/a&b/summary.json")["eval"]["loss"].as_f64().unwrap());
    assert_eq!(table[1][1..4], ["*", &loss, &here.steps("runs/a&b").len().to_string()]);
    assert!(!table[2].contains(&"*") && !outcome.stderr.contains("same samples"));
    let page = here.text("comparison.html");
    assert!(page.contains("a&amp;b") && !page.contains("a&b") && page.contains("<g class=\"pen1\">"));

    train("--val-fraction 0.5 --out other");
    std::fs::remove_file(here.path("runs/slow/summary.json")).unwrap();
    let unfair = here.run("compare runs other --json --out all.html").ok();
    let unfair = unfair.says("not validated on the same samples").says("slow: it has not finished").json();
    assert_eq!(unfair["best"], Value::Array(Vec::new()));
    assert_eq!(unfair["differing_settings"], Value::from(["lr", "val_fraction"]));
    here.run("compare other corpus.txt").exits(1).says("corpus.txt");
    here.run("compare other --out other/config.toml").exits(2).says(".html");
}
