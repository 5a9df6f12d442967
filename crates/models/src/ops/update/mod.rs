//! The optimizer's arithmetic: one pass that changes a weight and its moments in place and clears its gradient.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;
mod streaming;

use burn::tensor::Tensor;
pub use streaming::{gradient_norm, weights_are_finite};

use super::{on_device, read};
use crate::{Param, Result};

// PyTorch's defaults for AdamW, and the usual momentum for SGD.
const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f32 = 1e-8;
const MOMENTUM: f32 = 0.9;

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
        if weight.is_away() {
            return streaming::apply(self, weight, moments);
        }
        let gradient = weight.take_gradient();
        let (value, gradient) = match moments {
            Moments::AdamW([first, second]) => {
                let tensors = [weight.take_value(), gradient, first.take_value(), second.take_value()];
                let [value, gradient, mean, square] = adamw(tensors, self.adam());
                first.put(mean, None);
                second.put(square, None);
                (value, gradient)
            }
            Moments::Sgd(velocity) => {
                let [value, gradient, speed] = sgd([weight.take_value(), gradient, velocity.take_value()], self);
                velocity.put(speed, None);
                (value, gradient)
            }
        };
        weight.put(value, Some(gradient));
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

/// Each tensor's sum of squares, in one trip to the host.
fn squares(tensors: Vec<Tensor<1>>) -> Result<Vec<f32>> {
    if tensors.is_empty() {
        return Ok(Vec::new());
    }
    read(Tensor::cat(tensors.into_iter().map(sum_of_squares).collect(), 0))
}

fn sum_of_squares(x: Tensor<1>) -> Tensor<1> {
    on_device!(x, sum_of_squares(x))
}

/// The weight, its gradient and its two moments, each written over itself.
fn adamw(tensors: [Tensor<1>; 4], adam: Adam) -> [Tensor<1>; 4] {
    on_device!(tensors[0], adamw(tensors, adam))
}

/// The weight, its gradient and its velocity, each written over itself.
fn sgd(tensors: [Tensor<1>; 3], update: Update) -> [Tensor<1>; 3] {
    on_device!(tensors[0], sgd(tensors, update))
}

mod reference {
    use super::{Adam, EPSILON, MOMENTUM, Tensor, Update};

    pub(super) fn sum_of_squares(x: Tensor<1>) -> Tensor<1> {
        x.square().sum()
    }

    pub(super) fn adamw([weight, gradient, mean, square]: [Tensor<1>; 4], adam: Adam) -> [Tensor<1>; 4] {
        let gradient = gradient * adam.scale;
        let mean = mean.clone() + (gradient.clone() - mean) * adam.blend[0];
        let square = square.clone() + (gradient.clone().square() - square) * adam.blend[1];
        let step = mean.clone() / (square.clone().sqrt() * adam.boost + EPSILON) * adam.rate;
        [weight * adam.keep - step, gradient.zeros_like(), mean, square]
    }

    pub(super) fn sgd([weight, gradient, velocity]: [Tensor<1>; 3], update: Update) -> [Tensor<1>; 3] {
        let velocity = velocity * MOMENTUM + gradient * update.scale + weight.clone() * update.decay;
        [weight - velocity.clone() * update.rate, velocity.zeros_like(), velocity]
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
        for len in [1, 37, 40_003] {
            let x = |key| random(key, [len], device);
            let tensors = || [x(1), x(2), x(3), x(4).abs()];
            let pairs = adamw(tensors(), update.adam()).into_iter().zip(reference::adamw(tensors(), update.adam()));
            pairs.for_each(|(found, expected)| assert_close(found, expected, 1e-5));
            let pairs = sgd([1, 2, 3].map(x), update).into_iter().zip(reference::sgd([1, 2, 3].map(x), update));
            pairs.for_each(|(found, expected)| assert_close(found, expected, 1e-5));
            assert_close(sum_of_squares(x(1)), reference::sum_of_squares(x(1)), 1e-5);
        }
    }
}
