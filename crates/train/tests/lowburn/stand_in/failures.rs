//! Whatever the driver refuses, a run ends with the weights of an undisturbed one, or stops with a whole checkpoint.

use super::{counts, train};
use crate::harness::{Sandbox, fixture, quoted};

/// The arena is refused, so each tensor is an allocation that the driver can refuse.
const WITHOUT_ARENA: &str = "gtx1650 MOCK_CUBLAS=1 MOCK_LARGEST=16";

/// A line that trains a tiny BERT on one sentence, so that every step makes the same requests.
fn job(here: &Sandbox, steps: u64) -> String {
    here.write("corpus.txt", "the cat sat on the mat and then it ran.\n");
    let model = quoted(&fixture("text/bert/model"));
    format!("train text --data corpus.txt --model {model} --split lines --no-eval --lr 1e-3 --max-steps {steps}")
}

/// What the second step of the job counts of `name`.
fn in_a_step(here: &Sandbox, card: &str, name: &str) -> u64 {
    counts(&train(here, card, &job(here, 2), "count").ok(), "step", name)[1]
}

/// Each step has one allocation refused, `stride` later in the step than the one before had.
pub(super) fn refuse_allocations(stride: u64) {
    let here = Sandbox::new();
    let allocations = in_a_step(&here, WITHOUT_ARENA, "allocations");
    let steps = allocations.div_ceil(stride) + 1;
    let line = job(&here, steps);
    train(&here, WITHOUT_ARENA, &line, "calm").ok().says("would not give");
    let card = format!("{WITHOUT_ARENA} MOCK_REFUSE=1 MOCK_SWEEP={stride}");
    let troubled = train(&here, &card, &line, "troubled").ok().says("failed (the driver refused");
    let refusals: u64 = counts(&troubled, "step", "refusals").iter().sum();
    assert!(allocations > 100 && refusals == steps - 1, "{refusals} of {allocations} were refused");
    assert_eq!(here.curve("troubled", "loss"), here.curve("calm", "loss"));
    assert!(here.checkpoint("troubled", steps, "weights") == here.checkpoint("calm", steps, "weights"));
}

/// A step whose gradient failed is repeated. One whose update failed cannot be.
pub(super) fn refuse_launches(stride: u64) {
    let (here, card) = (Sandbox::new(), "gtx1650 MOCK_CUBLAS=1");
    // The refusals end at a step's last launch, which is the update's.
    let launches = in_a_step(&here, card, "launches");
    let (first, steps) = ((launches - 1) % stride + 1, launches.div_ceil(stride) + 1);
    let line = format!("{} --checkpoint-every 5", job(&here, steps));
    train(&here, card, &line, "calm").ok();
    let stopped =
        train(&here, &format!("{card} MOCK_REFUSE_LAUNCH={first} MOCK_SWEEP={stride}"), &line, "troubled").exits(1);
    stopped.says("repeating it").says("any earlier checkpoint stands");
    train(&here, card, &format!("{line} --resume"), "troubled").ok().says("Resuming after step");
    assert!(here.checkpoint("troubled", steps, "weights") == here.checkpoint("calm", steps, "weights"));
}

#[test]
#[ignore = "needs the CUDA stand-in"]
fn a_refused_allocation_changes_no_weight() {
    refuse_allocations(37);
}

#[test]
#[ignore = "needs the CUDA stand-in"]
fn a_refused_launch_repeats_the_step_or_stops_the_run_with_a_checkpoint() {
    refuse_launches(41);
}

#[test]
#[ignore = "needs the CUDA stand-in"]
fn a_card_that_is_full_is_explained() {
    let here = Sandbox::new();
    let line = job(&here, 1);
    train(&here, "gtx1650 MOCK_TAKEN=4090", &line, "full").exits(1).says("close other programs that use the card");
    train(&here, "gtx1650 MOCK_TAKEN=4000", &line, "crowded").exits(3);
}
