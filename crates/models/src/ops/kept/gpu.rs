//! Narrowing and widening on a GPU. The kernels work on bits, so a device needs no 16-bit type of its own.

use burn::tensor::{Shape, Tensor};
use cubecl::prelude::*;

use crate::ops::{
    gpu::{Buffer, Grid, launch},
    short::{FP16_BEYOND, FP16_NORMAL, FP16_STEP, INFINITE, REBIAS, Short},
};

pub(super) fn narrow(tensor: Tensor<1>, short: Short) -> Tensor<1> {
    let values = Buffer::new(tensor);
    let pairs = values.unwritten([values.len().div_ceil(2)]);
    launch!(Grid::each(&pairs), narrow_pairs(values.arg(), pairs.arg(), short == Short::Bf16));
    pairs.into_tensor()
}

pub(super) fn widen(pairs: Tensor<1>, shape: Shape, short: Short) -> Tensor<1> {
    let pairs = Buffer::new(pairs);
    let values = pairs.unwritten(shape);
    launch!(Grid::each(&values), widen_pairs(pairs.arg(), values.arg(), short == Short::Bf16));
    values.into_tensor()
}

#[cube(launch)]
fn narrow_pairs(values: &[u32], pairs: &mut [u32], #[comptime] is_bf16: bool) {
    if ABSOLUTE_POS < pairs.len() {
        let first = narrowed(values[2 * ABSOLUTE_POS], is_bf16);
        let second = narrowed(values[min(2 * ABSOLUTE_POS + 1, values.len() - 1)], is_bf16);
        pairs[ABSOLUTE_POS] = first | (second << 16);
    }
}

#[cube(launch)]
fn widen_pairs(pairs: &[u32], values: &mut [u32], #[comptime] is_bf16: bool) {
    if ABSOLUTE_POS < values.len() {
        let short = pairs[ABSOLUTE_POS / 2] >> ((ABSOLUTE_POS as u32 & 1) * 16);
        values[ABSOLUTE_POS] = ((short & 0x8000) << 16) | widened(short & 0x7fff, is_bf16);
    }
}

/// [`Short::narrow`].
#[cube]
fn narrowed(bits: u32, #[comptime] is_bf16: bool) -> u32 {
    let size = bits & 0x7fff_ffff;
    let short = if is_bf16 {
        select(size > INFINITE, 0x7fc0u32, (size + 0x7fff + ((size >> 16) & 1)) >> 16)
    } else {
        let small = u32::reinterpret(f32::reinterpret(size) + 0.5) - 0x3f00_0000;
        let finite = select(size < FP16_NORMAL, small, (size - REBIAS + 0xfff + ((size >> 13) & 1)) >> 13);
        select(size > INFINITE, 0x7e00u32, select(size >= FP16_BEYOND, 0x7c00u32, finite))
    };
    ((bits >> 16) & 0x8000) | short
}

/// [`Short::widen`], without the sign.
#[cube]
fn widened(size: u32, #[comptime] is_bf16: bool) -> u32 {
    if is_bf16 {
        size << 16
    } else {
        let finite = select(size < 0x400, u32::reinterpret(f32::cast_from(size) * FP16_STEP), (size << 13) + REBIAS);
        select(size >= 0x7c00, (size << 13) | INFINITE, finite)
    }
}
