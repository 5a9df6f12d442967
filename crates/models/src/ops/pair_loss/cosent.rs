//! CoSENT: `log(1 + sum of exp(s_i - s_j))` over all pairs `i` that score lower than `j`, where `s` is the scaled cosine.
//!
//! Sorted by score, the sum over all pairs of pairs is two running sums.

use super::{Marks, Units};
use crate::ops::cpu::row::dot;

/// The batch's loss. Writes the `gradient` of each of `units`.
pub(super) fn differentiate(units: &Units, marks: &[Marks], scale: f32, gradient: &mut [f32]) -> f64 {
    let count = marks.len();
    let exponential = |pair| f64::from(scale * dot(units.get(pair), units.get(count + pair))).exp();
    let rising: Vec<f64> = (0..count).map(exponential).collect();
    let falling: Vec<f64> = rising.iter().map(|value| value.recip()).collect();

    let mut order: Vec<usize> = (0..count).collect();
    order.sort_by(|&a, &b| marks[a].score.total_cmp(&marks[b].score));
    let ties = || order.chunk_by(|&a, &b| marks[a].score == marks[b].score);
    let below = sums_before(ties(), &rising);
    let above = sums_before(ties().rev(), &falling);
    let total: f64 = below.iter().zip(&falling).map(|(below, falling)| below * falling).sum();

    for (place, gradient) in gradient.chunks_mut(units.width).enumerate() {
        let (pair, partner) = (place % count, (place + count) % (2 * count));
        let slope = scale * ((rising[pair] * above[pair] - falling[pair] * below[pair]) / (1.0 + total)) as f32;
        gradient.iter_mut().zip(units.get(partner)).for_each(|(gradient, other)| *gradient = slope * other);
    }
    total.ln_1p()
}

/// For each pair, the sum of the `values` in the `ties` before its own.
fn sums_before<'a>(ties: impl Iterator<Item = &'a [usize]>, values: &[f64]) -> Vec<f64> {
    let (mut sums, mut sum) = (vec![0.0; values.len()], 0.0);
    for tie in ties {
        tie.iter().for_each(|&pair| sums[pair] = sum);
        sum += tie.iter().map(|&pair| values[pair]).sum::<f64>();
    }
    sums
}
