//! The matrix product behind every convolution and linear layer on the CPU.
//!
//! A library GEMM wants its operands in memory, which for a convolution means an im2col buffer nine times the input.
//! This one gathers patches, and applies BatchNorm and ReLU, while it packs cache-sized blocks, so it needs no memory
//! beyond a fixed buffer for each thread. Unless the left side is transposed (a weight gradient), each element is
//! summed in an order that depends on the inner dimension alone, so splitting a batch leaves every bit unchanged.

mod ahead;
mod block;
mod operand;
#[cfg(target_arch = "x86_64")]
mod pairs;
pub(crate) mod tile;

use std::{marker::PhantomData, ops::Range};

use block::{Block, MOST_COLUMNS, MOST_DEPTH};
pub(crate) use operand::{Operand, Patches};
use rayon::prelude::*;
use tile::{TILE_COLUMNS, TILE_ROWS};

use super::simd;
use crate::ops::short::Short;

/// Rows that share one packing of the right side.
const MOST_ROWS: usize = 1152;
/// Multiply-adds below which threads cost more than they save.
const WORTH_THREADS: usize = 1 << 19;

/// Where a product goes, and what it is added to.
pub(crate) struct Target<'a> {
    data: *mut f32,
    len: usize,
    /// Row `(i * counts[0] + j) * counts[1] + k` starts at `i * strides[0] + j * strides[1] + k * strides[2]`.
    counts: [usize; 2],
    strides: [usize; 3],
    start: Start<'a>,
    borrow: PhantomData<&'a mut [f32]>,
}

#[derive(Clone, Copy)]
enum Start<'a> {
    Zero,
    Existing,
    Bias(&'a [f32]),
}

// SAFETY: `multiply` checks that rows do not overlap, and gives each thread its own block of them.
unsafe impl Sync for Target<'_> {}

impl<'a> Target<'a> {
    /// Overwrites rows that are `stride` apart.
    pub(crate) fn rows(data: &'a mut [f32], stride: usize) -> Self {
        Self::grid(data, [1, 1], [stride; 3])
    }

    /// Overwrites rows that are laid out as pixels: `counts` is (height, width), `strides` (image, line, pixel).
    pub(crate) fn grid(data: &'a mut [f32], counts: [usize; 2], strides: [usize; 3]) -> Self {
        Self { data: data.as_mut_ptr(), len: data.len(), counts, strides, start: Start::Zero, borrow: PhantomData }
    }

    /// Adds to what is there, if `add`.
    pub(crate) fn adding(self, add: bool) -> Self {
        Self { start: if add { Start::Existing } else { self.start }, ..self }
    }

    /// Starts each row from `bias`.
    pub(crate) fn biased(self, bias: &'a [f32]) -> Self {
        Self { start: Start::Bias(bias), ..self }
    }

    #[inline(always)]
    fn offset(&self, row: usize) -> usize {
        match self.counts {
            [1, 1] => row * self.strides[0],
            [height, width] => {
                let line = row / width;
                line / height * self.strides[0] + line % height * self.strides[1] + row % width * self.strides[2]
            }
        }
    }

    fn check(&self, rows: usize, columns: usize) {
        let ([height, width], [image, line, pixel]) = (self.counts, self.strides);
        let line_span = (width - 1) * pixel + columns;
        let apart = pixel >= columns && line >= line_span && image >= (height - 1) * line + line_span;
        assert!(apart && self.offset(rows - 1) + columns <= self.len, "the product does not fit its target");
        assert!(!matches!(self.start, Start::Bias(bias) if bias.len() != columns), "the bias has the wrong length");
    }
}

/// `target = a · b`, on all threads of the current pool. The factors are rounded to `short`; the sums are fp32.
pub(crate) fn multiply(a: Operand, b: Operand, target: Target, short: Option<Short>) {
    multiply_on(rayon::current_num_threads(), a, b, target, short);
}

/// The same in fp32 and on this thread, for use inside a parallel loop.
pub(crate) fn multiply_here(a: Operand, b: Operand, target: Target) {
    multiply_on(1, a, b, target, None);
}

fn multiply_on(threads: usize, a: Operand, b: Operand, target: Target, short: Option<Short>) {
    let ([rows, depth], [inner, columns]) = (a.dims(), b.dims());
    assert_eq!(depth, inner, "the inner dimensions of a product differ");
    if rows == 0 || columns == 0 {
        return;
    }
    target.check(rows, columns);
    let threads = if rows * columns * depth < WORTH_THREADS { 1 } else { threads };
    let [down, across, deep] = cuts([rows, columns, depth], a.transposed, threads);

    // The first slice of the depth goes to the target, and each other one to a sum of its own.
    let mut sums = vec![0.0; (deep - 1) * rows * columns];
    let others: Vec<_> = sums.chunks_mut(rows * columns).map(|sum| Target::rows(sum, columns)).collect();
    let run = |task: usize| {
        let slice = task / (down * across);
        let block = Block {
            a: &a,
            b: &b,
            target: if slice == 0 { &target } else { &others[slice - 1] },
            rows: part(rows, TILE_ROWS, down, task / across % down),
            columns: part(columns, TILE_COLUMNS, across, task % across),
            depth: part(depth, 1, deep, slice),
            short,
        };
        #[cfg(target_arch = "x86_64")]
        if let Some(pairs) = simd::Pairs::detected().filter(|_| short == Some(Short::Bf16)) {
            return pairs.run(pairs::InPairs { block, pairs });
        }
        simd::run(block);
    };
    match threads {
        1 => (0..down * across).for_each(run),
        _ => (0..down * across * deep).into_par_iter().with_max_len(1).for_each(run),
    }
    for (row, sum) in sums.chunks(columns).enumerate() {
        // SAFETY: `check` showed that the row is inside the target, and all tasks have ended.
        let row = unsafe { std::slice::from_raw_parts_mut(target.data.add(target.offset(row % rows)), columns) };
        row.iter_mut().zip(sum).for_each(|(total, part)| *total += part);
    }
}

/// Into how many parts to cut the rows, the columns and the depth: blocks that fit the cache, and then more of them
/// until the threads get equal shares.
fn cuts([rows, columns, depth]: [usize; 3], transposed: bool, threads: usize) -> [usize; 3] {
    let [mut down, mut across, mut deep] = [rows.div_ceil(MOST_ROWS), columns.div_ceil(MOST_COLUMNS), 1];
    loop {
        let tasks = down * across * deep;
        let (height, width) = (rows / down, columns / across);
        if tasks.is_multiple_of(threads) || tasks >= 8 * threads {
            break;
        } else if transposed && depth / (deep + 1) >= 4 * MOST_DEPTH && deep * rows * columns <= threads << 17 {
            deep += 1;
        } else if width >= 2 * TILE_COLUMNS && (width >= height || height < 2 * TILE_ROWS) {
            across += 1;
        } else if height >= 2 * TILE_ROWS {
            down += 1;
        } else {
            break;
        }
    }
    [down, across, deep]
}

/// Part `index` of `0..len` cut into `parts` nearly equal runs of whole `unit`s.
pub(crate) fn part(len: usize, unit: usize, parts: usize, index: usize) -> Range<usize> {
    let edge = |index: usize| (len.div_ceil(unit) * index / parts * unit).min(len);
    edge(index)..edge(index + 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ops::testing::{cases, numbers};

    proptest! {
        #![proptest_config(cases(120))]

        #[test]
        fn any_shape_and_layout_matches_the_plain_sum(
            [rows, columns, depth] in prop_oneof![
                [1usize..40, 1usize..70, 0usize..50],
                [200usize..300, 250usize..300, 300usize..400],
                [1usize..30, 1usize..40, 2500usize..6000],
            ],
            (a_turned, b_turned, start) in (any::<bool>(), any::<bool>(), 0..3),
            threads in 1usize..6,
            short in prop::sample::select(&[None, Some(Short::Bf16), Some(Short::Bf16), Some(Short::Fp16)]),
        ) {
            let (mut a, mut b, bias) = (numbers(1, rows * depth), numbers(2, depth * columns), numbers(3, columns));
            let left = if a_turned { Operand::matrix(&a, [depth, rows]).t() } else { Operand::matrix(&a, [rows, depth]) };
            let right =
                if b_turned { Operand::matrix(&b, [columns, depth]).t() } else { Operand::matrix(&b, [depth, columns]) };
            let stride = columns + 3;
            let mut found = vec![7.0; rows * stride];
            let target = Target::rows(&mut found, stride).adding(start == 1);
            multiply_on(threads, left, right, if start == 2 { target.biased(&bias) } else { target }, short);

            short.into_iter().for_each(|short| [&mut a, &mut b].into_iter().for_each(|side| short.round(side)));
            for (index, &found) in found.iter().enumerate() {
                let (i, j) = (index / stride, index % stride);
                let term = |k: usize| {
                    a[if a_turned { k * rows + i } else { i * depth + k }]
                        * b[if b_turned { j * depth + k } else { k * columns + j }]
                };
                let expected =
                    if j < columns { [0.0, 7.0, bias[j]][start as usize] + (0..depth).map(term).sum::<f32>() } else { 7.0 };
                prop_assert!((found - expected).abs() < 2e-3, "[{i}, {j}]: {found} is not {expected}");
            }
        }
    }
}
