//! Channels-last feature maps, whose normalisation may still be pending.

use burn::tensor::Tensor;

use super::{Node, kept::Kept, norm::Norm};
use crate::{Bundle, store::Held};

/// `[count, height, width, channels]`.
///
/// A normalised tensor is never stored. BatchNorm only attaches a [`Norm`], and the op that reads the maps next applies
/// it, with its ReLU, as it goes. So a layer keeps one activation where PyTorch keeps two. The gradient of `values` is
/// that of the normalised maps.
#[derive(Clone, Debug)]
pub(crate) struct Maps {
    pub(crate) values: Tensor<4>,
    pub(crate) norm: Option<Norm>,
    /// The waiting copy that `values` came from. Maps that are passed on unchanged are not parked again.
    pub(crate) held: Option<Held>,
    /// The 16-bit copy of `values` that an earlier op of this stage keeps.
    pub(crate) kept: Option<Kept>,
}

impl Maps {
    /// Makes the values the next input of `node`, and keeps them for its backward pass.
    pub(crate) fn kept_by(mut self, node: &mut Node) -> (Self, Kept) {
        self.values = node.input(self.values);
        let kept = node.keep_shared(&self.values, &mut self.kept);
        (self, kept)
    }
}

impl From<Tensor<4>> for Maps {
    fn from(values: Tensor<4>) -> Self {
        Self { values, norm: None, held: None, kept: None }
    }
}

impl From<Maps> for Bundle {
    fn from(maps: Maps) -> Self {
        Self::default().with_maps(maps)
    }
}
