//! Sums down the columns of a matrix, as a tree of short runs: no atomics, and an error that hardly grows with the rows.

use cubecl::prelude::*;

use super::{Buffer, Grid, launch};

/// The rows that a unit adds up, unless that would take more than [`MOST_UNITS`].
const RUN: usize = 64;
/// Enough to fill the largest card. It bounds a matrix of partial sums at 1 MiB.
const MOST_UNITS: usize = 1 << 18;

/// The rows of partial sums that the first pass over `[rows, width]` should make. Unit `i` of `parts * width` adds
/// elements `i`, `i + parts * width` and so on, which lie in one column, and its neighbours read their neighbours.
pub(crate) fn parts(rows: usize, width: usize) -> usize {
    rows.div_ceil(RUN).min(MOST_UNITS / width.max(1)).max(1)
}

/// Reads `x` as rows of `width`, and adds them up.
pub(crate) fn column_sums(x: &Buffer, width: usize) -> Buffer {
    let parts = parts(x.len() / width.max(1), width);
    let sums = x.unwritten([parts * width]);
    launch!(Grid::each(&sums), add_rows(x.arg(), sums.arg(), x.len()));
    if parts == 1 { sums } else { column_sums(&sums, width) }
}

pub(super) fn clear(sums: &Buffer) {
    launch!(Grid::each(sums), write_zeros(sums.arg()));
}

#[cube(launch)]
fn write_zeros(sums: &mut [f32]) {
    if ABSOLUTE_POS < sums.len() {
        sums[ABSOLUTE_POS] = 0.0;
    }
}

#[cube(launch)]
fn add_rows(x: &[f32], sums: &mut [f32], len: usize) {
    if ABSOLUTE_POS < sums.len() {
        let mut sum = 0.0f32;
        for at in range_stepped(ABSOLUTE_POS, len, sums.len()) {
            sum += x[at];
        }
        sums[ABSOLUTE_POS] = sum;
    }
}
