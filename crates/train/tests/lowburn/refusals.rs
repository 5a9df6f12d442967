//! What a plan tells beforehand, and what a refusal advises.

use lowburn_data::pixels::Rgb;

use crate::{
    harness::{MIB, Outcome, Sandbox},
    image::with_photos,
    occupancy::{self, with_streets},
    promises::number,
    text::{model, with_corpus},
};

/// The flags of each suggestion, with the minimum that it states.
fn suggestions(refusal: &Outcome) -> Vec<(String, String)> {
    let suggestion = |line: &str| {
        let (flags, rest) = line.trim().split_once(", for a minimum of ")?;
        Some((flags.to_owned(), rest.split(' ').next()?.to_owned()))
    };
    refusal.stderr.lines().filter_map(suggestion).collect()
}

/// Follows each suggestion for the refused `job` as it is printed, and returns them.
fn followed(here: &Sandbox, job: &str) -> Vec<String> {
    let refusal = here.run(&format!("plan {job} --json")).exits(3);
    let (plan, suggestions) = (refusal.json(), suggestions(&refusal));
    assert_eq!(plan["suggestions"].as_array().unwrap().len(), suggestions.len());
    for (flags, stated) in &suggestions {
        let changed = here.run(&format!("plan {job} {flags} --memory {stated} --json")).ok().json();
        assert_eq!(changed["minimum_bytes"], changed["budget_bytes"], "{flags}");
        assert!(number(&changed["minimum_bytes"]) < number(&plan["minimum_bytes"]), "{flags}");
    }
    suggestions.into_iter().map(|(flags, _)| flags).collect()
}

#[test]
fn every_suggestion_gives_the_minimum_that_it_states() {
    let job = "image --data photos --model scratch:resnet50 --batch-size 32 --threads 2 --memory 100MiB";
    let advised = followed(&with_photos(2, 20), job).join("\n");
    for flags in ["--batch-norm frozen", "--image-size 112", "--model scratch:resnet18", "--optimizer sgd --lr "] {
        assert!(advised.contains(flags), "{advised}");
    }
    let job = format!("occupancy --data streets {} --image-size 704x256 --memory 50MiB", occupancy::TINY);
    assert!(followed(&with_streets(2, 1), &job).contains(&"--image-size 352x128".to_owned()));
}

#[test]
fn where_the_weights_are_the_trouble_shorter_sentences_are_not_suggested() {
    let here = with_corpus(20);
    let job = "text --data corpus.txt --model scratch:bert-base --threads 2 --memory 1GiB";
    assert_eq!(
        followed(&here, job),
        ["--model scratch:bert-tiny", "--lora 8", "--optimizer sgd --lr 0.01", "--freeze 1"]
    );
    let refusal = here.run(&format!("train {job}")).exits(3);
    assert_eq!(suggestions(&refusal).len(), 4);
    assert_eq!(refusal.stderr.matches("sentences to train on").count(), 1, "{}", refusal.stderr);
    assert!(!here.path("runs").exists());
}

#[test]
fn the_picture_that_sets_the_minimum_is_named_and_idle_flags_are_not() {
    let here = with_photos(2, 2);
    here.write("photos/red-dots/huge.png", Rgb { width: 6000, height: 5000, data: vec![0; 90_000_000] }.to_png());
    let job = "plan image --data photos --model scratch:resnet18 --image-size 8 --optimizer sgd --threads 1 --no-eval";
    let refusal = here.run(&format!("{job} --memory 250MiB")).exits(3).says("huge.png, which takes");
    assert!(suggestions(&refusal).iter().all(|(flags, _)| *flags == "--freeze all"), "{}", refusal.stderr);
    std::fs::remove_file(here.path("photos/red-dots/huge.png")).unwrap();
    here.run(&format!("{job} --memory 250MiB")).ok();
}

#[test]
fn a_refused_prediction_is_told_to_lower_its_batch() {
    let here = Sandbox::new();
    here.write("lines.txt", "the net\n".repeat(70_000));
    let job = "predict scratch:bert-tiny --data lines.txt --batch-size 65536 --threads 1";
    let suggestions = suggestions(&here.run(&format!("{job} --memory 200MiB")).exits(3));
    let (flags, stated) = suggestions.iter().find(|(flags, _)| flags.starts_with("--batch-size")).unwrap();
    here.run(&format!("{job} {flags} --memory 1MiB")).exits(3).says(&format!("so --memory {stated} will do"));
}

#[test]
fn the_plan_gives_steps_disk_space_and_time_and_doubts_an_impossible_budget() {
    let here = with_corpus(42);
    let job = format!("text --data corpus.txt --val corpus.txt --model {} --batch-size 8 --epochs 3", model("bert"));
    let words = here.run(&format!("plan {job} --time --memory 900TiB")).ok().stdout;
    for line in ["18, at 6 an epoch", "in the run folder", "The run will take about", "this machine has only"] {
        assert!(words.contains(line), "{words}");
    }
    let plan = here.run(&format!("plan {job} --time --json --memory 200MiB")).ok();
    assert!(!plan.stderr.contains("this machine") && !here.path("runs").exists());
    let plan = plan.json();
    assert!(plan["estimated_seconds"].as_f64().unwrap() > 0.0);

    here.run(&format!("train {job} --checkpoint-every 5 --out run")).ok();
    assert_eq!(plan["steps"], here.json("run/summary.json")["steps"]);
    let saved = here.path("run/checkpoint/step-00000018/optimizer.safetensors").metadata().unwrap().len();
    assert!((4 * saved..8 * saved + 20 * MIB).contains(&number(&plan["disk_bytes"])));
}
