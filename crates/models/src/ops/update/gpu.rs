//! The optimizer's pass over memory on a GPU. It allocates nothing, so it cannot run out of memory half-way.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{Adam, EPSILON, MOMENTUM, Update};
use crate::ops::gpu::{Buffer, Grid, column_sums, launch, parts};

pub(super) fn sum_of_squares(x: Tensor<1>) -> Tensor<1> {
    let x = Buffer::new(x);
    let sums = x.unwritten([parts(x.len(), 1)]);
    launch!(Grid::each(&sums), add_squares(x.arg(), sums.arg(), x.len()));
    if sums.len() == 1 { sums } else { column_sums(&sums, 1) }.into_tensor()
}

pub(super) fn adamw(tensors: [Tensor<1>; 4], adam: Adam) -> [Tensor<1>; 4] {
    let buffers = tensors.map(Buffer::owned);
    let [weight, gradient, mean, square] = buffers.each_ref().map(Buffer::arg);
    let rule = AdamRuleLaunch::new(adam.scale, adam.keep, adam.blend[0], adam.blend[1], adam.rate, adam.boost);
    launch!(Grid::each(&buffers[0]), adamw_step(weight, gradient, mean, square, rule));
    buffers.map(Buffer::into_tensor)
}

pub(super) fn sgd(tensors: [Tensor<1>; 3], update: Update) -> [Tensor<1>; 3] {
    let buffers = tensors.map(Buffer::owned);
    let [weight, gradient, velocity] = buffers.each_ref().map(Buffer::arg);
    let [scale, decay, rate] = [update.scale, update.decay, update.rate].map(|value| value as f32);
    launch!(Grid::each(&buffers[0]), sgd_step(weight, gradient, velocity, scale, decay, rate));
    buffers.map(Buffer::into_tensor)
}

#[cube(launch)]
fn add_squares(x: &[f32], sums: &mut [f32], len: usize) {
    if ABSOLUTE_POS < sums.len() {
        let mut sum = 0.0f32;
        for at in range_stepped(ABSOLUTE_POS, len, sums.len()) {
            sum += x[at] * x[at];
        }
        sums[ABSOLUTE_POS] = sum;
    }
}

/// [`Adam`], as a kernel takes it.
#[derive(CubeType, CubeLaunch)]
struct AdamRule {
    scale: f32,
    keep: f32,
    mean_blend: f32,
    square_blend: f32,
    rate: f32,
    boost: f32,
}

#[cube(launch)]
fn adamw_step(weight: &mut [f32], gradient: &mut [f32], mean: &mut [f32], square: &mut [f32], rule: &AdamRule) {
    let at = ABSOLUTE_POS;
    if at < weight.len() {
        let scaled = gradient[at] * rule.scale;
        let first = mean[at] + (scaled - mean[at]) * rule.mean_blend;
        let second = square[at] + (scaled * scaled - square[at]) * rule.square_blend;
        weight[at] = weight[at] * rule.keep - first / (second.sqrt() * rule.boost + EPSILON) * rule.rate;
        gradient[at] = 0.0;
        mean[at] = first;
        square[at] = second;
    }
}

#[cube(launch)]
fn sgd_step(weight: &mut [f32], gradient: &mut [f32], velocity: &mut [f32], scale: f32, decay: f32, rate: f32) {
    let at = ABSOLUTE_POS;
    if at < weight.len() {
        let speed = velocity[at] * MOMENTUM + gradient[at] * scale + weight[at] * decay;
        weight[at] -= speed * rate;
        gradient[at] = 0.0;
        velocity[at] = speed;
    }
}
