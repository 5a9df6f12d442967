//! Splatting on the CPU. A vector runs up a column of voxels; a thread owns a strip on the way forward and a Gaussian
//! on the way back.

use std::ops::Range;

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{
    Field, Splats,
    reach::{Gaussian, MOST_LANES},
};
use crate::ops::cpu::{
    Host,
    simd::{self, Kernel, Simd},
};

/// The Gaussians in one task of the backward pass.
const GROUP: usize = 64;

/// What every task reads.
#[derive(Clone, Copy)]
struct Job<'a> {
    field: &'a Field,
    gaussians: &'a [Gaussian],
    values: &'a [f32],
    channels: usize,
}

pub(super) fn forward(field: &Field, splats: &Splats) -> Tensor<4> {
    let (gaussians, values, [columns, rows, layers]) =
        (Gaussian::all(field, splats), Host::of(&splats.values), field.shape);
    let job = Job { field, gaussians: &gaussians, values: &values, channels: splats.values.dims()[1] };
    let (across, along) = rayon::join(|| strips(field, &gaussians, 0), || strips(field, &gaussians, 1));
    let mut out = Host::unwritten([columns, rows, job.channels, layers]);
    let slabs = out.par_chunks_mut(field.chunk.min(columns) * rows * job.channels * layers);
    slabs.zip(&across).enumerate().with_max_len(1).for_each(|(strip, (out, across))| {
        simd::run(Strip { job, xs: span(field, 0, strip), across, along: &along, out });
    });
    out.into_tensor()
}

pub(super) fn backward(field: &Field, splats: &Splats, gradient: Tensor<4>) -> Splats {
    let (gaussians, values, gradient) = (Gaussian::all(field, splats), Host::of(&splats.values), Host::new(gradient));
    let ([count, channels], gradient) = (splats.values.dims(), &gradient[..]);
    let job = Job { field, gaussians: &gaussians, values: &values, channels };
    assert_eq!(gradient.len(), field.shape.iter().product::<usize>() * channels);
    let mut found = [3, 9, channels].map(|width| Host::unwritten([count, width]));
    let [means, whitening, own] = &mut found;
    let rows = means.as_chunks_mut().0.iter_mut().zip(whitening.as_chunks_mut().0).zip(own.chunks_mut(channels));
    let row = |(index, ((mean, whitening), values))| Row { index, mean, whitening, values };
    let mut rows: Vec<Row> = rows.enumerate().map(row).collect();
    // Neighbours follow one another, so that most of the gradient that a Gaussian reads is still in the cache.
    rows.sort_by_cached_key(|row| gaussians[row.index].place());
    rows.par_chunks_mut(GROUP).for_each(|rows| simd::run(Group { job, gradient, rows }));
    let [means, whitening, values] = found.map(Host::into_tensor);
    Splats { means, whitening, values }
}

#[inline]
fn span(field: &Field, axis: usize, strip: usize) -> Range<usize> {
    strip * field.chunk..field.shape[axis].min((strip + 1) * field.chunk)
}

/// For each strip along `axis`, a bit for each Gaussian whose box meets it.
fn strips(field: &Field, gaussians: &[Gaussian], axis: usize) -> Vec<Vec<u64>> {
    let mut strips = vec![vec![0; gaussians.len().div_ceil(64)]; field.strips(axis)];
    for (index, Gaussian { reach, .. }) in gaussians.iter().enumerate() {
        if !reach.iter().any(Range::is_empty) {
            let met = &mut strips[reach[axis].start / field.chunk..reach[axis].end.div_ceil(field.chunk)];
            met.iter_mut().for_each(|strip| strip[index / 64] |= 1 << (index % 64));
        }
    }
    strips
}

/// The forward pass over the columns at `xs`, a chunk at a time.
struct Strip<'a> {
    job: Job<'a>,
    xs: Range<usize>,
    across: &'a [u64],
    along: &'a [Vec<u64>],
    out: &'a mut [f32],
}

impl Kernel for Strip<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (Job { field, channels, .. }, xs) = (self.job, &self.xs);
        let [_, rows, layers] = field.shape;
        // One chunk as `[x][y][channel][z]`, with room for a vector in each column.
        let height = layers.max(S::LANES);
        let mut sums = vec![0.0; xs.len() * span(field, 1, 0).len() * channels * height];
        for (strip, along) in self.along.iter().enumerate() {
            let ys = span(field, 1, strip);
            for (word, &across) in self.across.iter().enumerate() {
                let mut bits = across & along[word];
                while bits != 0 {
                    self.job.add(simd, 64 * word + bits.trailing_zeros() as usize, [xs, &ys], &mut sums);
                    bits &= bits - 1;
                }
            }
            let count = ys.len() * channels;
            for x in 0..xs.len() {
                let from = &mut sums[x * count * height..][..count * height];
                let to = &mut self.out[(x * rows + ys.start) * channels * layers..][..count * layers];
                if height == layers {
                    to.copy_from_slice(from);
                } else {
                    (0..count)
                        .for_each(|at| to[at * layers..][..layers].copy_from_slice(&from[at * height..][..layers]));
                }
                from.fill(0.0);
            }
        }
    }
}

/// One Gaussian's rows of the results.
struct Row<'a> {
    index: usize,
    mean: &'a mut [f32; 3],
    whitening: &'a mut [f32; 9],
    values: &'a mut [f32],
}

/// The backward pass of a few Gaussians.
struct Group<'a, 'b> {
    job: Job<'a>,
    gradient: &'a [f32],
    rows: &'a mut [Row<'b>],
}

impl Kernel for Group<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let mut sums = vec![simd.splat(0.0); self.job.channels];
        for row in self.rows {
            let moments = self.job.moments(simd, row.index, self.gradient, &mut sums);
            for (channel, sum) in sums.iter_mut().enumerate() {
                row.values[channel] = total(simd, std::mem::replace(sum, simd.splat(0.0)));
            }
            // The weight's logarithm is -|W d|² / 2: its gradient is Wᵀ W d for the mean, and -W d dᵀ for W.
            *row.mean = [0.0; 3];
            for (axis, w) in self.job.gaussians[row.index].whitening.iter().enumerate() {
                let pull = w[0] * moments[3][0] + w[1] * moments[3][1] + w[2] * moments[3][2];
                for j in 0..3 {
                    row.mean[j] += pull * w[j];
                    row.whitening[3 * axis + j] = -(w[0] * moments[j][0] + w[1] * moments[j][1] + w[2] * moments[j][2]);
                }
            }
        }
    }
}

impl Job<'_> {
    /// Adds Gaussian `index` to the `sums` of the chunk at `xs` and `ys`.
    #[inline(always)]
    fn add<S: Simd>(&self, s: S, index: usize, [xs, ys]: [&Range<usize>; 2], sums: &mut [f32]) {
        let (field, gaussian, values) =
            (self.field, &self.gaussians[index], &self.values[index * self.channels..][..self.channels]);
        let (height, reach, mut from) = (field.shape[2].max(S::LANES), &gaussian.reach, gaussian.reach[2].start);
        while from < reach[2].end {
            let run = gaussian.run(s, field, from);
            for x in reach[0].start.max(xs.start)..reach[0].end.min(xs.end) {
                let row = run.row(field.centre(0, x) - gaussian.mean[0]);
                for y in reach[1].start.max(ys.start)..reach[1].end.min(ys.end) {
                    let Some(weights) = run.weights(&row, s.splat(field.centre(1, y) - gaussian.mean[1])) else {
                        continue;
                    };
                    let first = ((x - xs.start) * ys.len() + y - ys.start) * values.len() * height + run.first;
                    let column = sums[first..][..(values.len() - 1) * height + S::LANES].as_mut_ptr();
                    for (channel, &value) in values.iter().enumerate() {
                        // SAFETY: `column` was cut to end with the last channel's vector.
                        unsafe {
                            let sum = column.add(channel * height);
                            s.store(sum, s.mul_add(weights, s.splat(value), s.load(sum)));
                        }
                    }
                }
            }
            from += S::LANES;
        }
    }

    /// With t the weight times the gradient's product with the values, and d = `voxel - mean`: the sums of t d dᵀ,
    /// and in a last row those of t d. The gradient of each value is added to `sums`.
    #[inline(always)]
    fn moments<S: Simd>(&self, s: S, index: usize, gradient: &[f32], sums: &mut [S::Vector]) -> [[f32; 3]; 4] {
        let (field, gaussian, values) =
            (self.field, &self.gaussians[index], &self.values[index * sums.len()..][..sums.len()]);
        let ([_, rows, layers], [xs, ys, zs], zero) = (field.shape, &gaussian.reach, s.splat(0.0));
        let [mut tx, mut ty, mut tz, mut xx, mut xy, mut xz, mut yy, mut yz, mut zz] = [zero; 9];
        let (len, mut padded, mut from) = ((values.len() - 1) * layers + S::LANES, Vec::new(), zs.start);
        while from < zs.end {
            let run = gaussian.run(s, field, from);
            for x in xs.clone() {
                let dx = field.centre(0, x) - gaussian.mean[0];
                let (row, dx, mut plain, mut times_dy) = (run.row(dx), s.splat(dx), zero, zero);
                for y in ys.clone() {
                    let dy = s.splat(field.centre(1, y) - gaussian.mean[1]);
                    let Some(weights) = run.weights(&row, dy) else { continue };
                    // In a column lower than a vector, the lanes past its top read what follows, and have no weight.
                    let rest = &gradient[(x * rows + y) * values.len() * layers + run.first..];
                    let column = if rest.len() >= len { rest } else { pad(rest, len, &mut padded) }.as_ptr();
                    // Two sums take turns, so that neither waits for its last addition.
                    let (mut dot, mut other) = (zero, zero);
                    for (channel, sum) in sums.iter_mut().enumerate() {
                        // SAFETY: `column` has `len` floats, which end with the last channel's vector.
                        let upstream = unsafe { s.load(column.add(channel * layers)) };
                        *sum = s.mul_add(weights, upstream, *sum);
                        (dot, other) = (other, s.mul_add(upstream, s.splat(values[channel]), dot));
                    }
                    let t = s.mul(weights, s.add(dot, other));
                    let t_dy = s.mul(t, dy);
                    (plain, times_dy, yy) = (s.add(plain, t), s.add(times_dy, t_dy), s.mul_add(t_dy, dy, yy));
                }
                let (times_dx, times_dz) = (s.mul(plain, dx), s.mul(plain, run.dz));
                (tx, ty, tz) = (s.add(tx, times_dx), s.add(ty, times_dy), s.add(tz, times_dz));
                (xx, xy, xz) = (s.mul_add(times_dx, dx, xx), s.mul_add(times_dy, dx, xy), s.mul_add(times_dz, dx, xz));
                (yz, zz) = (s.mul_add(times_dy, run.dz, yz), s.mul_add(times_dz, run.dz, zz));
            }
            from += S::LANES;
        }
        let (xy, xz, yz) = (total(s, xy), total(s, xz), total(s, yz));
        [
            [total(s, xx), xy, xz],
            [xy, total(s, yy), yz],
            [xz, yz, total(s, zz)],
            [total(s, tx), total(s, ty), total(s, tz)],
        ]
    }
}

/// `values`, with zeros up to `len`.
#[cold]
fn pad<'a>(values: &[f32], len: usize, room: &'a mut Vec<f32>) -> &'a [f32] {
    values.clone_into(room);
    room.resize(len, 0.0);
    room
}

#[inline(always)]
fn total<S: Simd>(simd: S, vector: S::Vector) -> f32 {
    let (mut lanes, mut half) = ([0.0; MOST_LANES], S::LANES / 2);
    // SAFETY: no vector is longer than the array.
    unsafe { simd.store(lanes.as_mut_ptr(), vector) };
    while half > 0 {
        for lane in 0..half {
            lanes[lane] += lanes[lane + half];
        }
        half /= 2;
    }
    lanes[0]
}
