//! The pointwise passes on a GPU. A tensor that is absent is bound to `z`, and is not read.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{Activation, Curve, runs_of};
use crate::ops::{
    gpu::{Buffer, Grid, column_sums, launch},
    norm::gpu::relu,
};

/// What a kernel is compiled for. The two `extras` are the last two tensors that it reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Form {
    activation: Activation,
    has_norm: bool,
    extras: [bool; 2],
}

/// The scale, the shift and the `extras`.
fn bind(z: &Buffer, curve: &Curve, extras: [Option<Buffer>; 2]) -> ([BufferArg; 4], Form) {
    let norm = curve.norm.as_ref();
    let form =
        Form { activation: curve.activation, has_norm: norm.is_some(), extras: extras.each_ref().map(Option::is_some) };
    let [first, second] = extras;
    let all = [norm.map(|norm| Buffer::of(&norm.scale)), norm.map(|norm| Buffer::of(&norm.shift)), first, second];
    (all.map(|buffer| buffer.as_ref().unwrap_or(z).arg()), form)
}

pub(super) fn apply(z: Tensor<4>, curve: &Curve, gate: Option<Tensor<2>>, addend: Option<Tensor<4>>) -> Tensor<4> {
    let (dims @ [_, height, width, channels], z) = (z.dims(), Buffer::new(z));
    let ([scale, shift, gate, addend], form) = bind(&z, curve, [gate.map(Buffer::new), addend.map(Buffer::new)]);
    let out = z.unwritten(dims);
    launch!(Grid::each(&z), forward(z.arg(), scale, shift, gate, addend, out.arg(), channels, height * width, form));
    out.into_tensor()
}

pub(super) fn input_gradient(
    z: Tensor<4>,
    curve: &Curve,
    gradient: Tensor<4>,
    gate_and_offset: [Option<Tensor<2>>; 2],
) -> Tensor<4> {
    let ([_, height, width, channels], z, out) = (z.dims(), Buffer::new(z), Buffer::owned(gradient));
    let ([scale, shift, gate, offset], form) = bind(&z, curve, gate_and_offset.map(|rows| rows.map(Buffer::new)));
    launch!(Grid::each(&z), backward(z.arg(), scale, shift, gate, offset, out.arg(), channels, height * width, form));
    out.into_tensor()
}

pub(super) fn sums(z: Tensor<4>, curve: &Curve, weights: Option<Tensor<4>>) -> Tensor<2> {
    let ([count, height, width, channels], z) = (z.dims(), Buffer::new(z));
    let ([scale, shift, weights, _], form) = bind(&z, curve, [weights.map(Buffer::new), None]);
    let (pixels, runs) = (height * width, runs_of(height * width));
    let partial = z.unwritten([runs, count * channels]);
    launch!(
        Grid::each(&partial),
        add_runs(z.arg(), scale, shift, weights, partial.arg(), channels, pixels, runs, form)
    );
    column_sums(&partial, count * channels).into_tensor::<1>().reshape([count, channels])
}

#[cube(launch)]
#[allow(clippy::too_many_arguments)]
fn forward(
    z: &[f32],
    scale: &[f32],
    shift: &[f32],
    gate: &[f32],
    addend: &[f32],
    out: &mut [f32],
    channels: usize,
    pixels: usize,
    #[comptime] form: Form,
) {
    let at = ABSOLUTE_POS;
    if at < z.len() {
        let c = at % channels;
        let mut y = value(normalised(z[at], scale, shift, c, form), form);
        if comptime!(form.extras[0]) {
            y *= gate[at / (pixels * channels) * channels + c];
        }
        if comptime!(form.extras[1]) {
            y += addend[at];
        }
        out[at] = y;
    }
}

#[cube(launch)]
#[allow(clippy::too_many_arguments)]
fn backward(
    z: &[f32],
    scale: &[f32],
    shift: &[f32],
    gate: &[f32],
    offset: &[f32],
    out: &mut [f32],
    channels: usize,
    pixels: usize,
    #[comptime] form: Form,
) {
    let at = ABSOLUTE_POS;
    if at < z.len() {
        let c = at % channels;
        let own = at / (pixels * channels) * channels + c;
        let mut gradient = out[at];
        if comptime!(form.extras[0]) {
            gradient *= gate[own];
        }
        if comptime!(form.extras[1]) {
            gradient += offset[own];
        }
        out[at] = gradient * slope(normalised(z[at], scale, shift, c, form), form);
    }
}

/// The sums are `[runs, count, channels]`. A run is every `runs`-th pixel.
#[cube(launch)]
#[allow(clippy::too_many_arguments)]
fn add_runs(
    z: &[f32],
    scale: &[f32],
    shift: &[f32],
    weights: &[f32],
    sums: &mut [f32],
    channels: usize,
    pixels: usize,
    runs: usize,
    #[comptime] form: Form,
) {
    if ABSOLUTE_POS < sums.len() {
        let (width, c) = (sums.len() / runs, ABSOLUTE_POS % channels);
        let start = ABSOLUTE_POS % width / channels * pixels * channels;
        let first = start + ABSOLUTE_POS / width * channels + c;
        let mut sum = 0.0f32;
        for at in range_stepped(first, start + pixels * channels, runs * channels) {
            let mut term = value(normalised(z[at], scale, shift, c, form), form);
            if comptime!(form.extras[0]) {
                term *= weights[at];
            }
            sum += term;
        }
        sums[ABSOLUTE_POS] = sum;
    }
}

#[cube]
fn normalised(z: f32, scale: &[f32], shift: &[f32], c: usize, #[comptime] form: Form) -> f32 {
    if comptime!(form.has_norm) { z * scale[c] + shift[c] } else { z }
}

#[cube]
fn value(x: f32, #[comptime] form: Form) -> f32 {
    if comptime!(form.activation == Activation::Identity) {
        x
    } else if comptime!(form.activation == Activation::Relu) {
        relu(x)
    } else if comptime!(matches!(form.activation, Activation::Silu | Activation::HardSwish)) {
        x * step(x, form)
    } else {
        step(x, form)
    }
}

#[cube]
fn slope(x: f32, #[comptime] form: Form) -> f32 {
    let height = step(x, form);
    let rise = if comptime!(matches!(form.activation, Activation::Silu | Activation::Sigmoid)) {
        height * (1.0f32 - height)
    } else {
        select(x.abs() < 3.0f32, 1.0f32 / 6.0f32, 0.0f32)
    };
    if comptime!(form.activation == Activation::Identity) {
        f32::new(1.0f32)
    } else if comptime!(form.activation == Activation::Relu) {
        select(x > 0.0f32, 1.0f32, 0.0f32)
    } else if comptime!(matches!(form.activation, Activation::Silu | Activation::HardSwish)) {
        height + x * rise
    } else {
        rise
    }
}

/// The sigmoid that the activation is made of, smooth or hard.
#[cube]
fn step(x: f32, #[comptime] form: Form) -> f32 {
    if comptime!(matches!(form.activation, Activation::Silu | Activation::Sigmoid)) {
        let small = (-x.abs()).exp();
        select(x < 0.0f32, small, 1.0f32) / (small + 1.0f32)
    } else {
        min(max(x / 6.0f32 + 0.5f32, 0.0f32), 1.0f32)
    }
}
