//! One thread's block of a product.
//!
//! For each slice of the depth, the right side is packed into panels two vectors wide that stay in the L2 cache. A
//! tile of the left side, in L1, then passes over all of them.

use std::ops::Range;

use super::{
    Operand, Short, Start, Target,
    ahead::Ahead,
    operand::{Source, copy},
    part,
    simd::{Kernel, Simd, prefetch},
    tile::{CACHE_LINE, Scratch, TILE_COLUMNS, TILE_ROWS, tile_sums, transpose},
};

pub(super) const MOST_DEPTH: usize = 320;
pub(super) const MOST_COLUMNS: usize = 256;
/// The rows of a transposed left side that are packed together: whole tiles, and whole cache lines where they come from.
pub(super) const GROUP: usize = 48;
/// The distance between the rows of a packed tile: not a power of two, so that they fall in different cache sets.
pub(super) const PITCH: usize = MOST_DEPTH + 16;
pub(super) const LEFT: usize = GROUP * MOST_DEPTH;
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
            match self.a.transposed {
                true => self.multiply_columns(simd, depth, left, right, start),
                false => self.multiply_rows(simd, depth, left, right, start),
            }
        }
    }
}

impl Block<'_> {
    /// Packs the left side a tile at a time, and passes each over `right`.
    #[inline(always)]
    fn multiply_rows<S: Simd>(&self, simd: S, depth: Range<usize>, left: &mut [f32], right: &[f32], start: Start) {
        let panels = self.columns.len().div_ceil(2 * S::LANES);
        for first in self.rows.clone().step_by(S::ROWS) {
            let rows = self.rows_from(first, S::ROWS);
            self.a.source.gather(simd, rows.clone(), depth.clone(), left, PITCH);
            for row in 0..rows.len() {
                self.round(&mut left[row * PITCH..][..depth.len()]);
            }
            let ahead = &mut Ahead::new(&self.a.source, [self.rows_from(rows.end, S::ROWS), depth.clone()], panels);
            self.sweep::<S, false>(simd, rows, depth.len(), [left, right], start, ahead);
        }
    }

    /// The same for a transposed left side, of which a group of tiles is packed at a time.
    #[inline(always)]
    fn multiply_columns<S: Simd>(&self, simd: S, depth: Range<usize>, left: &mut [f32], right: &[f32], start: Start) {
        let turns = self.columns.len().div_ceil(2 * S::LANES) * GROUP / S::ROWS;
        for first in self.rows.clone().step_by(GROUP) {
            let group = self.rows_from(first, GROUP);
            self.pack_transposed_left::<S>(group.clone(), depth.clone(), left);
            self.round(&mut left[..group.len().next_multiple_of(S::ROWS) * depth.len()]);
            let ahead = &mut Ahead::new(&self.a.source, [depth.clone(), self.rows_from(group.end, GROUP)], turns);
            for first in group.clone().step_by(S::ROWS) {
                let (rows, tile) = (self.rows_from(first, S::ROWS), &left[(first - group.start) * depth.len()..]);
                self.sweep::<S, true>(simd, rows, depth.len(), [tile, right], start, ahead);
            }
        }
    }

    #[inline(always)]
    pub(super) fn rows_from(&self, first: usize, most: usize) -> Range<usize> {
        first..self.rows.end.min(first + most)
    }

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
                let to = &mut packed[(panel * depth.len() + first - depth.start) * width..];
                for row in 0..rows.len() {
                    copy(simd, &staging[row * PITCH + panel * width..][..width], &mut to[row * width..]);
                }
            }
        }
    }

    /// Tiles of `[depth][ROWS]`.
    #[inline(always)]
    fn pack_transposed_left<S: Simd>(&self, rows: Range<usize>, depth: Range<usize>, packed: &mut [f32]) {
        let Source::Matrix { data, stride } = self.a.source else { unreachable!("`Operand::t` checks this") };
        let (tiles, rest, each) = (rows.len() / S::ROWS, rows.len() % S::ROWS, S::ROWS * depth.len());
        for step in 0..depth.len() {
            let (from, to) = (&data[(depth.start + step) * stride..][rows.clone()], &mut packed[step * S::ROWS..]);
            for tile in 0..tiles {
                let (from, to) = (&from[tile * S::ROWS..][..S::ROWS], &mut to[tile * each..][..S::ROWS]);
                // SAFETY: both have that length. Unlike `copy_from_slice`, this is inlined.
                unsafe { to.as_mut_ptr().copy_from_nonoverlapping(from.as_ptr(), S::ROWS) };
            }
            for row in 0..rest {
                to[tiles * each + row] = from[tiles * S::ROWS + row];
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
        [left, right]: [&[f32]; 2],
        start: Start,
        ahead: &mut Ahead,
    ) {
        let width = 2 * S::LANES;
        // Rows past the end of the block, and tiles that the last column cuts, are computed into this.
        let mut spare = [[0.0; TILE_COLUMNS]; TILE_ROWS];
        let spare = spare.as_mut_ptr().cast::<f32>();
        let mut lines = [spare; TILE_ROWS];
        for row in rows.clone() {
            lines[row - rows.start] = self.target.data.wrapping_add(self.target.offset(row));
        }
        for (panel, first) in self.columns.clone().step_by(width).enumerate() {
            let columns = width.min(self.columns.end - first);
            let mut out = lines;
            for row in 0..S::ROWS {
                let is_whole = columns == width && row < rows.len();
                out[row] =
                    if is_whole { lines[row].wrapping_add(first) } else { spare.wrapping_add(row * TILE_COLUMNS) };
            }
            ahead.ask();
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
                        (line, std::slice::from_raw_parts(out[row], columns))
                    };
                    for column in 0..columns {
                        line[column] = match start {
                            Start::Zero => sums[column],
                            Start::Existing => sums[column] + line[column],
                            Start::Bias(bias) => sums[column] + bias[first + column],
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
