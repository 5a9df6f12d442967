//! Dropout on a GPU.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{MIXERS, Mask, STRIDE};
use crate::ops::gpu::{Buffer, Grid, launch};

const FIRST_MIXER: u32 = MIXERS[0];
const SECOND_MIXER: u32 = MIXERS[1];

pub(super) fn dropout(x: Tensor<2>, mask: &Mask, group: usize) -> Tensor<2> {
    let (width, x) = (x.dims()[1], Buffer::owned(x));
    let (tokens, &Mask { site, threshold, scale, .. }) = (mask.packing.table(&x).arg(), mask);
    launch!(Grid::each(&x), drop_elements(x.arg(), tokens, site, threshold, scale, width, group));
    x.into_tensor()
}

#[cube(launch)]
fn drop_elements(x: &mut [f32], tokens: &[u32], site: u32, threshold: u32, scale: f32, width: usize, group: usize) {
    let at = ABSOLUTE_POS;
    if at < x.len() {
        x[at] *= factor(hash(tokens[3 * (at / width)], site), at % width / group, threshold, scale);
    }
}

/// What `column` is multiplied by in the row whose `key` is the [`hash`] of its token's key and the site.
#[cube]
pub(crate) fn factor(key: u32, column: usize, threshold: u32, scale: f32) -> f32 {
    select(hash(key, column as u32) < threshold, 0.0, scale)
}

/// Integers wrap on every GPU.
#[cube]
pub(crate) fn hash(key: u32, index: u32) -> u32 {
    let x = key + index * STRIDE;
    let x = (x ^ (x >> 16)) * FIRST_MIXER;
    let x = (x ^ (x >> 15)) * SECOND_MIXER;
    x ^ (x >> 16)
}
