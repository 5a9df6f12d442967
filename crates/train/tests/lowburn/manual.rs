//! The manual's commands, run in the order of each page.
//!
//! Here the data is tiny and generated, and flags are added that swap the hub's models for tiny ones.
//! `scripts/manual.py` runs the image and text pages unchanged, with their Python.

use std::{fs, path::Path};

use lowburn_data::{image, nuscenes, text};

use crate::{harness::Sandbox, occupancy, text::model};

/// A folder with all the data that the pages name.
fn with_data() -> Sandbox {
    let here = Sandbox::new().with("HF_HUB_OFFLINE", "1");
    for (seed, folder) in (0..).zip(["photos", "more-photos", "new-photos"]) {
        image::generate(&here.path(folder), 2, 5, 16, seed).unwrap();
    }
    nuscenes::generate(&here.path("nuscenes"), 2, 1, 0).unwrap();
    here.copy(&here.path("nuscenes"), "streets");
    text::generate(&here.path("corpus.txt"), 40, 0).unwrap();
    here.copy(&here.path("corpus.txt"), "corpus/first.txt");
    let rows = here
        .text("corpus.txt")
        .lines()
        .zip(["one", "two"].iter().cycle())
        .fold(String::new(), |rows, row| rows + row.0 + "," + row.1 + "\n");
    for name in ["questions.csv", "labelled.csv"] {
        here.write(name, format!("text,label\n{rows}"));
    }
    here
}

/// The blocks of `page` that are marked as `language`.
fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// What follows `lowburn` in each command of `page`.
fn commands(page: &str) -> Vec<String> {
    let lines =
        blocks(page, "sh").collect::<String>().replace("\\\n", " ").replace("cargo xtask train", "lowburn train");
    let command = |line: &str| Some(line.strip_prefix("lowburn ")?.split(" #").next()?.trim().to_owned());
    lines.lines().filter_map(command).collect()
}

fn shrunk(command: &str) -> String {
    let words: Vec<&str> = command.split_whitespace().collect();
    let small = match words[..] {
        _ if command.contains("--resume") => String::new(),
        ["train" | "plan", ..] if command.contains("--model runs/") => "--optimizer sgd --max-steps 1".into(),
        ["train" | "plan", "image", ..] => {
            "--model scratch:resnet18 --image-size 8 --optimizer sgd --max-steps 1".into()
        }
        ["train" | "plan", "text", ..] => format!("--model {} --max-steps 1", model("bert")),
        ["train" | "plan", "occupancy", ..] => format!("{} --max-frames 1 --max-steps 1", occupancy::TINY),
        _ => String::new(),
    };
    format!("{command} {small}")
}

fn run_page(name: &str) {
    let page = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name)).unwrap();
    let (here, page) = (with_data(), page.replace("\r\n", "\n"));
    let commands = commands(&page);
    assert!(commands.len() >= 3, "{name} has only {commands:?}");
    for command in commands {
        here.run(&shrunk(&command)).ok();
    }
}

#[test]
fn the_first_pages_run() {
    ["README.md", "docs/out-of-memory.md", "docs/runs.md"].into_iter().for_each(run_page);
}

#[test]
fn the_walk_throughs_run() {
    ["docs/image.md", "docs/text.md", "docs/occupancy.md"].into_iter().for_each(run_page);
}
