//! The cross-entropy on the CPU.

use burn::tensor::Tensor;
use rayon::prelude::*;

use crate::ops::cpu::{Host, grain, row::softmax, vectorised};

/// Each row's loss, and in place of the logits, `scale` times their gradient.
pub(super) fn cross_entropy(logits: Tensor<2>, labels: &[u32], scale: f32) -> (Tensor<1>, Tensor<2>) {
    let (width, mut logits, mut losses) = (logits.dims()[1], Host::new(logits), Host::unwritten([labels.len()]));
    let rows = (logits.par_chunks_mut(width), labels, &mut losses[..]).into_par_iter();
    rows.with_min_len(grain(width) / width).for_each(|(row, &label, loss)| {
        let right = row[label as usize];
        let (largest, total) = vectorised(
            #[inline(always)]
            || softmax(row, scale),
        );
        row[label as usize] -= scale;
        *loss = largest - right + total.ln();
    });
    (losses.into_tensor(), logits.into_tensor())
}
