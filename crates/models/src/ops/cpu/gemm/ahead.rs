//! Asks for the memory that a product packs next, a little at a time while it multiplies what it packed last.

use std::ops::Range;

use super::{operand::Source, simd::prefetch, tile::CACHE_LINE};

/// The cache lines of a block of a matrix that have not been asked for yet. It only ever hints, so any address will do.
pub(super) struct Ahead {
    row: *const f32,
    rows_left: usize,
    stride: usize,
    width: usize,
    column: usize,
    /// The lines that one call asks for.
    pace: usize,
}

impl Ahead {
    pub(super) const NOTHING: Self =
        Self { row: std::ptr::null(), rows_left: 0, stride: 0, width: 0, column: 0, pace: 0 };

    /// A block of `source`, to be asked for in so many `turns`.
    #[inline(always)]
    pub(super) fn new(source: &Source, [rows, columns]: [Range<usize>; 2], turns: usize) -> Self {
        let Some((data, stride)) = source.in_memory().filter(|_| columns.start < columns.end) else {
            return Self::NOTHING;
        };
        let (rows_left, width) = (rows.end - rows.start, columns.end - columns.start);
        let row = data.as_ptr().wrapping_add(rows.start * stride + columns.start);
        Self {
            row,
            rows_left,
            stride,
            width,
            column: 0,
            pace: (rows_left * width.div_ceil(CACHE_LINE)).div_ceil(turns),
        }
    }

    #[inline(always)]
    pub(super) fn ask(&mut self) {
        let mut left = self.pace;
        while left > 0 && self.rows_left > 0 {
            prefetch(self.row.wrapping_add(self.column));
            (left, self.column) = (left - 1, self.column + CACHE_LINE);
            if self.column >= self.width {
                (self.row, self.rows_left, self.column) = (self.row.wrapping_add(self.stride), self.rows_left - 1, 0);
            }
        }
    }
}
