//! LayerNorm on the CPU. A row stays in the first-level cache for all of its passes.

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{Residual, Standardised};
use crate::ops::cpu::{
    Host, grain,
    row::{dot, each_row, sum},
    sum_rows, vectorised,
};

pub(super) fn normalise(
    x: Tensor<2>,
    residual: Residual,
    affine: [Tensor<1>; 2],
    epsilon: f32,
) -> (Tensor<2>, Standardised) {
    let dims @ [tokens, width] = x.dims();
    let (mut x, mut y, mut gains) = (Host::new(x), Host::unwritten(dims), Host::unwritten([tokens]));
    let ([weight, bias], residual) = (affine.map(Host::new), residual.map(|(mask, rows)| (mask, Host::new(rows))));
    let (weight, bias, residual) = (&weight[..], &bias[..], residual.as_ref().map(|(mask, rows)| (mask, &rows[..])));
    let rows = (x.par_chunks_mut(width), y.par_chunks_mut(width), &mut gains[..]).into_par_iter();
    rows.enumerate().with_min_len(grain(width) / width).for_each(|(token, (x, y, gain))| {
        *gain = vectorised(
            #[inline(always)]
            || {
                if let Some((mask, residual)) = residual {
                    let factor = mask.row(token);
                    for (column, (x, residual)) in x.iter_mut().zip(&residual[token * width..]).enumerate() {
                        *x = *x * factor(column) + residual;
                    }
                }
                let mean = sum(x) / width as f32;
                x.iter_mut().for_each(|x| *x -= mean);
                let gain = (dot(x, x) / width as f32 + epsilon).sqrt().recip();
                for (((x, y), weight), bias) in x.iter_mut().zip(y).zip(weight).zip(bias) {
                    *x *= gain;
                    *y = *x * weight + bias;
                }
                gain
            },
        );
    });
    (y.into_tensor(), Standardised { rows: x.into_tensor(), gains: gains.into_tensor() })
}

pub(super) fn add_parameter_gradients(rows: Tensor<2>, gradient: Tensor<2>, onto: [Tensor<1>; 2]) -> [Tensor<1>; 2] {
    let ([tokens, width], rows, gradient) = (rows.dims(), Host::new(rows), Host::new(gradient));
    let (rows, gradient) = (&rows[..], &gradient[..]);
    let sums = sum_rows(tokens, 2 * width, |run, sums| {
        let (weights, biases) = sums.split_at_mut(width);
        vectorised(
            #[inline(always)]
            || {
                for at in run.map(|token| token * width) {
                    let terms = rows[at..].iter().zip(&gradient[at..]);
                    for ((weight, bias), (x, gradient)) in weights.iter_mut().zip(biases.iter_mut()).zip(terms) {
                        *weight += x * gradient;
                        *bias += gradient;
                    }
                }
            },
        );
    });
    let [weight, bias] = onto;
    [(weight, &sums[..width]), (bias, &sums[width..])].map(|(onto, sums)| onto + Host::narrowed(sums).into_tensor())
}

pub(super) fn input_gradient(kept: Standardised, weight: Tensor<1>, gradient: Tensor<2>) -> Tensor<2> {
    let (width, mut gradient) = (gradient.dims()[1], Host::new(gradient));
    let (rows, gains, weight) = (Host::new(kept.rows), Host::new(kept.gains), Host::new(weight));
    let (rows, gains, weight) = (&rows[..], &gains[..], &weight[..]);
    each_row(
        &mut gradient,
        width,
        #[inline(always)]
        |at, gradient| {
            let (x, gain) = (&rows[at..at + width], gains[at / width]);
            for (gradient, weight) in gradient.iter_mut().zip(weight) {
                *gradient *= weight;
            }
            let (level, slope) = (sum(gradient) / width as f32, dot(gradient, x) / width as f32);
            for (gradient, x) in gradient.iter_mut().zip(x) {
                *gradient = (*gradient - level - x * slope) * gain;
            }
        },
    );
    gradient.into_tensor()
}
