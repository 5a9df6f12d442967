//! One thread's block of the 36 matrix products, with the transforms on either side of them.

use std::ops::Range;

use crate::ops::cpu::{
    gemm::tile::{CACHE_LINE, Scratch, TILE_COLUMNS, TILE_ROWS, tile_sums},
    simd::{Kernel, Simd, prefetch},
};

const POINTS: usize = 36;

/// A matrix for each of the 6 x 6 points, `stride` apart in a thread's scratch.
#[derive(Clone, Copy)]
pub(super) struct Planes {
    data: *mut f32,
    stride: usize,
}

impl Planes {
    /// Element `offset` of the matrix of point (y, x).
    #[inline(always)]
    pub(super) fn at(self, y: usize, x: usize, offset: usize) -> *mut f32 {
        self.data.wrapping_add((6 * y + x) * self.stride + offset)
    }
}

/// One pass of a convolution, as `[rows, depth] x [depth, columns]` at each point. A panel is two vectors of columns.
///
/// # Safety
/// The methods must stay inside the layouts that they describe.
pub(super) unsafe trait Pass: Sync {
    /// The largest block, and the longest slice of the depth.
    const ROWS: usize;
    const COLUMNS: usize;
    const DEPTH: usize;

    /// The steps from one row of the left side to the next, and along its depth. One of them is 1.
    fn left_steps(rows: usize) -> [usize; 2];

    /// Writes the left side, at [`Pass::left_steps`].
    ///
    /// # Safety
    /// For all three methods: the ranges must lie in the pass's matrices, and the planes must have room for them.
    unsafe fn left<S: Simd>(&self, simd: S, rows: Range<usize>, depth: Range<usize>, to: Planes);

    /// Writes the panel that starts at `column`, as `[depth][2 * LANES]`. `spare` has room for nine such matrices.
    ///
    /// # Safety
    /// See [`Pass::left`].
    unsafe fn right<S: Simd>(&self, simd: S, depth: Range<usize>, column: usize, spare: &mut [f32], to: Planes);

    /// Takes a finished panel of the product, `[rows][2 * LANES]`.
    ///
    /// # Safety
    /// See [`Pass::left`]. No other thread may be finishing the same rows and columns.
    unsafe fn finish<S: Simd>(&self, simd: S, rows: Range<usize>, column: usize, from: Planes);
}

/// A part of a pass that no other thread has. Its columns are whole panels.
pub(super) struct Block<'a, P> {
    pub(super) pass: &'a P,
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
    pub(super) depth: Range<usize>,
}

impl<P: Pass> Kernel for Block<'_, P> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { pass, rows, columns, depth } = self;
        assert!(rows.len() <= P::ROWS && columns.len() <= P::COLUMNS && columns.len().is_multiple_of(TILE_COLUMNS));
        let (width, height) = (2 * S::LANES, P::ROWS.next_multiple_of(TILE_ROWS));
        // An odd number of cache lines apart, so that the 36 matrices fall in different cache sets.
        let apart = |floats: usize| floats.next_multiple_of(2 * CACHE_LINE) + CACHE_LINE;
        let steps = P::left_steps(height);
        let strides = [(height * steps[0]).max(P::DEPTH * steps[1]), P::DEPTH * width, height * width].map(apart);
        let [left, right, sums] = strides.map(|stride| POINTS * stride);

        let mut scratch = Scratch::take();
        let all = scratch.floats(9 * P::DEPTH * width + left + right + P::COLUMNS / width * sums);
        let (spare, planes) = all.split_at_mut(9 * P::DEPTH * width);
        let planes = planes.as_mut_ptr();
        let planes = |offset: usize, kind: usize| Planes { data: planes.wrapping_add(offset), stride: strides[kind] };

        for first in depth.clone().step_by(P::DEPTH) {
            let slice = first..depth.end.min(first + P::DEPTH);
            let (a, b, adds) = (planes(0, 0), planes(left, 1), first > depth.start);
            // SAFETY: the scratch was sized above for the largest block, and this one is no larger.
            unsafe {
                pass.left(simd, rows.clone(), slice.clone(), a);
                for (panel, column) in columns.clone().step_by(width).enumerate() {
                    // Sums that need not wait for another slice share one place, which stays in the cache.
                    let c = planes(left + right + if depth.len() > P::DEPTH { panel * sums } else { 0 }, 2);
                    pass.right(simd, slice.clone(), column, spare, b);
                    multiply::<S>(simd, [a, b, c], P::left_steps(rows.len()), [rows.len(), slice.len()], adds);
                    if slice.end == depth.end {
                        pass.finish(simd, rows.clone(), column, c);
                    }
                }
            }
        }
    }
}

/// `c = a · b`, or `c += a · b`, at each point. The last tile may take in a few rows of leftovers.
///
/// # Safety
/// The planes must have room for `rows` rounded up to a tile.
#[inline(always)]
unsafe fn multiply<S: Simd>(simd: S, [a, b, c]: [Planes; 3], steps: [usize; 2], [rows, depth]: [usize; 2], adds: bool) {
    let lines = (rows * steps[0]).max(depth * steps[1]).div_ceil(CACHE_LINE).div_ceil(rows.div_ceil(S::ROWS));
    for point in 0..POINTS {
        let mut ahead = a.at(0, point + 1, 0);
        for row in (0..rows).step_by(S::ROWS) {
            // The planes outgrow the L2 cache, so each tile asks for its share of the next point's.
            for _ in 0..lines {
                prefetch(ahead);
                ahead = ahead.wrapping_add(CACHE_LINE);
            }
            let tiles = [a.at(0, point, row * steps[0]), b.at(0, point, 0), c.at(0, point, row * 2 * S::LANES)];
            // SAFETY: the caller's promise.
            unsafe {
                match (S::ROWS, (rows - row).div_ceil(S::ROWS / 3)) {
                    (12, 3..) => tile::<S, 12>(simd, tiles, steps, depth, adds),
                    (12, 2) => tile::<S, 8>(simd, tiles, steps, depth, adds),
                    (_, 3..) => tile::<S, 6>(simd, tiles, steps, depth, adds),
                    _ => tile::<S, 4>(simd, tiles, steps, depth, adds),
                }
            }
        }
    }
}

/// # Safety
/// That of [`tile_sums`], and `c` must have room for the tile.
#[inline(always)]
unsafe fn tile<S: Simd, const ROWS: usize>(
    simd: S,
    [a, b, c]: [*mut f32; 3],
    steps: [usize; 2],
    depth: usize,
    adds: bool,
) {
    for line in 0..ROWS * 2 * S::LANES / CACHE_LINE {
        prefetch(c.wrapping_add(line * CACHE_LINE));
    }
    // SAFETY: the caller's promise.
    unsafe {
        let sums = tile_sums::<S, ROWS>(simd, a, steps, b, depth);
        for index in 0..2 * ROWS {
            let (to, sum) = (c.add(index * S::LANES), sums[index / 2][index % 2]);
            simd.store(to, if adds { simd.add(sum, simd.load(to)) } else { sum });
        }
    }
}
