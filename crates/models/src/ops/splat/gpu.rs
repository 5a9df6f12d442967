//! Splatting on a GPU: a unit for each voxel on the way forward, and a cube for each Gaussian on the way back. The
//! channels are a compile-time constant, so that their sums stay in registers.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{BOX_SLACK, Field, Splats};
use crate::ops::gpu::{Buffer, Grid, launch};

/// The units that share a Gaussian's voxels.
const TEAM: usize = 32;
/// The sums of the backward pass besides those of the values: four for each axis.
const MOMENTS: usize = 12;

#[derive(Clone, Copy, CubeType, CubeLaunch)]
#[expand(derive(Clone, Copy))]
struct Space {
    min_x: f32,
    min_y: f32,
    min_z: f32,
    voxel: f32,
    cut_off: f32,
    columns: usize,
    rows: usize,
    layers: usize,
    chunk: usize,
}

fn space(&Field { min: [x, y, z], voxel, shape: [columns, rows, layers], cut_off, chunk }: &Field) -> SpaceLaunch {
    SpaceLaunch::new(x, y, z, voxel, cut_off, columns, rows, layers, chunk)
}

pub(super) fn forward(field: &Field, splats: &Splats) -> Tensor<4> {
    let ([count, channels], [x, y, z]) = (splats.values.dims(), field.shape);
    let [means, whitening, values] = [&splats.means, &splats.whitening, &splats.values].map(Buffer::of);
    let strips = means.unwritten([field.strips(0) + field.strips(1), count.div_ceil(32)]);
    launch!(Grid::each(&strips), mark(means.arg(), whitening.arg(), strips.arg(), space(field)));
    let out = means.unwritten([x, y, channels, z]);
    launch!(
        Grid::units(&out, x * y * z),
        gather(means.arg(), whitening.arg(), values.arg(), strips.arg(), out.arg(), space(field), channels)
    );
    out.into_tensor()
}

pub(super) fn backward(field: &Field, splats: &Splats, gradient: Tensor<4>) -> Splats {
    let ([count, channels], gradient) = (splats.values.dims(), Buffer::new(gradient));
    let [means, whitening, values] = [&splats.means, &splats.whitening, &splats.values].map(Buffer::of);
    let out = means.unwritten([count, MOMENTS + channels]);
    launch!(
        Grid::cubes(&out, count, TEAM as u32),
        differentiate(means.arg(), whitening.arg(), values.arg(), gradient.arg(), out.arg(), space(field), channels)
    );
    let out = out.into_tensor::<2>();
    let [means, whitening, values] =
        [(0, 3), (3, 9), (MOMENTS, channels)].map(|(start, width)| out.clone().narrow(1, start, width));
    Splats { means, whitening, values }
}

/// Sets a bit for each Gaussian in each strip that its box meets: the strips along x, then those along y.
#[cube(launch)]
fn mark(means: &[f32], whitening: &[f32], strips: &mut [u32], space: Space) {
    if ABSOLUTE_POS < strips.len() {
        let count = means.len() / 3;
        let (words, across) = (count.div_ceil(32), space.columns.div_ceil(space.chunk));
        let (strip, first) = (ABSOLUTE_POS / words, ABSOLUTE_POS % words * 32);
        let along = strip >= across;
        let start = select(along, strip - across, strip) * space.chunk;
        let (low, side) = (select(along, space.min_y, space.min_x), select(along, space.rows, space.columns));
        let mut bits = 0u32;
        for index in first..min(first + 32, count) {
            let (from, to) = reach(means, whitening, space, index, usize::cast_from(along), low, side);
            if from < start + space.chunk && start < to {
                bits |= 1u32 << u32::cast_from(index - first);
            }
        }
        strips[ABSOLUTE_POS] = bits;
    }
}

#[cube(launch)]
fn gather(
    means: &[f32],
    whitening: &[f32],
    values: &[f32],
    strips: &[u32],
    out: &mut [f32],
    space: Space,
    #[comptime] channels: usize,
) {
    let voxels = out.len() / channels;
    if ABSOLUTE_POS < voxels {
        let (column, z) = (ABSOLUTE_POS / space.layers, ABSOLUTE_POS % space.layers);
        let (x, y) = (column / space.rows, column % space.rows);
        let words = (means.len() / 3).div_ceil(32);
        let across = x / space.chunk * words;
        let along = (space.columns.div_ceil(space.chunk) + y / space.chunk) * words;
        let mut sums = zeros(channels);
        for word in 0..words {
            let mut bits = strips[across + word] & strips[along + word];
            while bits != 0 {
                let index = 32 * word + usize::cast_from(bits.trailing_zeros());
                bits &= bits - 1;
                let (dx, dy, dz) = offset(means, space, index, x, y, z);
                let (a, b, c) = whiten(whitening, index, dx, dy, dz);
                let squared = a * a + b * b + c * c;
                if squared <= space.cut_off * space.cut_off {
                    let weight = f32::exp(squared * -0.5f32);
                    #[unroll]
                    for channel in 0..channels {
                        sums[channel] += weight * values[index * channels + channel];
                    }
                }
            }
        }
        #[unroll]
        for channel in 0..channels {
            out[(column * channels + channel) * space.layers + z] = sums[channel];
        }
    }
}

/// A row of `out` is the gradient of a Gaussian's mean, its whitening and its values.
#[cube(launch)]
fn differentiate(
    means: &[f32],
    whitening: &[f32],
    values: &[f32],
    gradient: &[f32],
    out: &mut [f32],
    space: Space,
    #[comptime] channels: usize,
) {
    let (count, unit) = (means.len() / 3, UNIT_POS as usize);
    // Every unit must come to the barriers, so a cube past the end repeats the last Gaussian and writes nothing.
    let index = min(CUBE_POS, count - 1);
    let (x0, x1) = reach(means, whitening, space, index, 0, space.min_x, space.columns);
    let (y0, y1) = reach(means, whitening, space, index, 1, space.min_y, space.rows);
    let (z0, z1) = reach(means, whitening, space, index, 2, space.min_z, space.layers);
    let (rows, layers) = (y1 - y0, z1 - z0);

    let width = comptime!(MOMENTS + channels);
    let mut sums = zeros(width);
    for place in range_stepped(unit, (x1 - x0) * rows * layers, TEAM) {
        let (x, y, z) = (x0 + place / layers / rows, y0 + place / layers % rows, z0 + place % layers);
        let (dx, dy, dz) = offset(means, space, index, x, y, z);
        let (a, b, c) = whiten(whitening, index, dx, dy, dz);
        let squared = a * a + b * b + c * c;
        if squared <= space.cut_off * space.cut_off {
            let (weight, first) = (f32::exp(squared * -0.5f32), (x * space.rows + y) * channels * space.layers + z);
            let mut dot = 0.0f32;
            #[unroll]
            for channel in 0..channels {
                let upstream = weight * gradient[first + channel * space.layers];
                sums[MOMENTS + channel] += upstream;
                dot += upstream * values[index * channels + channel];
            }
            add_axis(&mut sums, whitening, index, dot * a, dx, dy, dz, 0usize);
            add_axis(&mut sums, whitening, index, dot * b, dx, dy, dz, 1usize);
            add_axis(&mut sums, whitening, index, dot * c, dx, dy, dz, 2usize);
        }
    }

    // The units' sums meet in shared memory, as many at a time as there are units to add them up.
    let mut shared = Shared::<[f32]>::new_slice(TEAM * TEAM);
    #[unroll]
    for round in 0..comptime!(width.div_ceil(TEAM)) {
        #[unroll]
        for entry in 0..comptime!(TEAM.min(width - round * TEAM)) {
            shared[entry * TEAM + unit] = sums[round * TEAM + entry];
        }
        sync_cube();
        if CUBE_POS < count && round * TEAM + unit < width {
            let mut total = 0.0f32;
            for other in 0..TEAM {
                total += shared[unit * TEAM + other];
            }
            out[index * width + round * TEAM + unit] = total;
        }
        sync_cube();
    }
}

/// `pull` is minus the gradient of entry `axis` of u.
#[cube]
#[allow(clippy::too_many_arguments)]
fn add_axis(
    sums: &mut Array<f32>,
    whitening: &[f32],
    index: usize,
    pull: f32,
    dx: f32,
    dy: f32,
    dz: f32,
    #[comptime] axis: usize,
) {
    #[unroll]
    for j in 0..3usize {
        sums[j] += pull * whitening[9 * index + 3 * axis + j];
    }
    sums[3 * axis + 3] -= pull * dx;
    sums[3 * axis + 4] -= pull * dy;
    sums[3 * axis + 5] -= pull * dz;
}

#[cube]
fn zeros(#[comptime] count: usize) -> Array<f32> {
    let mut sums = Array::<f32>::new(count);
    #[unroll]
    for entry in 0..count {
        sums[entry] = 0.0;
    }
    sums
}

/// Along `axis`, which starts at `low` and has `side` voxels, those in the box of Gaussian `index`.
#[cube]
fn reach(
    means: &[f32],
    whitening: &[f32],
    space: Space,
    index: usize,
    axis: usize,
    low: f32,
    side: usize,
) -> (usize, usize) {
    let mut variance = 0.0f32;
    #[unroll]
    for row in 0..3usize {
        let at = 9 * index + 3 * row;
        let (a, b, c) = (whitening[at], whitening[at + 1], whitening[at + 2]);
        let entry = whitening[at + axis] / (a * a + b * b + c * c);
        variance += entry * entry;
    }
    let half = variance.sqrt() * space.cut_off * BOX_SLACK / space.voxel;
    let (middle, most) = ((means[3 * index + axis] - low) / space.voxel + 0.5, f32::cast_from(side));
    let to = min(usize::cast_from(clamp(middle + half, 0.0, most)), side);
    (min(usize::cast_from(clamp(middle - half, 0.0, most)), to), to)
}

#[cube]
fn offset(means: &[f32], space: Space, index: usize, x: usize, y: usize, z: usize) -> (f32, f32, f32) {
    (
        space.min_x + (f32::cast_from(x) + 0.5) * space.voxel - means[3 * index],
        space.min_y + (f32::cast_from(y) + 0.5) * space.voxel - means[3 * index + 1],
        space.min_z + (f32::cast_from(z) + 0.5) * space.voxel - means[3 * index + 2],
    )
}

#[cube]
fn whiten(whitening: &[f32], index: usize, dx: f32, dy: f32, dz: f32) -> (f32, f32, f32) {
    let at = 9 * index;
    (
        whitening[at] * dx + whitening[at + 1] * dy + whitening[at + 2] * dz,
        whitening[at + 3] * dx + whitening[at + 4] * dy + whitening[at + 5] * dz,
        whitening[at + 6] * dx + whitening[at + 7] * dy + whitening[at + 8] * dz,
    )
}
