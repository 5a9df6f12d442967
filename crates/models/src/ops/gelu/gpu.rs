//! GELU on a GPU.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{PEAK, SERIES, SLOPE};
use crate::ops::gpu::{Buffer, Grid, launch};

pub(super) fn gelu(x: Tensor<2>) -> Tensor<2> {
    let (dims, x) = (x.dims(), Buffer::new(x));
    let y = x.unwritten(dims);
    launch!(Grid::each(&x), activate(x.arg(), y.arg(), false));
    y.into_tensor()
}

pub(super) fn gelu_gradient(x: Tensor<2>, gradient: Tensor<2>) -> Tensor<2> {
    let (x, gradient) = (Buffer::new(x), Buffer::owned(gradient));
    launch!(Grid::each(&x), activate(x.arg(), gradient.arg(), true));
    gradient.into_tensor()
}

/// Forward, `out` becomes the result. Backward, it is a gradient, and is multiplied by the slope.
#[cube(launch)]
fn activate(inputs: &[f32], out: &mut [f32], #[comptime] backward: bool) {
    let at = ABSOLUTE_POS;
    if at < inputs.len() {
        let x = inputs[at];
        let t = 1.0f32 / (x.abs() * SLOPE + 1.0f32);
        let bell = (x * x * -0.5f32).exp();
        let mut series = 0.0f32;
        #[unroll]
        for step in 0..5usize {
            series = (series + comptime!(SERIES[4 - step])) * t;
        }
        let tail = 0.5 * bell * series;
        let distribution = select(x < 0.0, tail, 1.0 - tail);
        out[at] = if backward { out[at] * (distribution + x * PEAK * bell) } else { x * distribution };
    }
}
