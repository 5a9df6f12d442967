//! LayerNorm on a GPU: a cube for each row.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{Residual, Standardised};
use crate::ops::gpu::{
    Buffer, Grid, column_sums, launch, parts,
    row::{UNITS, grid, join},
};

pub(super) fn normalise(
    x: Tensor<2>,
    residual: Residual,
    affine: [Tensor<1>; 2],
    epsilon: f32,
) -> (Tensor<2>, Standardised) {
    let (dims @ [tokens, _], joined) = (x.dims(), residual.is_some());
    let (x, residual) = match residual {
        Some((mask, rows)) => (Buffer::owned(mask.apply(x)), Some(Buffer::new(rows))),
        None => (Buffer::owned(x), None),
    };
    let ([weight, bias], y, gains) = (affine.map(Buffer::new), x.unwritten(dims), x.unwritten([tokens]));
    // Without a residual the bias is bound in its place, and not read.
    let residual = residual.as_ref().unwrap_or(&bias).arg();
    launch!(
        grid(&x, tokens),
        standardise(x.arg(), residual, weight.arg(), bias.arg(), y.arg(), gains.arg(), epsilon, joined)
    );
    (y.into_tensor(), Standardised { rows: x.into_tensor(), gains: gains.into_tensor() })
}

pub(super) fn add_parameter_gradients(rows: Tensor<2>, gradient: Tensor<2>, onto: [Tensor<1>; 2]) -> [Tensor<1>; 2] {
    let ([tokens, width], rows, gradient) = (rows.dims(), Buffer::new(rows), Buffer::new(gradient));
    let [weights, biases] = [(); 2].map(|()| rows.unwritten([parts(tokens, width), width]));
    launch!(Grid::each(&weights), add_columns(rows.arg(), gradient.arg(), weights.arg(), biases.arg()));
    let [weight, bias] = onto;
    [(weight, weights), (bias, biases)].map(|(onto, partial)| onto + column_sums(&partial, width).into_tensor())
}

pub(super) fn input_gradient(kept: Standardised, weight: Tensor<1>, gradient: Tensor<2>) -> Tensor<2> {
    let (rows, gains, gradient) = (Buffer::new(kept.rows), Buffer::new(kept.gains), Buffer::owned(gradient));
    launch!(grid(&rows, gains.len()), remove_trend(rows.arg(), gains.arg(), Buffer::new(weight).arg(), gradient.arg()));
    gradient.into_tensor()
}

#[cube(launch)]
#[allow(clippy::too_many_arguments)]
fn standardise(
    x: &mut [f32],
    residual: &[f32],
    weight: &[f32],
    bias: &[f32],
    y: &mut [f32],
    gains: &mut [f32],
    epsilon: f32,
    #[comptime] joined: bool,
) {
    if CUBE_POS < gains.len() {
        let (width, unit) = (weight.len(), UNIT_POS as usize);
        let start = CUBE_POS * width;
        let mut sum = 0.0f32;
        for at in range_stepped(start + unit, start + width, UNITS) {
            if joined {
                x[at] += residual[at];
            }
            sum += x[at];
        }
        let mean = join(sum, false) / width as f32;
        let mut square = 0.0f32;
        for at in range_stepped(start + unit, start + width, UNITS) {
            square += (x[at] - mean) * (x[at] - mean);
        }
        let gain = 1.0 / (join(square, false) / width as f32 + epsilon).sqrt();
        for column in range_stepped(unit, width, UNITS) {
            let standard = (x[start + column] - mean) * gain;
            x[start + column] = standard;
            y[start + column] = standard * weight[column] + bias[column];
        }
        if unit == 0 {
            gains[CUBE_POS] = gain;
        }
    }
}

#[cube(launch)]
fn add_columns(rows: &[f32], gradient: &[f32], weights: &mut [f32], biases: &mut [f32]) {
    if ABSOLUTE_POS < weights.len() {
        let mut weight = 0.0f32;
        let mut bias = 0.0f32;
        for at in range_stepped(ABSOLUTE_POS, rows.len(), weights.len()) {
            weight += gradient[at] * rows[at];
            bias += gradient[at];
        }
        weights[ABSOLUTE_POS] = weight;
        biases[ABSOLUTE_POS] = bias;
    }
}

#[cube(launch)]
fn remove_trend(rows: &[f32], gains: &[f32], weight: &[f32], gradient: &mut [f32]) {
    if CUBE_POS < gains.len() {
        let (width, unit) = (weight.len(), UNIT_POS as usize);
        let start = CUBE_POS * width;
        let mut sum = 0.0f32;
        let mut moment = 0.0f32;
        for column in range_stepped(unit, width, UNITS) {
            let weighted = gradient[start + column] * weight[column];
            sum += weighted;
            moment += weighted * rows[start + column];
        }
        let level = join(sum, false) / width as f32;
        let slope = join(moment, false) / width as f32;
        for column in range_stepped(unit, width, UNITS) {
            let at = start + column;
            gradient[at] = (gradient[at] * weight[column] - level - rows[at] * slope) * gains[CUBE_POS];
        }
    }
}
