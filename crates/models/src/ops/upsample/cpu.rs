//! The top-down step on the CPU: a task for each row that is written.

use burn::tensor::Tensor;
use rayon::prelude::*;

use crate::ops::cpu::Host;

pub(super) fn forward(fine: Tensor<4>, coarse: Tensor<4>) -> Tensor<4> {
    let ([_, height, width, channels], [_, rows, columns, _]) = (fine.dims(), coarse.dims());
    let (mut fine, coarse) = (Host::new(fine), Host::new(coarse));
    let coarse = &coarse[..];
    fine.par_chunks_mut(width * channels).enumerate().for_each(|(line, pixels)| {
        let above = &coarse[(line / height * rows + line % height / 2) * columns * channels..];
        for (x, pixel) in pixels.chunks_exact_mut(channels).enumerate() {
            add(pixel, &above[x / 2 * channels..]);
        }
    });
    fine.into_tensor()
}

pub(super) fn coarse_gradient(gradient: Tensor<4>) -> Tensor<4> {
    let [count, height, width, channels] = gradient.dims();
    let (rows, columns, gradient) = (height.div_ceil(2), width.div_ceil(2), Host::new(gradient));
    let (gradient, mut out) = (&gradient[..], Host::unwritten([count, rows, columns, channels]));
    out.par_chunks_mut(columns * channels).enumerate().for_each(|(line, sums)| {
        sums.fill(0.0);
        for y in line % rows * 2..height.min(line % rows * 2 + 2) {
            let pixels = &gradient[(line / rows * height + y) * width * channels..][..width * channels];
            for (x, pixel) in pixels.chunks_exact(channels).enumerate() {
                add(&mut sums[x / 2 * channels..], pixel);
            }
        }
    });
    out.into_tensor()
}

fn add(sums: &mut [f32], values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}
