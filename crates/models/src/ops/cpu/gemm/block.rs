//! One thread's block of a product.
//!
//! For each slice of the depth, the right side is packed into panels two vectors wide that stay in the L2 cache. A
//! tile of the left side, in L1, then passes over all of them.

use std::ops::Range;

use super::{
    Operand, Short, Start, Target,
    operand::Source,
    part,
    simd::{Kernel, Simd, prefetch},
    tile::{CACHE_LINE, Scratch, TILE_COLUMNS, TILE_ROWS, tile_sums, transpose},
};

pub(super) const MOST_DEPTH: usize = 320;
pub(super) const MOST_COLUMNS: usize = 256;
/// A transposed left side is packed whole, so that it is read along its rows.
pub(super) const MOST_TRANSPOSED_ROWS: usize = 264;
/// The distance between the rows of a packed tile: not a power of two, so that they fall in different cache sets.
pub(super) const PITCH: usize = MOST_DEPTH + 16;
pub(super) const LEFT: usize = MOST_TRANSPOSED_ROWS * MOST_DEPTH;
pub(super) const RIGHT: usize = MOST_COLUMNS * MOST_DEPTH;

pub(super) struct Block<'a> {
    pub(super) a: &'a Operand<'a>,
    pub(super) b: &'a Operand<'a>,
    pub(super) target: &'a Target<'a>,
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
    pub(super) depth: Range<usize>,
    /// What the factors are rounded to once they are packed.
    pub(super) short: Option<Short>,
}

impl Kernel for Block<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let mut scratch = Scratch::take();
        let (left, right) = scratch.floats(LEFT + RIGHT).split_at_mut(LEFT);

        let slices = self.depth.len().div_ceil(MOST_DEPTH).max(1);
        for slice in 0..slices {
            let depth = part(self.depth.len(), CACHE_LINE, slices, slice);
            let depth = self.depth.start + depth.start..self.depth.start + depth.end;
            let start = if slice == 0 { self.target.start } else { Start::Existing };
            self.pack_right(simd, depth.clone(), left, right);
            self.round(&mut right[..self.columns.len().next_multiple_of(2 * S::LANES) * depth.len()]);
            if self.a.transposed {
                self.pack_transposed_left::<S>(depth.clone(), left);
                self.round(&mut left[..self.rows.len().next_multiple_of(S::ROWS) * depth.len()]);
            }
            for (tile, first) in self.rows.clone().step_by(S::ROWS).enumerate() {
                let rows = first..self.rows.end.min(first + S::ROWS);
                if self.a.transposed {
                    let tile = &left[tile * S::ROWS * depth.len()..];
                    self.sweep::<S, true>(simd, rows, depth.len(), tile, right, start);
                } else {
                    self.a.source.gather(simd, rows.clone(), depth.clone(), left, PITCH);
                    for row in 0..rows.len() {
                        self.round(&mut left[row * PITCH..][..depth.len()]);
                    }
                    self.sweep::<S, false>(simd, rows, depth.len(), left, right, start);
                }
            }
        }
    }
}

impl Block<'_> {
    #[inline(always)]
    fn round(&self, packed: &mut [f32]) {
        if let Some(short) = self.short {
            short.round(packed);
        }
    }

    /// Panels of `[depth][2 * LANES]`. Columns past the end keep old values; their sums are never stored.
    #[inline(always)]
    fn pack_right<S: Simd>(&self, simd: S, depth: Range<usize>, staging: &mut [f32], packed: &mut [f32]) {
        let width = 2 * S::LANES;
        let panels = self.columns.clone().step_by(width).map(|first| first..self.columns.end.min(first + width));
        if let (true, Source::Matrix { data, stride }) = (self.b.transposed, self.b.source) {
            for (panel, columns) in panels.enumerate() {
                let from = &data[columns.start * stride + depth.start..];
                let to = &mut packed[panel * width * depth.len()..][..width * depth.len()];
                transpose(simd, from, stride, [columns.len(), depth.len()], to, width);
            }
            return;
        }
        // A few whole rows at a time: gathering has a cost for each piece, and dealing out fixed widths has none.
        for first in depth.clone().step_by(TILE_ROWS) {
            let rows = first..depth.end.min(first + TILE_ROWS);
            self.b.source.gather(simd, rows.clone(), self.columns.clone(), staging, PITCH);
            for panel in 0..panels.len() {
                let to = &mut packed[(panel * depth.len() + first - depth.start) * width..][..rows.len() * width];
                for (row, to) in to.chunks_exact_mut(width).enumerate() {
                    to.copy_from_slice(&staging[row * PITCH + panel * width..][..width]);
                }
            }
        }
    }

    /// Tiles of `[depth][ROWS]`.
    #[inline(always)]
    fn pack_transposed_left<S: Simd>(&self, depth: Range<usize>, packed: &mut [f32]) {
        let Source::Matrix { data, stride } = self.a.source else { unreachable!("`Operand::t` checks this") };
        for (step, row) in depth.clone().enumerate() {
            let tiles = data[row * stride..][self.rows.clone()].chunks_exact(S::ROWS);
            let (rest, mut at) = (tiles.remainder(), step * S::ROWS);
            for tile in tiles {
                packed[at..at + S::ROWS].copy_from_slice(tile);
                at += S::ROWS * depth.len();
            }
            if !rest.is_empty() {
                packed[at..at + rest.len()].copy_from_slice(rest);
            }
        }
    }

    /// Passes one packed tile of the left side over every panel.
    #[inline(always)]
    pub(super) fn sweep<S: Simd, const TRANSPOSED: bool>(
        &self,
        simd: S,
        rows: Range<usize>,
        depth: usize,
        left: &[f32],
        right: &[f32],
        start: Start,
    ) {
        let width = 2 * S::LANES;
        // Rows past the end of the block, and tiles that the last column cuts, are computed into this.
        let mut spare = [[0.0; TILE_COLUMNS]; TILE_ROWS];
        let spare: [*mut f32; TILE_ROWS] = spare.each_mut().map(|row| row.as_mut_ptr());
        let mut lines = spare;
        for (line, row) in lines.iter_mut().zip(rows.clone()) {
            *line = self.target.data.wrapping_add(self.target.offset(row));
        }
        for (panel, first) in self.columns.clone().step_by(width).enumerate() {
            let columns = width.min(self.columns.end - first);
            let mut out = spare;
            if columns == width {
                for row in 0..TILE_ROWS {
                    out[row] = if row < rows.len() { lines[row].wrapping_add(first) } else { spare[row] };
                }
            }
            let (a, b) = (left.as_ptr(), right[panel * width * depth..][..width * depth].as_ptr());
            // SAFETY: `Target::check` showed that each line holds all columns, and no other task has this block. The
            // spare rows are a tile wide. `left` holds a whole tile of this depth, and `b` a whole panel.
            unsafe {
                let start = if columns == width { start } else { Start::Zero }.at(first);
                match (S::ROWS, rows.len().div_ceil(S::ROWS / 3)) {
                    (12, 3) => tile::<S, 12, TRANSPOSED>(simd, a, b, depth, &out, start),
                    (12, 2) => tile::<S, 8, TRANSPOSED>(simd, a, b, depth, &out, start),
                    (_, 3) => tile::<S, 6, TRANSPOSED>(simd, a, b, depth, &out, start),
                    _ => tile::<S, 4, TRANSPOSED>(simd, a, b, depth, &out, start),
                }
            }
            if columns < width {
                for row in 0..rows.len() {
                    // SAFETY: as above.
                    let (line, sums) = unsafe {
                        let line = std::slice::from_raw_parts_mut(lines[row].add(first), columns);
                        (line, std::slice::from_raw_parts(spare[row], columns))
                    };
                    for (column, (value, sum)) in line.iter_mut().zip(sums).enumerate() {
                        *value = match start {
                            Start::Zero => *sum,
                            Start::Existing => sum + *value,
                            Start::Bias(bias) => sum + bias[first + column],
                        };
                    }
                }
            }
        }
    }
}

impl Start<'_> {
    #[inline(always)]
    fn at(self, column: usize) -> Self {
        if let Self::Bias(bias) = self { Self::Bias(&bias[column..]) } else { self }
    }
}

/// `ROWS` rows by two vectors of the product, into their place.
///
/// # Safety
/// `a` must hold a packed tile and `b` a packed panel of `depth`; `out` and any bias must be two vectors wide.
#[inline(always)]
unsafe fn tile<S: Simd, const ROWS: usize, const TRANSPOSED: bool>(
    simd: S,
    a: *const f32,
    b: *const f32,
    depth: usize,
    out: &[*mut f32; TILE_ROWS],
    start: Start,
) {
    let steps = if TRANSPOSED { [1, S::ROWS] } else { [PITCH, 1] };
    for line in &out[..ROWS] {
        prefetch(*line);
        prefetch(line.wrapping_add(S::LANES));
    }
    // SAFETY: the caller's promise.
    unsafe {
        let sums = tile_sums::<S, ROWS>(simd, a, steps, b, depth);
        for row in 0..ROWS {
            for (half, &sum) in sums[row].iter().enumerate() {
                let to = out[row].add(half * S::LANES);
                let value = match start {
                    Start::Zero => sum,
                    Start::Existing => simd.add(sum, simd.load(to)),
                    Start::Bias(bias) => simd.add(sum, simd.load(bias.as_ptr().add(half * S::LANES))),
                };
                simd.store(to, value);
            }
        }
    }
}
