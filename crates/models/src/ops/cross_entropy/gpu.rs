//! The cross-entropy on a GPU: a cube for each token.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use crate::ops::gpu::{
    Buffer, launch,
    row::{UNITS, grid, join},
};

pub(super) fn cross_entropy(logits: Tensor<2>, labels: &[u32], scale: f32) -> (Tensor<1>, Tensor<2>) {
    let (width, logits) = (logits.dims()[1], Buffer::owned(logits));
    let (losses, labels) = (logits.unwritten([labels.len()]), logits.table(labels));
    launch!(grid(&logits, losses.len()), score_rows(logits.arg(), labels.arg(), losses.arg(), width, scale));
    (losses.into_tensor(), logits.into_tensor())
}

#[cube(launch)]
fn score_rows(logits: &mut [f32], labels: &[u32], losses: &mut [f32], width: usize, scale: f32) {
    if CUBE_POS < losses.len() {
        let start = CUBE_POS * width;
        let (first, end, right) = (start + UNIT_POS as usize, start + width, start + labels[CUBE_POS] as usize);
        let mut most = logits[start];
        for at in range_stepped(first, end, UNITS) {
            most = most.max(logits[at]);
        }
        let largest = join(most, true);
        let mut sum = 0.0f32;
        for at in range_stepped(first, end, UNITS) {
            sum += (logits[at] - largest).exp();
        }
        let total = join(sum, false);
        for at in range_stepped(first, end, UNITS) {
            let mut share = (logits[at] - largest).exp() / total;
            if at == right {
                losses[CUBE_POS] = largest - logits[at] + total.ln();
                share -= 1.0;
            }
            logits[at] = share * scale;
        }
    }
}
