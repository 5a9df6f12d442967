//! Dropout on the CPU.

use burn::tensor::Tensor;

use super::Mask;
use crate::ops::cpu::{Host, row::each_row};

pub(super) fn dropout(x: Tensor<2>, mask: &Mask, group: usize) -> Tensor<2> {
    let (width, mut x) = (x.dims()[1], Host::new(x));
    each_row(
        &mut x,
        width,
        #[inline(always)]
        |at, row| {
            let factor = mask.row(at / width);
            if group == 1 {
                for (column, x) in row.iter_mut().enumerate() {
                    *x *= factor(column);
                }
            } else {
                for (index, run) in row.chunks_exact_mut(group).enumerate() {
                    let factor = factor(index);
                    run.iter_mut().for_each(|x| *x *= factor);
                }
            }
        },
    );
    x.into_tensor()
}
