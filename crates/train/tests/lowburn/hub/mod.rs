//! Models by their id on the hub, against a stand-in for it.

mod access;
mod caches;
mod server;
mod transfers;

use std::fs;

use crate::{
    harness::{Outcome, Sandbox},
    text::model,
};

const WEIGHTS: &str = "model.safetensors";

fn predict(here: &Sandbox, model: &str) -> Outcome {
    here.run(&format!("predict {model} --data corpus.txt --out rows.npy"))
}

/// `name` must give the embeddings of the tiny model of `family`.
#[track_caller]
fn embeds_as(here: &Sandbox, name: &str, family: &str) -> Outcome {
    let rows = || fs::read(here.path("rows.npy")).unwrap();
    predict(here, &model(family)).ok();
    let expected = rows();
    let outcome = predict(here, name).ok();
    assert!(rows() == expected, "{name} is not {family}:\n{}", outcome.stderr);
    outcome
}
