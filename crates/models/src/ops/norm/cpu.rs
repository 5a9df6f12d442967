//! BatchNorm's passes over memory on the CPU. Each reads its tensors once, a row of channels at a time.

use burn::tensor::Tensor;
use rayon::prelude::*;

pub(super) use super::reference::{affine, trend};
use super::{Branch, MOMENTUM, Norm, Trend};
use crate::ops::cpu::{Host, grain, relu, sum_rows, vectorised};

/// A norm's scale and shift; ones and zeros for none.
pub(in crate::ops) fn scale_and_shift(norm: Option<&Norm>, channels: usize) -> [Vec<f32>; 2] {
    match norm {
        Some(norm) => [&norm.scale, &norm.shift].map(|tensor| Host::of(tensor).to_vec()),
        None => [vec![1.0; channels], vec![0.0; channels]],
    }
}

/// The scale and shift whose result is positive where the gradient passes.
fn gate(norm: &Norm, relu: bool, channels: usize) -> [Vec<f32>; 2] {
    if relu { scale_and_shift(Some(norm), channels) } else { [vec![0.0; channels], vec![1.0; channels]] }
}

/// Runs `row` on each row of `out`, in parallel, with the row's offset. `row` must be `#[inline(always)]`.
fn each_row(out: &mut [f32], channels: usize, row: impl Fn(usize, &mut [f32]) + Sync) {
    let grain = grain(channels);
    out.par_chunks_mut(grain).enumerate().for_each(|(task, rows)| {
        vectorised(
            #[inline(always)]
            || {
                for (index, out) in rows.chunks_exact_mut(channels).enumerate() {
                    row(task * grain + index * channels, out);
                }
            },
        );
    });
}

/// Two sums for each channel. `row` gets a row's offset and adds to both; it must be `#[inline(always)]`.
fn two_sums(len: usize, channels: usize, row: impl Fn(usize, &mut [f32], &mut [f32]) + Sync) -> Vec<f64> {
    sum_rows(len / channels, 2 * channels, |rows, sums| {
        let (first, second) = sums.split_at_mut(channels);
        vectorised(
            #[inline(always)]
            || {
                for index in rows {
                    row(index * channels, first, second);
                }
            },
        );
    })
}

pub(super) fn sample_moments(z: Tensor<4>) -> Tensor<2> {
    let [count, height, width, channels] = z.dims();
    let (z, mut rows) = (Host::new(z), Host::unwritten([count, 2 * channels]));
    let samples = z.par_chunks(height * width * channels).zip(rows.par_chunks_mut(2 * channels));
    samples.for_each(|(sample, row)| write_moments(sample, channels, row));
    rows.into_tensor()
}

/// Writes the means of the `n` channels of `z`, and then their variances.
fn write_moments(z: &[f32], n: usize, row: &mut [f32]) {
    // One pass is enough if the sums are taken around a value of the right size, and the first row holds one.
    let sums = two_sums(
        z.len(),
        n,
        #[inline(always)]
        |at, sums, squares| {
            let (pivot, z, sums, squares) = (&z[..n], &z[at..][..n], &mut sums[..n], &mut squares[..n]);
            for c in 0..n {
                let offset = z[c] - pivot[c];
                sums[c] += offset;
                squares[c] += offset * offset;
            }
        },
    );
    let count = (z.len() / n) as f64;
    for c in 0..n {
        let offset = sums[c] / count;
        row[c] = (f64::from(z[c]) + offset) as f32;
        row[n + c] = (sums[n + c] / count - offset * offset).abs() as f32;
    }
}

pub(super) fn merge(rows: Tensor<2>, running: [Tensor<1>; 2], unbias: f32) -> [Tensor<1>; 4] {
    let [count, width] = rows.dims();
    let (rows, channels) = (Host::new(rows), width / 2);
    let average = |term: &dyn Fn(&[f32], usize) -> f64| {
        let mut sums = vec![0.0; channels];
        for row in rows.chunks_exact(width) {
            sums.iter_mut().enumerate().for_each(|(c, sum)| *sum += term(row, c));
        }
        sums.into_iter().map(|sum| sum / count as f64).collect::<Vec<_>>()
    };
    let mean = average(&|row, c| f64::from(row[c]));
    let variance = average(&|row, c| f64::from(row[channels + c]) + (f64::from(row[c]) - mean[c]).powi(2));
    let [mean, variance] = [mean, variance].map(|values| Host::narrowed(&values).into_tensor::<1>());
    let blend = |old: &Tensor<1>, new: Tensor<1>| old.clone() * (1.0 - MOMENTUM) + new * MOMENTUM;
    [mean.clone(), variance.clone(), blend(&running[0], mean), blend(&running[1], variance * unbias)]
}

pub(super) fn gradient_sums(z: Tensor<4>, norm: &Norm, gradient: Tensor<4>, relu: bool) -> (Tensor<1>, Tensor<1>) {
    let (n, z, gradient, mean) = (z.dims()[3], Host::new(z), Host::new(gradient), Host::of(&norm.mean));
    let (z, gradient, mean, [scale, shift]) = (&z[..], &gradient[..], &mean[..], gate(norm, relu, n));
    let sums = two_sums(
        z.len(),
        n,
        #[inline(always)]
        |at, sums, moments| {
            let (z, gradient, sums, moments) = (&z[at..][..n], &gradient[at..][..n], &mut sums[..n], &mut moments[..n]);
            let (mean, scale, shift) = (&mean[..n], &scale[..n], &shift[..n]);
            for c in 0..n {
                let passed = pass(z[c] * scale[c] + shift[c], gradient[c]);
                sums[c] += passed;
                moments[c] += passed * (z[c] - mean[c]);
            }
        },
    );
    (Host::narrowed(&sums[..n]).into_tensor(), Host::narrowed(&sums[n..]).into_tensor())
}

pub(super) fn input_gradient(z: Tensor<4>, norm: &Norm, gradient: Tensor<4>, relu: bool, trend: Trend) -> Tensor<4> {
    let (n, mut z, gradient) = (z.dims()[3], Host::new(z), Host::new(gradient));
    let [mean, gain, level, slope] =
        [&norm.mean, &norm.scale, &trend.level, &trend.slope].map(|t| Host::of(t).to_vec());
    let (gradient, [scale, shift]) = (&gradient[..], gate(norm, relu, n));
    each_row(
        &mut z,
        n,
        #[inline(always)]
        |at, z| {
            let (z, gradient, scale, shift) = (&mut z[..n], &gradient[at..][..n], &scale[..n], &shift[..n]);
            let (mean, gain, level, slope) = (&mean[..n], &gain[..n], &level[..n], &slope[..n]);
            for c in 0..n {
                let passed = pass(z[c] * scale[c] + shift[c], gradient[c]);
                z[c] = (passed - level[c] - (z[c] - mean[c]) * slope[c]) * gain[c];
            }
        },
    );
    z.into_tensor()
}

pub(super) fn join(z: Tensor<4>, norm: &Norm, shortcut: Branch) -> Tensor<4> {
    let (dims, mut z) = (z.dims(), Host::new(z));
    if z.is_unshared() {
        with_sums(&mut z, None, norm, shortcut, |sum, _| relu(sum));
        return z.into_tensor();
    }
    let mut out = Host::unwritten(dims);
    with_sums(&mut out, Some(&z), norm, shortcut, |sum, _| relu(sum));
    out.into_tensor()
}

pub(super) fn join_gradient(z: Tensor<4>, norm: &Norm, shortcut: Branch, gradient: Tensor<4>) -> Tensor<4> {
    let mut gradient = Host::new(gradient);
    with_sums(&mut gradient, Some(&Host::new(z)), norm, shortcut, |sum, gradient| pass(sum, *gradient));
    gradient.into_tensor()
}

/// Replaces each element of `out` by `finish(norm(z) + shortcut, element)`. Without `z`, `out` is `z`.
fn with_sums(
    out: &mut [f32],
    z: Option<&[f32]>,
    norm: &Norm,
    (shortcut, shortcut_norm): Branch,
    finish: impl Fn(f32, &f32) -> f32 + Sync,
) {
    let (n, shortcut) = (shortcut.dims()[3], Host::new(shortcut));
    let (shortcut, [scale, shift], [x_scale, x_shift]) =
        (&shortcut[..], scale_and_shift(Some(norm), n), scale_and_shift(shortcut_norm, n));
    each_row(
        out,
        n,
        #[inline(always)]
        |at, out| {
            let (out, x, scale, shift) = (&mut out[..n], &shortcut[at..][..n], &scale[..n], &shift[..n]);
            let (x_scale, x_shift) = (&x_scale[..n], &x_shift[..n]);
            if let Some(z) = z.map(|z| &z[at..][..n]) {
                for c in 0..n {
                    out[c] = finish((z[c] * scale[c] + shift[c]) + (x[c] * x_scale[c] + x_shift[c]), &out[c]);
                }
            } else {
                for c in 0..n {
                    out[c] = finish((out[c] * scale[c] + shift[c]) + (x[c] * x_scale[c] + x_shift[c]), &out[c]);
                }
            }
        },
    );
}

/// The gradient behind a ReLU whose input was `input`.
#[inline(always)]
fn pass(input: f32, gradient: f32) -> f32 {
    if input <= 0.0 { 0.0 } else { gradient }
}
