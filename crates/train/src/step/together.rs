//! The gradient of a batch that is split among several processes.

use std::cell::RefCell;

use burn::tensor::Tensor;
use lowburn_models::{Hardware, ops};

use super::{Attempt, Measured, run_slices, sum_of, totals};
use crate::{
    Batch, Plan, Result, Task,
    team::{Division, Exact},
};

/// Leaves the whole batch's gradient with its owners, and its running statistics with every process. This process's
/// `samples` may be none, but not all processes' may.
pub(crate) fn differentiate_together<T: Task>(
    task: &T,
    plan: &Plan,
    division: &Division,
    samples: &[T::Sample],
    attempt: Attempt,
    hardware: &Hardware,
) -> Result<Measured> {
    let (team, params, device) = (division.team, task.params(), hardware.device());
    let own = (!samples.is_empty()).then(|| totals(task, samples));
    let parts: Vec<Option<Vec<f64>>> = team.gather(own)?;
    let are_active: Vec<bool> = parts.iter().map(Option::is_some).collect();
    let totals = sum_of(parts.into_iter().flatten());

    let (peers, summing) = (team.peers(&are_active), RefCell::new(division.start_summing()));
    let batch = Batch { samples, totals: &totals, key: attempt.key, device };
    let passed = |stage| summing.borrow_mut().passed(stage);
    let shares = (!samples.is_empty())
        .then(|| run_slices(task, plan, &batch, attempt.loss_scale, hardware, peers.as_ref(), &passed));
    summing.into_inner().finish();

    let shares = shares.map_or(Ok(Vec::new()), |shares| ops::read(Tensor::cat(shares, 0)))?;
    let loss: f64 = shares.into_iter().map(f64::from).sum();
    // The running statistics add nothing, or NaN if one of them is not finite.
    let squares = division.own_squares()? + ops::gradient_norm(&params.only(|param| !param.is_weight()))?;
    hardware.finish()?;
    plan.check_tier()?;
    let all = team.gather([loss, squares].map(Exact::from))?;
    let [loss, squares] = [0, 1].map(|column| all.iter().map(|own| f64::from(own[column])).sum::<f64>());

    if are_active.contains(&false) {
        let speaks = are_active.iter().position(|&is_active| is_active) == Some(team.rank());
        let proposals = team.concatenate(if speaks { params.proposals()? } else { Vec::new() })?;
        params.second(&proposals, device);
    }
    Ok(Measured::new(loss, squares.sqrt(), attempt))
}
