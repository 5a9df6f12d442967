//! The products of attention: one for each sentence and head, all in one launch.

use cubecl::prelude::*;

use crate::ops::{
    gpu::{
        Buffer, Grid, launch,
        tile::{self, GROUP, Panel},
    },
    packing::Packing,
};

/// The shapes that all products of one call share.
pub(super) struct Products<'a> {
    pub(super) packing: &'a Packing,
    pub(super) heads: usize,
    /// A head's columns.
    pub(super) size: usize,
    pub(super) longest: usize,
}

impl Products<'_> {
    /// `[tokens, heads, longest]`: `scale` times each query's product with each key of its sentence.
    pub(super) fn scores(&self, queries: &Buffer, keys: &Buffer, scale: f32) -> Buffer {
        let out = queries.unwritten([self.packing.tokens(), self.heads, self.longest]);
        let walks = [self.walk(self.size, false), self.walk(self.size, false), self.walk(self.longest, false)];
        self.launch([queries, keys, &out], walks, scale, true);
        out
    }

    /// `[tokens, heads * size]`: `scale` times the sum of `rows` over the keys, or if `transposed` over the queries.
    pub(super) fn mix(&self, weights: &Buffer, rows: &Buffer, scale: f32, transposed: bool) -> Buffer {
        let out = rows.unwritten([self.packing.tokens(), self.heads * self.size]);
        let walks = [self.walk(self.longest, transposed), self.walk(self.size, true), self.walk(self.size, false)];
        self.launch([weights, rows, &out], walks, scale, false);
        out
    }

    /// Through a tensor of `[tokens, heads, columns]`, with a line for each token, or if `transposed` for each column.
    fn walk(&self, columns: usize, transposed: bool) -> WalkLaunch {
        let token = self.heads * columns;
        let [outer, inner] = if transposed { [1, token] } else { [token, 1] };
        WalkLaunch::new(token, columns, outer, inner)
    }

    fn launch(&self, [a, b, out]: [&Buffer; 3], [left, right, target]: [WalkLaunch; 3], scale: f32, scores: bool) {
        let (sentences, down) = (self.packing.spans().len(), tile::groups(self.longest));
        let tiles_down = self.longest.div_ceil(down * GROUP);
        let tiles_across = if scores { self.longest } else { self.size }.div_ceil(GROUP);
        let job = JobLaunch::new(sentences, self.heads, self.size, tiles_down, tiles_across, u32::from(scores), scale);
        launch!(
            Grid::cubes(out, sentences * self.heads * tiles_down * tiles_across, tile::UNITS),
            multiply_heads(a.arg(), b.arg(), self.packing.table(a).arg(), out.arg(), left, right, target, job, down)
        );
    }
}

/// The distances in a tensor between tokens and between heads, and the strides of one head's [`Panel`].
#[derive(CubeType, CubeLaunch)]
struct Walk {
    token: usize,
    head: usize,
    outer: usize,
    inner: usize,
}

#[derive(CubeType, CubeLaunch)]
struct Job {
    sentences: usize,
    heads: usize,
    size: usize,
    tiles_down: usize,
    tiles_across: usize,
    /// 1 if the sums run over a head's columns, and 0 if over a sentence's tokens.
    makes_scores: u32,
    scale: f32,
}

/// The lines from `line` up to `end`, of the head `head` of the sentence that starts at the token `first`.
#[cube]
fn panel(walk: &Walk, first: usize, head: usize, line: usize, end: usize) -> Panel {
    let start = first * walk.token + head * walk.head + line * walk.outer;
    Panel { start, lines: end - line, outer: walk.outer, inner: walk.inner }
}

/// Every sentence has the tiles of the longest. Those that lie outside it do nothing.
#[cube(launch)]
#[allow(clippy::too_many_arguments)]
fn multiply_heads(
    a: &[f32],
    b: &[f32],
    tokens: &[u32],
    out: &mut [f32],
    left: &Walk,
    right: &Walk,
    target: &Walk,
    job: &Job,
    #[comptime] down: usize,
) {
    let line = CUBE_POS / job.tiles_across;
    let product = line / job.tiles_down;
    let (sentence, head) = (product / job.heads, product % job.heads);
    if sentence < job.sentences {
        let first = tokens[tokens.len() - job.sentences + sentence] as usize;
        let length = tokens[3 * first + 2] as usize;
        let columns = select(job.makes_scores == 1, length, job.size);
        let terms = select(job.makes_scores == 1, job.size, length);
        let row = line % job.tiles_down * comptime!(down * GROUP);
        let column = CUBE_POS % job.tiles_across * GROUP;
        if row < length && column < columns {
            let of_rows = panel(left, first, head, row, length);
            let of_columns = panel(right, first, head, column, columns);
            let sums = tile::multiply(a, b, of_rows, of_columns, terms, down, 1usize);
            let rows = panel(target, first, head, row, length);
            let place = Panel { start: rows.start + column, lines: rows.lines, outer: rows.outer, inner: rows.inner };
            tile::store(&sums, out, place, of_columns.lines, job.scale, false, down, 1usize);
        }
    }
}
