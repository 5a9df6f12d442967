//! The loss for a vocabulary that is in a slower tier, and is on the device only a block of words at a time.
//!
//! A softmax over all words is each block's own softmax times that block's share of the probability. So one pass over
//! the blocks finds the shares, and a second one makes the logits again for the gradients.

use std::ops::Range;

use burn::tensor::{IndexingUpdateOp, Int, Tensor, TensorData};

use super::{Job, Learning, cross_entropy};
use crate::ops::{
    linear::{Onto, add_column_sums, layer_product},
    upload,
};

/// Some words' rows of the projection.
struct Block {
    words: Range<usize>,
    weight: Tensor<2>,
    bias: Tensor<1>,
}

/// One block's view of one chunk of tokens.
struct Piece {
    logits: Tensor<2>,
    /// Each token's label within the block; any word, where the label is in another block.
    labels: Vec<u32>,
    /// `[tokens, 1]`: the same as a tensor, and whether the label is in this block.
    places: Tensor<2, Int>,
    is_here: Tensor<2>,
}

impl Job {
    /// As [`Job::at_once`].
    pub(super) fn by_blocks(&self, learning: Learning) -> (Tensor<1>, Option<Tensor<2>>) {
        let (mut totals, mut right) = (Vec::new(), Tensor::zeros([self.labels.len(), 1], &self.x.device()));
        for elements in self.projection.weight.blocks() {
            let block = self.block(elements);
            let (own_totals, own_right) = self.chunks().map(|tokens| self.piece(&block, tokens).measure()).unzip();
            totals.push(Tensor::cat(own_totals, 0));
            right = right + Tensor::cat(own_right, 0);
        }
        // The logarithm of the sum of each token's exponentials: in each block, and in all.
        let totals = Tensor::cat(totals, 1);
        let largest = totals.clone().max_dim(1);
        let total = (totals.clone() - largest.clone()).exp().sum_dim(1).log() + largest;
        let loss = (total.clone() - right).sum() * self.scale;
        let factor = match learning {
            Learning::Nothing => return (loss, None),
            Learning::FromKnown(upstream) => Tensor::full([1, 1], upstream * self.scale, &self.x.device()),
            Learning::From(upstream) => upstream.reshape([1, 1]) * self.scale,
        };
        (loss, Some(self.learn((totals - total).exp(), factor)))
    }

    /// `shares` is `[tokens, blocks]`. Returns the gradient of `x`.
    fn learn(&self, shares: Tensor<2>, factor: Tensor<2>) -> Tensor<2> {
        let mut of_x: Vec<_> = self.chunks().map(|_| Onto::Zero).collect();
        let mut of_bias = Vec::new();
        for (index, elements) in self.projection.weight.blocks().into_iter().enumerate() {
            let block = self.block(elements.clone());
            let mut of_words = block.bias.zeros_like();
            // A frozen vocabulary has no gradient of its own to add to.
            let mut go_back = |mut of_weight: Option<Tensor<2>>| {
                for (tokens, of_x) in self.chunks().zip(&mut of_x) {
                    let share = shares.clone().slice([tokens.clone(), index..index + 1]);
                    let gradient = self.piece(&block, tokens.clone()).gradient(share, factor.clone());
                    let add = |sum| layer_product(gradient.clone().transpose(), self.rows(tokens), Onto::Sum(sum));
                    of_weight = of_weight.map(add);
                    of_words = add_column_sums(gradient.clone(), of_words.clone());
                    *of_x =
                        Onto::Sum(layer_product(gradient, block.weight.clone(), std::mem::replace(of_x, Onto::Zero)));
                }
                of_weight
            };
            if self.projection.weight.is_weight() {
                self.projection.weight.accumulate_block(elements, |sum| {
                    go_back(Some(sum.reshape(block.weight.dims()))).expect("it was given").flatten(0, 1)
                });
            } else {
                go_back(None);
            }
            of_bias.push(of_words);
        }
        self.projection.bias.add_gradient(Tensor::cat(of_bias, 0));
        let sums = of_x.into_iter().filter_map(|onto| if let Onto::Sum(sum) = onto { Some(sum) } else { None });
        Tensor::cat(sums.collect(), 0)
    }

    fn block(&self, elements: Range<usize>) -> Block {
        let width = self.x.dims()[1];
        let words = elements.start / width..elements.end / width;
        let weight = self.projection.weight.block(elements).reshape([words.len(), width]);
        Block { bias: self.projection.bias.value::<1>().slice(words.clone()), weight, words }
    }

    fn piece(&self, block: &Block, tokens: Range<usize>) -> Piece {
        let (device, shape) = (self.x.device(), [tokens.len(), 1]);
        let own = &self.labels[tokens.clone()];
        let is_here = |label: &u32| block.words.contains(&(*label as usize));
        let within = |label: &u32| if is_here(label) { label - block.words.start as u32 } else { 0 };
        let labels: Vec<u32> = own.iter().map(within).collect();
        Piece {
            logits: layer_product(self.rows(tokens), block.weight.clone().transpose(), Onto::Bias(block.bias.clone())),
            places: Tensor::from_data(TensorData::new(labels.clone(), shape), &device),
            is_here: upload(
                TensorData::new(own.iter().map(|label| f32::from(is_here(label))).collect(), shape),
                &device,
            ),
            labels,
        }
    }
}

impl Piece {
    /// `[tokens, 1]`: the logarithm of the sum of the exponentials, and the label's logit if that is here.
    fn measure(self) -> (Tensor<2>, Tensor<2>) {
        let picked = self.logits.clone().gather(1, self.places);
        let (losses, _) = cross_entropy(self.logits, &self.labels, 1.0);
        (losses.unsqueeze_dim(1) + picked.clone(), picked * self.is_here)
    }

    /// `factor` times the gradient of the logits, given the block's `share` of each token's probability.
    fn gradient(self, share: Tensor<2>, factor: Tensor<2>) -> Tensor<2> {
        // The kernel gives the block's own softmax, less one at the label that it was told.
        let (_, own) = cross_entropy(self.logits, &self.labels, 1.0);
        let correction = (share.clone() - self.is_here) * factor.clone();
        (own * (share * factor)).scatter(1, self.places, correction, IndexingUpdateOp::Add)
    }
}
