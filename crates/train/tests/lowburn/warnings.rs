//! Flags that do nothing, scores that mislead, and what `check` and a quick trial show.

use std::fs;

use crate::{
    harness::{Outcome, Sandbox},
    image::{TINY, with_photos},
    occupancy::{self, with_streets},
    text::{model, with_corpus},
};

#[test]
fn a_command_shows_only_the_flags_that_it_uses_and_warns_of_the_others() {
    let here = with_corpus(20);
    for (command, shown, hidden) in [
        ("check text", "--split", "--epochs"),
        ("check image", "--val ", "--batch-norm"),
        ("plan text", "--time", "lowburn train"),
        ("eval", "--noise", "--no-augment"),
        ("predict", "--top-k", "--gaussians"),
    ] {
        let help = Outcome::new(command, here.command(&[], command).arg("--help").output().unwrap()).ok().stdout;
        assert!(help.contains(shown) && !help.contains(hidden), "{help}");
    }
    let model = model("bert");
    here.run("check text --data corpus.txt --lr 1 --max-tokens 9").ok().says("check does not use --lr, --max-tokens");
    here.run(&format!("predict {model} --data corpus.txt --dropout 0.5")).ok().says("predict does not use --dropout");
    let plan = |flags: &str| here.run(&format!("plan text --data corpus.txt --model {model} {flags}")).ok();
    plan("--val corpus.txt --val-fraction 0.5").says("--val-fraction has no effect beside --val");
    let said = plan("--val-fraction 0.5 --dropout 0").stderr;
    assert!(!said.contains("no effect") && !said.contains("does not use"), "{said}");
}

#[test]
fn sgd_at_the_rate_of_adamw_is_warned_of_with_a_rate_that_learns() {
    let here = with_corpus(200);
    let train = |flags: &str, run: &str| {
        let job = format!("text --data corpus.txt --model {} --no-eval --epochs 3", model("bert"));
        let said = here.run(&format!("train {job} --optimizer sgd {flags} --out {run}")).ok().stderr;
        let losses = here.curve(run, "loss");
        (said, losses[0] - losses[losses.len() - 1])
    };
    let (said, slow) = train("", "slow");
    let advised = said.split_once("SGD learns little at it; add ").unwrap().1.lines().next().unwrap();
    let (said, quick) = train(advised, "quick");
    assert!(!said.contains("SGD") && quick > 0.3 && quick > 5.0 * slow, "the loss fell by {slow} and {quick}");
}

#[test]
fn classes_that_a_run_erases_are_named_in_its_summary_and_its_report() {
    let here = with_photos(3, 2);
    let quick = "--max-steps 1 --optimizer sgd --lr 0.01";
    let first = here.run(&format!("train image --data photos {TINY} {quick} --no-eval --out first")).ok();
    assert!(!first.stdout.contains("Warning"));
    fs::remove_dir_all(here.path("photos/red-dots")).unwrap();
    let second = here.run(&format!("train image --data photos --val photos --model first {quick} --out second")).ok();
    let warning = here.json("second/summary.json")["warnings"][0].as_str().unwrap().to_owned();
    assert!(warning.contains("forgotten them: red-dots. The validation scores leave them out"), "{warning}");
    assert!(second.stdout.contains(&warning) && here.text("second/report.html").contains("forgotten them"));
}

#[test]
fn an_occupancy_model_under_its_blind_guess_is_warned_of() {
    let here = with_streets(2, 2);
    let job = format!("train occupancy --data streets {} --val-scenes street-0002", occupancy::TINY);
    let summary = here.run(&format!("{job} --max-steps 1 --out run")).ok().stdout;
    let scores = here.json("run/summary.json")["eval"].clone();
    assert!(scores["iou"].as_f64().unwrap() < scores["blind_iou"].as_f64().unwrap());
    assert!(summary.contains("Warning: the model's iou") && summary.contains("a blind guess"), "{summary}");
}

#[test]
fn check_groups_like_skips_names_the_scenes_and_shows_sentences() {
    let here = with_photos(2, 8);
    (0..5).for_each(|number| here.write(&format!("photos/red-dots/empty{number}.jpg"), ""));
    let said = here.run("check image --data photos").ok().stdout;
    assert!(said.contains("5  the file is empty") && said.contains("and 2 more"), "{said}");
    assert_eq!((said.matches("is empty").count(), said.matches(".jpg").count()), (1, 3));

    let said = with_streets(2, 1).run("check occupancy --data streets").ok().stdout;
    assert!(said.contains("1  street-0001\n") && said.contains("1  street-0002\n"), "{said}");

    let here = Sandbox::new();
    here.write("book.txt", "The captain mends\nthe net. It is small.\n");
    let said = here.run("check text --data book.txt --split prose --lowercase --noise 0").ok().stdout;
    assert_eq!(said.matches(" the captain mends the net.\n").count(), 2, "{said}");
}

#[test]
fn a_trial_takes_that_many_samples_of_every_class() {
    let here = with_corpus(300);
    let job = format!("train text --data corpus.txt --model {} --val-fraction 0.2 --out run", model("bert"));
    here.run(&format!("{job} --max-samples 20")).ok().says("--max-samples keeps 20 of the");
    here.run("train text --resume --out run --epochs 2").ok();
    let summary = here.json("run/summary.json");
    assert_eq!([&summary["samples_seen"], &summary["eval"]["samples"]], [40, 20]);

    let here = with_photos(6, 5);
    let job = format!("train image --data photos {TINY} --optimizer sgd --no-eval --epochs 1 --out run");
    here.run(&format!("{job} --max-samples 6")).ok();
    let summary = here.json("run/summary.json");
    assert!(summary["samples_seen"] == 6 && summary["warnings"][0].is_null(), "{summary}");
}
