//! Deformable sampling on a GPU.
//!
//! The features' gradient is gathered, since there are no atomics to scatter it with. Each image is cut into strips
//! across and down, each strip has a bit for each point that touches it, and a pixel visits the AND of its two.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{Level, NEAREST, Probes, Sizes};
use crate::ops::gpu::{Buffer, Grid, launch};

/// The strips along each side of an image. `super::shapes` counts their bits.
const STRIPS: usize = 32;

#[derive(Clone, Copy, CubeType, CubeLaunch)]
#[expand(derive(Clone, Copy))]
struct Job {
    cameras: usize,
    queries: usize,
    points: usize,
    groups: usize,
    height: usize,
    width: usize,
    channels: usize,
}

/// Where a camera sees a point, if it does.
#[derive(Clone, Copy, CubeType)]
#[expand(derive(Clone, Copy))]
struct Sight {
    seen: bool,
    depth: f32,
    across: Between,
    down: Between,
}

/// A place along one side of an image, from 0 to 1, and how far it is from one pixel to the next.
#[derive(Clone, Copy, CubeType)]
#[expand(derive(Clone, Copy))]
struct Between {
    at: f32,
    before: usize,
    after: usize,
    fraction: f32,
}

fn job(probes: &Probes, level: &Level) -> JobLaunch {
    let Sizes { cameras, queries, points, groups, height, width, channels } = Sizes::of(probes, level);
    JobLaunch::new(cameras, queries, points, groups, height, width, channels)
}

pub(super) fn forward(probes: &Probes, level: &Level, onto: Tensor<2>) -> Tensor<2> {
    let [points, projections, weights] = [&probes.points, &probes.projections, &level.weights].map(Buffer::of);
    let (features, out, job) = (Buffer::of(&level.features), Buffer::owned(onto), job(probes, level));
    launch!(Grid::each(&out), read(points.arg(), projections.arg(), features.arg(), weights.arg(), out.arg(), job));
    out.into_tensor()
}

pub(super) fn probe_gradients(
    probes: &Probes,
    level: &Level,
    gradient: &Tensor<2>,
    onto: Tensor<3>,
) -> (Tensor<3>, Tensor<3>) {
    let [points, projections, weights] = [&probes.points, &probes.projections, &level.weights].map(Buffer::of);
    let (features, gradient, job) = (Buffer::of(&level.features), Buffer::of(gradient), job(probes, level));
    let (moves, own) = (Buffer::owned(onto), weights.unwritten(level.weights.dims()));
    launch!(
        Grid::units(&moves, moves.len() / 3),
        differentiate(
            points.arg(),
            projections.arg(),
            features.arg(),
            weights.arg(),
            gradient.arg(),
            moves.arg(),
            own.arg(),
            job
        )
    );
    (moves.into_tensor(), own.into_tensor())
}

pub(super) fn feature_gradient(probes: &Probes, level: &Level, gradient: &Tensor<2>) -> Tensor<4> {
    let [points, projections, weights] = [&probes.points, &probes.projections, &level.weights].map(Buffer::of);
    let (sizes, dims, gradient) = (Sizes::of(probes, level), level.features.dims(), Buffer::of(gradient));
    let strips = points.unwritten([dims[0], 2 * STRIPS, (sizes.queries * sizes.points).div_ceil(32)]);
    launch!(Grid::each(&strips), mark(points.arg(), projections.arg(), strips.arg(), job(probes, level)));
    let (out, len, job) = (points.unwritten(dims), sizes.channels / sizes.groups, job(probes, level));
    launch!(
        Grid::units(&out, out.len() / len),
        gather(points.arg(), projections.arg(), weights.arg(), gradient.arg(), strips.arg(), out.arg(), job, len)
    );
    out.into_tensor()
}

/// A unit for each channel of each query.
#[cube(launch)]
fn read(points: &[f32], projections: &[f32], features: &[f32], weights: &[f32], out: &mut [f32], job: Job) {
    if ABSOLUTE_POS < out.len() {
        let (query, channel) = (ABSOLUTE_POS / job.channels, ABSOLUTE_POS % job.channels);
        let (first, group) = (query / job.queries * job.cameras, channel / (job.channels / job.groups));
        let mut sum = out[ABSOLUTE_POS];
        for image in first..first + job.cameras {
            for point in query * job.points..(query + 1) * job.points {
                let sight = project(points, projections, job, point, image);
                if sight.seen {
                    let (a, b, c, d) = corners(features, job, image, sight, channel);
                    let (top, bottom) = (a + (b - a) * sight.across.fraction, c + (d - c) * sight.across.fraction);
                    sum += weights[point * job.groups + group] * (top + (bottom - top) * sight.down.fraction);
                }
            }
        }
        out[ABSOLUTE_POS] = sum;
    }
}

/// A unit for each point. It adds to the point's gradient in `moves`, and writes its weights' to `own`.
#[cube(launch)]
#[allow(clippy::too_many_arguments)]
fn differentiate(
    points: &[f32],
    projections: &[f32],
    features: &[f32],
    weights: &[f32],
    gradient: &[f32],
    moves: &mut [f32],
    own: &mut [f32],
    job: Job,
) {
    let point = ABSOLUTE_POS;
    if point < moves.len() / 3 {
        let (query, len) = (point / job.points, job.channels / job.groups);
        let first = query / job.queries * job.cameras;
        for group in 0..job.groups {
            own[point * job.groups + group] = 0.0;
        }
        for image in first..first + job.cameras {
            let sight = project(points, projections, job, point, image);
            if sight.seen {
                let (x, y) = (sight.across.fraction, sight.down.fraction);
                let mut across = 0.0f32;
                let mut down = 0.0f32;
                for group in 0..job.groups {
                    let weight = weights[point * job.groups + group];
                    let mut sum = 0.0f32;
                    for channel in group * len..(group + 1) * len {
                        let upstream = gradient[query * job.channels + channel];
                        let (a, b, c, d) = corners(features, job, image, sight, channel);
                        let (top, bottom) = (a + (b - a) * x, c + (d - c) * x);
                        sum += upstream * (top + (bottom - top) * y);
                        across += weight * upstream * ((b - a) * (1.0 - y) + (d - c) * y);
                        down += weight * upstream * (bottom - top);
                    }
                    own[point * job.groups + group] += sum;
                }
                #[unroll]
                for j in 0..3usize {
                    let ahead = projections[12 * image + 8 + j];
                    let u = (projections[12 * image + j] - sight.across.at * ahead) * f32::cast_from(job.width);
                    let v = (projections[12 * image + 4 + j] - sight.down.at * ahead) * f32::cast_from(job.height);
                    moves[3 * point + j] += (across * u + down * v) / sight.depth;
                }
            }
        }
    }
}

/// For each image, the strips across and then those down, each with a bit for each point of the frame.
#[cube(launch)]
fn mark(points: &[f32], projections: &[f32], strips: &mut [u32], job: Job) {
    if ABSOLUTE_POS < strips.len() {
        let count = job.queries * job.points;
        let (line, first) = (ABSOLUTE_POS / count.div_ceil(32), ABSOLUTE_POS % count.div_ceil(32) * 32);
        let (image, is_down, strip) = (line / STRIPS / 2, line / STRIPS % 2 == 1, line % STRIPS);
        let each = select(is_down, job.height, job.width).div_ceil(STRIPS);
        let mut bits = 0u32;
        for point in first..min(first + 32, count) {
            let sight = project(points, projections, job, image / job.cameras * count + point, image);
            let before = select(is_down, sight.down.before, sight.across.before);
            let after = select(is_down, sight.down.after, sight.across.after);
            if sight.seen && (before / each == strip || after / each == strip) {
                bits |= 1u32 << u32::cast_from(point - first);
            }
        }
        strips[ABSOLUTE_POS] = bits;
    }
}

/// A unit for each group of each pixel. The group's `len` sums stay in registers.
#[cube(launch)]
#[allow(clippy::too_many_arguments)]
fn gather(
    points: &[f32],
    projections: &[f32],
    weights: &[f32],
    gradient: &[f32],
    strips: &[u32],
    out: &mut [f32],
    job: Job,
    #[comptime] len: usize,
) {
    if ABSOLUTE_POS < out.len() / len {
        let (pixel, group) = (ABSOLUTE_POS / job.groups, ABSOLUTE_POS % job.groups);
        let (image, y, x) = (pixel / job.width / job.height, pixel / job.width % job.height, pixel % job.width);
        let count = job.queries * job.points;
        let words = count.div_ceil(32);
        let across = (2 * image * STRIPS + x / job.width.div_ceil(STRIPS)) * words;
        let down = ((2 * image + 1) * STRIPS + y / job.height.div_ceil(STRIPS)) * words;
        let mut sums = Array::<f32>::new(len);
        #[unroll]
        for channel in 0..len {
            sums[channel] = 0.0;
        }
        for word in 0..words {
            let mut bits = strips[across + word] & strips[down + word];
            while bits != 0 {
                let point = image / job.cameras * count + 32 * word + usize::cast_from(bits.trailing_zeros());
                bits &= bits - 1;
                let sight = project(points, projections, job, point, image);
                let share = share_of(sight.across, x) * share_of(sight.down, y);
                if share > 0.0 {
                    let weight = share * weights[point * job.groups + group];
                    let upstream = point / job.points * job.channels + group * len;
                    #[unroll]
                    for channel in 0..len {
                        sums[channel] += weight * gradient[upstream + channel];
                    }
                }
            }
        }
        #[unroll]
        for channel in 0..len {
            out[ABSOLUTE_POS * len + channel] = sums[channel];
        }
    }
}

#[cube]
fn project(points: &[f32], projections: &[f32], job: Job, point: usize, image: usize) -> Sight {
    let u = row(points, projections, point, 3 * image);
    let v = row(points, projections, point, 3 * image + 1);
    let depth = row(points, projections, point, 3 * image + 2);
    let seen = depth > NEAREST && u >= 0.0 && u < depth && v >= 0.0 && v < depth;
    let across = between(select(seen, u / depth, 0.0), job.width);
    Sight { seen, depth, across, down: between(select(seen, v / depth, 0.0), job.height) }
}

#[cube]
fn row(points: &[f32], projections: &[f32], point: usize, row: usize) -> f32 {
    projections[4 * row] * points[3 * point]
        + projections[4 * row + 1] * points[3 * point + 1]
        + projections[4 * row + 2] * points[3 * point + 2]
        + projections[4 * row + 3]
}

#[cube]
fn between(at: f32, side: usize) -> Between {
    let shifted = at * f32::cast_from(side) + 0.5;
    let after = usize::cast_from(shifted);
    Between {
        at,
        before: min(max(after, 1), side) - 1,
        after: min(after, side - 1),
        fraction: shifted - shifted.floor(),
    }
}

/// How much of `pixel` is read. At an edge it is both neighbours.
#[cube]
fn share_of(place: Between, pixel: usize) -> f32 {
    select(place.before == pixel, 1.0 - place.fraction, 0.0) + select(place.after == pixel, place.fraction, 0.0)
}

/// Top left, top right, bottom left and bottom right.
#[cube]
fn corners(features: &[f32], job: Job, image: usize, sight: Sight, channel: usize) -> (f32, f32, f32, f32) {
    let top = (image * job.height + sight.down.before) * job.width;
    let bottom = (image * job.height + sight.down.after) * job.width;
    (
        features[(top + sight.across.before) * job.channels + channel],
        features[(top + sight.across.after) * job.channels + channel],
        features[(bottom + sight.across.before) * job.channels + channel],
        features[(bottom + sight.across.after) * job.channels + channel],
    )
}
