//! The pointwise passes on the CPU, a row of channels at a time. What is absent is a row of ones or zeros, so that
//! each activation has one loop.

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{Activation, Curve};
use crate::ops::{
    cpu::{
        Host, relu,
        row::{each_row, exp},
        sum_rows, vectorised,
    },
    norm::cpu::scale_and_shift,
};

/// Evaluates `$body` with `$activation` as a constant, so that the loop in it has no branch.
macro_rules! specialised {
    ($activation:ident, $body:expr) => {
        specialised!($activation, $body, Identity Relu Sigmoid Silu HardSigmoid HardSwish)
    };
    ($activation:ident, $body:expr, $($variant:ident)*) => {
        match $activation {
            $(Activation::$variant => {
                let $activation = Activation::$variant;
                $body
            })*
        }
    };
}

/// A tensor with rows of channels, or one row that stands for all of them.
struct Rows {
    values: Host,
    channels: usize,
}

impl Rows {
    fn new<const D: usize>(tensor: Option<Tensor<D>>, absent: f32, channels: usize) -> Self {
        Self { values: tensor.map_or_else(|| Host::from_vec(vec![absent; channels], [channels]), Host::new), channels }
    }

    /// Gives the row that starts at an element.
    fn reader<'a>(&'a self) -> impl Fn(usize) -> &'a [f32] + Sync {
        let (values, channels) = (&self.values[..], self.channels);
        #[inline(always)]
        move |at| &values[if values.len() == channels { 0 } else { at }..][..channels]
    }
}

pub(super) fn apply(z: Tensor<4>, curve: &Curve, gate: Option<Tensor<2>>, addend: Option<Tensor<4>>) -> Tensor<4> {
    let dims @ [_, height, width, n] = z.dims();
    let (z, gates, addends) = (Host::new(z), Rows::new(gate, 1.0, n), Rows::new(addend, 0.0, n));
    let ([scale, shift], activation) = (scale_and_shift(curve.norm.as_ref(), n), curve.activation);
    let (mut out, each) = (Host::unwritten(dims), height * width * n);
    let (z, gates, addends) = (&z[..], gates.reader(), addends.reader());
    out.par_chunks_mut(each).enumerate().for_each(|(sample, out)| {
        let gate = gates(sample * n);
        each_row(
            out,
            n,
            #[inline(always)]
            |at, out| {
                let (at, out, scale, shift) = (sample * each + at, &mut out[..n], &scale[..n], &shift[..n]);
                let (z, gate, addend) = (&z[at..][..n], &gate[..n], &addends(at)[..n]);
                specialised!(
                    activation,
                    for c in 0..n {
                        out[c] = value(activation, z[c] * scale[c] + shift[c]) * gate[c] + addend[c];
                    }
                );
            },
        );
    });
    out.into_tensor()
}

pub(super) fn input_gradient(
    z: Tensor<4>,
    curve: &Curve,
    gradient: Tensor<4>,
    [gate, offset]: [Option<Tensor<2>>; 2],
) -> Tensor<4> {
    let [_, height, width, n] = z.dims();
    let (z, gates, offsets) = (Host::new(z), Rows::new(gate, 1.0, n), Rows::new(offset, 0.0, n));
    let ([scale, shift], activation) = (scale_and_shift(curve.norm.as_ref(), n), curve.activation);
    let (mut gradient, each) = (Host::new(gradient), height * width * n);
    let (z, gates, offsets) = (&z[..], gates.reader(), offsets.reader());
    gradient.par_chunks_mut(each).enumerate().for_each(|(sample, gradient)| {
        let (gate, offset) = (gates(sample * n), offsets(sample * n));
        each_row(
            gradient,
            n,
            #[inline(always)]
            |at, out| {
                let (z, out, scale, shift) = (&z[sample * each + at..][..n], &mut out[..n], &scale[..n], &shift[..n]);
                let (gate, offset) = (&gate[..n], &offset[..n]);
                specialised!(
                    activation,
                    for c in 0..n {
                        out[c] = (out[c] * gate[c] + offset[c]) * slope(activation, z[c] * scale[c] + shift[c]);
                    }
                );
            },
        );
    });
    gradient.into_tensor()
}

pub(super) fn sums(z: Tensor<4>, curve: &Curve, weights: Option<Tensor<4>>) -> Tensor<2> {
    let [count, height, width, n] = z.dims();
    let (z, weights, mut out) = (Host::new(z), Rows::new(weights, 1.0, n), Host::unwritten([count, n]));
    let ([scale, shift], activation) = (scale_and_shift(curve.norm.as_ref(), n), curve.activation);
    let (z, weights, pixels) = (&z[..], weights.reader(), height * width);
    out.par_chunks_mut(n).enumerate().for_each(|(sample, out)| {
        let totals = sum_rows(pixels, n, |run, sums| {
            vectorised(
                #[inline(always)]
                || {
                    let (sums, scale, shift) = (&mut sums[..n], &scale[..n], &shift[..n]);
                    for at in run.map(|pixel| (sample * pixels + pixel) * n) {
                        let (z, weight) = (&z[at..][..n], &weights(at)[..n]);
                        specialised!(
                            activation,
                            for c in 0..n {
                                sums[c] += value(activation, z[c] * scale[c] + shift[c]) * weight[c];
                            }
                        );
                    }
                },
            );
        });
        out.iter_mut().zip(totals).for_each(|(out, total)| *out = total as f32);
    });
    out.into_tensor()
}

#[inline(always)]
fn value(activation: Activation, x: f32) -> f32 {
    match activation {
        Activation::Identity => x,
        Activation::Relu => relu(x),
        Activation::Sigmoid => sigmoid(x),
        Activation::Silu => x * sigmoid(x),
        Activation::HardSigmoid => hard_sigmoid(x),
        Activation::HardSwish => x * hard_sigmoid(x),
    }
}

#[inline(always)]
fn slope(activation: Activation, x: f32) -> f32 {
    let hard_slope = if x.abs() < 3.0 { 1.0 / 6.0 } else { 0.0 };
    match activation {
        Activation::Identity => 1.0,
        Activation::Relu => f32::from(x > 0.0),
        Activation::Sigmoid => sigmoid(x) * (1.0 - sigmoid(x)),
        Activation::Silu => sigmoid(x) * (1.0 + x * (1.0 - sigmoid(x))),
        Activation::HardSigmoid => hard_slope,
        Activation::HardSwish => hard_sigmoid(x) + x * hard_slope,
    }
}

#[inline(always)]
fn sigmoid(x: f32) -> f32 {
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

#[inline(always)]
fn hard_sigmoid(x: f32) -> f32 {
    (x * (1.0 / 6.0) + 0.5).clamp(0.0, 1.0)
}
