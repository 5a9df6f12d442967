//! Attention on a GPU. The scores are `[tokens, heads, longest sentence]`, and last only as long as one call.
//!
//! `tokens` in a kernel is the [table](crate::ops::packing::Packing::table) of the packing.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{Attention, BUCKETS, HEAD_COLUMNS, bucket};
use crate::ops::{
    dropout::gpu::{factor, hash},
    gpu::{Buffer, Grid, column_sums, launch},
};

pub(super) fn attend(attention: &Attention, inputs: [Tensor<2>; 3]) -> Tensor<2> {
    let (call, [queries, keys, values]) = Call::new(attention, inputs);
    let weights = call.weights(&queries, &keys, true);
    call.mix(&weights, &values, 1.0, false)
}

pub(super) fn gradients(
    attention: &Attention,
    inputs: [Tensor<2>; 3],
    gradient: Tensor<2>,
) -> ([Tensor<2>; 3], Option<Tensor<2>>) {
    let ((call, [queries, keys, values]), upstream) = (Call::new(attention, inputs), Buffer::new(gradient));
    let (weights, slopes) = (call.weights(&queries, &keys, false), call.products(&upstream, &values, 1.0));
    let (tokens, heads) = (&call.tokens, attention.heads);
    launch!(call.each_row(), score_gradients(weights.arg(), slopes.arg(), tokens.arg(), call.rule()));
    let bias = call.buckets.as_ref().map(|buckets| {
        let sums = tokens.unwritten([call.dims[0], BUCKETS * heads]);
        launch!(Grid::each(&sums), add_buckets(slopes.arg(), tokens.arg(), buckets.arg(), sums.arg(), call.rule()));
        column_sums(&sums, BUCKETS * heads).into_tensor::<1>().reshape([BUCKETS, heads])
    });
    let of_queries = call.mix(&slopes, &keys, call.scale(), false);
    let of_keys = call.mix(&slopes, &queries, call.scale(), true);
    ([of_queries, of_keys, call.mix(&weights, &upstream, 1.0, true)], bias)
}

struct Call<'a> {
    attention: &'a Attention,
    dims: [usize; 2],
    longest: usize,
    tokens: Buffer,
    /// With a bias, the bucket at `longest + key - query`.
    buckets: Option<Buffer>,
}

impl<'a> Call<'a> {
    fn new(attention: &'a Attention, inputs: [Tensor<2>; 3]) -> (Self, [Buffer; 3]) {
        let (dims, inputs, packing) = (inputs[0].dims(), inputs.map(Buffer::new), &attention.mask.packing);
        let longest = packing.spans().iter().map(|span| span.len()).max().unwrap_or(1);
        let buckets = || inputs[0].table(&(0..2 * longest).map(|key| bucket(longest, key) as u32).collect::<Vec<_>>());
        let (tokens, buckets) = (packing.table(&inputs[0]).clone(), attention.bias.is_some().then(buckets));
        (Self { attention, dims, longest, tokens, buckets }, inputs)
    }

    fn size(&self) -> usize {
        self.dims[1] / self.attention.heads
    }

    fn scale(&self) -> f32 {
        (self.size() as f32).sqrt().recip()
    }

    fn rule(&self) -> RuleLaunch {
        let Attention { heads, causal, mask, .. } = self.attention;
        RuleLaunch::new(*heads, self.size(), self.longest, u32::from(*causal), mask.site, mask.threshold, mask.scale)
    }

    fn each_row(&self) -> Grid {
        Grid::units(&self.tokens, self.dims[0] * self.attention.heads)
    }

    fn products(&self, queries: &Buffer, keys: &Buffer, scale: f32) -> Buffer {
        let out = queries.unwritten([self.dims[0] * self.attention.heads * self.longest]);
        launch!(Grid::each(&out), dot(queries.arg(), keys.arg(), self.tokens.arg(), out.arg(), self.rule(), scale));
        out
    }

    fn weights(&self, queries: &Buffer, keys: &Buffer, dropped: bool) -> Buffer {
        let (scores, tokens) = (self.products(queries, keys, self.scale()), &self.tokens);
        if let Some((bias, buckets)) = self.attention.bias.as_ref().zip(self.buckets.as_ref()) {
            let bias = Buffer::of(bias).arg();
            launch!(Grid::each(&scores), add_bias(scores.arg(), tokens.arg(), bias, buckets.arg(), self.rule()));
        }
        launch!(self.each_row(), softmax(scores.arg(), tokens.arg(), self.rule(), u32::from(dropped)));
        scores
    }

    fn mix(&self, weights: &Buffer, rows: &Buffer, scale: f32, transposed: bool) -> Tensor<2> {
        let (out, tokens) = (rows.unwritten(self.dims), self.tokens.arg());
        launch!(
            Grid::each(&out),
            mix_rows(weights.arg(), rows.arg(), tokens, out.arg(), self.rule(), scale, transposed)
        );
        out.into_tensor()
    }
}

#[derive(CubeType, CubeLaunch)]
struct Rule {
    heads: usize,
    size: usize,
    longest: usize,
    /// 1 or 0. A scalar, so that the encoder and the decoder share their kernels.
    causal: u32,
    site: u32,
    threshold: u32,
    kept: f32,
}

/// The place of `token` in its sentence.
#[cube]
fn place(tokens: &[u32], token: usize) -> usize {
    token - tokens[3 * token + 1] as usize
}

/// How many keys the query `token` sees. Scores past them are never read.
#[cube]
fn seen(tokens: &[u32], token: usize, rule: &Rule) -> usize {
    select(rule.causal == 1, place(tokens, token) + 1, tokens[3 * token + 2] as usize)
}

#[cube(launch)]
fn dot(queries: &[f32], keys: &[f32], tokens: &[u32], out: &mut [f32], rule: Rule, scale: f32) {
    if ABSOLUTE_POS < out.len() {
        let (row, key) = (ABSOLUTE_POS / rule.longest, ABSOLUTE_POS % rule.longest);
        let token = row / rule.heads;
        if key < seen(tokens, token, &rule) {
            let other = (tokens[3 * token + 1] as usize + key) * rule.heads + row % rule.heads;
            let mut sum = 0.0f32;
            for column in 0..rule.size {
                sum += queries[row * rule.size + column] * keys[other * rule.size + column];
            }
            out[ABSOLUTE_POS] = sum * scale;
        }
    }
}

#[cube(launch)]
fn add_bias(scores: &mut [f32], tokens: &[u32], bias: &[f32], buckets: &[u32], rule: Rule) {
    if ABSOLUTE_POS < scores.len() {
        let (row, key) = (ABSOLUTE_POS / rule.longest, ABSOLUTE_POS % rule.longest);
        let class = buckets[rule.longest + key - place(tokens, row / rule.heads)] as usize;
        scores[ABSOLUTE_POS] += bias[class * rule.heads + row % rule.heads];
    }
}

#[cube(launch)]
fn softmax(scores: &mut [f32], tokens: &[u32], rule: Rule, dropped: u32) {
    let start = ABSOLUTE_POS * rule.longest;
    if start < scores.len() {
        let (token, columns) = (ABSOLUTE_POS / rule.heads, ABSOLUTE_POS % rule.heads * HEAD_COLUMNS);
        let (count, draw) = (seen(tokens, token, &rule), hash(tokens[3 * token], rule.site));
        let mut largest = scores[start];
        for key in 1..count {
            largest = largest.max(scores[start + key]);
        }
        let mut total = 0.0f32;
        for key in 0..count {
            total += (scores[start + key] - largest).exp();
        }
        for key in 0..count {
            let kept = select(dropped == 1, factor(draw, columns + key, rule.threshold, rule.kept), 1.0);
            scores[start + key] = (scores[start + key] - largest).exp() / total * kept;
        }
    }
}

/// `slopes` goes from the gradient of the weights after dropout to that of the scores, and `weights` gets its dropout.
#[cube(launch)]
fn score_gradients(weights: &mut [f32], slopes: &mut [f32], tokens: &[u32], rule: Rule) {
    let start = ABSOLUTE_POS * rule.longest;
    if start < weights.len() {
        let (token, columns) = (ABSOLUTE_POS / rule.heads, ABSOLUTE_POS % rule.heads * HEAD_COLUMNS);
        let (count, draw) = (seen(tokens, token, &rule), hash(tokens[3 * token], rule.site));
        let mut mean = 0.0f32;
        for key in 0..count {
            mean += weights[start + key] * slopes[start + key] * factor(draw, columns + key, rule.threshold, rule.kept);
        }
        for key in 0..count {
            let (at, kept) = (start + key, factor(draw, columns + key, rule.threshold, rule.kept));
            slopes[at] = weights[at] * (slopes[at] * kept - mean);
            weights[at] *= kept;
        }
    }
}

/// `sums` is `[tokens, BUCKETS, heads]`.
#[cube(launch)]
fn add_buckets(slopes: &[f32], tokens: &[u32], buckets: &[u32], sums: &mut [f32], rule: Rule) {
    if ABSOLUTE_POS < sums.len() {
        let (token, class) = (ABSOLUTE_POS / (BUCKETS * rule.heads), ABSOLUTE_POS / rule.heads % BUCKETS);
        let start = (token * rule.heads + ABSOLUTE_POS % rule.heads) * rule.longest;
        let first = rule.longest - place(tokens, token);
        let mut sum = 0.0f32;
        for key in 0..seen(tokens, token, &rule) {
            sum += select(buckets[first + key] as usize == class, slopes[start + key], 0.0);
        }
        sums[ABSOLUTE_POS] = sum;
    }
}

/// Sums `rows` over the keys that a query sees, or if `transposed` over the queries that see a key.
#[cube(launch)]
fn mix_rows(
    weights: &[f32],
    rows: &[f32],
    tokens: &[u32],
    out: &mut [f32],
    rule: Rule,
    scale: f32,
    #[comptime] transposed: bool,
) {
    if ABSOLUTE_POS < out.len() {
        let width = rule.heads * rule.size;
        let (token, column) = (ABSOLUTE_POS / width, ABSOLUTE_POS % width);
        let (first, head) = (tokens[3 * token + 1] as usize, column / rule.size);
        let mut sum = 0.0f32;
        if transposed {
            for query in select(rule.causal == 1, token, first)..first + tokens[3 * token + 2] as usize {
                sum +=
                    weights[(query * rule.heads + head) * rule.longest + token - first] * rows[query * width + column];
            }
        } else {
            for key in 0..seen(tokens, token, &rule) {
                sum += weights[(token * rule.heads + head) * rule.longest + key] * rows[(first + key) * width + column];
            }
        }
        out[ABSOLUTE_POS] = sum * scale;
    }
}
