//! The matrix product on GPU tensors, by Burn's kernels.

use burn::tensor::Tensor;

pub(super) use super::reference::product;
use crate::ops::gpu::{self, Buffer};

pub(super) fn column_sums(x: Tensor<2>) -> Tensor<1> {
    let width = x.dims()[1];
    gpu::column_sums(&Buffer::new(x), width).into_tensor()
}
