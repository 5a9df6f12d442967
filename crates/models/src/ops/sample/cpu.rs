//! Deformable sampling on the CPU. A thread owns queries, or for the features' gradient a band of one image.
//!
//! Groups of channels are short, so loops over them go in runs of a length that is known when compiling.

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{Level, NEAREST, Probes, Sizes};
use crate::ops::cpu::{Host, vectorised};

/// The queries in one task.
const QUERIES: usize = 64;

/// One level's inputs as slices, with the channels in runs of `RUN`.
struct Job<'a, const RUN: usize> {
    sizes: Sizes,
    /// In a group.
    runs: usize,
    points: &'a [[f32; 3]],
    projections: &'a [[[f32; 4]; 3]],
    features: &'a [[f32; RUN]],
    weights: &'a [f32],
}

/// Calls `$method` of the [`Job`] with the longest runs that divide a group.
macro_rules! with_job {
    ($probes:expr, $level:expr, $method:ident($($argument:expr),*)) => {{
        let sizes = Sizes::of($probes, $level);
        let [points, projections, weights] = [&$probes.points, &$probes.projections, &$level.weights].map(Host::of);
        let inputs = [&points[..], &projections, &Host::of(&$level.features), &weights];
        match (sizes.channels / sizes.groups).trailing_zeros() {
            3.. => Job::<8>::new(sizes, inputs).$method($($argument),*),
            2 => Job::<4>::new(sizes, inputs).$method($($argument),*),
            _ => Job::<1>::new(sizes, inputs).$method($($argument),*),
        }
    }};
}

pub(super) fn forward(probes: &Probes, level: &Level, onto: Tensor<2>) -> Tensor<2> {
    let mut out = Host::new(onto);
    with_job!(probes, level, forward(&mut out));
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
    with_job!(probes, level, probe_gradients(&gradient, &mut moves, &mut own));
    (moves.into_tensor(), own.into_tensor())
}

pub(super) fn feature_gradient(probes: &Probes, level: &Level, gradient: &Tensor<2>) -> Tensor<4> {
    let (gradient, mut out) = (Host::of(gradient), Host::unwritten(level.features.dims()));
    with_job!(probes, level, feature_gradient(&gradient, &mut out));
    out.into_tensor()
}

/// Where a camera sees a point.
struct Sight {
    /// u and v from 0 to 1, and one over the depth.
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

/// The pixels before and after `at`, and how far it is from one to the other.
#[inline(always)]
fn around(at: f32, side: usize) -> (usize, usize, f32) {
    // A pixel further on than the coordinate, so that it is positive and truncation rounds it down.
    let at = at * side as i32 as f32 + 0.5;
    let after = at as i32;
    ((after.max(1) as usize - 1).min(side - 1), (after as usize).min(side - 1), at - after as f32)
}

#[allow(clippy::needless_range_loop, reason = "zipped iterators are not inlined into these short loops")]
impl<'a, const RUN: usize> Job<'a, RUN> {
    fn new(sizes: Sizes, [points, projections, features, weights]: [&'a [f32]; 4]) -> Self {
        let (points, projections) = (points.as_chunks().0, projections.as_chunks().0.as_chunks().0);
        Self {
            sizes,
            runs: sizes.channels / sizes.groups / RUN,
            points,
            projections,
            features: features.as_chunks().0,
            weights,
        }
    }

    /// The images of the frame that `query` belongs to.
    #[inline(always)]
    fn images(&self, query: usize) -> std::ops::Range<usize> {
        let first = query / self.sizes.queries * self.sizes.cameras;
        first..first + self.sizes.cameras
    }

    #[inline(always)]
    fn sight(&self, point: usize, image: usize) -> Option<Sight> {
        let ([x, y, z], [a, b, c], Sizes { height, width, .. }) =
            (self.points[point], &self.projections[image], self.sizes);
        let (u, depth) = (a[0] * x + a[1] * y + a[2] * z + a[3], c[0] * x + c[1] * y + c[2] * z + c[3]);
        if !((depth > NEAREST) & (u >= 0.0) & (u < depth)) {
            return None;
        }
        let v = b[0] * x + b[1] * y + b[2] * z + b[3];
        if !(v >= 0.0 && v < depth) {
            return None;
        }
        let (u, v) = (u / depth, v / depth);
        let ((left, right, across), (top, bottom, down)) = (around(u, width), around(v, height));
        let pixels = [top * width + left, top * width + right, bottom * width + left, bottom * width + right];
        Some(Sight { at: [u, v, depth.recip()], pixels, fraction: [across, down] })
    }

    /// The features at the four pixels of `sight`.
    #[inline(always)]
    fn corners(&self, image: usize, sight: &Sight) -> [&[[f32; RUN]]; 4] {
        let ([a, b, c, d], len) = (sight.pixels, self.sizes.groups * self.runs);
        let features = &self.features[image * self.sizes.height * self.sizes.width * len..];
        [
            &features[a * len..][..len],
            &features[b * len..][..len],
            &features[c * len..][..len],
            &features[d * len..][..len],
        ]
    }

    fn forward(&self, out: &mut [f32]) {
        let (Sizes { points, groups, .. }, len) = (self.sizes, self.sizes.groups * self.runs);
        out.as_chunks_mut::<RUN>().0.par_chunks_mut(QUERIES * len).enumerate().for_each(|(task, rows)| {
            vectorised(
                #[inline(always)]
                || {
                    for (query, row) in (task * QUERIES..).zip(rows.chunks_exact_mut(len)) {
                        for image in self.images(query) {
                            for point in query * points..(query + 1) * points {
                                let Some(sight) = self.sight(point, image) else { continue };
                                let ([a, b, c, d], [p, q, r, s]) = (self.corners(image, &sight), sight.shares());
                                for (group, &weight) in self.weights[point * groups..][..groups].iter().enumerate() {
                                    for run in group * self.runs..(group + 1) * self.runs {
                                        let (a, b, c, d, mut sum) = (a[run], b[run], c[run], d[run], row[run]);
                                        for i in 0..RUN {
                                            sum[i] += weight * ((p * a[i] + q * b[i]) + (r * c[i] + s * d[i]));
                                        }
                                        row[run] = sum;
                                    }
                                }
                            }
                        }
                    }
                },
            );
        });
    }

    fn probe_gradients(&self, gradient: &[f32], moves: &mut [f32], own: &mut [f32]) {
        let (Sizes { points, groups, .. }, len) = (self.sizes, self.sizes.groups * self.runs);
        let tasks = moves.as_chunks_mut::<3>().0.par_chunks_mut(QUERIES * points);
        tasks.zip(own.par_chunks_mut(QUERIES * points * groups)).enumerate().for_each(|(task, (moves, own))| {
            own.fill(0.0);
            vectorised(
                #[inline(always)]
                || {
                    let first = task * QUERIES * points;
                    for query in task * QUERIES..task * QUERIES + moves.len() / points {
                        let upstream = &gradient.as_chunks().0[query * len..][..len];
                        for image in self.images(query) {
                            for point in query * points..(query + 1) * points {
                                let own = &mut own[(point - first) * groups..][..groups];
                                self.differentiate(point, image, upstream, &mut moves[point - first], own);
                            }
                        }
                    }
                },
            );
        });
    }

    /// Adds what `image` gives to the gradients of one point and of its weights.
    #[inline(always)]
    fn differentiate(
        &self,
        point: usize,
        image: usize,
        upstream: &[[f32; RUN]],
        moved: &mut [f32; 3],
        own: &mut [f32],
    ) {
        let Some(sight) = self.sight(point, image) else { return };
        let ([a, b, c, d], [x, y], [u, v, nearness]) = (self.corners(image, &sight), sight.fraction, sight.at);
        let (mut across, mut down) = ([0.0; RUN], [0.0; RUN]);
        for (group, &weight) in self.weights[point * own.len()..][..own.len()].iter().enumerate() {
            let mut sum = [0.0; RUN];
            for run in group * self.runs..(group + 1) * self.runs {
                let (a, b, c, d, upstream) = (a[run], b[run], c[run], d[run], upstream[run]);
                for i in 0..RUN {
                    let (above, below) = (b[i] - a[i], d[i] - c[i]);
                    let top = a[i] + above * x;
                    let fall = c[i] + below * x - top;
                    sum[i] += upstream[i] * (top + fall * y);
                    across[i] += weight * upstream[i] * (above + (below - above) * y);
                    down[i] += weight * upstream[i] * fall;
                }
            }
            own[group] += total(sum);
        }
        let (across, down) = (total(across) * self.sizes.width as f32, total(down) * self.sizes.height as f32);
        let [right, below, ahead] = &self.projections[image];
        for j in 0..3 {
            moved[j] += (across * (right[j] - u * ahead[j]) + down * (below[j] - v * ahead[j])) * nearness;
        }
    }

    fn feature_gradient(&self, gradient: &[f32], out: &mut [f32]) {
        let (Sizes { cameras, queries, points, groups, height, width, .. }, len) =
            (self.sizes, self.sizes.groups * self.runs);
        // Each band goes through all the points, so there are only as many as keep the threads busy. A pixel's sum is
        // in the same order however many there are.
        let band = (height * width).div_ceil(rayon::current_num_threads().div_ceil(self.projections.len()));
        out.as_chunks_mut::<RUN>().0.par_chunks_mut(height * width * len).enumerate().for_each(|(image, out)| {
            out.par_chunks_mut(band * len).enumerate().for_each(|(number, out)| {
                out.as_flattened_mut().fill(0.0);
                vectorised(
                    #[inline(always)]
                    || {
                        for query in image / cameras * queries..(image / cameras + 1) * queries {
                            for point in query * points..(query + 1) * points {
                                let Some(sight) = self.sight(point, image) else { continue };
                                let (upstream, shares) =
                                    (&gradient.as_chunks::<RUN>().0[query * len..][..len], sight.shares());
                                for corner in 0..4 {
                                    let pixel = sight.pixels[corner].wrapping_sub(number * band);
                                    if pixel < band {
                                        let weights = &self.weights[point * groups..][..groups];
                                        self.scatter(&mut out[pixel * len..][..len], upstream, weights, shares[corner]);
                                    }
                                }
                            }
                        }
                    },
                );
            });
        });
    }

    #[inline(always)]
    fn scatter(&self, sums: &mut [[f32; RUN]], upstream: &[[f32; RUN]], weights: &[f32], share: f32) {
        for (group, weight) in weights.iter().enumerate() {
            for run in group * self.runs..(group + 1) * self.runs {
                let (mut sum, upstream) = (sums[run], upstream[run]);
                for i in 0..RUN {
                    sum[i] += weight * share * upstream[i];
                }
                sums[run] = sum;
            }
        }
    }
}

#[inline(always)]
fn total<const RUN: usize>(mut lanes: [f32; RUN]) -> f32 {
    let mut half = RUN / 2;
    while half > 0 {
        for lane in 0..half {
            lanes[lane] += lanes[lane + half];
        }
        half /= 2;
    }
    lanes[0]
}
