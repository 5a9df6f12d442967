//! Narrowing and widening on the CPU.

use burn::tensor::{Shape, Tensor};
use rayon::prelude::*;

use crate::ops::{
    cpu::{GRAIN, Host, vectorised},
    short::Short,
};

pub(super) fn narrow(tensor: Tensor<1>, short: Short) -> Tensor<1> {
    let values = Host::new(tensor);
    let mut pairs = Host::unwritten([values.len().div_ceil(2)]);
    convert(&values, bytemuck::cast_slice_mut(&mut pairs), short, Short::narrow);
    pairs.into_tensor()
}

pub(super) fn widen(pairs: Tensor<1>, shape: Shape, short: Short) -> Tensor<1> {
    let mut values = Host::unwritten(shape);
    convert(bytemuck::cast_slice(&Host::new(pairs)), &mut values, short, Short::widen);
    values.into_tensor()
}

/// One of the slices may have a last element more.
fn convert<A: Copy + Sync, B: Send>(from: &[A], to: &mut [B], short: Short, each: impl Fn(Short, A) -> B + Sync) {
    to.par_chunks_mut(GRAIN).zip(from.par_chunks(GRAIN)).for_each(|(to, from)| {
        vectorised(
            #[inline(always)]
            || {
                short.specialised(
                    #[inline(always)]
                    |short| to.iter_mut().zip(from).for_each(|(to, &from)| *to = each(short, from)),
                );
            },
        );
    });
}
