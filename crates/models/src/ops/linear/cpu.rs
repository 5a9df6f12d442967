//! The matrix product on CPU tensors.

use burn::{backend::flex::FlexTensor, tensor::Tensor};

use super::{Onto, Short};
use crate::ops::cpu::{
    Host,
    gemm::{Operand, Target, multiply},
    primitive, sum_rows, vectorised,
};

pub(super) fn product(a: Tensor<2>, b: Tensor<2>, onto: Onto, short: Option<Short>) -> Tensor<2> {
    let dims = [a.dims()[0], b.dims()[1]];
    let [a, b] = [a, b].map(primitive).map(|side| if view(&side).is_some() { side } else { side.to_contiguous() });
    let (mut out, add, bias) = match onto {
        Onto::Zero => (Host::unwritten(dims), false, None),
        Onto::Bias(bias) => (Host::unwritten(dims), false, Some(Host::new(bias))),
        Onto::Sum(sum) => (Host::new(sum), true, None),
    };
    let target = Target::rows(&mut out, dims[1]).adding(add);
    let [a, b] = [&a, &b].map(|side| view(side).expect("a contiguous matrix has a view"));
    multiply(a, b, if let Some(bias) = &bias { target.biased(bias) } else { target }, short);
    out.into_tensor()
}

/// The matrix where it is, if its rows or its columns are contiguous.
fn view(matrix: &FlexTensor) -> Option<Operand<'_>> {
    let (rows, columns, down, across) = matrix.layout().as_2d_strides()?;
    let data = &matrix.storage()[matrix.layout().start_offset()..];
    match (usize::try_from(down).ok()?, usize::try_from(across).ok()?) {
        (stride, across) if across == 1 || columns <= 1 => Some(Operand::strided(data, [rows, columns], stride)),
        (1, stride) => Some(Operand::strided(data, [columns, rows], stride).t()),
        _ => None,
    }
}

pub(super) fn add_column_sums(x: Tensor<2>, onto: Tensor<1>) -> Tensor<1> {
    let [rows, width] = x.dims();
    let x = Host::new(x);
    let x = &x[..];
    let sums = sum_rows(rows, width, |rows, sums| {
        vectorised(
            #[inline(always)]
            || {
                for row in x[rows.start * width..rows.end * width].chunks_exact(width) {
                    sums.iter_mut().zip(row).for_each(|(sum, x)| *sum += x);
                }
            },
        );
    });
    onto + Host::narrowed(&sums).into_tensor()
}
