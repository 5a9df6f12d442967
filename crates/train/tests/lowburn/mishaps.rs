//! Data, caches and run folders that change under a run, or between two sittings of it.

use std::{fs, process::Stdio, thread, time::Duration};

use lowburn_data::text::generate;

use crate::{
    harness::{Outcome, Sandbox},
    image::Live,
    occupancy::Streets,
    promises::{Case, Job, number},
    text::{model, with_corpus},
};

/// Settings under which the length of a run can be chosen once it has been broken.
const STEADY: &str = "--schedule constant --optimizer sgd --val-fraction 0.3 --memory 2GiB";
const SMALL_PICTURES: &str = "--image-size 8";

fn text_job(data: &str) -> String {
    format!("train text --data {data} --model {} --batch-size 8 --lr 1e-3 --memory 1GiB", model("bert"))
}

fn rows(here: &Sandbox, table: &str) -> Vec<String> {
    here.text(table).lines().skip(1).map(String::from).collect()
}

#[track_caller]
fn assert_ends_as_if_undisturbed(here: &Sandbox, line: &str, steps: u64) {
    here.run(&format!("{line} --max-steps {steps} --out whole")).ok();
    assert!(here.checkpoint("run", steps, "weights") == here.checkpoint("whole", steps, "weights"));
    for key in ["samples", "loss"] {
        assert_eq!(here.curve("run", key), here.curve("whole", key), "{key}");
    }
}

fn stops_without<C: Case>(folder: &str, flags: &str) {
    let job = Job::of::<C>();
    let (here, line) = (&job.here, job.train(&format!("{STEADY} {flags}")));
    let running = here.start(&format!("{line} --max-steps 1000"), "run", 1);
    fs::rename(here.path(folder), here.path("away")).unwrap();
    running.wait().exits(1).says("the data has gone away").says("--resume goes on after step");
    let (steps, summary) = (here.steps("run"), job.summary("run"));
    assert_eq!((&summary["finished"], number(&summary["steps"])), (&false.into(), steps.len() as u64));
    assert_eq!(summary["samples_seen"], steps[steps.len() - 1]["samples"]);
    assert_eq!(rows(here, "run/skipped.csv"), [""; 0]);

    if !folder.starts_with(".cache") {
        fs::rename(here.path("away"), here.path(folder)).unwrap();
    }
    here.run(&format!("{line} --max-steps {} --resume --out run", steps.len() + 1)).ok();
    assert_ends_as_if_undisturbed(here, &line, steps.len() as u64 + 1);
}

#[test]
fn a_run_whose_pictures_go_away_saves_fails_and_goes_on_once_they_are_back() {
    stops_without::<Live>("photos", SMALL_PICTURES);
}

#[test]
fn so_does_one_whose_frames_or_whose_cache_go_away() {
    stops_without::<Streets>("streets", "");
    stops_without::<Streets>(".cache", "");
}

#[test]
fn a_few_lost_or_added_pictures_are_named_and_the_rest_keep_their_order() {
    let job = Job::of::<Live>();
    let (here, line) = (&job.here, job.train(&format!("{STEADY} {SMALL_PICTURES} --batch-size 3")));
    here.run(&format!("{line} --max-steps 1 --out run")).ok();
    let held_out = rows(here, "run/held-out.csv");
    // The new name sorts first, so the ids of all the pictures before the old one change.
    let (old, new) = (here.path(&held_out[held_out.len() - 1]), here.path("photos/green-stripes/0.png"));
    fs::rename(&old, &new).unwrap();
    let name = old.file_name().unwrap().to_str().unwrap();
    here.run("train image --resume --out run --max-steps 3").ok().says("1 gone or changed").says(name).says("1 new");
    assert_eq!(rows(here, "run/skipped.csv").len(), 2);
    assert_eq!(rows(here, "run/held-out.csv"), held_out);
    fs::rename(&new, &old).unwrap();
    assert_ends_as_if_undisturbed(here, &line, 3);
}

#[test]
fn a_frame_that_is_lost_under_a_run_is_skipped_and_does_not_block_resuming() {
    let job = Job::of::<Streets>();
    let (here, line) = (&job.here, job.train("--no-eval --batch-size 4"));
    let running = here.start(&format!("{line} --max-steps 1000 --checkpoint-every 1"), "run", 1);
    fs::remove_file(here.path("streets/samples/CAM_BACK/street-0001__CAM_BACK__0000.jpg")).unwrap();
    running.after(here, "run", here.steps("run").len() + 3).kill();
    let steps = here.steps("run").len() as u64 + 1;
    let resumed = here.run(&format!("train occupancy --resume --out run --max-steps {steps}")).ok().says("street-0001");
    let seen = here.curve("run", "samples");
    assert_eq!(seen[seen.len() - 1] - seen[seen.len() - 2], 3.0);
    resumed.says(&format!("{0}/{0} frames", job.summary("run")["samples_seen"]));
}

#[test]
fn a_text_run_goes_on_with_its_own_sentences_after_a_file_is_lost_and_one_added() {
    let (here, line) = (Sandbox::new(), text_job("books"));
    fs::create_dir(here.path("books")).unwrap();
    (0..4).for_each(|seed| generate(&here.path(&format!("books/{seed}.txt")), 10, seed).unwrap());
    here.run(&format!("{line} --max-steps 1 --out run")).ok();
    fs::rename(here.path("books/1.txt"), here.path("1.txt")).unwrap();
    here.write("books/late.txt", "A late sentence.\n");
    here.run(&format!("{line} --max-steps 6 --resume --out run")).ok().says("1.txt").says("from the cache");
    assert!(here.text("run/skipped.csv").contains("late.txt"));

    fs::remove_dir_all(here.path(".cache")).unwrap();
    here.run(&format!("{line} --max-steps 7 --resume --out run")).exits(1).says("cannot resume").says("1.txt");
    fs::rename(here.path("1.txt"), here.path("books/1.txt")).unwrap();
    fs::remove_file(here.path("books/late.txt")).unwrap();
    assert_ends_as_if_undisturbed(&here, &line, 6);
}

#[test]
fn resuming_brings_the_model_back_to_what_the_checkpoint_says() {
    let (here, line) = (with_corpus(16), text_job("corpus.txt") + " --val corpus.txt");
    let weights = || here.tensors("run/model/model.safetensors");
    here.run(&format!("{line} --epochs 1 --out run")).ok();
    let (first, scores) = (weights(), here.json("run/summary.json")["eval"].clone());
    here.start(&format!("{line} --epochs 100000 --resume"), "run", 7).kill();
    assert!(weights() != first, "later epochs were better");

    let resume = || here.run("train text --resume --out run --epochs 1").ok().says("Wrote model/ again");
    resume();
    assert!(weights() == first && here.json("run/summary.json")["eval"] == scores);
    here.write("run/model/model.safetensors", "cut");
    resume();
    assert!(weights() == first);
    fs::remove_dir_all(here.path("run/model")).unwrap();
    resume();
    assert_eq!(here.run("eval run --data corpus.txt --batch-size 8 --max-tokens 112 --json").ok().json(), scores);
}

#[test]
fn runs_that_start_together_get_a_folder_each() {
    let (here, line) = (with_corpus(3000), text_job("corpus.txt") + " --max-steps 1 --no-eval");
    let started = [(); 4].map(|()| here.command(&[], &line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn());
    for child in started {
        Outcome::new(&line, child.unwrap().wait_with_output().unwrap()).ok();
    }
    here.run(&format!("{line} --memory 1MiB")).exits(3);
    assert_eq!(here.names("runs"), ["text-1", "text-2", "text-3", "text-4"]);
    assert!((1..=4).all(|number| here.steps(&format!("runs/text-{number}")).len() == 1));
}

#[test]
fn the_draft_of_a_killed_indexing_is_cleared_by_the_next_command() {
    let here = with_corpus(3);
    here.write("large.txt", here.text("corpus.txt").repeat(200_000));
    let drafts = || Vec::from_iter(here.names(".cache/text").into_iter().filter(|name| name.starts_with(".draft")));
    let has_content = |name: &String| here.path(&format!(".cache/text/{name}")).metadata().is_ok_and(|it| it.len() > 0);
    let running = here.start(&text_job("large.txt"), "run", 0);
    while !drafts().iter().any(has_content) {
        assert!(!here.path("run").exists(), "indexing ended unseen");
        thread::sleep(Duration::from_millis(1));
    }
    running.kill();
    assert_eq!(drafts().len(), 1);
    here.run("check text --data corpus.txt").ok();
    assert_eq!(drafts().len(), 0);
}

#[test]
fn a_damaged_corpus_in_the_cache_is_made_again() {
    let (here, line) = (with_corpus(40), text_job("corpus.txt"));
    here.run("check text --data corpus.txt").ok();
    let entry = format!(".cache/text/{}", here.names(".cache/text")[0]);
    let mut bytes = fs::read(here.path(&entry)).unwrap();
    bytes[100] ^= 1;
    here.write(&entry, &bytes);
    here.run(&format!("{line} --max-steps 2 --out run")).ok();
    assert_ne!(fs::read(here.path(&entry)).unwrap(), bytes);
    assert_ends_as_if_undisturbed(&here, &line, 2);
}

#[test]
#[cfg(unix)]
fn saving_never_needs_room_for_a_third_checkpoint() {
    let (here, line) = (with_corpus(20), text_job("corpus.txt") + " --no-eval --checkpoint-every 1 --resume --out run");
    let saved = || Vec::from_iter(here.names("run/checkpoint").into_iter().filter(|name| name.starts_with("step-")));
    here.run(&format!("{line} --max-steps 2")).ok();
    assert_eq!(saved(), ["step-00000001", "step-00000002"]);
    // The save of step 3 fails at its first file, and so shows what was on the disk at that moment.
    let (limited, line) = (["sh", "-c", "trap '' XFSZ; ulimit -f 16; exec \"$@\"", "sh"], line + " --max-steps 3");
    Outcome::new(&line, here.command(&limited, &line).output().unwrap()).exits(1).says("disk space");
    assert_eq!(saved(), ["step-00000002"]);
    here.run(&line).ok().says("Resuming after step 2");
}
