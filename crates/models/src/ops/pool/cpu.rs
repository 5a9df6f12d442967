//! The stem's pooling on the CPU, vectorised over channels.

use std::ops::Range;

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::WINDOW;
use crate::ops::{
    cpu::{Host, relu, vectorised},
    norm::Norm,
};

/// One image, read through its norm and ReLU.
#[derive(Clone, Copy)]
struct Image<'a> {
    z: &'a [f32],
    dims: [usize; 4],
    scale: &'a [f32],
    shift: &'a [f32],
}

impl<'a> Image<'a> {
    fn nth(self, index: usize) -> Self {
        let len = self.z.len() / self.dims[0];
        Self { z: &self.z[index * len..][..len], ..self }
    }

    /// The rows and the columns under output pixel (y, x).
    #[inline(always)]
    fn window(self, y: usize, x: usize) -> [Range<usize>; 2] {
        [
            (2 * y).saturating_sub(1)..(2 * y + 2).min(self.dims[1]),
            (2 * x).saturating_sub(1)..(2 * x + 2).min(self.dims[2]),
        ]
    }

    #[inline(always)]
    fn offset(self, row: usize, column: usize) -> usize {
        (row * self.dims[2] + column) * self.dims[3]
    }

    #[inline(always)]
    fn maxima(self, [rows, columns]: [Range<usize>; 2], best: &mut [f32]) {
        let n = best.len();
        best.fill(0.0);
        for row in rows {
            for column in columns.clone() {
                let (z, scale, shift) = (&self.z[self.offset(row, column)..][..n], &self.scale[..n], &self.shift[..n]);
                for c in 0..n {
                    // The last term keeps a NaN. It also rules out a masked store, which is slow on AMD's processors.
                    let value = z[c] * scale[c] + shift[c];
                    best[c] = (if value > best[c] { value } else { best[c] }) + 0.0 * value;
                }
            }
        }
    }
}

pub(super) fn max_pool(z: Tensor<4>, norm: &Norm) -> Tensor<4> {
    let (dims, z, scale, shift) = (z.dims(), Host::new(z), Host::of(&norm.scale), Host::of(&norm.shift));
    let (images, [_, height, width, n]) =
        (Image { z: &z, dims, scale: &scale, shift: &shift }, WINDOW.output(dims, dims[3]));
    let mut out = Host::unwritten([dims[0], height, width, n]);
    out.par_chunks_mut(width * n).enumerate().for_each(|(line, pixels)| {
        let image = images.nth(line / height);
        vectorised(
            #[inline(always)]
            || {
                for (x, best) in pixels.chunks_exact_mut(n).enumerate() {
                    image.maxima(image.window(line % height, x), best);
                }
            },
        );
    });
    out.into_tensor()
}

pub(super) fn max_pool_gradient(z: Tensor<4>, norm: &Norm, gradient: Tensor<4>) -> Tensor<4> {
    let (dims, z, scale, shift) = (z.dims(), Host::new(z), Host::of(&norm.scale), Host::of(&norm.shift));
    let (images, [_, height, width, n]) = (Image { z: &z, dims, scale: &scale, shift: &shift }, gradient.dims());
    let (gradient, mut out) = (Host::new(gradient), Host::unwritten(dims));
    let pairs = out.par_chunks_mut(z.len() / dims[0]).zip(gradient.par_chunks(height * width * n));
    pairs.enumerate().for_each(|(index, (out, gradient))| {
        let (image, mut best, mut unclaimed) = (images.nth(index), vec![0.0; n], vec![0.0; n]);
        out.fill(0.0);
        vectorised(
            #[inline(always)]
            || {
                for (pixel, gradient) in gradient.chunks_exact(n).enumerate() {
                    let [rows, columns] = image.window(pixel / width, pixel % width);
                    image.maxima([rows.clone(), columns.clone()], &mut best);
                    unclaimed.copy_from_slice(gradient);
                    for row in rows {
                        for at in columns.clone().map(|column| image.offset(row, column)) {
                            claim(image, at, &best, &mut unclaimed, &mut out[at..]);
                        }
                    }
                }
            },
        );
    });
    out.into_tensor()
}

/// Moves each channel's unclaimed gradient to the pixel at `at`, if that pixel holds the maximum.
#[inline(always)]
fn claim(image: Image, at: usize, best: &[f32], unclaimed: &mut [f32], out: &mut [f32]) {
    let n = best.len();
    let (z, scale, shift) = (&image.z[at..][..n], &image.scale[..n], &image.shift[..n]);
    let (unclaimed, out) = (&mut unclaimed[..n], &mut out[..n]);
    for c in 0..n {
        let won = if relu(z[c] * scale[c] + shift[c]) == best[c] { unclaimed[c] } else { 0.0 };
        out[c] += won;
        unclaimed[c] -= won;
    }
}
