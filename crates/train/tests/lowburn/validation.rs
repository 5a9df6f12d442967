//! Which samples are held out, and which model validation picks.

use std::{collections::BTreeSet, fs};

use serde_json::Value;

use crate::{
    harness::{Sandbox, fixture, quoted},
    image::with_photos,
    occupancy::{self, with_streets},
    text::{model, with_corpus},
};

const IMAGE: &str = "train image --data photos --image-size 8 --optimizer sgd --max-steps 1";

fn text_job() -> String {
    format!("train text --data corpus.txt --model {} --batch-size 8", model("bert"))
}

/// One column of a run's `held-out.csv`.
fn held_out(here: &Sandbox, run: &str, column: usize) -> BTreeSet<String> {
    let mut table = csv::Reader::from_path(here.path(&format!("{run}/held-out.csv"))).unwrap();
    assert_eq!(&table.headers().unwrap()[0], "source");
    let rows: Vec<String> = table.records().map(|row| row.unwrap()[column].to_owned()).collect();
    assert_eq!(here.json(&format!("{run}/summary.json"))["eval"]["samples"], rows.len());
    rows.into_iter().collect()
}

#[test]
fn going_on_with_more_photos_scores_none_that_was_trained_on() {
    let here = with_photos(2, 10);
    here.run(&format!("{IMAGE} --model scratch:resnet18 --val-fraction 0.3 --val-seed 5 --lr 0 --out first")).ok();
    let (before, summary) = (held_out(&here, "first", 0), here.json("first/summary.json"));
    // Random weights are scored, but are nothing to keep.
    assert!(summary["eval_before"]["accuracy"].is_number() && summary["model_step"] == 1, "{summary}");

    lowburn_data::image::generate(&here.path("more"), 2, 3, 40, 2).unwrap();
    let more = here.run(&format!("{IMAGE} --data more --model first --seed 9 --batch-norm frozen --lr 0 --out second"));
    let more = more.ok().says("did not improve the accuracy");
    assert!(!more.stderr.contains("did not hold out") && more.stdout.contains("Kept the starting model"));
    let after = held_out(&here, "second", 0);
    assert_eq!(after.into_iter().filter(|source| source.starts_with("photos")).collect::<BTreeSet<_>>(), before);

    let plan = IMAGE.replace("train", "plan").replace("--max-steps 1", "--model first");
    here.run(&format!("{plan} --val-fraction 0.5")).ok().says("first did not hold out the same samples");
}

#[test]
fn held_out_sentences_are_listed_by_their_line_and_stay_held_out() {
    let (here, line) = (with_corpus(60), text_job() + " --max-steps 1 --val-fraction 0.2");
    here.run(&format!("{line} --out first")).ok();
    let (corpus, before) = (here.text("corpus.txt"), held_out(&here, "first", 1));
    let listed = (1..).zip(corpus.lines()).filter(|(_, text)| before.contains(*text));
    let sources: BTreeSet<_> = listed.map(|(number, _)| format!("corpus.txt, line {number}")).collect();
    let name = |source: String| source[source.find("corpus.txt").unwrap()..].to_owned();
    assert_eq!(held_out(&here, "first", 0).into_iter().map(name).collect::<BTreeSet<_>>(), sources);

    here.write("corpus.txt", format!("A new first sentence.\n{corpus}{corpus}"));
    here.run(&format!("{line} --seed 3 --out second")).ok();
    assert_eq!(&held_out(&here, "second", 1) - &["A new first sentence.".into()].into(), before);
}

/// The fixtures are what release 0.1 left of two runs that were killed before their first checkpoint.
#[test]
fn runs_of_the_first_release_resume_with_their_own_split() {
    let here = Sandbox::new();
    lowburn_data::nuscenes::generate(&here.path("streets"), 4, 2, 0).unwrap();
    here.copy(&fixture("format-1-splits"), ".");
    let pictures = ["dark/1.png", "dark/2.png", "light/1.png", "light/2.png"];
    let frames = ["street-0001", "street-0001", "street-0002", "street-0002"];
    for (task, expected) in [("image", pictures), ("occupancy", frames)] {
        here.run(&format!("train {task} --resume --out {task}")).ok();
        let sources = held_out(&here, task, 0);
        let is_expected = |(source, part): (&String, &str)| source.replace('\\', "/").contains(part);
        assert!(sources.len() == expected.len() && sources.iter().zip(expected).all(is_expected), "{sources:?}");
    }
}

#[test]
fn a_run_that_only_does_harm_hands_back_the_starting_model_and_says_so() {
    let here = with_corpus(24);
    here.run(&format!("{} --val corpus.txt --epochs 10 --lr 3e-3 --out good", text_job())).ok();
    assert!(!here.path("good/model-last").exists() && here.json("good/summary.json")["model_note"].is_null());

    let line = format!("{} --model good --val corpus.txt --epochs 50 --lr 1 --patience 2 --out run", text_job());
    let outcome = here.run(&line).ok().says("training made the model worse").says("model/ holds the starting model");
    for words in ["Stopped early", "Kept the starting model", "model-last"] {
        assert!(outcome.stdout.contains(words), "{}", outcome.stdout);
    }
    let summary = here.json("run/summary.json");
    let flags = ["finished", "stopped_early", "kept_start"].map(|key| summary[key].as_bool());
    assert_eq!((flags, &summary["steps"], &summary["model_step"]), ([Some(true); 3], &6.into(), &0.into()));
    assert!(summary["eval"] == summary["eval_before"] && summary["last_model"] == "model-last");
    assert!(here.text("run/report.html").contains("holds the starting model"));
    let score = |model: &str| -> Value {
        here.run(&format!("eval {model} --data corpus.txt --batch-size 8 --max-tokens 112 --json")).ok().json()
    };
    assert_eq!(score("run/model-last"), summary["eval_last"]);

    // The checkpoint's own weights are the last ones, so this model comes from its copy.
    fs::remove_dir_all(here.path("run/model")).unwrap();
    here.run("train text --resume --out run").ok().says("Wrote model/ again");
    assert!(here.tensors("run/model/model.safetensors") == here.tensors("good/model/model.safetensors"));
    assert_eq!(here.steps("run").len(), 6);
    here.run("train text --resume --out run --patience 3").ok();
    assert_eq!(here.steps("run").len(), 9);
}

#[test]
fn a_whole_occupancy_model_competes_and_a_score_that_only_ties_wears_out_the_patience() {
    let here = with_streets(2, 1);
    let line = "train occupancy --data streets --val-scenes street-0002 --epochs 9 --lr 0 --patience 2";
    here.run(&format!("{line} --model {} --out trained", quoted(&fixture("occupancy-v1")))).ok();
    here.run(&format!("{line} {} --out random", occupancy::TINY)).ok();
    let outcome = |run| ["steps", "model_step"].map(|key| here.json(&format!("{run}/summary.json"))[key].clone());
    assert_eq!([outcome("trained"), outcome("random")], [[2, 0], [3, 3]]);
    here.run("train occupancy --data streets --model random --no-eval --max-steps 1 --patience 2")
        .ok()
        .says("does nothing");
}
