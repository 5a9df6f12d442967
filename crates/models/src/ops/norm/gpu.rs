//! BatchNorm's passes over memory on a GPU. Each reads its tensors once.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{Branch, Norm, Trend};
use crate::ops::gpu::{Buffer, Grid, column_sums, launch, parts};

pub(super) fn moments(z: Tensor<4>) -> (Tensor<1>, Tensor<1>) {
    let (channels, z) = (z.dims()[3], Buffer::new(z));
    let (rows, [sums, squares]) = (z.len() / channels, partial_sums(&z, channels));
    launch!(Grid::each(&sums), add_deviations(z.arg(), sums.arg(), squares.arg(), channels));
    let [mean, variance] = [sums, squares].map(|partial| column_sums(&partial, channels));
    launch!(Grid::each(&mean), finish_moments(z.arg(), mean.arg(), variance.arg(), rows as f32));
    (mean.into_tensor(), variance.into_tensor())
}

pub(super) fn gradient_sums(z: Tensor<4>, norm: &Norm, gradient: Tensor<4>, relu: bool) -> (Tensor<1>, Tensor<1>) {
    let (channels, z, gradient) = (z.dims()[3], Buffer::new(z), Buffer::new(gradient));
    let [scale, shift, mean] = [&norm.scale, &norm.shift, &norm.mean].map(|vector| Buffer::of(vector).arg());
    let [sums, moments] = partial_sums(&z, channels);
    launch!(
        Grid::each(&sums),
        add_gradients(z.arg(), gradient.arg(), scale, shift, mean, sums.arg(), moments.arg(), relu)
    );
    (column_sums(&sums, channels).into_tensor(), column_sums(&moments, channels).into_tensor())
}

pub(super) fn input_gradient(z: Tensor<4>, norm: &Norm, gradient: Tensor<4>, relu: bool, trend: Trend) -> Tensor<4> {
    let (z, gradient) = (Buffer::owned(z), Buffer::new(gradient));
    let vectors = [&norm.scale, &norm.shift, &norm.mean, &trend.level, &trend.slope];
    let [scale, shift, mean, level, slope] = vectors.map(|vector| Buffer::of(vector).arg());
    launch!(Grid::each(&z), remove_trend(z.arg(), gradient.arg(), scale, shift, mean, level, slope, relu));
    z.into_tensor()
}

pub(super) fn join(z: Tensor<4>, norm: &Norm, shortcut: Branch) -> Tensor<4> {
    let (dims, z) = (z.dims(), Buffer::new(z));
    if z.is_unshared() {
        with_sums(&z, norm, shortcut, z.arg_again(), false);
        return z.into_tensor();
    }
    let out = z.unwritten(dims);
    with_sums(&z, norm, shortcut, out.arg(), false);
    out.into_tensor()
}

pub(super) fn join_gradient(z: Tensor<4>, norm: &Norm, shortcut: Branch, gradient: Tensor<4>) -> Tensor<4> {
    let gradient = Buffer::owned(gradient);
    with_sums(&Buffer::new(z), norm, shortcut, gradient.arg(), true);
    gradient.into_tensor()
}

fn with_sums(z: &Buffer, norm: &Norm, (x, x_norm): Branch, out: BufferArg, backward: bool) {
    // Without a norm of its own the shortcut binds the other one, and does not read it.
    let [[scale, shift], [x_scale, x_shift]] =
        [norm, x_norm.unwrap_or(norm)].map(|norm| [&norm.scale, &norm.shift].map(|vector| Buffer::of(vector).arg()));
    let x = Buffer::new(x).arg();
    launch!(Grid::each(z), residual(z.arg(), scale, shift, x, x_scale, x_shift, out, x_norm.is_some(), backward));
}

fn partial_sums(z: &Buffer, channels: usize) -> [Buffer; 2] {
    [(); 2].map(|()| z.unwritten([parts(z.len() / channels, channels), channels]))
}

/// One pass is enough if the sums are taken around a value of the right size, and the first row holds one.
#[cube(launch)]
fn add_deviations(z: &[f32], sums: &mut [f32], squares: &mut [f32], channels: usize) {
    if ABSOLUTE_POS < sums.len() {
        let pivot = z[ABSOLUTE_POS % channels];
        let mut sum = 0.0f32;
        let mut square = 0.0f32;
        for at in range_stepped(ABSOLUTE_POS, z.len(), sums.len()) {
            let deviation = z[at] - pivot;
            sum += deviation;
            square += deviation * deviation;
        }
        sums[ABSOLUTE_POS] = sum;
        squares[ABSOLUTE_POS] = square;
    }
}

/// `mean` and `variance` come as the sums of [`add_deviations`].
#[cube(launch)]
fn finish_moments(z: &[f32], mean: &mut [f32], variance: &mut [f32], rows: f32) {
    let c = ABSOLUTE_POS;
    if c < mean.len() {
        let offset = mean[c] / rows;
        mean[c] = z[c] + offset;
        variance[c] = (variance[c] / rows - offset * offset).abs();
    }
}

#[cube(launch)]
#[allow(clippy::too_many_arguments)]
fn add_gradients(
    z: &[f32],
    gradient: &[f32],
    scale: &[f32],
    shift: &[f32],
    mean: &[f32],
    sums: &mut [f32],
    moments: &mut [f32],
    #[comptime] gated: bool,
) {
    if ABSOLUTE_POS < sums.len() {
        let c = ABSOLUTE_POS % mean.len();
        let (gain, offset, centre) = (scale[c], shift[c], mean[c]);
        let mut sum = 0.0f32;
        let mut moment = 0.0f32;
        for at in range_stepped(ABSOLUTE_POS, z.len(), sums.len()) {
            let passed = if gated { pass(z[at] * gain + offset, gradient[at]) } else { gradient[at] };
            sum += passed;
            moment += passed * (z[at] - centre);
        }
        sums[ABSOLUTE_POS] = sum;
        moments[ABSOLUTE_POS] = moment;
    }
}

#[cube(launch)]
#[allow(clippy::too_many_arguments)]
fn remove_trend(
    z: &mut [f32],
    gradient: &[f32],
    scale: &[f32],
    shift: &[f32],
    mean: &[f32],
    level: &[f32],
    slope: &[f32],
    #[comptime] gated: bool,
) {
    let at = ABSOLUTE_POS;
    if at < z.len() {
        let c = at % mean.len();
        let passed = if gated { pass(z[at] * scale[c] + shift[c], gradient[at]) } else { gradient[at] };
        z[at] = (passed - level[c] - (z[at] - mean[c]) * slope[c]) * scale[c];
    }
}

/// Forward, `out` becomes the ReLU of the two branches' sum. Backward, it is a gradient, and is masked by that ReLU.
#[cube(launch)]
#[allow(clippy::too_many_arguments)]
fn residual(
    z: &[f32],
    scale: &[f32],
    shift: &[f32],
    x: &[f32],
    x_scale: &[f32],
    x_shift: &[f32],
    out: &mut [f32],
    #[comptime] projected: bool,
    #[comptime] backward: bool,
) {
    let at = ABSOLUTE_POS;
    if at < z.len() {
        let c = at % scale.len();
        let shortcut = if projected { x[at] * x_scale[c] + x_shift[c] } else { x[at] };
        let sum = (z[at] * scale[c] + shift[c]) + shortcut;
        out[at] = if backward { pass(sum, out[at]) } else { relu(sum) };
    }
}

/// Unlike `max`, this keeps a NaN, so that a run that has diverged is noticed.
#[cube]
pub(crate) fn relu(x: f32) -> f32 {
    select(x < 0.0, 0.0, x)
}

/// The gradient behind a ReLU whose input was `input`.
#[cube]
fn pass(input: f32, gradient: f32) -> f32 {
    select(input <= 0.0, 0.0, gradient)
}
