//! Arithmetic along one row, written so that it vectorises inside [`vectorised`].

use rayon::prelude::*;

use super::{grain, vectorised};

/// Partial sums that are kept apart. Their number is fixed, so every instruction set adds in the same order.
pub(crate) const LANES: usize = 16;
/// Below this, [`exp`] gives zero. What is left, 4e-18, can be multiplied by any gradient without becoming a
/// subnormal number, on which a matrix product is a hundred times slower.
const LEAST_EXPONENT: f32 = -40.0;

/// Runs `work`, an `#[inline(always)]` closure, on each row of `matrix` with the index of the row's first element.
pub(crate) fn each_row(matrix: &mut [f32], width: usize, work: impl Fn(usize, &mut [f32]) + Sync) {
    let grain = grain(width);
    matrix.par_chunks_mut(grain).enumerate().for_each(|(task, rows)| {
        vectorised(
            #[inline(always)]
            || {
                for (index, row) in rows.chunks_exact_mut(width).enumerate() {
                    work(task * grain + index * width, row);
                }
            },
        );
    });
}

/// `e^x` for `x <= 0`, to a relative 2e-7. NaN stays NaN.
#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    /// Adding this rounds to a whole number, and leaves that number in the low bits.
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    /// ln 2 in two parts, the first so short that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let bounded = if x < LEAST_EXPONENT { LEAST_EXPONENT } else { x };
    let rounded = bounded * std::f32::consts::LOG2_E + ROUNDER;
    let twos = rounded - ROUNDER;
    let r = bounded - twos * LN_2[0] - twos * LN_2[1];
    // Taylor's series, as |r| <= 0.35.
    let tail = 1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0)));
    let series = 1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * tail)));
    let power = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    if x < LEAST_EXPONENT { 0.0 } else { series * power }
}

/// Folds `term` of each pair of elements with `join`, which must be associative.
#[inline(always)]
fn fold(a: &[f32], b: &[f32], start: f32, term: impl Fn(f32, f32) -> f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [start; LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            lanes[lane] = join(lanes[lane], term(a[lane], b[lane]));
        }
    }
    let mut total = start;
    for lane in lanes {
        total = join(total, lane);
    }
    for (&a, &b) in a_rest.iter().zip(b_rest) {
        total = join(total, term(a, b));
    }
    total
}

#[inline(always)]
pub(crate) fn sum(row: &[f32]) -> f32 {
    fold(row, row, 0.0, |x, _| x, |a, b| a + b)
}

#[inline(always)]
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    fold(a, b, 0.0, |a, b| a * b, |a, b| a + b)
}

/// Replaces `row` by `scale` times its softmax, and returns the logarithm's two parts: the largest element, and the
/// sum of `exp(x - largest)`.
#[inline(always)]
pub(crate) fn softmax(row: &mut [f32], scale: f32) -> (f32, f32) {
    let largest = fold(row, row, f32::NEG_INFINITY, |x, _| x, |a, b| if b > a { b } else { a });
    for x in row.iter_mut() {
        *x = exp(*x - largest);
    }
    let total = sum(row);
    let factor = scale / total;
    for x in row {
        *x *= factor;
    }
    (largest, total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_is_accurate_and_never_subnormal() {
        for x in (0..400_000).map(|step| step as f32 * -1e-4) {
            assert!((f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 2e-7, "exp({x}) is {}", exp(x));
        }
        assert_eq!([exp(-40.1), exp(-95.0), exp(f32::NEG_INFINITY)], [0.0; 3]);
        assert!(exp(f32::NAN).is_nan());
    }
}
