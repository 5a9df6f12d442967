//! The step executor: the gradient of one batch, by whatever micro-batches and recomputation the plan calls for.

use burn::tensor::Tensor;
use lowburn_data::Key;
use lowburn_models::{Bundle, Hardware, Pass, Stage, ops};

use crate::{Batch, Plan, Result, Task, plan::Action};

/// What a batch came to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Measured {
    pub(crate) loss: f64,
    pub(crate) gradient_norm: f64,
}

/// Adds the gradient of the loss of `samples` to the task's parameters.
pub(crate) fn differentiate<T: Task>(
    task: &T,
    plan: &Plan,
    samples: &[T::Sample],
    key: Key,
    hardware: &Hardware,
) -> Result<Measured> {
    let device = hardware.device();
    let sizes: Vec<usize> = samples.iter().map(|sample| task.size(sample)).collect();
    let add = |sums: Vec<f64>, weights: Vec<f64>| sums.iter().zip(weights).map(|(sum, weight)| sum + weight).collect();
    let totals = samples.iter().map(|sample| task.weights(sample)).reduce(add).unwrap_or_default();

    let (mut done, mut shares) = (0, Vec::new());
    while done < samples.len() {
        let (count, actions) = plan.next_micro_batch(task, &sizes[done..]);
        let stages = task.stages(Batch { samples: &samples[done..done + count], totals: &totals, key, device });
        shares.push(execute(&stages, &actions, hardware));
        done += count;
    }
    let loss = ops::read(Tensor::cat(shares, 0))?.into_iter().map(f64::from).sum();
    Ok(Measured { loss, gradient_norm: ops::gradient_norm(task.params())? })
}

/// Runs one micro-batch forward and backward, and returns its share of the loss.
fn execute(stages: &[Stage], actions: &[Action], hardware: &Hardware) -> Tensor<1> {
    let device = hardware.device();
    let recorded = actions.iter().filter(|action| matches!(action, Action::Record(_))).count();
    assert_eq!(stages.len(), recorded, "a task must give one cost for each stage");
    let (mut current, mut held, mut tapes) = (Bundle::default(), Vec::new(), Vec::new());
    let (mut loss, mut gradients) = (Tensor::zeros([1], device), Bundle::from(Tensor::<1>::ones([1], device)));
    for &action in actions {
        current = match action {
            Action::Forward(stage) => stages[stage].forward(current, Pass::Train),
            Action::Record(stage) => {
                let (output, tape) = stages[stage].record(current);
                tapes.push(tape);
                output
            }
            Action::Backward(stage) => {
                if stage + 1 == stages.len() {
                    loss = current.pop();
                }
                drop(current);
                gradients = tapes.pop().expect("a schedule records a stage before it").backward(gradients);
                Bundle::default()
            }
            Action::Hold { parked } => {
                held.push(if parked { current.clone().to_device(Hardware::cpu().device()) } else { current.clone() });
                current
            }
            Action::Restore => held.pop().expect("a schedule restores what it held").to_device(device),
        };
        hardware.make_room();
    }
    loss
}
