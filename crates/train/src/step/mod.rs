//! The step executor: the gradient of one batch, by whatever micro-batches and recomputation the plan calls for.

mod chain;
mod sweeps;

use burn::tensor::Tensor;
use lowburn_data::Key;
use lowburn_models::{Hardware, Stage, execution::Parking, ops};

use crate::{Batch, Plan, Result, Task, plan::Action};

/// What a batch came to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Measured {
    pub(crate) loss: f64,
    pub(crate) gradient_norm: f64,
}

/// Some of a batch's samples, ready to run.
struct Slice<'a> {
    stages: Vec<Stage<'a>>,
    /// For each unit of stages; without sweeps, all stages are one.
    actions: Vec<Vec<Action>>,
}

/// Adds the gradient of the loss of `samples` to the task's parameters.
pub(crate) fn differentiate<T: Task>(
    task: &T,
    plan: &Plan,
    samples: &[T::Sample],
    key: Key,
    hardware: &Hardware,
) -> Result<Measured> {
    let totals = totals(task, samples);
    let sizes: Vec<usize> = samples.iter().map(|sample| task.size(sample)).collect();
    let mut done = 0;
    let slices = std::iter::from_fn(|| {
        let next = (done < samples.len()).then(|| plan.schedule.next_micro_batch(task, &sizes[done..]))?;
        let samples = &samples[done..][..next.count];
        done += next.count;
        let stages = task.stages(Batch { samples, totals: &totals, key, device: hardware.device() });
        Some(Slice { stages, actions: next.actions })
    });
    let parking = Parking { hardware, tier: plan.tier.as_ref() };
    let shares = match &plan.schedule.sweeps {
        Some(sweeps) => sweeps::run(sweeps, &slices.collect::<Vec<_>>(), parking),
        None => slices.map(|slice| chain::run_to_loss(&slice.stages, &slice.actions[0], parking)).collect(),
    };
    let loss = ops::read(Tensor::cat(shares, 0))?.into_iter().map(f64::from).sum();
    let gradient_norm = ops::gradient_norm(task.params())?;
    plan.check_tier()?;
    Ok(Measured { loss, gradient_norm })
}

/// For each term of the loss, the sum of the samples' weights.
pub(crate) fn totals<T: Task + ?Sized>(task: &T, samples: &[T::Sample]) -> Vec<f64> {
    let add = |sums: Vec<f64>, weights: Vec<f64>| sums.iter().zip(weights).map(|(sum, weight)| sum + weight).collect();
    samples.iter().map(|sample| task.weights(sample)).reduce(add).unwrap_or_default()
}
