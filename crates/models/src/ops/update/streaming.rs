//! Passes over whole parameters, which go a block at a time for those in a slower tier.

use std::ops::Range;

use burn::tensor::Tensor;

use super::{Moments, Update, squares};
use crate::{Param, Params, Result};

/// The L2 norm of all gradients together; NaN if a running statistic would become infinite or NaN.
///
/// It depends on all of the step's work, so on a GPU it also shows any allocation that failed.
pub fn gradient_norm(params: &Params) -> Result<f64> {
    let counted = |(param, square): (&Param, f32)| f64::from(if param.is_weight() { square } else { square * 0.0 });
    Ok(block_squares(params, Param::change_block)?.into_iter().map(counted).sum::<f64>().sqrt())
}

/// Whether every parameter is free of NaN, and far enough from infinity that it can be squared.
pub fn weights_are_finite(params: &Params) -> Result<bool> {
    let found = block_squares(params, |param, block| (!param.is_frozen()).then(|| param.block(block)))?;
    Ok(found.iter().all(|(_, square)| square.is_finite()))
}

/// Updates a weight that is away, as its moments then are. Every block is updated, whether or not it has a gradient.
pub(super) fn apply(update: Update, weight: &Param, moments: &Moments) {
    for block in weight.blocks() {
        let part = weight.detached_block(block.clone());
        let moment_parts = moments.map(|moment| moment.detached_block(block.clone()));
        update.apply(&part, &moment_parts);
        let wholes = [weight].into_iter().chain(moments.all());
        for (whole, part) in wholes.zip([&part].into_iter().chain(moment_parts.all())) {
            whole.put_block(block.start, part.take_value());
        }
    }
    weight.discard();
}

impl Moments {
    #[doc(hidden)]
    pub fn all(&self) -> &[Param] {
        match self {
            Self::AdamW(both) => both,
            Self::Sgd(velocity) => std::slice::from_ref(velocity),
        }
    }

    #[doc(hidden)]
    pub fn map(&self, mut change: impl FnMut(&Param) -> Param) -> Self {
        match self {
            Self::AdamW(both) => Self::AdamW(both.each_ref().map(change)),
            Self::Sgd(velocity) => Self::Sgd(change(velocity)),
        }
    }
}

/// The sum of squares of each block that `tensor` gives. Those on the device take one trip to the host together.
fn block_squares(
    params: &Params,
    tensor: impl Fn(&Param, Range<usize>) -> Option<Tensor<1>>,
) -> Result<Vec<(&Param, f32)>> {
    let (away, near): (Vec<_>, Vec<_>) = params.iter().partition(|param| param.is_away());
    let (owners, tensors): (Vec<_>, Vec<_>) =
        near.into_iter().filter_map(|param| Some((param, tensor(param, 0..param.elements())?))).unzip();
    let mut found: Vec<_> = owners.into_iter().zip(squares(tensors)?).collect();
    for param in away {
        for block in param.blocks().into_iter().filter_map(|block| tensor(param, block)) {
            found.push((param, squares(vec![block])?[0]));
        }
        param.check()?;
    }
    Ok(found)
}
