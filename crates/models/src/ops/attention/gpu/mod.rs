//! Attention on a GPU. The scores are `[tokens, heads, longest sentence]`, and last only as long as one call.
//!
//! `tokens` in a kernel is the [table](crate::ops::packing::Packing::table) of the packing.

mod products;

use burn::tensor::Tensor;
use cubecl::prelude::*;

use self::products::Products;
use super::{Attention, BUCKETS, HEAD_COLUMNS, bucket};
use crate::ops::{
    dropout::gpu::{factor, hash},
    gpu::{
        Buffer, Grid, column_sums, launch,
        row::{self, UNITS, join},
    },
};

pub(super) fn attend(attention: &Attention, inputs: [Tensor<2>; 3]) -> Tensor<2> {
    let (call, [queries, keys, values]) = Call::new(attention, inputs);
    let weights = call.scores(&queries, &keys);
    launch!(call.each_row(), softmax(weights.arg(), call.tokens.arg(), call.rule()));
    call.products.mix(&weights, &values, 1.0, false).into_tensor()
}

pub(super) fn gradients(
    attention: &Attention,
    inputs: [Tensor<2>; 3],
    gradient: Tensor<2>,
) -> ([Tensor<2>; 3], Option<Tensor<2>>) {
    let (call, [queries, keys, values]) = Call::new(attention, inputs);
    let (products, tokens, upstream) = (&call.products, &call.tokens, Buffer::new(gradient));
    let (weights, slopes) = (call.scores(&queries, &keys), products.scores(&upstream, &values, 1.0));
    launch!(call.each_row(), score_gradients(weights.arg(), slopes.arg(), tokens.arg(), call.rule()));
    let bias = call.buckets.as_ref().map(|buckets| {
        let sums = tokens.unwritten([products.packing.tokens(), BUCKETS, attention.heads]);
        launch!(Grid::each(&sums), add_buckets(slopes.arg(), tokens.arg(), buckets.arg(), sums.arg(), call.rule()));
        column_sums(&sums, BUCKETS * attention.heads).into_tensor::<1>().reshape([BUCKETS, attention.heads])
    });
    let of_queries = products.mix(&slopes, &keys, call.scale(), false);
    let of_keys = products.mix(&slopes, &queries, call.scale(), true);
    let of_values = products.mix(&weights, &upstream, 1.0, true);
    ([of_queries, of_keys, of_values].map(Buffer::into_tensor), bias)
}

pub(super) fn joined_gradients(attention: &Attention, inputs: [Tensor<2>; 3], gradient: Tensor<2>) -> Tensor<2> {
    Tensor::cat(gradients(attention, inputs, gradient).0.into(), 1)
}

struct Call<'a> {
    attention: &'a Attention,
    products: Products<'a>,
    tokens: Buffer,
    /// With a bias, the bucket at `longest + key - query`.
    buckets: Option<Buffer>,
}

impl<'a> Call<'a> {
    fn new(attention: &'a Attention, inputs: [Tensor<2>; 3]) -> (Self, [Buffer; 3]) {
        let (heads, packing) = (attention.heads, &attention.mask.packing);
        let longest = packing.spans().iter().map(|span| span.len()).max().unwrap_or(1);
        let products = Products { packing, heads, size: inputs[0].dims()[1] / heads, longest };
        let inputs = inputs.map(Buffer::new);
        let buckets = || inputs[0].table(&(0..2 * longest).map(|key| bucket(longest, key) as u32).collect::<Vec<_>>());
        let (tokens, buckets) = (packing.table(&inputs[0]).clone(), attention.bias.is_some().then(buckets));
        (Self { attention, products, tokens, buckets }, inputs)
    }

    fn scale(&self) -> f32 {
        (self.products.size as f32).sqrt().recip()
    }

    fn rule(&self) -> RuleLaunch {
        let Attention { heads, causal, mask, .. } = self.attention;
        RuleLaunch::new(*heads, self.products.longest, u32::from(*causal), mask.site, mask.threshold, mask.scale)
    }

    fn each_row(&self) -> Grid {
        row::grid(&self.tokens, self.products.packing.tokens() * self.attention.heads)
    }

    fn scores(&self, queries: &Buffer, keys: &Buffer) -> Buffer {
        let scores = self.products.scores(queries, keys, self.scale());
        if let Some((bias, buckets)) = self.attention.bias.as_ref().zip(self.buckets.as_ref()) {
            let (bias, tokens) = (Buffer::of(bias).arg(), self.tokens.arg());
            launch!(Grid::each(&scores), add_bias(scores.arg(), tokens, bias, buckets.arg(), self.rule()));
        }
        scores
    }
}

#[derive(CubeType, CubeLaunch)]
struct Rule {
    heads: usize,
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

/// The tokens in the sentence of `token`. Scores past them are never read.
#[cube]
fn sentence_length(tokens: &[u32], token: usize) -> usize {
    tokens[3 * token + 2] as usize
}

/// How many keys the query `token` sees. The weights of the others are zero.
#[cube]
fn seen(tokens: &[u32], token: usize, rule: &Rule) -> usize {
    select(rule.causal == 1, place(tokens, token) + 1, sentence_length(tokens, token))
}

/// What dropout multiplies the weight of `key` by, in this cube's row.
#[cube]
fn dropout(tokens: &[u32], key: usize, rule: &Rule) -> f32 {
    let draw = hash(tokens[3 * (CUBE_POS / rule.heads)], rule.site);
    factor(draw, CUBE_POS % rule.heads * HEAD_COLUMNS + key, rule.threshold, rule.kept)
}

/// Makes the `count` scores from `start` on their exponentials, with the largest at 1, and returns the sum of those.
#[cube]
fn exponentiate(scores: &mut [f32], start: usize, count: usize) -> f32 {
    let first = start + UNIT_POS as usize;
    let mut most = scores[start];
    for at in range_stepped(first, start + count, UNITS) {
        most = most.max(scores[at]);
    }
    let largest = join(most, true);
    let mut sum = 0.0f32;
    for at in range_stepped(first, start + count, UNITS) {
        let power = (scores[at] - largest).exp();
        scores[at] = power;
        sum += power;
    }
    join(sum, false)
}

#[cube(launch)]
fn add_bias(scores: &mut [f32], tokens: &[u32], bias: &[f32], buckets: &[u32], rule: Rule) {
    if ABSOLUTE_POS < scores.len() {
        let (row, key) = (ABSOLUTE_POS / rule.longest, ABSOLUTE_POS % rule.longest);
        let class = buckets[rule.longest + key - place(tokens, row / rule.heads)] as usize;
        scores[ABSOLUTE_POS] += bias[class * rule.heads + row % rule.heads];
    }
}

/// A cube turns one row of scores into weights, with their dropout.
#[cube(launch)]
fn softmax(scores: &mut [f32], tokens: &[u32], rule: Rule) {
    let (start, token) = (CUBE_POS * rule.longest, CUBE_POS / rule.heads);
    if start < scores.len() {
        let count = seen(tokens, token, &rule);
        let total = exponentiate(scores, start, count);
        for key in range_stepped(UNIT_POS as usize, sentence_length(tokens, token), UNITS) {
            scores[start + key] = select(key < count, scores[start + key] / total * dropout(tokens, key, &rule), 0.0);
        }
    }
}

/// As [`softmax`] does to `scores`; and `slopes` goes from the gradient of those weights to that of the scores.
#[cube(launch)]
fn score_gradients(scores: &mut [f32], slopes: &mut [f32], tokens: &[u32], rule: Rule) {
    let (start, token) = (CUBE_POS * rule.longest, CUBE_POS / rule.heads);
    if start < scores.len() {
        let count = seen(tokens, token, &rule);
        let total = exponentiate(scores, start, count);
        let mut sum = 0.0f32;
        for key in range_stepped(UNIT_POS as usize, count, UNITS) {
            sum += scores[start + key] / total * slopes[start + key] * dropout(tokens, key, &rule);
        }
        let mean = join(sum, false);
        for key in range_stepped(UNIT_POS as usize, sentence_length(tokens, token), UNITS) {
            let weight = select(key < count, scores[start + key] / total, 0.0);
            let kept = dropout(tokens, key, &rule);
            slopes[start + key] = weight * (slopes[start + key] * kept - mean);
            scores[start + key] = weight * kept;
        }
    }
}

/// `sums` is `[tokens, BUCKETS, heads]`. Neighbouring units take the buckets of one row, and so read the same slope.
#[cube(launch)]
fn add_buckets(slopes: &[f32], tokens: &[u32], buckets: &[u32], sums: &mut [f32], rule: Rule) {
    if ABSOLUTE_POS < sums.len() {
        let (row, class) = (ABSOLUTE_POS / BUCKETS, ABSOLUTE_POS % BUCKETS);
        let token = row / rule.heads;
        let first = rule.longest - place(tokens, token);
        let mut sum = 0.0f32;
        for key in 0..seen(tokens, token, &rule) {
            sum += select(buckets[first + key] as usize == class, slopes[row * rule.longest + key], 0.0);
        }
        sums[(token * BUCKETS + class) * rule.heads + row % rule.heads] = sum;
    }
}
