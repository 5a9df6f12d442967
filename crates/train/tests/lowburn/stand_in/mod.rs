//! CUDA without a card, on `scripts/cuda_stand_in`: NVIDIA's own compiler, and a driver that runs kernels on the host.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod exhaustive;
mod failures;
mod jobs;
mod memory;
mod nccl;
mod setup;

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use crate::harness::{Outcome, Sandbox};

/// After one step of SGD with neither decay nor clipping, its momentum is the gradient.
const SGD: &str = "--optimizer sgd --weight-decay 0 --clip 0 --schedule constant --lr 1e-4";

fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/cuda_stand_in").join(name)
}

/// The words that run a command on `card`: its name, and then any of the stand-in's settings.
fn wrapper(card: &str) -> Vec<String> {
    let in_target = || Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("cuda-stand-in").display().to_string();
    let cache = format!("MOCK_CACHE={}", env::var("MOCK_CACHE").unwrap_or_else(|_| in_target()));
    let mut words = card.split_whitespace().map(String::from);
    let name = words.next().unwrap();
    ["env".into(), cache].into_iter().chain(words).chain([script("run.py").display().to_string(), name]).collect()
}

/// A program other than `lowburn`, on `card`.
fn command(card: &str) -> Command {
    let (words, mut command) = (wrapper(card), Command::new("env"));
    command.args(&words[1..]);
    command
}

/// `lowburn LINE` on `card`. Nothing that it does may be a fault.
#[track_caller]
fn run(here: &Sandbox, card: &str, line: &str) -> Outcome {
    let words = wrapper(card);
    let output = here.command(&words.iter().map(String::as_str).collect::<Vec<_>>(), line).output().unwrap();
    let outcome = Outcome::new(line, output);
    assert!(!outcome.stderr.contains("FAULT"), "`{line}` on {card} said:\n{}", outcome.stderr);
    outcome
}

/// A `train` line on `card`, into the folder `out`, with counts for each step.
#[track_caller]
fn train(here: &Sandbox, card: &str, line: &str, out: &str) -> Outcome {
    run(here, &format!("{card} MOCK_STEPS={out}/metrics.jsonl"), &format!("{line} --device cuda --out {out}"))
}

/// The stand-in's figure called `name`, from each of its lines of this kind: `step`, `rest` or `end`.
fn counts(outcome: &Outcome, kind: &str, name: &str) -> Vec<u64> {
    let lines = outcome.stderr.lines().filter_map(|line| line.strip_prefix("mock: ")?.strip_prefix(kind));
    let words = lines.flat_map(str::split_whitespace);
    words.filter_map(|word| word.strip_prefix(name)?.strip_prefix('=')?.parse().ok()).collect()
}

#[test]
#[ignore = "needs the CUDA stand-in"]
fn it_computes_what_it_should_and_refuses_what_a_card_would() {
    Outcome::new("selftest.py", command("h100").arg("python3").arg(script("selftest.py")).output().unwrap()).ok();
}
