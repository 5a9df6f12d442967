//! Convolution on a GPU: a matrix product on the patches of a slice of the output's pixels at a time.
//!
//! Burn's own convolution is not used. Its scratch grows with the batch, it has only a direct kernel in true fp32, and it
//! could not read its input through a norm.

use std::ops::Range;

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::Window;
use crate::{
    Precision,
    ops::{
        gpu::{self, Buffer, EDGE, Grid, Matrix, PATCHES, Start, launch},
        norm::{Norm, gpu::relu},
    },
};

fn multiply(a: &Matrix, b: &Matrix, out: &Buffer, start: Start) {
    gpu::multiply(a, b, out, start, Precision::current_short());
}

pub(super) fn forward(x: Tensor<4>, activation: Option<&Norm>, filters: Tensor<4>, window: Window) -> Tensor<4> {
    let (dims, x) = (x.dims(), Buffer::new(x));
    Patches::new(dims, window, PATCHES).forward(&x, activation, filters)
}

pub(super) fn input_gradient(
    gradient: Tensor<4>,
    filters: Tensor<4>,
    window: Window,
    dims: [usize; 4],
    onto: Option<Tensor<4>>,
) -> Tensor<4> {
    let gradient = Buffer::new(gradient);
    Patches::new(dims, window, PATCHES).input_gradient(&gradient, filters, onto)
}

pub(super) fn filter_gradient(
    x: Tensor<4>,
    activation: Option<&Norm>,
    gradient: Tensor<4>,
    window: Window,
    onto: Tensor<4>,
) -> Tensor<4> {
    let (dims, x) = (x.dims(), Buffer::new(x));
    Patches::new(dims, window, PATCHES).filter_gradient(&x, activation, gradient, onto)
}

/// An input seen as a matrix: a row for each pixel of the output, which holds all that its window covers.
struct Patches {
    input: [usize; 4],
    window: Window,
    /// The matrix's rows and columns.
    pixels: usize,
    width: usize,
    /// The most elements in a slice of it.
    room: usize,
}

impl Patches {
    fn new(input: [usize; 4], window: Window, room: usize) -> Self {
        let (pixels, width) = (window.output(input, 1).iter().product(), window.size * window.size * input[3]);
        Self { input, window, pixels, width, room }
    }

    fn forward(self, x: &Buffer, activation: Option<&Norm>, filters: Tensor<4>) -> Tensor<4> {
        let channels = filters.dims()[0];
        let filters = Matrix::of(&Buffer::new(filters), self.width).transposed();
        let out = x.unwritten(self.window.output(self.input, channels));
        self.each_slice(x, activation, |rows, patches| {
            multiply(&patches, &filters, &out.part(rows.start * channels, [rows.len(), channels]), Start::Zero);
        });
        out.into_tensor()
    }

    fn filter_gradient(self, x: &Buffer, norm: Option<&Norm>, gradient: Tensor<4>, onto: Tensor<4>) -> Tensor<4> {
        let (channels, gradient, sum) = (gradient.dims()[3], Buffer::new(gradient), Buffer::owned(onto));
        self.each_slice(x, norm, |rows, patches| {
            multiply(&rows_of(&gradient, rows, channels).transposed(), &patches, &sum, Start::Sum);
        });
        sum.into_tensor()
    }

    fn input_gradient(self, gradient: &Buffer, filters: Tensor<4>, onto: Option<Tensor<4>>) -> Tensor<4> {
        let (channels, filters) = (filters.dims()[0], Matrix::of(&Buffer::new(filters), self.width));
        let (start, onto) = (if onto.is_some() { Start::Sum } else { Start::Zero }, onto.map(Buffer::owned));
        if self.is_pointwise() {
            let out = onto.unwrap_or_else(|| gradient.unwritten(self.input));
            multiply(&Matrix::of(gradient, channels), &filters, &out, start);
            return out.into_tensor();
        }
        let out = onto.unwrap_or_else(|| gradient.zeros(self.input));
        for (rows, patches) in self.slices(gradient) {
            multiply(&rows_of(gradient, rows.clone(), channels), &filters, &patches, Start::Zero);
            let reach = self.reach(&rows);
            let slice = self.slice(&rows);
            launch!(Grid::units(&out, reach.len()), spread(patches.arg(), out.arg(), slice, reach.start, reach.end));
        }
        out.into_tensor()
    }

    /// Whether the input is its own matrix of patches.
    fn is_pointwise(&self) -> bool {
        self.window == Window { size: 1, stride: 1 }
    }

    /// Each slice's rows, and room for its patches. The room is the same for all.
    fn slices(&self, beside: &Buffer) -> impl Iterator<Item = (Range<usize>, Buffer)> + use<> {
        let (pixels, width) = (self.pixels, self.width);
        let most = (self.room / width / EDGE).max(1) * EDGE;
        let step = pixels.div_ceil(pixels.div_ceil(most)).next_multiple_of(EDGE);
        let room = beside.unwritten([pixels.min(step) * width]);
        (0..pixels).step_by(step).map(move |first| {
            let rows = first..pixels.min(first + step);
            (rows.clone(), room.part(0, [rows.len(), width]))
        })
    }

    fn each_slice(&self, x: &Buffer, norm: Option<&Norm>, mut work: impl FnMut(Range<usize>, Matrix)) {
        if self.is_pointwise() && norm.is_none() {
            return work(0..self.pixels, Matrix::of(x, self.width));
        }
        // Without a norm the kernel binds the input in its place, and does not read it.
        let [scale, shift] = norm.map_or([x.clone(), x.clone()], |norm| [&norm.scale, &norm.shift].map(Buffer::of));
        for (rows, patches) in self.slices(x) {
            launch!(
                Grid::units(x, rows.len() * self.input[3]),
                gather(x.arg(), scale.arg(), shift.arg(), patches.arg(), self.slice(&rows), norm.is_some())
            );
            work(rows, Matrix::of(&patches, self.width));
        }
    }

    /// The elements of the input, in whole lines, that the windows of `rows` cover.
    fn reach(&self, rows: &Range<usize>) -> Range<usize> {
        let ([_, height, width, channels], [_, down, across, _]) = (self.input, self.window.output(self.input, 1));
        let line = |pixel: usize, past: usize| {
            let (image, y) = (pixel / across / down, pixel / across % down);
            image * height + (y * self.window.stride + past).saturating_sub(self.window.padding()).min(height)
        };
        line(rows.start, 0) * width * channels..line(rows.end - 1, self.window.size) * width * channels
    }

    fn slice(&self, rows: &Range<usize>) -> SliceLaunch {
        let ([_, height, width, channels], [_, down, across, _]) = (self.input, self.window.output(self.input, 1));
        let Window { size, stride } = self.window;
        SliceLaunch::new(
            height,
            width,
            channels,
            down,
            across,
            size,
            stride,
            self.window.padding(),
            rows.start,
            rows.end,
        )
    }
}

fn rows_of(buffer: &Buffer, rows: Range<usize>, width: usize) -> Matrix {
    Matrix::of(&buffer.part(rows.start * width, [rows.len() * width]), width)
}

/// The pixels `first..end` of an output of `down` by `across` for each image, and the input and window behind them.
#[derive(CubeType, CubeLaunch)]
struct Slice {
    height: usize,
    width: usize,
    channels: usize,
    down: usize,
    across: usize,
    size: usize,
    stride: usize,
    padding: usize,
    first: usize,
    end: usize,
}

/// A unit copies one channel of one window. Coordinates count from the corner of the padding.
#[cube(launch)]
fn gather(x: &[f32], scale: &[f32], shift: &[f32], patches: &mut [f32], slice: &Slice, #[comptime] activated: bool) {
    let (row, c) = (ABSOLUTE_POS / slice.channels, ABSOLUTE_POS % slice.channels);
    let pixel = slice.first + row;
    if pixel < slice.end {
        let (line, padding) = (pixel / slice.across, slice.padding);
        let (image, top, left) =
            (line / slice.down, line % slice.down * slice.stride, pixel % slice.across * slice.stride);
        let mut at = row * slice.size * slice.size * slice.channels + c;
        for down in top..top + slice.size {
            for across in left..left + slice.size {
                let mut value = 0.0f32;
                if down >= padding
                    && down < slice.height + padding
                    && across >= padding
                    && across < slice.width + padding
                {
                    value = x[((image * slice.height + down - padding) * slice.width + across - padding)
                        * slice.channels
                        + c];
                    if activated {
                        value = relu(value * scale[c] + shift[c]);
                    }
                }
                patches[at] = value;
                at += slice.channels;
            }
        }
    }
}

/// The transpose of [`gather`]: each element `from..to` of the input adds up its places in the slice's patches.
#[cube(launch)]
fn spread(patches: &[f32], out: &mut [f32], slice: &Slice, from: usize, to: usize) {
    let at = from + ABSOLUTE_POS;
    if at < to {
        let (place, c, padding) = (at / slice.channels, at % slice.channels, slice.padding);
        let line = place / slice.width;
        let (image, down, across) = (line / slice.height, line % slice.height + padding, place % slice.width + padding);
        let mut sum = 0.0f32;
        for y in first_window(down, slice)..min(down / slice.stride + 1, slice.down) {
            for x in first_window(across, slice)..min(across / slice.stride + 1, slice.across) {
                let pixel = (image * slice.down + y) * slice.across + x;
                if pixel >= slice.first && pixel < slice.end {
                    let tap = (down - y * slice.stride) * slice.size + across - x * slice.stride;
                    sum += patches[((pixel - slice.first) * slice.size * slice.size + tap) * slice.channels + c];
                }
            }
        }
        out[at] += sum;
    }
}

/// The first window along a side that covers `position`.
#[cube]
fn first_window(position: usize, slice: &Slice) -> usize {
    (max(position + slice.stride, slice.size) - slice.size) / slice.stride
}

#[cfg(all(test, feature = "wgpu"))]
mod tests {
    use burn::tensor::Device;

    use super::{Buffer, EDGE, Norm, Patches, Window};
    use crate::ops::{
        conv::reference,
        testing::{assert_close, gpu, random},
    };

    #[test]
    fn slices_that_cut_through_images_match_the_reference() {
        for (size, stride, fused) in [(3, 1, true), (3, 2, false), (1, 2, true), (1, 1, false)] {
            let (dims, window) = ([5, 17, 14, 72], Window { size, stride });
            let tensors = |device: &Device| {
                let shapes = [(1, dims), (2, [8, size, size, dims[3]]), (3, window.output(dims, 8))];
                (shapes.map(|(key, shape)| random(key, shape, device)), fused.then(|| Norm::random(4, dims[3], device)))
            };
            let patches = || Patches::new(dims, window, EDGE * EDGE);
            let ([x, filters, gradient], norm) = tensors(&gpu());
            let found = [
                patches().forward(&Buffer::of(&x), norm.as_ref(), filters.clone()),
                patches().input_gradient(&Buffer::of(&gradient), filters.clone(), fused.then(|| x.clone())),
                patches().filter_gradient(&Buffer::of(&x), norm.as_ref(), gradient, filters),
            ];
            let ([x, filters, gradient], norm) = tensors(&Device::flex());
            let expected = [
                reference::forward(x.clone(), norm.as_ref(), filters.clone(), window),
                reference::input_gradient(gradient.clone(), filters.clone(), window, dims, fused.then(|| x.clone())),
                reference::filter_gradient(x, norm.as_ref(), gradient, window, filters),
            ];
            found.into_iter().zip(expected).for_each(|(found, expected)| assert_close(found, expected, 1e-5));
        }
    }
}
