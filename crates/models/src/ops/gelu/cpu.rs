//! GELU on the CPU.

use burn::tensor::Tensor;

use super::{PEAK, SERIES, SLOPE};
use crate::ops::cpu::{
    Host,
    row::{each_row, exp},
};

pub(super) fn gelu(x: Tensor<2>) -> Tensor<2> {
    let (width, mut y, x) = (x.dims()[1], Host::unwritten(x.dims()), Host::new(x));
    let x = &x[..];
    each_row(
        &mut y,
        width,
        #[inline(always)]
        |at, row| {
            for (y, &x) in row.iter_mut().zip(&x[at..]) {
                *y = x * normal(x).0;
            }
        },
    );
    y.into_tensor()
}

pub(super) fn gelu_gradient(x: Tensor<2>, gradient: Tensor<2>) -> Tensor<2> {
    let (width, x, mut gradient) = (x.dims()[1], Host::new(x), Host::new(gradient));
    let x = &x[..];
    each_row(
        &mut gradient,
        width,
        #[inline(always)]
        |at, row| {
            for (gradient, &x) in row.iter_mut().zip(&x[at..]) {
                let (distribution, density) = normal(x);
                *gradient *= distribution + x * density;
            }
        },
    );
    gradient.into_tensor()
}

/// The normal distribution function and density at `x`.
#[inline(always)]
fn normal(x: f32) -> (f32, f32) {
    let (t, bell) = (1.0 / (1.0 + SLOPE * x.abs()), exp(-0.5 * x * x));
    let tail = 0.5 * bell * t * (SERIES[0] + t * (SERIES[1] + t * (SERIES[2] + t * (SERIES[3] + t * SERIES[4]))));
    (if x < 0.0 { tail } else { 1.0 - tail }, PEAK * bell)
}
