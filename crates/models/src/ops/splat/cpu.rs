//! Splatting on the CPU. A vector runs up a column of voxels; a thread owns a strip on the way forward and a Gaussian
//! on the way back.

use std::ops::Range;

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{
    BOX_SLACK, Field, Splats,
    lanes::{LANES, Lanes},
};
use crate::ops::cpu::{Host, row::exp, vectorised};

/// The Gaussians in one task of the backward pass.
const GROUP: usize = 32;

pub(super) fn forward(field: &Field, splats: &Splats) -> Tensor<4> {
    let (gaussians, values) = (Gaussian::all(field, splats), Host::of(&splats.values));
    let (values, channels, [_, rows, layers]) = (&values[..], splats.values.dims()[1], field.shape);
    let (across, along) = rayon::join(|| strips(field, &gaussians, 0), || strips(field, &gaussians, 1));
    let (heights, span) = (heights(field), |axis: usize, strip: usize| {
        strip * field.chunk..field.shape[axis].min((strip + 1) * field.chunk)
    });

    let mut out = Host::unwritten([field.shape[0], rows, channels, layers]);
    let slabs = out.par_chunks_mut(span(0, 0).end * rows * channels * layers);
    slabs.zip(&across).enumerate().with_max_len(1).for_each(|(strip, (slab, across))| {
        let xs = span(0, strip);
        // `[x][y][run][channel]`.
        let mut sums = vec![Lanes::ZERO; xs.len() * span(1, 0).len() * heights.len() * channels];
        for (strip, along) in along.iter().enumerate() {
            let ys = span(1, strip);
            let place =
                |[x, y, run]: [usize; 3]| (((x - xs.start) * ys.len() + y - ys.start) * heights.len() + run) * channels;
            vectorised(
                #[inline(always)]
                || {
                    for index in common(across, along) {
                        let values = &values[index * channels..][..channels];
                        gaussians[index].visit(
                            field,
                            &heights,
                            [&xs, &ys],
                            #[inline(always)]
                            |pair| {
                                for (sum, &value) in sums[place(pair.at)..][..channels].iter_mut().zip(values) {
                                    *sum += pair.weight * value;
                                }
                            },
                        );
                    }
                    for (x, y) in xs.clone().flat_map(|x| ys.clone().map(move |y| (x, y))) {
                        let column = &mut slab[((x - xs.start) * rows + y) * channels * layers..][..channels * layers];
                        for (channel, column) in column.chunks_exact_mut(layers).enumerate() {
                            for (run, voxels) in column.chunks_mut(LANES).enumerate() {
                                std::mem::replace(&mut sums[place([x, y, run]) + channel], Lanes::ZERO).store(voxels);
                            }
                        }
                    }
                },
            );
        }
    });
    out.into_tensor()
}

pub(super) fn backward(field: &Field, splats: &Splats, gradient: Tensor<4>) -> Splats {
    let (gaussians, values, gradient) = (Gaussian::all(field, splats), Host::of(&splats.values), Host::new(gradient));
    let (values, gradient, heights) = (&values[..], &gradient[..], heights(field));
    let [count, channels] = splats.values.dims();
    let mut found = [3, 9, channels].map(|width| Host::unwritten([count, width]));
    let [means, whitening, own] = &mut found;
    let rows = means.as_chunks_mut().0.iter_mut().zip(whitening.as_chunks_mut().0).zip(own.chunks_mut(channels));
    // Neighbours follow one another, so that most of the gradient that a Gaussian reads is still in the cache.
    let mut rows: Vec<_> = rows.enumerate().collect();
    rows.par_sort_unstable_by_key(|(index, _)| gaussians[*index].place());
    rows.par_chunks_mut(GROUP).for_each(|rows| {
        let mut sums = vec![Lanes::ZERO; channels];
        vectorised(
            #[inline(always)]
            || {
                for (index, ((mean, whitening), own)) in rows {
                    let values = &values[*index * channels..][..channels];
                    (**mean, **whitening) = gaussians[*index].gradient(field, &heights, values, gradient, &mut sums);
                    for (own, sum) in own.iter_mut().zip(&mut sums) {
                        *own = std::mem::replace(sum, Lanes::ZERO).sum();
                    }
                }
            },
        );
    });
    let [means, whitening, values] = found.map(Host::into_tensor);
    Splats { means, whitening, values }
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

/// The places of the bits that are set in both.
#[inline(always)]
fn common<'a>(a: &'a [u64], b: &'a [u64]) -> impl Iterator<Item = usize> + 'a {
    a.iter().zip(b).enumerate().flat_map(|(word, (a, b))| {
        let mut bits = a & b;
        std::iter::from_fn(move || {
            let lowest = (bits != 0).then(|| 64 * word + bits.trailing_zeros() as usize);
            bits &= bits.wrapping_sub(1);
            lowest
        })
    })
}

/// The z of a column's voxels in runs of [`LANES`], and a mask of the lanes that are inside the grid.
fn heights(field: &Field) -> Vec<(Lanes, Lanes)> {
    let run = |first: usize| {
        let inside = Lanes::new(|lane| f32::from(first + lane < field.shape[2]));
        (Lanes::new(|lane| field.centre(2, first + lane)), inside)
    };
    (0..field.shape[2]).step_by(LANES).map(run).collect()
}

struct Gaussian {
    mean: [f32; 3],
    whitening: [[f32; 3]; 3],
    /// The voxels in the bounding box of the ellipsoid at the cut-off.
    reach: [Range<usize>; 3],
}

/// A Gaussian and a run of voxels.
struct Pair {
    /// x, y and the run along z.
    at: [usize; 3],
    /// `voxel - mean`.
    offset: (f32, f32, Lanes),
    u: [Lanes; 3],
    weight: Lanes,
}

impl Gaussian {
    fn all(field: &Field, splats: &Splats) -> Vec<Self> {
        let (means, whitening) = (Host::of(&splats.means), Host::of(&splats.whitening));
        let rows = means.as_chunks().0.par_iter().zip(whitening.as_chunks().0.as_chunks().0).with_min_len(1024);
        rows.map(|(&mean, &whitening)| Self::new(field, mean, whitening)).collect()
    }

    fn new(field: &Field, mean: [f32; 3], whitening: [[f32; 3]; 3]) -> Self {
        // A row over its squared length is an axis times its scale; their squares add up to the covariance's diagonal.
        let axes = whitening.map(|row| row.map(|entry| entry / row.iter().map(|x| x * x).sum::<f32>()));
        let reach = [0, 1, 2].map(|axis| {
            let half = BOX_SLACK * field.cut_off * axes.iter().map(|row| row[axis] * row[axis]).sum::<f32>().sqrt();
            let index = |at: f32| (((at - field.min[axis]) / field.voxel + 0.5) as usize).min(field.shape[axis]);
            index(mean[axis] - half)..index(mean[axis] + half)
        });
        Self { mean, whitening, reach }
    }

    /// Sorts into narrow bands along y.
    fn place(&self) -> (usize, usize) {
        let [x, y, _] = &self.reach;
        ((x.start + x.end) / 16, y.start + y.end)
    }

    /// Shows `each` the runs in the columns `within` that have a voxel inside the cut-off.
    #[inline(always)]
    fn visit(
        &self,
        field: &Field,
        heights: &[(Lanes, Lanes)],
        within: [&Range<usize>; 2],
        mut each: impl FnMut(&Pair),
    ) {
        let ([xs, ys, zs], [a, b, c], limit) = (&self.reach, self.whitening, field.cut_off * field.cut_off);
        let first = zs.start / LANES;
        for (run, &(z, inside)) in (first..).zip(&heights[first.min(heights.len())..zs.end.div_ceil(LANES).max(first)])
        {
            let dz = z + -self.mean[2];
            let rise = [dz * a[2], dz * b[2], dz * c[2]];
            for x in xs.start.max(within[0].start)..xs.end.min(within[0].end) {
                let dx = field.centre(0, x) - self.mean[0];
                for y in ys.start.max(within[1].start)..ys.end.min(within[1].end) {
                    let dy = field.centre(1, y) - self.mean[1];
                    let u = [
                        rise[0] + (a[0] * dx + a[1] * dy),
                        rise[1] + (b[0] * dx + b[1] * dy),
                        rise[2] + (c[0] * dx + c[1] * dy),
                    ];
                    let squared = (u[0] * u[0] + u[1] * u[1] + u[2] * u[2]).0;
                    if squared.iter().fold(false, |any, &squared| any | (squared <= limit)) {
                        let weight = Lanes::new(
                            #[inline(always)]
                            |lane| {
                                let weight = inside.0[lane] * exp(-0.5 * squared[lane]);
                                if squared[lane] <= limit { weight } else { 0.0 }
                            },
                        );
                        each(&Pair { at: [x, y, run], offset: (dx, dy, dz), u, weight });
                    }
                }
            }
        }
    }

    /// The gradients of the mean and the whitening. That of each value is added to `sums`.
    #[inline(always)]
    fn gradient(
        &self,
        field: &Field,
        heights: &[(Lanes, Lanes)],
        values: &[f32],
        gradient: &[f32],
        sums: &mut [Lanes],
    ) -> ([f32; 3], [f32; 9]) {
        let [_, rows, layers] = field.shape;
        // For each axis, minus the gradient of u: alone, and times dx, dy and dz.
        let mut moments = [[Lanes::ZERO; 4]; 3];
        self.visit(
            field,
            heights,
            [&self.reach[0], &self.reach[1]],
            #[inline(always)]
            |&Pair { at: [x, y, run], offset: (dx, dy, dz), ref u, weight }| {
                let (first, mut dot) = ((x * rows + y) * values.len() * layers + run * LANES, Lanes::ZERO);
                for (channel, (sum, &value)) in sums.iter_mut().zip(values).enumerate() {
                    // Lanes past the top of a column read the next channel, and have no weight.
                    let upstream = Lanes::load(&gradient[first + channel * layers..]);
                    *sum += weight * upstream;
                    dot += upstream * value;
                }
                for (moment, &u) in moments.iter_mut().zip(u) {
                    let pull = weight * dot * u;
                    moment[0] += pull;
                    moment[1] += pull * dx;
                    moment[2] += pull * dy;
                    moment[3] += pull * dz;
                }
            },
        );
        let (mut mean, mut whitening) = ([0.0; 3], [0.0; 9]);
        for (axis, moment) in moments.iter().enumerate() {
            let pull = moment[0].sum();
            for j in 0..3 {
                mean[j] += pull * self.whitening[axis][j];
                whitening[3 * axis + j] = -moment[1 + j].sum();
            }
        }
        (mean, whitening)
    }
}
