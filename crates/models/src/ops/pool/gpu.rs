//! The stem's pooling on a GPU: a unit for each element that is written.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::WINDOW;
use crate::ops::{
    gpu::{Buffer, Grid, launch},
    norm::{Norm, gpu::relu},
};

/// The size of an image before pooling.
#[derive(Clone, Copy, CubeType, CubeLaunch)]
#[expand(derive(Clone, Copy))]
struct Image {
    height: usize,
    width: usize,
}

pub(super) fn max_pool(z: Tensor<4>, norm: &Norm) -> Tensor<4> {
    let (dims, z, [scale, shift]) = (z.dims(), Buffer::new(z), [&norm.scale, &norm.shift].map(Buffer::of));
    let (out, image) = (z.unwritten(WINDOW.output(dims, dims[3])), ImageLaunch::new(dims[1], dims[2]));
    launch!(Grid::each(&out), maxima(z.arg(), scale.arg(), shift.arg(), out.arg(), image));
    out.into_tensor()
}

pub(super) fn max_pool_gradient(z: Tensor<4>, norm: &Norm, gradient: Tensor<4>) -> Tensor<4> {
    let (dims, z, [scale, shift]) = (z.dims(), Buffer::new(z), [&norm.scale, &norm.shift].map(Buffer::of));
    let (gradient, out, image) = (Buffer::new(gradient), z.unwritten(dims), ImageLaunch::new(dims[1], dims[2]));
    launch!(Grid::each(&out), claims(z.arg(), scale.arg(), shift.arg(), gradient.arg(), out.arg(), image));
    out.into_tensor()
}

#[cube(launch)]
fn maxima(z: &[f32], scale: &[f32], shift: &[f32], out: &mut [f32], image: Image) {
    if ABSOLUTE_POS < out.len() {
        let (rows, columns) = (pooled(image.height), pooled(image.width));
        let (pixel, c) = (ABSOLUTE_POS / scale.len(), ABSOLUTE_POS % scale.len());
        let line = pixel / columns;
        let at = winner(z, scale, shift, image, line / rows, line % rows, pixel % columns, c);
        out[ABSOLUTE_POS] = relu(z[at] * scale[c] + shift[c]);
    }
}

/// Each element collects the gradients of the windows that it wins, of the four at most that cover it.
#[cube(launch)]
fn claims(z: &[f32], scale: &[f32], shift: &[f32], gradient: &[f32], out: &mut [f32], image: Image) {
    if ABSOLUTE_POS < out.len() {
        let (rows, columns) = (pooled(image.height), pooled(image.width));
        let (pixel, c) = (ABSOLUTE_POS / scale.len(), ABSOLUTE_POS % scale.len());
        let (line, column) = (pixel / image.width, pixel % image.width);
        let (index, row) = (line / image.height, line % image.height);
        let mut sum = 0.0f32;
        for y in row / 2..min(pooled(row) + 1, rows) {
            for x in column / 2..min(pooled(column) + 1, columns) {
                if winner(z, scale, shift, image, index, y, x, c) == ABSOLUTE_POS {
                    sum += gradient[((index * rows + y) * columns + x) * scale.len() + c];
                }
            }
        }
        out[ABSOLUTE_POS] = sum;
    }
}

#[cube]
fn pooled(side: usize) -> usize {
    (side + 1) >> 1
}

/// Where in `z` the first maximum under output pixel (y, x) of image `index` is, in channel `c`.
#[cube]
#[allow(clippy::too_many_arguments)]
fn winner(z: &[f32], scale: &[f32], shift: &[f32], image: Image, index: usize, y: usize, x: usize, c: usize) -> usize {
    let (gain, offset) = (scale[c], shift[c]);
    let mut best = f32::new(-1.0f32);
    let mut winner = 0usize;
    for row in max(2 * y, 1) - 1..min(2 * y + 2, image.height) {
        for column in max(2 * x, 1) - 1..min(2 * x + 2, image.width) {
            let at = ((index * image.height + row) * image.width + column) * scale.len() + c;
            let value = relu(z[at] * gain + offset);
            if value > best || value.is_nan() {
                best = value;
                winner = at;
            }
        }
    }
    winner
}
