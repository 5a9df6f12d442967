//! BatchNorm's passes over memory on a GPU. Each reads its tensors once.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{Branch, EPSILON, MOMENTUM, Norm, Trend, runs_of};
use crate::ops::gpu::{Buffer, Grid, column_sums, launch, parts};

pub(super) fn sample_moments(z: Tensor<4>) -> Tensor<2> {
    let [count, height, width, channels] = z.dims();
    let (z, pixels) = (Buffer::new(z), height * width);
    let runs = runs_of(pixels);
    let [sums, squares] = [(); 2].map(|()| z.unwritten([count * runs * channels]));
    launch!(Grid::each(&sums), add_deviations(z.arg(), sums.arg(), squares.arg(), channels, pixels, runs));
    let rows = z.unwritten([count, 2 * channels]);
    launch!(
        Grid::units(&z, count * channels),
        finish_moments(z.arg(), sums.arg(), squares.arg(), rows.arg(), channels, pixels, runs)
    );
    rows.into_tensor()
}

pub(super) fn merge(rows: Tensor<2>, running: [Tensor<1>; 2], unbias: f32) -> [Tensor<1>; 4] {
    let (rows, [old_mean, old_variance]) = (Buffer::new(rows), running.map(Buffer::new));
    let results = [(); 4].map(|()| rows.unwritten([old_mean.len()]));
    let [mean, variance, new_mean, new_variance] = results.each_ref().map(Buffer::arg);
    launch!(
        Grid::each(&old_mean),
        merge_rows(rows.arg(), old_mean.arg(), old_variance.arg(), mean, variance, new_mean, new_variance, unbias)
    );
    results.map(Buffer::into_tensor)
}

pub(super) fn affine(mean: Tensor<1>, variance: Tensor<1>, layer: [Tensor<1>; 2]) -> [Tensor<1>; 3] {
    let ([mean, variance], [weight, bias]) = ([mean, variance].map(Buffer::new), layer.map(Buffer::new));
    let results = [(); 3].map(|()| mean.unwritten([mean.len()]));
    let [scale, shift, gain] = results.each_ref().map(Buffer::arg);
    launch!(Grid::each(&mean), fold_layer(mean.arg(), variance.arg(), weight.arg(), bias.arg(), scale, shift, gain));
    results.map(Buffer::into_tensor)
}

pub(super) fn trend(sums: [Tensor<1>; 2], inverse_deviation: Tensor<1>, share: f32) -> (Trend, Tensor<1>) {
    let ([sum, moment], gain) = (sums.map(Buffer::new), Buffer::new(inverse_deviation));
    let [level, slope, weight] = [(); 3].map(|()| gain.unwritten([gain.len()]));
    launch!(
        Grid::each(&gain),
        find_trend(sum.arg(), moment.arg(), gain.arg(), level.arg(), slope.arg(), weight.arg(), share)
    );
    (Trend { level: level.into_tensor(), slope: slope.into_tensor() }, weight.into_tensor())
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

/// One pass is enough if the sums are taken around a value of the right size, and a sample's first pixel holds one.
/// The sums are `[count, runs, channels]`.
#[cube(launch)]
fn add_deviations(z: &[f32], sums: &mut [f32], squares: &mut [f32], channels: usize, pixels: usize, runs: usize) {
    if ABSOLUTE_POS < sums.len() {
        let stride = runs * channels;
        let start = ABSOLUTE_POS / stride * pixels * channels;
        let pivot = z[start + ABSOLUTE_POS % channels];
        let mut sum = 0.0f32;
        let mut square = 0.0f32;
        for at in range_stepped(start + ABSOLUTE_POS % stride, start + pixels * channels, stride) {
            let deviation = z[at] - pivot;
            sum += deviation;
            square += deviation * deviation;
        }
        sums[ABSOLUTE_POS] = sum;
        squares[ABSOLUTE_POS] = square;
    }
}

#[cube(launch)]
fn finish_moments(
    z: &[f32],
    sums: &[f32],
    squares: &[f32],
    rows: &mut [f32],
    channels: usize,
    pixels: usize,
    runs: usize,
) {
    if 2 * ABSOLUTE_POS < rows.len() {
        let (sample, c) = (ABSOLUTE_POS / channels, ABSOLUTE_POS % channels);
        let mut sum = 0.0f32;
        let mut square = 0.0f32;
        for run in 0..runs {
            sum += sums[(sample * runs + run) * channels + c];
            square += squares[(sample * runs + run) * channels + c];
        }
        let offset = sum / pixels as f32;
        rows[2 * sample * channels + c] = z[sample * pixels * channels + c] + offset;
        rows[(2 * sample + 1) * channels + c] = (square / pixels as f32 - offset * offset).abs();
    }
}

#[cube(launch)]
#[allow(clippy::too_many_arguments)]
fn merge_rows(
    rows: &[f32],
    old_mean: &[f32],
    old_variance: &[f32],
    mean: &mut [f32],
    variance: &mut [f32],
    new_mean: &mut [f32],
    new_variance: &mut [f32],
    unbias: f32,
) {
    let (c, channels) = (ABSOLUTE_POS, mean.len());
    if c < channels {
        let count = (rows.len() / (2 * channels)) as f32;
        let mut sum = 0.0f32;
        for at in range_stepped(c, rows.len(), 2 * channels) {
            sum += rows[at] - rows[c];
        }
        let centre = rows[c] + sum / count;
        let mut spread = 0.0f32;
        for at in range_stepped(c, rows.len(), 2 * channels) {
            spread += rows[at + channels] + (rows[at] - centre) * (rows[at] - centre);
        }
        mean[c] = centre;
        variance[c] = spread / count;
        new_mean[c] = old_mean[c] + (centre - old_mean[c]) * MOMENTUM;
        new_variance[c] = old_variance[c] + (spread / count * unbias - old_variance[c]) * MOMENTUM;
    }
}

#[cube(launch)]
fn fold_layer(
    mean: &[f32],
    variance: &[f32],
    weight: &[f32],
    bias: &[f32],
    scale: &mut [f32],
    shift: &mut [f32],
    inverse_deviation: &mut [f32],
) {
    let c = ABSOLUTE_POS;
    if c < mean.len() {
        let gain = 1.0f32 / (variance[c] + EPSILON).sqrt();
        inverse_deviation[c] = gain;
        scale[c] = weight[c] * gain;
        shift[c] = bias[c] - mean[c] * (weight[c] * gain);
    }
}

#[cube(launch)]
fn find_trend(
    sum: &[f32],
    moment: &[f32],
    inverse_deviation: &[f32],
    level: &mut [f32],
    slope: &mut [f32],
    weight_gradient: &mut [f32],
    share: f32,
) {
    let c = ABSOLUTE_POS;
    if c < sum.len() {
        let of_weight = moment[c] * inverse_deviation[c];
        weight_gradient[c] = of_weight;
        level[c] = sum[c] * share;
        slope[c] = of_weight * inverse_deviation[c] * share;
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
