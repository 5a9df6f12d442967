//! LoRA: a frozen matrix W is used as W + B·A, where A and B are thin and are what trains.
//!
//! Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models" (2021), with α equal to the rank. The sum is made
//! for each use. That costs as much as a few more tokens, leaves the products as they are, and gives the very numbers
//! that the merged model is saved with.

use std::ops::Range;

use burn::tensor::Tensor;

use super::{Init, Param, Params};
use crate::ops::linear::{Onto, product};

impl Params {
    /// Freezes the matrix `weight` and gives it an adapter, which starts as peft's does: B is zero.
    pub(crate) fn adapt(&mut self, weight: &Param, rank: usize) {
        let (layer, [outputs, inputs]) = (weight.layer(), [weight.shape()[0], weight.shape()[1]]);
        let bound = (inputs as f32).sqrt().recip();
        let down = self.weight(format!("{layer}.lora_A.weight"), &[rank, inputs], Init::Uniform(bound));
        let up = self.weight(format!("{layer}.lora_B.weight"), &[outputs, rank], Init::Constant(0.0));
        weight.freeze();
        _ = weight.0.adapter.set([down, up]);
    }
}

impl Param {
    /// A and B, if it has them.
    pub(crate) fn adapter(&self) -> Option<&[Self; 2]> {
        self.0.adapter.get()
    }

    /// The name of the layer whose `weight` it is.
    pub(crate) fn layer(&self) -> &str {
        self.name().strip_suffix(".weight").unwrap_or(self.name())
    }

    /// The matrix as the model uses it.
    pub(crate) fn merged(&self) -> Tensor<2> {
        self.merged_block(self.whole()).reshape([self.shape()[0], self.shape()[1]])
    }

    /// The same for one of [`Param::blocks`] of any parameter, flat.
    pub(crate) fn merged_block(&self, block: Range<usize>) -> Tensor<1> {
        let value = self.block(block.clone());
        let Some([down, up]) = self.adapter() else { return value };
        let width = self.shape()[1];
        let rows = block.len() / width;
        let up = up.value::<2>().narrow(0, block.start / width, rows);
        product(up, down.value(), Onto::Sum(value.reshape([rows, width]))).reshape([block.len()])
    }
}
