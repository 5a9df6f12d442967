//! Attention on the CPU: a task for each sentence and head, which works through the queries a block at a time.

use std::ops::Range;

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{Attention, BUCKETS, HEAD_COLUMNS, bucket};
use crate::ops::cpu::{
    Host, Spaced,
    gemm::{Operand, Target, multiply_here},
    row::{LANES, dot, softmax},
    vectorised,
};

/// Scores in a block. The backward pass has two such blocks, which together stay in the second-level cache.
const BLOCK: usize = 1 << 15;
/// Blocks are whole tiles of the matrix product.
const TILE: usize = 12;

pub(super) fn attend(attention: &Attention, inputs: [Tensor<2>; 3]) -> Tensor<2> {
    let ([output], _) = each_head(attention, inputs, |head| ([head.attend()], ()));
    output
}

pub(super) fn gradients(
    attention: &Attention,
    inputs: [Tensor<2>; 3],
    gradient: Tensor<2>,
) -> ([Tensor<2>; 3], Option<Tensor<2>>) {
    let (gradient, heads) = (Spaced::new(gradient), attention.heads);
    let (gradients, biases) = each_head(attention, inputs, |head| head.gradients(&gradient));
    let bias = attention.bias.is_some().then(|| {
        let total = |at: usize| biases[at % heads..].iter().step_by(heads).map(|sums| sums[at / heads]).sum();
        Host::from_vec((0..BUCKETS * heads).map(total).collect(), [BUCKETS, heads]).into_tensor()
    });
    (gradients, bias)
}

pub(super) fn joined_gradients(attention: &Attention, inputs: [Tensor<2>; 3], gradient: Tensor<2>) -> Tensor<2> {
    let gradient = Spaced::new(gradient);
    let ([joined], _) = each_head(attention, inputs, |head| head.gradients(&gradient));
    joined
}

/// Runs `work` on each head of each sentence. It returns that head's `[length, size]` part of `PARTS` matrices, and
/// something else, which is listed in order. The matrices are put together, side by side in `N` results.
fn each_head<const PARTS: usize, const N: usize, R: Send>(
    attention: &Attention,
    inputs: [Tensor<2>; 3],
    work: impl Fn(Head) -> ([Vec<f32>; PARTS], R) + Sync,
) -> ([Tensor<2>; N], Vec<R>) {
    let ([tokens, width], heads, abreast) = (inputs[0].dims(), attention.heads, PARTS / N);
    let (inputs, bias, size) = (&inputs.map(Spaced::new), attention.bias.as_ref().map(Host::of), width / heads);
    let (bias, pitch) = (bias.as_deref(), abreast * width);
    let mut outputs = [(); N].map(|()| Host::unwritten([tokens, pitch]));
    let mut rest = outputs.each_mut().map(|output| &mut output[..]);
    let cut = |span: &Range<usize>| {
        let rows = rest.each_mut().map(|rest| rest.split_off_mut(..span.len() * pitch));
        (span.clone(), rows.map(|rows| rows.expect("the packing has as many tokens as the matrix")))
    };
    let sentences: Vec<_> = attention.mask.packing.spans().iter().map(cut).collect();
    let sentence = |(span, rows): (Range<usize>, [&mut [f32]; N])| {
        let head = |index| Head { attention, inputs, bias, first: span.start, length: span.len(), index, size };
        let (parts, others): (Vec<_>, Vec<_>) = (0..heads).into_par_iter().map(|index| work(head(index))).unzip();
        for (index, parts) in parts.iter().enumerate() {
            for (matrix, part) in parts.iter().enumerate() {
                let column = matrix % abreast * width + index * size;
                for (row, part) in rows[matrix / abreast].chunks_exact_mut(pitch).zip(part.chunks_exact(size)) {
                    row[column..][..size].copy_from_slice(part);
                }
            }
        }
        others
    };
    let others = sentences.into_par_iter().flat_map_iter(sentence).collect();
    (outputs.map(Host::into_tensor), others)
}

/// One head of one sentence.
struct Head<'a> {
    attention: &'a Attention,
    inputs: &'a [Spaced; 3],
    bias: Option<&'a [f32]>,
    /// The sentence's first token.
    first: usize,
    length: usize,
    index: usize,
    size: usize,
}

/// Some queries, and the keys that they see.
struct Block {
    queries: Range<usize>,
    keys: Range<usize>,
    /// The distance between rows of scores. It is whole vectors, so that short sentences are vectorised too.
    pitch: usize,
}

impl Block {
    fn operand<'a>(&self, scores: &'a [f32]) -> Operand<'a> {
        Operand::strided(scores, [self.queries.len(), self.keys.len()], self.pitch)
    }
}

impl Head<'_> {
    fn attend(&self) -> Vec<f32> {
        let (mut output, mut weights) = (vec![0.0; self.length * self.size], Vec::new());
        for block in self.blocks() {
            self.weigh(&block, &mut weights);
            vectorised(
                #[inline(always)]
                || self.drop_out(&block, &mut weights),
            );
            let values = self.rows(&self.inputs[2], &block.keys);
            multiply_here(block.operand(&weights), values, self.onto(&mut output, &block.queries));
        }
        output
    }

    fn gradients(&self, upstream: &Spaced) -> ([Vec<f32>; 3], [f32; BUCKETS]) {
        let [mut of_queries, mut of_keys, mut of_values] = [(); 3].map(|()| vec![0.0; self.length * self.size]);
        let (mut weights, mut slopes, mut of_bias) = (Vec::new(), Vec::new(), [0.0; BUCKETS]);
        let ([queries, keys, values], scale) = (self.inputs, self.scale());
        for block in self.blocks() {
            let upstream = self.rows(upstream, &block.queries);
            self.weigh(&block, &mut weights);
            slopes.resize(weights.len(), 0.0);
            multiply_here(upstream, self.rows(values, &block.keys).t(), Target::rows(&mut slopes, block.pitch));
            // From the gradient of the weights to that of the scores.
            vectorised(
                #[inline(always)]
                || {
                    self.drop_out(&block, &mut slopes);
                    let rows = slopes.chunks_exact_mut(block.pitch).zip(weights.chunks_exact(block.pitch));
                    for (query, (slopes, weights)) in block.queries.clone().zip(rows) {
                        let mean = dot(slopes, weights);
                        if self.bias.is_some() {
                            for key in block.keys.clone() {
                                of_bias[bucket(query, key)] += weights[key] * (slopes[key] - mean);
                            }
                        }
                        for (slope, weight) in slopes.iter_mut().zip(weights) {
                            *slope = weight * (*slope - mean) * scale;
                        }
                    }
                    self.drop_out(&block, &mut weights);
                },
            );
            let (slopes, weights) = (block.operand(&slopes), block.operand(&weights));
            multiply_here(slopes, self.rows(keys, &block.keys), self.onto(&mut of_queries, &block.queries));
            multiply_here(slopes.t(), self.rows(queries, &block.queries), self.onto(&mut of_keys, &block.keys));
            multiply_here(weights.t(), upstream, self.onto(&mut of_values, &block.keys));
        }
        ([of_queries, of_keys, of_values], of_bias)
    }

    fn blocks(&self) -> impl Iterator<Item = Block> {
        let height = (BLOCK / self.length / TILE).max(1) * TILE;
        (0..self.length).step_by(height).map(move |start| {
            let queries = start..self.length.min(start + height);
            let seen = if self.attention.causal { queries.end } else { self.length };
            Block { queries, keys: 0..seen, pitch: seen.next_multiple_of(LANES) }
        })
    }

    /// Makes `weights` the block's softmax, with zeros for the keys that a query does not see and past the last.
    fn weigh(&self, block: &Block, weights: &mut Vec<f32>) {
        weights.resize(block.queries.len() * block.pitch, 0.0);
        let (queries, keys) = (self.rows(&self.inputs[0], &block.queries), self.rows(&self.inputs[1], &block.keys));
        multiply_here(queries, keys.t(), Target::rows(weights, block.pitch));
        let scale = self.scale();
        vectorised(
            #[inline(always)]
            || {
                for (query, scores) in block.queries.clone().zip(weights.chunks_exact_mut(block.pitch)) {
                    let seen = if self.attention.causal { query + 1 } else { self.length };
                    for (key, score) in scores.iter_mut().enumerate() {
                        *score = if (key as u32) < seen as u32 { *score * scale } else { f32::NEG_INFINITY };
                    }
                    if let Some(bias) = self.bias {
                        for (key, score) in scores[..seen].iter_mut().enumerate() {
                            *score += bias[bucket(query, key) * self.attention.heads + self.index];
                        }
                    }
                    softmax(scores, 1.0);
                }
            },
        );
    }

    #[inline(always)]
    fn drop_out(&self, block: &Block, rows: &mut [f32]) {
        if self.attention.mask.threshold == 0 {
            return;
        }
        let first_column = self.index * HEAD_COLUMNS;
        for (query, row) in block.queries.clone().zip(rows.chunks_exact_mut(block.pitch)) {
            let factor = self.attention.mask.row(self.first + query);
            for (key, value) in row.iter_mut().enumerate() {
                *value *= factor(first_column + key);
            }
        }
    }

    fn scale(&self) -> f32 {
        (self.size as f32).sqrt().recip()
    }

    /// This head's columns of `matrix`, for some of the sentence's tokens.
    fn rows<'a>(&self, matrix: &'a Spaced, tokens: &Range<usize>) -> Operand<'a> {
        matrix.block([self.first + tokens.start, self.index * self.size], [tokens.len(), self.size])
    }

    fn onto<'a>(&self, part: &'a mut [f32], tokens: &Range<usize>) -> Target<'a> {
        Target::rows(&mut part[tokens.start * self.size..], self.size).adding(true)
    }
}
