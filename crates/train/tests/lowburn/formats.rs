//! What format version 1 stored. These fixtures are never written again: every later release must open them.
//!
//! `run/` is a text run that was stopped after two steps, with `HERE` in place of its folder in `config.toml`.
//! `index/` is the cached index of `nuscenes::generate(folder, 2, 2, 0)`. Model folders are with each task's tests.

use std::fs;

use crate::harness::{Sandbox, fixture};

/// The losses of the same run, left to go on.
const LOSSES: [f64; 4] = [4.860_097, 4.336_348, 4.246_047, 4.458_014];

fn with_stored_run() -> Sandbox {
    let here = Sandbox::new();
    here.copy(&fixture("format-1"), ".");
    here.copy(&fixture("text/format-1/model"), "model");
    let config = here.text("run/config.toml").parse::<toml::Table>().unwrap();
    let moved = |path: &toml::Value| {
        let path = here.path(path.as_str().unwrap().strip_prefix("HERE/").unwrap());
        toml::Value::from(fs::canonicalize(path).unwrap().to_str().unwrap())
    };
    let paths = [("model".into(), moved(&config["model"])), ("data".into(), vec![moved(&config["data"][0])].into())];
    here.write("run/config.toml", config.into_iter().chain(paths).collect::<toml::Table>().to_string());
    here
}

#[track_caller]
fn assert_losses(here: &Sandbox, run: &str) {
    let losses = here.curve(run, "loss");
    assert!(losses.len() == 4 && losses.iter().zip(LOSSES).all(|(a, b)| (a - b).abs() < 1e-4), "{losses:?}");
}

#[test]
fn a_stored_checkpoint_resumes() {
    let here = with_stored_run();
    here.run("train text --resume --out run --max-steps 4").ok().says("Resuming after step 2");
    assert_losses(&here, "run");
}

#[test]
fn a_setting_that_the_stored_run_lacks_is_a_difference() {
    with_stored_run().run("train text --resume --out run --pooling mean").exits(1).says("started without --pooling");
}

#[test]
fn a_stored_config_repeats_its_run() {
    let here = with_stored_run();
    here.run("train text --config run/config.toml --out again --max-steps 4").ok();
    assert_losses(&here, "again");
}

#[test]
fn a_later_format_is_refused() {
    let here = with_stored_run();
    let identity = here.text("run/checkpoint/run.json");
    here.write("run/checkpoint/run.json", identity.replace("\"format_version\": 1", "\"format_version\": 99"));
    here.run("train text --resume --out run --max-steps 4").exits(1).says("upgrade lowburn");
}

#[test]
#[cfg(feature = "occupancy")]
fn a_stored_index_is_read_and_not_rebuilt() {
    let here = Sandbox::new();
    lowburn_data::nuscenes::generate(&here.path("street"), 1, 2, 0).unwrap();
    let check = || here.run("check occupancy --data street --json").ok().json();
    assert_eq!(check()["skipped"], serde_json::json!([]));
    // An entry's name follows from the tables' paths and times, so the stored files take the names of the new ones.
    for entry in fs::read_dir(here.path(".cache/nuscenes")).unwrap().map(Result::unwrap) {
        if let Some((_, part)) = entry.file_name().to_str().unwrap().split_once('.') {
            fs::copy(fixture("format-1/index").join(part), entry.path()).unwrap();
        }
    }
    // Only the stored index knows of a second scene, whose files are not here.
    let census = check();
    assert_eq!(census["samples"], 2);
    assert!(!census["skipped"].as_array().unwrap().is_empty(), "{census}");
}
