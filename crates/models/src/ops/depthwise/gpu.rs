//! Depthwise convolution on a GPU. Neighbouring units take neighbouring channels, so all reads of maps are coalesced.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{Window, parts_on_gpu};
use crate::ops::gpu::{Buffer, Grid, add_column_sums, launch};

/// An input of `height` by `width`, and its output of `down` by `across`.
#[derive(CubeType, CubeLaunch)]
struct Sizes {
    height: usize,
    width: usize,
    channels: usize,
    down: usize,
    across: usize,
    size: usize,
    stride: usize,
}

fn sizes(dims @ [_, height, width, channels]: [usize; 4], window: Window) -> SizesLaunch {
    let [_, down, across, _] = window.output(dims, channels);
    SizesLaunch::new(height, width, channels, down, across, window.size, window.stride)
}

pub(super) fn forward(x: Tensor<4>, filters: Tensor<1>, bias: Option<Tensor<1>>, window: Window) -> Tensor<4> {
    let (dims, x, filters, has_bias) = (x.dims(), Buffer::new(x), Buffer::new(filters), bias.is_some());
    // Without a bias the kernel binds the filters in its place, and does not read it.
    let (bias, out) = (bias.map_or(filters.clone(), Buffer::new), x.unwritten(window.output(dims, dims[3])));
    launch!(Grid::each(&out), convolve(x.arg(), filters.arg(), bias.arg(), out.arg(), sizes(dims, window), has_bias));
    out.into_tensor()
}

pub(super) fn input_gradient(gradient: Tensor<4>, filters: Tensor<1>, window: Window, dims: [usize; 4]) -> Tensor<4> {
    let (gradient, filters) = (Buffer::new(gradient), Buffer::new(filters));
    let out = gradient.unwritten(dims);
    launch!(Grid::each(&out), collect(gradient.arg(), filters.arg(), out.arg(), sizes(dims, window)));
    out.into_tensor()
}

pub(super) fn filter_gradient(x: Tensor<4>, gradient: Tensor<4>, window: Window, onto: Tensor<1>) -> Tensor<1> {
    let (dims, x, gradient, sums) = (x.dims(), Buffer::new(x), Buffer::new(gradient), Buffer::owned(onto));
    let partial = x.unwritten([parts_on_gpu(gradient.len() / dims[3], sums.len()), sums.len()]);
    launch!(Grid::each(&partial), add_products(x.arg(), gradient.arg(), partial.arg(), sizes(dims, window)));
    add_column_sums(&partial, &sums);
    sums.into_tensor()
}

/// Channel `c` of the input that the tap (`row`, `column`) gives to the output `pixel`, which counts over all images.
#[cube]
fn under(x: &[f32], sizes: &Sizes, pixel: usize, row: usize, column: usize, c: usize) -> f32 {
    let (line, padding) = (pixel / sizes.across, sizes.size / 2);
    let (down, across) = (line % sizes.down * sizes.stride + row, pixel % sizes.across * sizes.stride + column);
    let mut value = 0.0f32;
    if down >= padding && down < sizes.height + padding && across >= padding && across < sizes.width + padding {
        let line = line / sizes.down * sizes.height + down - padding;
        value = x[(line * sizes.width + across - padding) * sizes.channels + c];
    }
    value
}

#[cube(launch)]
fn convolve(x: &[f32], filters: &[f32], bias: &[f32], out: &mut [f32], sizes: &Sizes, #[comptime] has_bias: bool) {
    if ABSOLUTE_POS < out.len() {
        let (pixel, c) = (ABSOLUTE_POS / sizes.channels, ABSOLUTE_POS % sizes.channels);
        let mut sum = 0.0f32;
        if has_bias {
            sum = bias[c];
        }
        for row in 0..sizes.size {
            for column in 0..sizes.size {
                sum += under(x, sizes, pixel, row, column, c) * filters[(c * sizes.size + row) * sizes.size + column];
            }
        }
        out[ABSOLUTE_POS] = sum;
    }
}

/// Each element of the input adds up the outputs whose windows cover it.
#[cube(launch)]
fn collect(gradient: &[f32], filters: &[f32], out: &mut [f32], sizes: &Sizes) {
    if ABSOLUTE_POS < out.len() {
        let (pixel, c, padding) = (ABSOLUTE_POS / sizes.channels, ABSOLUTE_POS % sizes.channels, sizes.size / 2);
        let line = pixel / sizes.width;
        let (image, down, across) = (line / sizes.height, line % sizes.height + padding, pixel % sizes.width + padding);
        let mut sum = 0.0f32;
        for y in first_window(down, sizes)..min(down / sizes.stride + 1, sizes.down) {
            for x in first_window(across, sizes)..min(across / sizes.stride + 1, sizes.across) {
                let tap = (c * sizes.size + down - y * sizes.stride) * sizes.size + across - x * sizes.stride;
                sum += gradient[((image * sizes.down + y) * sizes.across + x) * sizes.channels + c] * filters[tap];
            }
        }
        out[ABSOLUTE_POS] = sum;
    }
}

#[cube]
fn first_window(position: usize, sizes: &Sizes) -> usize {
    (max(position + sizes.stride, sizes.size) - sizes.size) / sizes.stride
}

/// The sums are `[parts, channels, size, size]`. A part is every `parts`-th pixel.
#[cube(launch)]
fn add_products(x: &[f32], gradient: &[f32], sums: &mut [f32], sizes: &Sizes) {
    if ABSOLUTE_POS < sums.len() {
        let taps = sizes.size * sizes.size;
        let (c, tap) = (ABSOLUTE_POS % sizes.channels, ABSOLUTE_POS / sizes.channels % taps);
        let (part, parts) = (ABSOLUTE_POS / (taps * sizes.channels), sums.len() / (taps * sizes.channels));
        let mut sum = 0.0f32;
        for pixel in range_stepped(part, gradient.len() / sizes.channels, parts) {
            sum += under(x, sizes, pixel, tap / sizes.size, tap % sizes.size, c) * gradient[pixel * sizes.channels + c];
        }
        sums[(part * sizes.channels + c) * taps + tap] = sum;
    }
}
