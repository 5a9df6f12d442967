//! The matrix product on GPU tensors, by Burn's kernels.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{Onto, reference};
use crate::ops::gpu::{self, Buffer, Grid, Matrix, Products, launch};

pub(super) fn product(a: Tensor<2>, b: Tensor<2>, onto: Onto) -> Tensor<2> {
    let ([m, k], [_, n]) = (a.dims(), b.dims());
    if m * k * n == 0 {
        return reference::product(a, b, onto);
    }
    let (a, b) = (Matrix::new(a), Matrix::new(b));
    let (out, adds, bias) = match onto {
        Onto::Zero => (a.unwritten([m, n]), false, None),
        Onto::Bias(bias) => (a.unwritten([m, n]), false, Some(Buffer::new(bias))),
        Onto::Sum(sum) => (Buffer::owned(sum), true, None),
    };
    Products::beside(&out).multiply(&a, &b, &out, adds);
    if let Some(bias) = bias {
        launch!(Grid::each(&out), add_to_rows(bias.arg(), out.arg()));
    }
    out.into_tensor()
}

pub(super) fn add_column_sums(x: Tensor<2>, onto: Tensor<1>) -> Tensor<1> {
    let width = x.dims()[1];
    onto + gpu::column_sums(&Buffer::new(x), width).into_tensor()
}

#[cube(launch)]
fn add_to_rows(row: &[f32], out: &mut [f32]) {
    if ABSOLUTE_POS < out.len() {
        out[ABSOLUTE_POS] += row[ABSOLUTE_POS % row.len()];
    }
}
