//! Deformable sampling on the CPU. A thread owns queries, or for the features' gradient a band of one image.

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{Level, NEAREST, Probes, Sizes};
use crate::ops::cpu::{Host, vectorised};

/// The queries in one task.
const QUERIES: usize = 64;

/// One level's inputs as slices.
struct Job<'a> {
    sizes: Sizes,
    points: &'a [[f32; 3]],
    projections: &'a [[[f32; 4]; 3]],
    features: &'a [f32],
    weights: &'a [f32],
}

/// Where a camera sees a point.
struct Sight {
    /// u and v from 0 to 1, and the depth.
    at: [f32; 3],
    /// The pixels around it, in its image: top left, top right, bottom left, bottom right.
    pixels: [usize; 4],
    /// How far it is from the first of them to the last, across and down.
    fraction: [f32; 2],
}

impl Sight {
    #[inline(always)]
    fn shares(&self) -> [f32; 4] {
        let [x, y] = self.fraction;
        [(1.0 - x) * (1.0 - y), x * (1.0 - y), (1.0 - x) * y, x * y]
    }
}

impl Job<'_> {
    fn run<R>(probes: &Probes, level: &Level, work: impl FnOnce(&Job) -> R) -> R {
        let [points, projections, weights] = [&probes.points, &probes.projections, &level.weights].map(Host::of);
        work(&Job {
            sizes: Sizes::of(probes, level),
            points: points.as_chunks().0,
            projections: projections.as_chunks().0.as_chunks().0,
            features: &Host::of(&level.features),
            weights: &weights,
        })
    }

    /// The images of the frame that `query` belongs to.
    #[inline(always)]
    fn images(&self, query: usize) -> std::ops::Range<usize> {
        let first = query / self.sizes.queries * self.sizes.cameras;
        first..first + self.sizes.cameras
    }

    #[inline(always)]
    fn sight(&self, point: usize, image: usize) -> Option<Sight> {
        let ([x, y, z], Sizes { height, width, .. }) = (self.points[point], self.sizes);
        let row = |row: usize| {
            let [a, b, c, d] = self.projections[image][row];
            a * x + b * y + c * z + d
        };
        let (u, v, depth) = (row(0), row(1), row(2));
        if !((depth > NEAREST) & (u >= 0.0) & (u < depth) & (v >= 0.0) & (v < depth)) {
            return None;
        }
        let (u, v) = (u / depth, v / depth);
        let around = |at: f32, side: usize| {
            // A pixel further on than the coordinate, so that it is positive and truncation rounds it down.
            let at = at * side as f32 + 0.5;
            let after = at as u32 as usize;
            ((after.max(1) - 1).min(side - 1), after.min(side - 1), at - after as f32)
        };
        let ((left, right, across), (top, bottom, down)) = (around(u, width), around(v, height));
        let pixels = [top * width + left, top * width + right, bottom * width + left, bottom * width + right];
        Some(Sight { at: [u, v, depth], pixels, fraction: [across, down] })
    }

    /// The features of one group at the four pixels of `sight`.
    #[inline(always)]
    fn corners(&self, image: usize, sight: &Sight, group: usize, len: usize) -> [&[f32]; 4] {
        let Sizes { height, width, channels, .. } = self.sizes;
        let corner =
            |at: usize| &self.features[(image * height * width + sight.pixels[at]) * channels + group * len..][..len];
        [corner(0), corner(1), corner(2), corner(3)]
    }
}

pub(super) fn forward(probes: &Probes, level: &Level, onto: Tensor<2>) -> Tensor<2> {
    let mut out = Host::new(onto);
    Job::run(probes, level, |job| {
        let Sizes { points, groups, channels, .. } = job.sizes;
        let len = channels / groups;
        out.par_chunks_mut(QUERIES * channels).enumerate().for_each(|(task, rows)| {
            vectorised(
                #[inline(always)]
                || {
                    for (query, row) in (task * QUERIES..).zip(rows.chunks_exact_mut(channels)) {
                        for image in job.images(query) {
                            for point in query * points..(query + 1) * points {
                                let Some(sight) = job.sight(point, image) else { continue };
                                for group in 0..groups {
                                    let ([a, b, c, d], shares) =
                                        (job.corners(image, &sight, group, len), sight.shares());
                                    let weight = job.weights[point * groups + group];
                                    blend(&mut row[group * len..][..len], [a, b, c, d], shares, weight);
                                }
                            }
                        }
                    }
                },
            );
        });
    });
    out.into_tensor()
}

/// The gradient of the points, added to `onto`, and that of the weights.
pub(super) fn probe_gradients(
    probes: &Probes,
    level: &Level,
    gradient: &Tensor<2>,
    onto: Tensor<3>,
) -> (Tensor<3>, Tensor<3>) {
    let (gradient, mut moves, mut own) = (Host::of(gradient), Host::new(onto), Host::unwritten(level.weights.dims()));
    Job::run(probes, level, |job| {
        let (Sizes { points, groups, height, width, channels, .. }, gradient) = (job.sizes, &gradient[..]);
        let (len, each) = (channels / groups, QUERIES * points);
        let tasks = moves.as_chunks_mut::<3>().0.par_chunks_mut(each).zip(own.par_chunks_mut(each * groups));
        tasks.enumerate().for_each(|(task, (moves, own))| {
            own.fill(0.0);
            vectorised(
                #[inline(always)]
                || {
                    for (point, (moved, own)) in (task * each..).zip(moves.iter_mut().zip(own.chunks_exact_mut(groups)))
                    {
                        let query = point / points;
                        for image in job.images(query) {
                            let Some(sight) = job.sight(point, image) else { continue };
                            let ([x, y], [u, v, depth], mut slope) = (sight.fraction, sight.at, [0.0; 2]);
                            for (group, own) in own.iter_mut().enumerate() {
                                let upstream = &gradient[query * channels + group * len..][..len];
                                let [a, b, c, d] = job.corners(image, &sight, group, len);
                                let [a, b, c, d] =
                                    [dot(upstream, a), dot(upstream, b), dot(upstream, c), dot(upstream, d)];
                                let (top, bottom) = (a + (b - a) * x, c + (d - c) * x);
                                let weight = job.weights[point * groups + group];
                                *own += top + (bottom - top) * y;
                                slope[0] += weight * ((b - a) * (1.0 - y) + (d - c) * y) * width as f32;
                                slope[1] += weight * (bottom - top) * height as f32;
                            }
                            let [across, down, ahead] = job.projections[image];
                            for (j, moved) in moved.iter_mut().enumerate() {
                                *moved += (slope[0] * (across[j] - u * ahead[j]) + slope[1] * (down[j] - v * ahead[j]))
                                    / depth;
                            }
                        }
                    }
                },
            );
        });
    });
    (moves.into_tensor(), own.into_tensor())
}

pub(super) fn feature_gradient(probes: &Probes, level: &Level, gradient: &Tensor<2>) -> Tensor<4> {
    let (gradient, mut out) = (Host::of(gradient), Host::unwritten(level.features.dims()));
    Job::run(probes, level, |job| {
        let (Sizes { cameras, queries, points, groups, height, width, channels }, gradient) =
            (job.sizes, &gradient[..]);
        // Each band goes through all the points, so there are only as many as keep the threads busy. A pixel's sum is
        // in the same order however many there are.
        let band = (height * width).div_ceil(rayon::current_num_threads().div_ceil(job.projections.len()));
        let len = channels / groups;
        out.par_chunks_mut(height * width * channels).enumerate().for_each(|(image, out)| {
            out.par_chunks_mut(band * channels).enumerate().for_each(|(number, out)| {
                out.fill(0.0);
                let (first, owned) = (image / cameras * queries, number * band..(number + 1) * band);
                vectorised(
                    #[inline(always)]
                    || {
                        for point in first * points..(first + queries) * points {
                            let Some(sight) = job.sight(point, image) else { continue };
                            let upstream = &gradient[point / points * channels..][..channels];
                            for (pixel, share) in sight.pixels.into_iter().zip(sight.shares()) {
                                if owned.contains(&pixel) {
                                    let sums = &mut out[(pixel - owned.start) * channels..][..channels];
                                    for (group, weight) in job.weights[point * groups..][..groups].iter().enumerate() {
                                        let upstream = &upstream[group * len..][..len];
                                        blend(&mut sums[group * len..][..len], [upstream], [share], *weight);
                                    }
                                }
                            }
                        }
                    },
                );
            });
        });
    });
    out.into_tensor()
}

/// Groups are short, so loops over them go in fixed runs of this many, which need no set-up.
const RUN: usize = 8;

/// Adds `weight` times the sum of `rows` by `shares` to `sums`.
#[inline(always)]
fn blend<const N: usize>(sums: &mut [f32], rows: [&[f32]; N], shares: [f32; N], weight: f32) {
    let (runs, rest) = sums.as_chunks_mut::<RUN>();
    for (index, run) in runs.iter_mut().enumerate() {
        let mut sum = *run;
        for (row, share) in rows.iter().zip(shares) {
            sum.iter_mut().zip(row.as_chunks::<RUN>().0[index]).for_each(|(sum, x)| *sum += weight * share * x);
        }
        *run = sum;
    }
    for (at, sum) in (runs.len() * RUN..).zip(rest) {
        rows.iter().zip(shares).for_each(|(row, share)| *sum += weight * share * row[at]);
    }
}

#[inline(always)]
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks::<RUN>(), b.as_chunks::<RUN>(), [0.0; RUN]);
    for (a, b) in a.iter().zip(b) {
        (0..RUN).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    let [p, q, r, s] = [sums[0] + sums[4], sums[1] + sums[5], sums[2] + sums[6], sums[3] + sums[7]];
    a_rest.iter().zip(b_rest).fold((p + r) + (q + s), |sum, (a, b)| sum + a * b)
}
