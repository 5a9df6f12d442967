//! One micro-batch through a run of stages and back, by the planner's actions.

use burn::tensor::Tensor;
use lowburn_models::{
    Bundle, Pass, Stage, Tape,
    execution::{Parked, Parking},
};

use super::Passed;
use crate::plan::Action;

/// What the last of the stages ends in.
pub(super) enum Ending {
    /// The micro-batch's share of the loss, whose gradient is `scale`.
    Loss { scale: f32 },
    /// A bundle, which has this gradient.
    Gradient(Bundle),
}

/// What a run of stages came to.
pub(super) struct Outcome {
    pub(super) loss: Option<Tensor<1>>,
    /// That of the first stage's input.
    pub(super) gradient: Bundle,
}

/// Runs all of a model's `stages`, and returns the micro-batch's share of the loss.
pub(super) fn run_to_loss(
    stages: &[Stage],
    actions: &[Action],
    scale: f32,
    parking: Parking,
    passed: Passed,
) -> Tensor<1> {
    let outcome = run(stages, actions, Bundle::default(), Ending::Loss { scale }, parking, passed);
    outcome.loss.expect("the stages end in the loss")
}

pub(super) fn run(
    stages: &[Stage],
    actions: &[Action],
    input: Bundle,
    ending: Ending,
    parking: Parking,
    passed: Passed,
) -> Outcome {
    let recorded = actions.iter().filter(|action| matches!(action, Action::Record(_))).count();
    assert_eq!(stages.len(), recorded, "a task must give one cost for each stage");
    let (loss_scale, mut gradient) = match ending {
        Ending::Loss { scale } => (Some(scale), Tensor::<1>::full([1], scale, parking.hardware.device()).into()),
        Ending::Gradient(gradient) => (None, gradient),
    };
    let scale_of = |stage: usize| loss_scale.filter(|_| stage + 1 == stages.len());
    let mut current = input;
    let mut held = Vec::<Parked>::new();
    let mut tapes = Vec::<Tape>::new();
    let mut loss = None;
    for &action in actions {
        current = match action {
            Action::Forward(stage) => stages[stage].forward(current, Pass::Train),
            Action::Record(stage) => {
                let (output, tape) = match scale_of(stage) {
                    Some(scale) => stages[stage].record_scaled_loss(current, scale),
                    None => stages[stage].record(current),
                };
                tapes.push(tape);
                output
            }
            Action::Backward(stage) => {
                if scale_of(stage).is_some() {
                    loss = Some(current.pop());
                }
                drop(current);
                gradient = tapes.pop().expect("a schedule records a stage before it").backward(gradient);
                passed(stage);
                Bundle::default()
            }
            Action::Hold { parked } => {
                held.push(Parking { shelf: parking.shelf.filter(|_| parked), ..parking }.park(current.clone()));
                current
            }
            Action::Restore => parking.fetch(held.pop().expect("a schedule restores what it held")),
        };
        parking.hardware.make_room();
    }
    Outcome { loss, gradient }
}
