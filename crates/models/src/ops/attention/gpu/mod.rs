//! Attention on a GPU, a [band](Band) of queries at a time. Its scores are `[tokens, heads, longest sentence]`.
//!
//! In a kernel, `tokens` is the [table](crate::ops::packing::Packing::table) of the packing, and `band` that of the band.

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
    packing::Band,
};

pub(super) fn attend(attention: &Attention, inputs: [Tensor<2>; 3]) -> Tensor<2> {
    let (call, [queries, keys, values]) = Call::new(attention, inputs);
    let out = queries.unwritten(call.dims);
    for products in call.bands() {
        let weights = call.scores(&products, &queries, &keys);
        let (tokens, band) = (call.tokens.arg(), products.band.table.arg());
        launch!(call.each_row(products.band), softmax(weights.arg(), tokens, band, call.rule()));
        products.mix_keys(&weights, &values, 1.0, &out);
    }
    out.into_tensor()
}

pub(super) fn gradients(
    attention: &Attention,
    inputs: [Tensor<2>; 3],
    gradient: Tensor<2>,
) -> ([Tensor<2>; 3], Option<Tensor<2>>) {
    let (call, [queries, keys, values]) = Call::new(attention, inputs);
    let (tokens, upstream, heads) = (&call.tokens, Buffer::new(gradient), attention.heads);
    let [of_queries, of_keys, of_values] = [(); 3].map(|()| tokens.unwritten(call.dims));
    let sums = call.buckets.as_ref().map(|_| tokens.unwritten([call.dims[0], BUCKETS, heads]));
    for products in call.bands() {
        let (weights, slopes) = (call.scores(&products, &queries, &keys), products.scores(&upstream, &values, 1.0));
        let (each_row, band) = (call.each_row(products.band), &products.band.table);
        launch!(each_row, score_gradients(weights.arg(), slopes.arg(), tokens.arg(), band.arg(), call.rule()));
        if let Some((buckets, sums)) = call.buckets.as_ref().zip(sums.as_ref()) {
            launch!(
                Grid::units(sums, products.band.tokens * heads * BUCKETS),
                add_buckets(slopes.arg(), tokens.arg(), band.arg(), buckets.arg(), sums.arg(), call.rule())
            );
        }
        products.mix_keys(&slopes, &keys, call.scale(), &of_queries);
        products.mix_queries(&slopes, &queries, call.scale(), &of_keys);
        products.mix_queries(&weights, &upstream, 1.0, &of_values);
    }
    let bias = sums.map(|sums| column_sums(&sums, BUCKETS * heads).into_tensor::<1>().reshape([BUCKETS, heads]));
    ([of_queries, of_keys, of_values].map(Buffer::into_tensor), bias)
}

pub(super) fn joined_gradients(attention: &Attention, inputs: [Tensor<2>; 3], gradient: Tensor<2>) -> Tensor<2> {
    Tensor::cat(gradients(attention, inputs, gradient).0.into(), 1)
}

struct Call<'a> {
    attention: &'a Attention,
    /// Those of the queries.
    dims: [usize; 2],
    tokens: Buffer,
    /// With a bias, the bucket at `longest + key - query`.
    buckets: Option<Buffer>,
}

impl<'a> Call<'a> {
    fn new(attention: &'a Attention, inputs: [Tensor<2>; 3]) -> (Self, [Buffer; 3]) {
        let (packing, dims) = (&attention.mask.packing, inputs[0].dims());
        let (longest, inputs) = (packing.longest(), inputs.map(Buffer::new));
        let buckets = || inputs[0].table(&(0..2 * longest).map(|key| bucket(longest, key) as u32).collect::<Vec<_>>());
        let (tokens, buckets) = (packing.table(&inputs[0]).clone(), attention.bias.is_some().then(buckets));
        (Self { attention, dims, tokens, buckets }, inputs)
    }

    fn bands(&self) -> impl Iterator<Item = Products<'_>> {
        let (packing, heads) = (&self.attention.mask.packing, self.attention.heads);
        packing.bands(&self.tokens).iter().map(move |band| Products {
            packing,
            band,
            heads,
            size: self.dims[1] / heads,
        })
    }

    fn scale(&self) -> f32 {
        ((self.dims[1] / self.attention.heads) as f32).sqrt().recip()
    }

    fn rule(&self) -> RuleLaunch {
        let Attention { heads, causal, mask, .. } = self.attention;
        RuleLaunch::new(*heads, mask.packing.longest(), u32::from(*causal), mask.site, mask.threshold, mask.scale)
    }

    fn each_row(&self, band: &Band) -> Grid {
        row::grid(&self.tokens, band.tokens * self.attention.heads)
    }

    fn scores(&self, products: &Products, queries: &Buffer, keys: &Buffer) -> Buffer {
        let scores = products.scores(queries, keys, self.scale());
        if let Some((bias, buckets)) = self.attention.bias.as_ref().zip(self.buckets.as_ref()) {
            let (bias, tokens, band) = (Buffer::of(bias).arg(), self.tokens.arg(), products.band.table.arg());
            launch!(Grid::each(&scores), add_bias(scores.arg(), tokens, band, bias, buckets.arg(), self.rule()));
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

/// What dropout multiplies the weight of `key` by, for the query `token` in this cube's head.
#[cube]
fn dropout(tokens: &[u32], token: usize, key: usize, rule: &Rule) -> f32 {
    let draw = hash(tokens[3 * token], rule.site);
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
fn add_bias(scores: &mut [f32], tokens: &[u32], band: &[u32], bias: &[f32], buckets: &[u32], rule: Rule) {
    if ABSOLUTE_POS < scores.len() {
        let (row, key) = (ABSOLUTE_POS / rule.longest, ABSOLUTE_POS % rule.longest);
        let class = buckets[rule.longest + key - place(tokens, band[row / rule.heads] as usize)] as usize;
        scores[ABSOLUTE_POS] += bias[class * rule.heads + row % rule.heads];
    }
}

/// A cube turns one row of scores into weights, with their dropout.
#[cube(launch)]
fn softmax(scores: &mut [f32], tokens: &[u32], band: &[u32], rule: Rule) {
    let start = CUBE_POS * rule.longest;
    if start < scores.len() {
        let token = band[CUBE_POS / rule.heads] as usize;
        let count = seen(tokens, token, &rule);
        let total = exponentiate(scores, start, count);
        for key in range_stepped(UNIT_POS as usize, sentence_length(tokens, token), UNITS) {
            scores[start + key] =
                select(key < count, scores[start + key] / total * dropout(tokens, token, key, &rule), 0.0);
        }
    }
}

/// As [`softmax`] does to `scores`; and `slopes` goes from the gradient of those weights to that of the scores.
#[cube(launch)]
fn score_gradients(scores: &mut [f32], slopes: &mut [f32], tokens: &[u32], band: &[u32], rule: Rule) {
    let start = CUBE_POS * rule.longest;
    if start < scores.len() {
        let token = band[CUBE_POS / rule.heads] as usize;
        let count = seen(tokens, token, &rule);
        let total = exponentiate(scores, start, count);
        let mut sum = 0.0f32;
        for key in range_stepped(UNIT_POS as usize, count, UNITS) {
            sum += scores[start + key] / total * slopes[start + key] * dropout(tokens, token, key, &rule);
        }
        let mean = join(sum, false);
        for key in range_stepped(UNIT_POS as usize, sentence_length(tokens, token), UNITS) {
            let weight = select(key < count, scores[start + key] / total, 0.0);
            let kept = dropout(tokens, token, key, &rule);
            slopes[start + key] = weight * (slopes[start + key] * kept - mean);
            scores[start + key] = weight * kept;
        }
    }
}

/// `sums` is `[tokens, BUCKETS, heads]`. Neighbouring units take the buckets of one row, and so read the same slope.
#[cube(launch)]
fn add_buckets(slopes: &[f32], tokens: &[u32], band: &[u32], buckets: &[u32], sums: &mut [f32], rule: Rule) {
    let (row, class) = (ABSOLUTE_POS / BUCKETS, ABSOLUTE_POS % BUCKETS);
    if row * rule.longest < slopes.len() {
        let token = band[row / rule.heads] as usize;
        let first = rule.longest - place(tokens, token);
        let mut sum = 0.0f32;
        for key in 0..seen(tokens, token, &rule) {
            sum += select(buckets[first + key] as usize == class, slopes[row * rule.longest + key], 0.0);
        }
        sums[(token * BUCKETS + class) * rule.heads + row % rule.heads] = sum;
    }
}
