//! The examples as rows of the promises. `cargo test` builds them beside the binary.

use std::{path::Path, process::Command};

use crate::{
    harness::{MIB, Outcome, Sandbox, assert_same_tensors},
    promises::number,
};

fn run(here: &Sandbox, example: &str, arguments: &str) -> Outcome {
    let program = Path::new(env!("CARGO_BIN_EXE_lowburn")).with_file_name("examples").join(example);
    let output = Command::new(program).args(arguments.split(' ')).current_dir(here.path(".")).output();
    Outcome::new(arguments, output.expect("the examples are built"))
}

fn the_five_promises_hold(example: &str, samples: u64, batch: u64) {
    let here = Sandbox::new();
    let run = |arguments: &str| run(&here, example, arguments);
    let refusal = run("refused 1MiB").exits(1).says("the minimum is");
    let minimum = refusal.stderr.split("so --memory ").nth(1).and_then(|rest| rest.split(' ').next()).unwrap();
    assert!(!here.path("refused").exists());

    let steps = samples.div_ceil(batch);
    run(&format!("tight {minimum} {steps}")).ok();
    let summary = here.json("tight/summary.json");
    let [peak, budget] = ["peak_bytes", "budget_bytes"].map(|key| number(&summary["memory"][key]));
    assert!(peak <= budget && budget < 128 * MIB, "a peak of {peak} in {budget}");
    assert_eq!(summary["samples_seen"], samples);

    run("ample 4GiB 1").ok();
    run(&format!("broken {minimum} 1")).ok();
    let schedule = |run| ["micro_batch", "recomputed"].map(|key| here.json(run)["plan"][key].clone());
    assert_ne!(schedule("broken/summary.json"), schedule("ample/summary.json"));
    assert_same_tensors(&here.checkpoint("broken", 1, "optimizer"), &here.checkpoint("ample", 1, "optimizer"));

    run(&format!("broken {minimum} {steps}")).ok().says("Resuming after step 1");
    assert!(here.checkpoint("broken", steps, "weights") == here.checkpoint("tight", steps, "weights"));
    let losses = here.curve("tight", "loss");
    assert!(losses[losses.len() - 1] < 0.95 * losses[0], "{losses:?}");
}

#[test]
fn a_stock_perceptron_keeps_the_promises() {
    the_five_promises_hold("stock_mlp", 20_000, 4096);
}

#[test]
fn a_stock_transformer_keeps_the_promises() {
    the_five_promises_hold("stock_transformer", 100, 16);
}

#[test]
fn the_first_release_s_example_trains_unchanged_and_as_well_as_with_derived_costs() {
    let loss = |example| {
        let said = run(&Sandbox::new(), example, "cpu").ok().stdout;
        said.split(' ').nth(1).unwrap().parse::<f64>().unwrap()
    };
    let (released, derived) = (loss("released_own_model"), loss("own_model"));
    assert!(released < 0.1 && (released - derived).abs() < 0.01, "{released} and {derived}");
}
