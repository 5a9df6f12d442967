//! Which voxels a Gaussian reaches, and its weight in them, for a vector of voxels up a column at a time.

use std::ops::Range;

use rayon::prelude::*;

use super::{BOX_SLACK, Field, Splats};
use crate::ops::cpu::{Host, simd::Simd};

/// The lanes of the widest vector.
pub(super) const MOST_LANES: usize = 16;
/// Beyond this squared distance a weight is under 4e-18 and counts as zero, so that no product is subnormal.
const MOST_SQUARED: f32 = 80.0;

pub(super) struct Gaussian {
    pub(super) mean: [f32; 3],
    pub(super) whitening: [[f32; 3]; 3],
    /// The voxels in the bounding box of the ellipsoid at the cut-off.
    pub(super) reach: [Range<usize>; 3],
}

impl Gaussian {
    pub(super) fn all(field: &Field, splats: &Splats) -> Vec<Self> {
        let (means, whitening) = (Host::of(&splats.means), Host::of(&splats.whitening));
        let rows = means.as_chunks().0.par_iter().zip(whitening.as_chunks().0.as_chunks().0).with_min_len(1024);
        rows.map(|(&mean, &whitening)| Self::new(field, mean, whitening)).collect()
    }

    #[inline]
    fn new(field: &Field, mean: [f32; 3], whitening: [[f32; 3]; 3]) -> Self {
        // A row over its squared length is an axis times its scale; their squares add up to the covariance's diagonal.
        let mut variances = [0.0; 3];
        for [x, y, z] in whitening {
            let share = (x * x + y * y + z * z).recip();
            variances = [
                variances[0] + (x * share).powi(2),
                variances[1] + (y * share).powi(2),
                variances[2] + (z * share).powi(2),
            ];
        }
        let reach = |axis: usize| {
            let half = BOX_SLACK * field.cut_off * variances[axis].sqrt();
            let index = |at: f32| (((at - field.min[axis]) / field.voxel + 0.5) as usize).min(field.shape[axis]);
            index(mean[axis] - half)..index(mean[axis] + half)
        };
        Self { mean, whitening, reach: [reach(0), reach(1), reach(2)] }
    }

    /// Sorts into narrow bands along y.
    #[inline]
    pub(super) fn place(&self) -> (usize, usize) {
        let [x, y, _] = &self.reach;
        ((x.start + x.end) / 16, y.start + y.end)
    }

    /// The vector of layers that starts at `from`, or as far below as keeps it inside a column. Its lanes below `from`
    /// and above the grid have no weight.
    #[inline(always)]
    pub(super) fn run<S: Simd>(&self, simd: S, field: &Field, from: usize) -> Run<S> {
        let first = from.min(field.shape[2].saturating_sub(S::LANES));
        let (mut dz, mut outside) = ([0.0; MOST_LANES], [0.0; MOST_LANES]);
        for lane in 0..S::LANES {
            dz[lane] = field.centre(2, first + lane) - self.mean[2];
            outside[lane] = if first + lane >= from && first + lane < field.shape[2] { 0.0 } else { f32::INFINITY };
        }
        // SAFETY: no vector is longer than the arrays.
        let (dz, outside) = unsafe { (simd.load(dz.as_ptr()), simd.load(outside.as_ptr())) };
        let limit = simd.splat((field.cut_off * field.cut_off).min(MOST_SQUARED));
        Run { simd, whitening: self.whitening, first, dz, outside, limit }
    }
}

/// A Gaussian and a vector of layers.
pub(super) struct Run<S: Simd> {
    simd: S,
    whitening: [[f32; 3]; 3],
    /// The layer of the first lane.
    pub(super) first: usize,
    /// `voxel - mean` along z.
    pub(super) dz: S::Vector,
    /// Added to the squared distances.
    outside: S::Vector,
    limit: S::Vector,
}

impl<S: Simd> Run<S> {
    /// The whitened offsets in a column that is `dx` from the mean along x, and level with it along y.
    #[inline(always)]
    pub(super) fn row(&self, dx: f32) -> [S::Vector; 3] {
        let (s, [a, b, c]) = (self.simd, self.whitening);
        [
            s.mul_add(self.dz, s.splat(a[2]), s.splat(a[0] * dx)),
            s.mul_add(self.dz, s.splat(b[2]), s.splat(b[0] * dx)),
            s.mul_add(self.dz, s.splat(c[2]), s.splat(c[0] * dx)),
        ]
    }

    /// The weights in the column `dy` further along `row`, unless all are zero.
    #[inline(always)]
    pub(super) fn weights(&self, row: &[S::Vector; 3], dy: S::Vector) -> Option<S::Vector> {
        let (s, [a, b, c]) = (self.simd, self.whitening);
        let (a, b, c) = (
            s.mul_add(dy, s.splat(a[1]), row[0]),
            s.mul_add(dy, s.splat(b[1]), row[1]),
            s.mul_add(dy, s.splat(c[1]), row[2]),
        );
        let squared = s.mul_add(a, a, s.mul_add(b, b, s.mul_add(c, c, self.outside)));
        if s.any_at_most(squared, self.limit) {
            Some(s.where_at_most(squared, self.limit, bell(s, squared)))
        } else {
            None
        }
    }
}

/// `exp(-squared / 2)`, up to [`MOST_SQUARED`], as a power of two times a polynomial of what is left.
#[inline(always)]
fn bell<S: Simd>(s: S, squared: S::Vector) -> S::Vector {
    /// Adding this rounds to a whole number, and leaves that number plus the exponents' bias in the low bits.
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32 + 127.0;
    /// Of `2^x`: Taylor's, highest first, good to 2e-7 within a half of zero.
    const SERIES: [f32; 7] =
        [1.540_353e-4, 1.333_355_8e-3, 9.618_129e-3, 5.550_411e-2, 0.240_226_5, std::f32::consts::LN_2, 1.0];
    let twos = s.mul(squared, s.splat(-0.5 * std::f32::consts::LOG2_E));
    let rounded = s.add(twos, s.splat(ROUNDER));
    let rest = s.add(twos, s.mul_add(rounded, s.splat(-1.0), s.splat(ROUNDER)));
    let mut series = s.splat(SERIES[0]);
    for &factor in &SERIES[1..] {
        series = s.mul_add(series, rest, s.splat(factor));
    }
    s.mul(series, s.as_exponent(rounded))
}
