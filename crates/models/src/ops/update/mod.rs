//! The optimizer's arithmetic: one pass that changes a weight and its moments in place and clears its gradient.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;
mod streaming;

use burn::tensor::Tensor;
pub use streaming::{gradient_norm, weights_are_finite};

use super::on_device;
use crate::{Param, Result};

// PyTorch's defaults for AdamW, and the usual momentum for SGD.
const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f32 = 1e-8;
const MOMENTUM: f32 = 0.9;
/// The most weights that a kernel takes at once.
const BATCH: usize = 8;

/// The optimizer's state for one weight, which also says which rule it follows.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Moments {
    /// `torch.optim.AdamW`: the running means of the gradient and of its square.
    AdamW([Param; 2]),
    /// `torch.optim.SGD` with momentum 0.9: the velocity.
    Sgd(Param),
}

/// One step of the optimizer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Update {
    /// The step's number, from 1.
    pub step: u64,
    /// The learning rate.
    pub rate: f64,
    /// Weight decay: apart from the gradient in AdamW, added to it in SGD.
    pub decay: f64,
    /// What gradients are multiplied by first; below 1 when they are clipped.
    pub scale: f64,
}

/// AdamW's coefficients for one step.
#[derive(Clone, Copy)]
struct Adam {
    scale: f32,
    /// What decay leaves of the weight.
    keep: f32,
    /// One minus each beta.
    blend: [f32; 2],
    /// The rate over the first moment's bias correction.
    rate: f32,
    /// One over the root of the second moment's bias correction.
    boost: f32,
}

impl Update {
    /// Step number `step` at `rate`, with no decay and no clipping.
    pub fn new(step: u64, rate: f64) -> Self {
        Self { step, rate, decay: 0.0, scale: 1.0 }
    }

    /// Updates `weight` and its `moments` from its gradient, which is left at zero.
    pub fn apply(self, weight: &Param, moments: &Moments) {
        self.apply_all([(weight, moments)]);
    }

    /// [`Update::apply`] for many weights on one device. A GPU takes several in each launch.
    pub fn apply_all<'a>(self, weights: impl IntoIterator<Item = (&'a Param, &'a Moments)>) {
        let mut near = Vec::new();
        for (weight, moments) in weights {
            if weight.is_away() {
                streaming::apply(self, weight, moments);
            } else if moments.all()[0].is_away() {
                // The plan has room on the device for one weight's moments.
                self.apply_together(&[(weight, moments)]);
            } else {
                near.push((weight, moments));
            }
        }
        near.chunks(BATCH).for_each(|batch| self.apply_together(batch));
    }

    fn apply_together(self, batch: &[(&Param, &Moments)]) {
        let (mut by_adamw, mut by_sgd) = (Vec::new(), Vec::new());
        for &(weight, moments) in batch {
            match moments {
                Moments::AdamW([mean, square]) => by_adamw.push([weight, weight, mean, square]),
                Moments::Sgd(velocity) => by_sgd.push([weight, weight, velocity]),
            }
        }
        lend(&by_adamw, |tensors| adamw(tensors, self.adam()));
        lend(&by_sgd, |tensors| sgd(tensors, self));
    }

    /// Gives `state` the value that the step proposed for it, if any.
    pub fn commit(state: &Param) {
        if let Some(value) = state.change().filter(|_| !state.is_weight()) {
            state.put(value, None);
        }
    }

    fn adam(self) -> Adam {
        let correction = BETAS.map(|beta| 1.0 - beta.powf(self.step as f64));
        Adam {
            scale: self.scale as f32,
            keep: (1.0 - self.rate * self.decay) as f32,
            blend: BETAS.map(|beta| (1.0 - beta) as f32),
            rate: (self.rate / correction[0]) as f32,
            boost: correction[1].sqrt().recip() as f32,
        }
    }
}

/// Lets `change` write over the tensors of `batch`: of each, a weight's value, then its gradient, then its moments.
fn lend<const N: usize>(batch: &[[&Param; N]], change: impl FnOnce(Vec<[Tensor<1>; N]>) -> Vec<[Tensor<1>; N]>) {
    if batch.is_empty() {
        return;
    }
    let take = |params: &[&Param; N]| {
        // First, since a gradient that does not exist yet is made beside the value.
        let mut gradient = Some(params[1].take_gradient());
        std::array::from_fn(|at| gradient.take_if(|_| at == 1).unwrap_or_else(|| params[at].take_value()))
    };
    for (params, tensors) in batch.iter().zip(change(batch.iter().map(take).collect())) {
        let mut tensors = tensors.into_iter();
        params[0].put(tensors.next().expect("a weight has a value"), tensors.next());
        params[2..].iter().zip(tensors).for_each(|(moment, value)| moment.put(value, None));
    }
}

/// Each tensor's sum of squares, in one trip to the host.
fn squares(tensors: Vec<Tensor<1>>) -> Result<Vec<f32>> {
    if tensors.is_empty() { Ok(Vec::new()) } else { on_device!(tensors[0], sums_of_squares(tensors)) }
}

/// Weights, their gradients and their two moments, each written over itself.
fn adamw(batch: Vec<[Tensor<1>; 4]>, adam: Adam) -> Vec<[Tensor<1>; 4]> {
    on_device!(batch[0][0], adamw(batch, adam))
}

/// Weights, their gradients and their velocities, each written over itself.
fn sgd(batch: Vec<[Tensor<1>; 3]>, update: Update) -> Vec<[Tensor<1>; 3]> {
    on_device!(batch[0][0], sgd(batch, update))
}

mod reference {
    use super::{Adam, EPSILON, MOMENTUM, Result, Tensor, Update};

    pub(super) fn sums_of_squares(tensors: Vec<Tensor<1>>) -> Result<Vec<f32>> {
        crate::ops::read(Tensor::cat(tensors.into_iter().map(|x| x.square().sum()).collect(), 0))
    }

    pub(super) fn adamw(batch: Vec<[Tensor<1>; 4]>, adam: Adam) -> Vec<[Tensor<1>; 4]> {
        let update = |[weight, gradient, mean, square]: [Tensor<1>; 4]| {
            let gradient = gradient * adam.scale;
            let mean = mean.clone() + (gradient.clone() - mean) * adam.blend[0];
            let square = square.clone() + (gradient.clone().square() - square) * adam.blend[1];
            let step = mean.clone() / (square.clone().sqrt() * adam.boost + EPSILON) * adam.rate;
            [weight * adam.keep - step, gradient.zeros_like(), mean, square]
        };
        batch.into_iter().map(update).collect()
    }

    pub(super) fn sgd(batch: Vec<[Tensor<1>; 3]>, step: Update) -> Vec<[Tensor<1>; 3]> {
        let update = |[weight, gradient, velocity]: [Tensor<1>; 3]| {
            let velocity = velocity * MOMENTUM + gradient * step.scale + weight.clone() * step.decay;
            [weight - velocity.clone() * step.rate, velocity.zeros_like(), velocity]
        };
        batch.into_iter().map(update).collect()
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;
    use crate::ops::testing::{assert_close, on_each_device, random};

    on_each_device!(both_rules_and_the_norm_match_the_reference);

    fn both_rules_and_the_norm_match_the_reference(device: &Device) {
        let update = Update { step: 3, rate: 0.1, decay: 0.2, scale: 0.5 };
        // A full launch, and one tensor over.
        let lens: [usize; BATCH + 1] = [1, 37, 40_003, 32, 5, 300, 16_384, 2, 64];
        let tensors = |len: usize| [1, 2, 3, 4].map(|key| random(key + len as u64, [len], device));
        let of_adamw = || lens.map(tensors).map(|[a, b, c, square]| [a, b, c, square.abs()]).to_vec();
        let of_sgd = || lens.map(tensors).map(|[a, b, c, _]| [a, b, c]).to_vec();
        let found = [adamw(of_adamw(), update.adam()).concat(), sgd(of_sgd(), update).concat()].concat();
        let expected =
            [reference::adamw(of_adamw(), update.adam()).concat(), reference::sgd(of_sgd(), update).concat()];
        found.into_iter().zip(expected.concat()).for_each(|(found, expected)| assert_close(found, expected, 1e-5));

        let all = || lens.map(|len| random(5, [len], device)).to_vec();
        let found = squares(all()).unwrap();
        assert_eq!(found.len(), lens.len());
        for (found, expected) in found.into_iter().zip(reference::sums_of_squares(all()).unwrap()) {
            assert!((found / expected - 1.0).abs() < 1e-5, "{found} is not {expected}");
        }
    }
}
