//! The exact GELU, `x Φ(x)`, where Φ is the normal distribution function.
//!
//! Φ comes from formula 7.1.26 of Abramowitz and Stegun, which is good to 1e-7 and has no branch. Its exponential is
//! the one that the derivative needs too.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use burn::tensor::Tensor;

use super::{Node, kernel};
use crate::Pass;

/// With `t = 1 / (1 + SLOPE |x|)`, `2 Φ(-|x|) = exp(-x² / 2) Σ SERIES[i] t^(i + 1)`.
const SLOPE: f32 = 0.327_591_1 * FRAC_1_SQRT_2;
const SERIES: [f32; 5] = [0.254_829_6, -0.284_496_72, 1.421_413_8, -1.453_152_1, 1.061_405_4];
/// The normal density at zero.
const PEAK: f32 = 0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// The backward pass keeps `x`.
pub(crate) fn gelu(x: Tensor<2>, pass: Pass) -> Tensor<2> {
    let mut node = Node::new(pass);
    let x = node.input(x);
    let kept = node.keep(&x);
    node.output(apply_gelu(&x), move |gradient| gelu_gradient(kept.restore(), gradient).into())
}

/// On a plain tensor, which it leaves as it is.
pub(super) fn apply_gelu(x: &Tensor<2>) -> Tensor<2> {
    kernel!(x, gelu(x.clone()))
}

/// The gradient of `x`, written over that of the result.
pub(super) fn gelu_gradient(x: Tensor<2>, gradient: Tensor<2>) -> Tensor<2> {
    kernel!(x, gelu_gradient(x, gradient))
}

mod shapes {
    use super::Tensor;
    use crate::trace::Call;

    pub(super) fn gelu(x: Tensor<2>) -> Tensor<2> {
        Call::reading(&x).makes(x.dims())
    }

    pub(super) fn gelu_gradient(x: Tensor<2>, gradient: Tensor<2>) -> Tensor<2> {
        Call::reading(&x).overwrites(gradient)
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, activation::gelu as reference};

    use super::*;
    use crate::ops::testing::{assert_close, on_each_device, random};

    on_each_device!(values_and_gradients_match_burns_gelu);

    fn values_and_gradients_match_burns_gelu(device: &Device) {
        for spread in [0.5, 2.0, 30.0] {
            let inputs = |device| (random(1, [301, 67], device) * spread, random(2, [301, 67], device));
            // On a GPU, Burn takes the gradient of the approximation by tanh.
            let cpu = Device::flex();
            let (x, upstream) = inputs(&cpu);
            let leaf = x.autodiff().require_grad();
            let y = reference(leaf.clone());
            let expected = leaf.grad(&(y.clone() * upstream).sum().backward()).unwrap();
            let (x, upstream) = inputs(device);
            assert_close(apply_gelu(&x), y.inner(), 5e-7);
            assert_close(gelu_gradient(x, upstream), expected, 2e-6);
        }
    }
}
