//! LayerNorm on a GPU: a cube for each row.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{Residual, Standardised};
use crate::ops::{
    dropout::gpu::{factor, hash},
    gpu::{
        Buffer, Grid, add_column_sums, launch, parts,
        row::{UNITS, grid, join},
        sums::{TALLEST, join_stripe, stripe_walk, stripes},
    },
};

pub(super) fn normalise(
    x: Tensor<2>,
    residual: Residual,
    affine: [Tensor<1>; 2],
    epsilon: f32,
) -> (Tensor<2>, Standardised) {
    let (dims @ [tokens, _], joined) = (x.dims(), residual.is_some());
    let (x, [weight, bias]) = (Buffer::owned(x), affine.map(Buffer::new));
    let (y, gains) = (x.unwritten(dims), x.unwritten([tokens]));
    // Without a residual the bias is bound in place of it and of the tokens, and neither is read.
    let (residual, table, dropout) = match residual {
        Some((mask, rows)) => {
            let dropout = DropoutLaunch::new(mask.site, mask.threshold, mask.scale);
            (Buffer::new(rows).arg(), mask.packing.table(&x).arg(), dropout)
        }
        None => (bias.arg(), bias.arg(), DropoutLaunch::new(0, 0, 1.0)),
    };
    launch!(
        grid(&x, tokens),
        standardise(x.arg(), residual, table, weight.arg(), bias.arg(), y.arg(), gains.arg(), dropout, epsilon, joined)
    );
    (y.into_tensor(), Standardised { rows: x.into_tensor(), gains: gains.into_tensor() })
}

pub(super) fn add_parameter_gradients(rows: Tensor<2>, gradient: Tensor<2>, onto: [Tensor<1>; 2]) -> [Tensor<1>; 2] {
    let ([tokens, width], rows, gradient) = (rows.dims(), Buffer::new(rows), Buffer::new(gradient));
    let [weights, biases] = onto.map(Buffer::owned);
    if tokens <= TALLEST {
        launch!(stripes(&weights), add_stripes(rows.arg(), gradient.arg(), weights.arg(), biases.arg()));
    } else {
        let partial = [(); 2].map(|()| rows.unwritten([parts(tokens, width), width]));
        launch!(Grid::each(&partial[0]), add_columns(rows.arg(), gradient.arg(), partial[0].arg(), partial[1].arg()));
        add_column_sums(&partial[0], &weights);
        add_column_sums(&partial[1], &biases);
    }
    [weights, biases].map(Buffer::into_tensor)
}

pub(super) fn input_gradient(kept: Standardised, weight: Tensor<1>, gradient: Tensor<2>) -> Tensor<2> {
    let (rows, gains, gradient) = (Buffer::new(kept.rows), Buffer::new(kept.gains), Buffer::owned(gradient));
    launch!(grid(&rows, gains.len()), remove_trend(rows.arg(), gains.arg(), Buffer::new(weight).arg(), gradient.arg()));
    gradient.into_tensor()
}

#[derive(CubeType, CubeLaunch)]
struct Dropout {
    site: u32,
    threshold: u32,
    scale: f32,
}

#[cube(launch)]
#[allow(clippy::too_many_arguments)]
fn standardise(
    x: &mut [f32],
    residual: &[f32],
    tokens: &[u32],
    weight: &[f32],
    bias: &[f32],
    y: &mut [f32],
    gains: &mut [f32],
    dropout: &Dropout,
    epsilon: f32,
    #[comptime] joined: bool,
) {
    if CUBE_POS < gains.len() {
        let (width, unit) = (weight.len(), UNIT_POS as usize);
        let start = CUBE_POS * width;
        let mut sum = 0.0f32;
        for at in range_stepped(start + unit, start + width, UNITS) {
            if joined {
                let draw = hash(tokens[3 * CUBE_POS], dropout.site);
                x[at] = x[at] * factor(draw, at - start, dropout.threshold, dropout.scale) + residual[at];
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

/// The sums for the weight and for the bias over the elements from `first` on, `step` apart.
#[cube]
fn parameter_sums(rows: &[f32], gradient: &[f32], first: usize, step: usize) -> (f32, f32) {
    let mut weight = 0.0f32;
    let mut bias = 0.0f32;
    for at in range_stepped(first, rows.len(), step) {
        weight += gradient[at] * rows[at];
        bias += gradient[at];
    }
    (weight, bias)
}

#[cube(launch)]
fn add_stripes(rows: &[f32], gradient: &[f32], weights: &mut [f32], biases: &mut [f32]) {
    let (column, first, step) = stripe_walk(weights.len());
    let (weight, bias) = parameter_sums(rows, gradient, first, step);
    join_stripe(weight, weights, column, true);
    join_stripe(bias, biases, column, true);
}

#[cube(launch)]
fn add_columns(rows: &[f32], gradient: &[f32], weights: &mut [f32], biases: &mut [f32]) {
    if ABSOLUTE_POS < weights.len() {
        let (weight, bias) = parameter_sums(rows, gradient, ABSOLUTE_POS, weights.len());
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
