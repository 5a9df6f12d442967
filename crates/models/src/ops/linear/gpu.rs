//! The matrix product on GPU tensors.

use burn::tensor::Tensor;

use super::{Onto, Short, reference};
use crate::ops::gpu::{self, Buffer, Matrix, Start};

pub(super) fn product(a: Tensor<2>, b: Tensor<2>, onto: Onto, short: Option<Short>) -> Tensor<2> {
    let ([m, k], [_, n]) = (a.dims(), b.dims());
    if m * k * n == 0 {
        return reference::product(a, b, onto, short);
    }
    let (a, b) = (Matrix::new(a), Matrix::new(b));
    let multiply = |out: Buffer, start: Start| {
        gpu::multiply(&a, &b, &out, start, short);
        out.into_tensor()
    };
    match onto {
        Onto::Zero => multiply(a.unwritten([m, n]), Start::Zero),
        Onto::Bias(bias) => multiply(a.unwritten([m, n]), Start::Row(&Buffer::new(bias))),
        Onto::Sum(sum) => multiply(Buffer::owned(sum), Start::Sum),
    }
}

pub(super) fn add_column_sums(x: Tensor<2>, onto: Tensor<1>) -> Tensor<1> {
    let sums = Buffer::owned(onto);
    gpu::add_column_sums(&Buffer::new(x), &sums);
    sums.into_tensor()
}
