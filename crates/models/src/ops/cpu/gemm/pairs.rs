//! One thread's block of a product in bf16, on a processor that multiplies pairs of them.
//!
//! Two neighbouring terms of the sum are packed into the bits of one float. The block then looks like one of half the
//! depth, and goes through the same tiles as in fp32.

use std::ops::Range;

use super::{
    Start,
    ahead::Ahead,
    block::{Block, GROUP, LEFT, MOST_COLUMNS, MOST_DEPTH, PITCH, RIGHT},
    operand::Source,
    part,
    simd::{Kernel, Pairs, Simd},
    tile::{CACHE_LINE, Scratch, TILE_COLUMNS, TILE_ROWS, transpose},
};

/// The terms in a slice of the depth.
const MOST_TERMS: usize = 2 * MOST_DEPTH;
/// The distance between gathered rows of that many terms.
const WIDE_PITCH: usize = MOST_TERMS + CACHE_LINE;
/// The rows that are gathered at a time: few enough to stay in the first cache beside the tile.
const GATHERED: usize = 4;
const STAGING: usize = TILE_COLUMNS * PITCH;
/// The partner of the last term of an odd depth.
static ZEROS: [f32; 2 * MOST_COLUMNS] = [0.0; 2 * MOST_COLUMNS];

pub(super) struct InPairs<'a> {
    pub(super) block: Block<'a>,
    pub(super) pairs: Pairs,
}

impl Kernel for InPairs<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        assert_eq!([S::ROWS, 2 * S::LANES], [TILE_ROWS, TILE_COLUMNS]);
        let (block, mut scratch) = (&self.block, Scratch::take());
        let (left, rest) = scratch.floats(LEFT + RIGHT + STAGING).split_at_mut(LEFT);
        let (right, staging) = rest.split_at_mut(RIGHT);

        let slices = block.depth.len().div_ceil(MOST_TERMS).max(1);
        for slice in 0..slices {
            let terms = part(block.depth.len(), 2 * CACHE_LINE, slices, slice);
            let terms = block.depth.start + terms.start..block.depth.start + terms.end;
            let (depth, start) =
                (terms.len().div_ceil(2), if slice == 0 { block.target.start } else { Start::Existing });
            self.pack_right(simd, terms.clone(), staging, right);
            let (source, panels) = (&block.a.source, block.columns.len().div_ceil(TILE_COLUMNS));
            if block.a.transposed {
                for first in block.rows.clone().step_by(GROUP) {
                    let group = block.rows_from(first, GROUP);
                    self.pack_transposed_left(group.clone(), terms.clone(), left);
                    let next = [terms.clone(), block.rows_from(group.end, GROUP)];
                    let ahead = &mut Ahead::new(source, next, panels * GROUP / TILE_ROWS);
                    for first in group.clone().step_by(TILE_ROWS) {
                        let (rows, tile) = (block.rows_from(first, TILE_ROWS), &left[(first - group.start) * depth..]);
                        block.sweep::<S, true>(simd, rows, depth, [tile, right], start, ahead);
                    }
                }
                continue;
            }
            for first in block.rows.clone().step_by(TILE_ROWS) {
                let rows = block.rows_from(first, TILE_ROWS);
                self.pack_rows(simd, source, [rows.clone(), terms.clone()], staging, left);
                let ahead = &mut Ahead::new(source, [block.rows_from(rows.end, TILE_ROWS), terms.clone()], panels);
                block.sweep::<S, false>(simd, rows, depth, [left, right], start, ahead);
            }
        }
    }
}

impl InPairs<'_> {
    /// Rows of `source` whose columns are terms, [`PITCH`] apart.
    #[inline(always)]
    fn pack_rows<S: Simd>(
        &self,
        simd: S,
        source: &Source,
        [rows, terms]: [Range<usize>; 2],
        staging: &mut [f32],
        packed: &mut [f32],
    ) {
        for first in rows.clone().step_by(GATHERED) {
            let some = first..rows.end.min(first + GATHERED);
            let (from, stride) = rows_of(simd, source, [some.clone(), terms.clone()], staging, WIDE_PITCH);
            for row in 0..some.len() {
                let to = &mut packed[(first - rows.start + row) * PITCH..];
                self.pairs.of_neighbours(&from[row * stride..][..terms.len()], to);
            }
        }
    }

    /// Panels of `[pairs][TILE_COLUMNS]`.
    #[inline(always)]
    fn pack_right<S: Simd>(&self, simd: S, terms: Range<usize>, staging: &mut [f32], packed: &mut [f32]) {
        let (b, all, depth) = (self.block.b, &self.block.columns, terms.len().div_ceil(2));
        if b.transposed {
            for (panel, first) in all.clone().step_by(TILE_COLUMNS).enumerate() {
                let columns = first..all.end.min(first + TILE_COLUMNS);
                self.pack_rows(simd, &b.source, [columns.clone(), terms.clone()], &mut [], staging);
                let to = &mut packed[panel * TILE_COLUMNS * depth..][..TILE_COLUMNS * depth];
                transpose(simd, staging, PITCH, [columns.len(), depth], to, TILE_COLUMNS);
            }
            return;
        }
        for first in terms.clone().step_by(TILE_ROWS) {
            let some = first..terms.end.min(first + TILE_ROWS);
            let (from, stride) = rows_of(simd, &b.source, [some.clone(), all.clone()], staging, PITCH);
            for row in (0..some.len()).step_by(2) {
                let to = &mut packed[(first - terms.start + row) / 2 * TILE_COLUMNS..];
                self.deal::<TILE_COLUMNS>(two_rows(from, stride, row..some.len(), all.len()), to, depth);
            }
        }
    }

    /// Tiles of `[pairs][TILE_ROWS]`.
    #[inline(always)]
    fn pack_transposed_left(&self, rows: Range<usize>, terms: Range<usize>, packed: &mut [f32]) {
        let Source::Matrix { data, stride } = self.block.a.source else { unreachable!("`Operand::t` checks this") };
        let depth = terms.len().div_ceil(2);
        for (pair, term) in terms.clone().step_by(2).enumerate() {
            let both = two_rows(&data[rows.start..], stride, term..terms.end, rows.len());
            self.deal::<TILE_ROWS>(both, &mut packed[pair * TILE_ROWS..], depth);
        }
    }

    /// Pairs two rows, and gives `WIDTH` of the pairs to each of the panels of `depth` that begin at `to`.
    #[inline(always)]
    fn deal<const WIDTH: usize>(&self, [first, second]: [&[f32]; 2], to: &mut [f32], depth: usize) {
        let ((firsts, first_rest), (seconds, second_rest)) = (first.as_chunks::<WIDTH>(), second.as_chunks::<WIDTH>());
        for (panel, (first, second)) in firsts.iter().zip(seconds).enumerate() {
            self.pairs.of_rows(first, second, &mut to[panel * WIDTH * depth..]);
        }
        if !first_rest.is_empty() {
            self.pairs.of_rows(first_rest, second_rest, &mut to[firsts.len() * WIDTH * depth..]);
        }
    }
}

/// A block of `source` and the distance between its rows: where it is, or else gathered into `staging`.
#[inline(always)]
fn rows_of<'a, S: Simd>(
    simd: S,
    source: &Source<'a>,
    [rows, columns]: [Range<usize>; 2],
    staging: &'a mut [f32],
    pitch: usize,
) -> (&'a [f32], usize) {
    if let Source::Matrix { data, stride } = *source {
        return (&data[rows.start * stride + columns.start..], stride);
    }
    source.gather(simd, rows, columns, staging, pitch);
    (staging, pitch)
}

/// The first two of `rows`, or the one and zeros.
#[inline(always)]
fn two_rows(data: &[f32], stride: usize, rows: Range<usize>, width: usize) -> [&[f32]; 2] {
    let row = |row: usize| &data[row * stride..][..width];
    [row(rows.start), if rows.len() > 1 { row(rows.start + 1) } else { &ZEROS[..width] }]
}
