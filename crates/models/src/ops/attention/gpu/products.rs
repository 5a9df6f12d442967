//! The products of attention: for one band of queries, one for each sentence and head, all in one launch.

use cubecl::prelude::*;

use crate::ops::{
    gpu::{
        Buffer, Grid, launch,
        tile::{self, GROUP, Panel},
    },
    packing::{BAND, Band, Packing},
};

/// Which tokens a tensor has, or a side of a product runs over.
const KEYS: u32 = 0;
const QUERIES: u32 = 1;
/// Only the band's queries, end to end.
const SCORES: u32 = 2;
/// No tokens, but a head's columns.
const COLUMNS: u32 = 3;

/// The shapes that all products of one band share.
pub(super) struct Products<'a> {
    pub(super) packing: &'a Packing,
    pub(super) band: &'a Band,
    pub(super) heads: usize,
    /// A head's columns.
    pub(super) size: usize,
}

impl Products<'_> {
    /// `[the band's tokens, heads, longest]`: `scale` times each query's product with each key of its sentence.
    pub(super) fn scores(&self, queries: &Buffer, keys: &Buffer, scale: f32) -> Buffer {
        let out = queries.unwritten([self.band.tokens, self.heads, self.packing.longest()]);
        let walks = [self.walk(QUERIES, false), self.walk(KEYS, false), self.walk(SCORES, false)];
        self.launch([queries, keys, &out], walks, [QUERIES, KEYS, COLUMNS], scale);
        out
    }

    /// Writes the band's rows of `out`: `scale` times the sum of `rows` over the keys.
    pub(super) fn mix_keys(&self, weights: &Buffer, rows: &Buffer, scale: f32, out: &Buffer) {
        let walks = [self.walk(SCORES, false), self.walk(KEYS, true), self.walk(QUERIES, false)];
        self.launch([weights, rows, out], walks, [QUERIES, COLUMNS, KEYS], scale);
    }

    /// `scale` times the sum of `rows` over the band's queries. The first band writes `out`, and the others add to it.
    pub(super) fn mix_queries(&self, weights: &Buffer, rows: &Buffer, scale: f32, out: &Buffer) {
        let walks = [self.walk(SCORES, true), self.walk(QUERIES, true), self.walk(KEYS, false)];
        self.launch([weights, rows, out], walks, [KEYS, COLUMNS, QUERIES], scale);
    }

    /// Through a tensor of `[tokens, heads, columns]`, with a line for each token, or if `transposed` for each column.
    fn walk(&self, tokens: u32, transposed: bool) -> WalkLaunch {
        let columns = if tokens == SCORES { self.packing.longest() } else { self.size };
        let token = self.heads * columns;
        let [outer, inner] = if transposed { [1, token] } else { [token, 1] };
        WalkLaunch::new(tokens, token, columns, outer, inner)
    }

    fn launch(&self, [a, b, out]: [&Buffer; 3], [left, right, target]: [WalkLaunch; 3], sides: [u32; 3], scale: f32) {
        let ([rows, columns, terms], sentences, from) = (sides, self.packing.spans().len(), self.band.from);
        let most = |side| match side {
            KEYS => self.packing.longest(),
            QUERIES => BAND.min(self.packing.longest() - from),
            _ => self.size,
        };
        let down = tile::groups(self.packing.longest());
        let tiles = [most(rows).div_ceil(down * GROUP), most(columns).div_ceil(GROUP)];
        let job =
            JobLaunch::new(sentences, self.heads, self.size, from, tiles[0], tiles[1], rows, columns, terms, scale);
        let (tokens, band) = (self.packing.table(a).arg(), self.band.table.arg());
        launch!(
            Grid::cubes(out, sentences * self.heads * tiles[0] * tiles[1], tile::UNITS),
            multiply_heads(a.arg(), b.arg(), tokens, band, out.arg(), left, right, target, job, down)
        );
    }
}

/// A tensor's tokens, the distances between them and between heads, and the strides of one head's [`Panel`].
#[derive(CubeType, CubeLaunch)]
struct Walk {
    tokens: u32,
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
    /// The band's first place.
    from: usize,
    tiles_down: usize,
    tiles_across: usize,
    /// What the result's rows and columns run over, and the sums.
    rows: u32,
    columns: u32,
    terms: u32,
    scale: f32,
}

/// One head of one sentence.
#[derive(CubeType)]
struct Head {
    index: usize,
    /// The sentence's first token, its first one in the band, and that one's place among the band's tokens.
    first_key: usize,
    first_query: usize,
    first_score: usize,
    keys: usize,
    queries: usize,
    columns: usize,
}

/// The length of a side that runs over `what`.
#[cube]
fn extent(head: &Head, what: u32) -> usize {
    select(what == KEYS, head.keys, select(what == QUERIES, head.queries, head.columns))
}

/// A head's lines from `line` up to `end`.
#[cube]
fn panel(walk: &Walk, head: &Head, line: usize, end: usize) -> Panel {
    let first =
        select(walk.tokens == KEYS, head.first_key, select(walk.tokens == QUERIES, head.first_query, head.first_score));
    let start = first * walk.token + head.index * walk.head + line * walk.outer;
    Panel { start, lines: end - line, outer: walk.outer, inner: walk.inner }
}

/// Every sentence has the tiles of the longest. Those that lie outside it do nothing.
#[cube(launch)]
#[allow(clippy::too_many_arguments)]
fn multiply_heads(
    a: &[f32],
    b: &[f32],
    tokens: &[u32],
    band: &[u32],
    out: &mut [f32],
    left: &Walk,
    right: &Walk,
    target: &Walk,
    job: &Job,
    #[comptime] down: usize,
) {
    let line = CUBE_POS / job.tiles_across;
    let product = line / job.tiles_down;
    let sentence = product / job.heads;
    if sentence < job.sentences {
        let first = tokens[tokens.len() - job.sentences + sentence] as usize;
        let length = tokens[3 * first + 2] as usize;
        let head = Head {
            index: product % job.heads,
            first_key: first,
            first_query: first + job.from,
            first_score: band[band.len() - job.sentences + sentence] as usize,
            keys: length,
            queries: min(length, job.from + BAND) - min(length, job.from),
            columns: job.size,
        };
        let rows = extent(&head, job.rows);
        let columns = extent(&head, job.columns);
        let row = line % job.tiles_down * comptime!(down * GROUP);
        let column = CUBE_POS % job.tiles_across * GROUP;
        if row < rows && column < columns && head.queries > 0 {
            let of_rows = panel(left, &head, row, rows);
            let of_columns = panel(right, &head, column, columns);
            let sums = tile::multiply(a, b, of_rows, of_columns, extent(&head, job.terms), down, 1usize);
            let lines = panel(target, &head, row, rows);
            let place =
                Panel { start: lines.start + column, lines: lines.lines, outer: lines.outer, inner: lines.inner };
            let adds = job.terms == QUERIES && job.from > 0;
            tile::store(&sums, out, place, of_columns.lines, job.scale, adds, down, 1usize);
        }
    }
}
