//! Sums down the columns of a matrix, as a tree of short runs: no atomics, and an error that hardly grows with the rows.

use cubecl::prelude::*;

use super::{Buffer, Grid, launch};

/// The rows that a unit adds up in a first pass, unless that would take more than [`MOST_UNITS`].
const RUN: usize = 64;
/// Enough to fill the largest card. It bounds a matrix of partial sums at 1 MiB.
const MOST_UNITS: usize = 1 << 18;
/// The columns that one cube adds up. They are 32 bytes, the least that a card reads.
const STRIPE: usize = 8;
/// The units that share each of those columns.
const SHARES: usize = 32;
/// The most rows that need no first pass.
pub(crate) const TALLEST: usize = SHARES * 512;

/// The rows of partial sums that a first pass over `[rows, width]` should make. Unit `i` of `parts * width` adds
/// elements `i`, `i + parts * width` and so on, which lie in one column, and its neighbours read their neighbours.
pub(crate) fn parts(rows: usize, width: usize) -> usize {
    rows.div_ceil(RUN).min(MOST_UNITS / width.max(1)).max(1)
}

/// Reads `x` as rows of `width`, and adds them up.
pub(crate) fn column_sums(x: &Buffer, width: usize) -> Buffer {
    let sums = x.unwritten([width]);
    sum_columns(x, &sums, false);
    sums
}

/// Adds each row of `x` to `sums`.
pub(crate) fn add_column_sums(x: &Buffer, sums: &Buffer) {
    sum_columns(x, sums, true);
}

fn sum_columns(x: &Buffer, sums: &Buffer, adds: bool) {
    let rows = x.len() / sums.len().max(1);
    if rows <= TALLEST {
        return launch!(stripes(sums), add_stripes(x.arg(), sums.arg(), x.len(), u32::from(adds)));
    }
    let partial = x.unwritten([parts(rows, sums.len()), sums.len()]);
    launch!(Grid::each(&partial), add_rows(x.arg(), partial.arg()));
    sum_columns(&partial, sums, adds);
}

pub(super) fn clear(sums: &Buffer) {
    launch!(Grid::each(sums), write_zeros(sums.arg()));
}

/// A cube for each stripe of the columns that `sums` has an element for.
pub(crate) fn stripes(sums: &Buffer) -> Grid {
    Grid::cubes(sums, sums.len().div_ceil(STRIPE), (STRIPE * SHARES) as u32)
}

/// In a grid of [`stripes`] over rows of `width`: this unit's column, its first element, and the step to its next.
#[cube]
pub(crate) fn stripe_walk(width: usize) -> (usize, usize, usize) {
    let column = CUBE_POS * STRIPE + UNIT_POS as usize % STRIPE;
    (column, UNIT_POS as usize / STRIPE * width + column, SHARES * width)
}

/// Adds the `value`s of the units that share `column` to `sums[column]`, or writes them there. All units must call it.
#[cube]
pub(crate) fn join_stripe(value: f32, sums: &mut [f32], column: usize, adds: bool) {
    let mut shared = Shared::<[f32]>::new_slice(STRIPE * SHARES);
    let unit = UNIT_POS as usize;
    shared[unit] = value;
    sync_cube();
    if unit < STRIPE && column < sums.len() {
        let mut total = 0.0f32;
        for share in 0..SHARES {
            total += shared[share * STRIPE + unit];
        }
        if adds {
            total += sums[column];
        }
        sums[column] = total;
    }
    sync_cube();
}

#[cube(launch)]
fn write_zeros(sums: &mut [f32]) {
    if ABSOLUTE_POS < sums.len() {
        sums[ABSOLUTE_POS] = 0.0;
    }
}

#[cube(launch)]
fn add_rows(x: &[f32], sums: &mut [f32]) {
    if ABSOLUTE_POS < sums.len() {
        let mut sum = 0.0f32;
        for at in range_stepped(ABSOLUTE_POS, x.len(), sums.len()) {
            sum += x[at];
        }
        sums[ABSOLUTE_POS] = sum;
    }
}

#[cube(launch)]
fn add_stripes(x: &[f32], sums: &mut [f32], len: usize, adds: u32) {
    let (column, first, step) = stripe_walk(sums.len());
    let mut sum = 0.0f32;
    for at in range_stepped(first, len, step) {
        sum += x[at];
    }
    join_stripe(sum, sums, column, adds == 1);
}

#[cfg(all(test, feature = "wgpu"))]
mod tests {
    use burn::tensor::Device;

    use super::{Buffer, TALLEST, add_column_sums, column_sums};
    use crate::ops::testing::{assert_close, gpu, random};

    #[test]
    fn short_and_tall_columns_on_the_gpu_match_the_cpu() {
        for dims @ [_, width] in [[1, 1], [70, 19], [TALLEST + 1, 3]] {
            let (x, expected) = (Buffer::new(random(1, dims, &gpu())), random(1, dims, &Device::flex()).sum_dim(0));
            let sums = column_sums(&x, width);
            assert_close(sums.clone().into_tensor::<1>(), expected.clone().flatten(0, 1), 1e-5);
            add_column_sums(&x, &sums);
            assert_close(sums.into_tensor::<1>(), (expected * 2.0).flatten(0, 1), 1e-5);
        }
    }
}
