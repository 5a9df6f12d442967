//! One cube's tile of a matrix product, in true fp32. Linear layers, convolutions and attention are all made of it.
//!
//! The cube is a square of 16 by 16 units, and the tile has one or two groups of 64 lines along each side. The cube takes
//! 16 terms of the sum at a time into shared memory, and fetches the next 16 while it multiplies those. In each group a
//! unit has four lines, 16 apart: so neighbours read and write neighbouring elements of the tensors, and a unit reads its
//! four factors from shared memory as one vector.

use cubecl::prelude::*;

pub(crate) const UNITS: u32 = (SIDE * SIDE) as u32;
/// The lines of a group.
pub(crate) const GROUP: usize = SIDE * LANES;
const SIDE: usize = 16;
const LANES: usize = 4;

type Lanes = Vector<f32, Const<LANES>>;

/// The groups that a tile should have along a side of `lines`.
pub(crate) fn groups(lines: usize) -> usize {
    if lines > GROUP { 2 } else { 1 }
}

/// The rows of a left factor, the columns of a right one, or the rows of a result, from the tile's first one on.
#[derive(Clone, Copy, CubeType)]
#[expand(derive(Clone, Copy))]
pub(crate) struct Panel {
    pub(crate) start: usize,
    /// How many there are; at least one. The tile may end before they do, or after.
    pub(crate) lines: usize,
    /// The distance from one line to the next.
    pub(crate) outer: usize,
    /// The distance from one element of a line to the next.
    pub(crate) inner: usize,
}

/// This unit's sums over `terms`, row by row. All units of the cube must call it.
#[cube]
pub(crate) fn multiply(
    a: &[f32],
    b: &[f32],
    left: Panel,
    right: Panel,
    terms: usize,
    #[comptime] down: usize,
    #[comptime] across: usize,
) -> Array<f32> {
    let mut left_stage = Shared::<[Lanes]>::new_slice(comptime!(SIDE * pitch(down)));
    let mut right_stage = Shared::<[Lanes]>::new_slice(comptime!(SIDE * pitch(across)));
    let mut left_next = Array::<f32>::new(comptime!(down * LANES));
    let mut right_next = Array::<f32>::new(comptime!(across * LANES));
    let mut sums = Array::<f32>::new(comptime!(down * across * LANES * LANES));
    #[unroll]
    for at in 0..comptime!(down * across * LANES * LANES) {
        sums[at] = 0.0;
    }
    fetch(a, left, 0usize, terms, &mut left_next, down);
    fetch(b, right, 0usize, terms, &mut right_next, across);
    for first in range_stepped(0, terms, SIDE) {
        stage(&left_next, left, &mut left_stage, down);
        stage(&right_next, right, &mut right_stage, across);
        sync_cube();
        fetch(a, left, first + SIDE, terms, &mut left_next, down);
        fetch(b, right, first + SIDE, terms, &mut right_next, across);
        if row(0usize) < left.lines {
            for term in 0..SIDE {
                let of_rows = factors(&left_stage, term, row(0usize), down);
                let of_columns = factors(&right_stage, term, column(0usize), across);
                add_products(&of_rows, &of_columns, &mut sums, down, across);
            }
        }
        sync_cube();
    }
    sums
}

/// Writes `scale * sums` to the tile of `out` that has `target`'s rows and `columns` columns, or adds it if `adds`.
#[cube]
#[allow(clippy::too_many_arguments)]
pub(crate) fn store(
    sums: &Array<f32>,
    out: &mut [f32],
    target: Panel,
    columns: usize,
    scale: f32,
    adds: bool,
    #[comptime] down: usize,
    #[comptime] across: usize,
) {
    #[unroll]
    for i in 0..comptime!(down * LANES) {
        if row(i) < target.lines {
            let start = target.start + row(i) * target.outer;
            #[unroll]
            for j in 0..comptime!(across * LANES) {
                if column(j) < columns {
                    let mut value = sums[comptime!(i * across * LANES + j)] * scale;
                    if adds {
                        value += out[start + column(j)];
                    }
                    out[start + column(j)] = value;
                }
            }
        }
    }
}

/// Adds `bias[first + column]` to each of this unit's sums.
#[cube]
pub(crate) fn add_bias(
    sums: &mut Array<f32>,
    bias: &[f32],
    first: usize,
    #[comptime] down: usize,
    #[comptime] across: usize,
) {
    #[unroll]
    for j in 0..comptime!(across * LANES) {
        let term = bias[min(first + column(j), bias.len() - 1)];
        #[unroll]
        for i in 0..comptime!(down * LANES) {
            sums[comptime!(i * across * LANES + j)] += term;
        }
    }
}

/// This unit's row number `index`, within the tile.
#[cube]
fn row(#[comptime] index: usize) -> usize {
    UNIT_POS as usize / SIDE + comptime!(index * SIDE)
}

#[cube]
fn column(#[comptime] index: usize) -> usize {
    UNIT_POS as usize % SIDE + comptime!(index * SIDE)
}

/// The vectors from one term to the next in shared memory. It is odd, so that a column of them spans all the banks.
fn pitch(groups: usize) -> usize {
    groups * SIDE + 1
}

/// The first line and the term that this unit fetches. Neighbours take whichever lie side by side in memory.
#[cube]
fn share(panel: Panel) -> (usize, usize) {
    let along_terms = panel.inner < panel.outer;
    (select(along_terms, row(0usize), column(0usize)), select(along_terms, column(0usize), row(0usize)))
}

/// Terms past the end are zero. Lines past the end repeat the last one, and their sums are never stored.
#[cube]
fn fetch(x: &[f32], panel: Panel, first: usize, terms: usize, next: &mut Array<f32>, #[comptime] groups: usize) {
    let (line, term) = share(panel);
    let start = panel.start + min(first + term, terms - 1) * panel.inner;
    #[unroll]
    for index in 0..comptime!(groups * LANES) {
        let value = x[start + min(line + comptime!(index * SIDE), panel.lines - 1) * panel.outer];
        next[index] = select(first + term < terms, value, 0.0);
    }
}

#[cube]
fn stage(next: &Array<f32>, panel: Panel, staged: &mut Shared<[Lanes]>, #[comptime] groups: usize) {
    let (line, term) = share(panel);
    #[unroll]
    for group in 0..groups {
        let mut lanes = Vector::<f32, Const<LANES>>::empty();
        #[unroll]
        for lane in 0..LANES {
            lanes.insert(lane, next[comptime!(group * LANES + lane)]);
        }
        staged[term * comptime!(pitch(groups)) + line + comptime!(group * SIDE)] = lanes;
    }
}

/// One term of the lines that start at `line`.
#[cube]
fn factors(staged: &Shared<[Lanes]>, term: usize, line: usize, #[comptime] groups: usize) -> Array<f32> {
    let mut found = Array::<f32>::new(comptime!(groups * LANES));
    #[unroll]
    for group in 0..groups {
        let lanes = staged[term * comptime!(pitch(groups)) + line + comptime!(group * SIDE)];
        #[unroll]
        for lane in 0..LANES {
            found[comptime!(group * LANES + lane)] = lanes.extract(lane);
        }
    }
    found
}

#[cube]
fn add_products(
    of_rows: &Array<f32>,
    of_columns: &Array<f32>,
    sums: &mut Array<f32>,
    #[comptime] down: usize,
    #[comptime] across: usize,
) {
    #[unroll]
    for i in 0..comptime!(down * LANES) {
        #[unroll]
        for j in 0..comptime!(across * LANES) {
            sums[comptime!(i * across * LANES + j)] += of_rows[i] * of_columns[j];
        }
    }
}
