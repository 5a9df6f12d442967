//! The step executor: the gradient of one batch, by whatever micro-batches and recomputation the plan calls for.

mod chain;
mod loss_scale;
mod sweeps;
mod together;

use std::sync::Arc;

use burn::tensor::Tensor;
pub(crate) use loss_scale::LossScale;
use lowburn_data::Key;
use lowburn_models::{
    Hardware, Stage,
    execution::{Parking, Peers, Shelf},
    ops,
};
pub(crate) use together::differentiate_together;

use crate::{Batch, Plan, Result, Task, plan::Action};

/// What a batch came to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Measured {
    pub(crate) loss: f64,
    pub(crate) gradient_norm: f64,
    /// The parameters hold the gradient times this.
    pub(crate) loss_scale: f64,
}

impl Measured {
    /// From the norm of the gradient that the parameters hold.
    fn new(loss: f64, scaled_norm: f64, attempt: Attempt) -> Self {
        let loss_scale = f64::from(attempt.loss_scale);
        Self { loss, gradient_norm: scaled_norm / loss_scale, loss_scale }
    }
}

/// One try at a step.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Attempt {
    /// All its randomness.
    pub(crate) key: Key,
    /// What the backward pass starts from.
    pub(crate) loss_scale: f32,
}

/// Some of a batch's samples, ready to run.
struct Slice<'a> {
    stages: Vec<Stage<'a>>,
    /// For each unit of stages; without sweeps, all stages are one.
    actions: Vec<Vec<Action>>,
    is_last: bool,
}

/// Is told of each stage that a backward pass has left.
type Passed<'a> = &'a dyn Fn(usize);

/// Adds the gradient of the loss of `samples` to the task's parameters.
pub(crate) fn differentiate<T: Task>(
    task: &T,
    plan: &Plan,
    samples: &[T::Sample],
    attempt: Attempt,
    hardware: &Hardware,
) -> Result<Measured> {
    let batch = Batch { samples, totals: &totals(task, samples), key: attempt.key, device: hardware.device() };
    let shares = run_slices(task, plan, &batch, attempt.loss_scale, hardware, None, &drop);
    let loss = ops::read(Tensor::cat(shares, 0))?.into_iter().map(f64::from).sum();
    let gradient_norm = ops::gradient_norm(task.params())?;
    plan.check_tier()?;
    Ok(Measured::new(loss, gradient_norm, attempt))
}

/// Runs this process's samples forward and back, and returns their shares of the loss. Its meetings take in `peers`.
/// `passed` hears only of the last backward pass through each stage.
fn run_slices<T: Task>(
    task: &T,
    plan: &Plan,
    &Batch { samples, totals, key, device }: &Batch<T::Sample>,
    loss_scale: f32,
    hardware: &Hardware,
    peers: Option<&Arc<dyn Peers>>,
    passed: Passed,
) -> Vec<Tensor<1>> {
    let sizes: Vec<usize> = samples.iter().map(|sample| task.size(sample)).collect();
    let mut done = 0;
    let slices = std::iter::from_fn(|| {
        let next = (done < samples.len()).then(|| plan.schedule.next_micro_batch(task, &sizes[done..]))?;
        let mut stages = task.stages(Batch { samples: &samples[done..][..next.count], totals, key, device });
        if let Some(peers) = peers {
            stages = stages.into_iter().map(|stage| stage.among(peers)).collect();
        }
        done += next.count;
        Some(Slice { stages, actions: next.actions, is_last: done == samples.len() })
    });
    let room = plan.schedule.sweeps.as_ref().map_or(Some(0), |sweeps| sweeps.shelf);
    let shelf = plan.tier.as_ref().zip(room).map(|(tier, room)| Shelf::new(tier, room));
    let parking = Parking { hardware, shelf: shelf.as_ref() };
    let alone = |slice: Slice| {
        let passed = if slice.is_last { passed } else { &drop };
        chain::run_to_loss(&slice.stages, &slice.actions[0], loss_scale, parking, passed)
    };
    match &plan.schedule.sweeps {
        Some(sweeps) => sweeps::run(sweeps, &slices.collect::<Vec<_>>(), loss_scale, parking, passed),
        None => slices.map(alone).collect(),
    }
}

/// For each term of the loss, the sum of the samples' weights.
pub(crate) fn totals<T: Task + ?Sized>(task: &T, samples: &[T::Sample]) -> Vec<f64> {
    sum_of(samples.iter().map(|sample| task.weights(sample)))
}

fn sum_of(weights: impl Iterator<Item = Vec<f64>>) -> Vec<f64> {
    let add = |sums: Vec<f64>, weights: Vec<f64>| sums.iter().zip(weights).map(|(sum, weight)| sum + weight).collect();
    weights.reduce(add).unwrap_or_default()
}
