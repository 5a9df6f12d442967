//! Depthwise convolution on the CPU. One vector of channels of a tile of pixels is copied, with its padding, into a
//! buffer that stays in the first-level cache. The loops over that buffer then have no edges to mind.

use std::ops::Range;

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::Window;
use crate::ops::cpu::{
    Host,
    gemm::{
        part,
        tile::{CACHE_LINE, Scratch},
    },
    simd::{self, Kernel, Simd},
};

/// The most partial sums of the filters' gradient.
pub(super) const MOST_PARTS: usize = 32;
/// Neighbouring outputs that are summed in registers. The maps of a picture of 224 pixels are multiples of it.
const RUN: usize = 7;
/// The outputs of a tile.
const TILE_HEIGHT: usize = 14;
const TILE_WIDTH: usize = 4 * RUN;
/// The inputs across a tile, for a stride of 2 and a size of 7.
const WIDEST: usize = 2 * TILE_WIDTH + 5;
/// Room for a tile's inputs.
const ROOM: usize = WIDEST * (2 * TILE_HEIGHT + 5) * CACHE_LINE;

pub(super) fn forward(x: Tensor<4>, filters: Tensor<1>, bias: Option<Tensor<1>>, window: Window) -> Tensor<4> {
    let (dims, x) = (x.dims(), Host::new(x));
    let images = Images { values: &x, dims, spacing: 1, padding: window.padding() };
    let taps = interleaved(&Host::new(filters), window.size.pow(2), false);
    let bias = bias.map_or_else(|| vec![0.0; dims[3]], |bias| Host::new(bias).to_vec());
    correlate(images, &taps, &interleaved(&bias, 1, false), window, window.output(dims, dims[3]))
}

/// It is the convolution of the gradient, spaced out by the stride, with the filters reversed.
pub(super) fn input_gradient(gradient: Tensor<4>, filters: Tensor<1>, window: Window, dims: [usize; 4]) -> Tensor<4> {
    let (own_dims, gradient) = (gradient.dims(), Host::new(gradient));
    let images = Images { values: &gradient, dims: own_dims, spacing: window.stride, padding: window.padding() };
    let taps = interleaved(&Host::new(filters), window.size.pow(2), true);
    correlate(images, &taps, &vec![0.0; dims[3] + CACHE_LINE], Window { stride: 1, ..window }, dims)
}

pub(super) fn filter_gradient(x: Tensor<4>, gradient: Tensor<4>, window: Window, onto: Tensor<1>) -> Tensor<1> {
    let ([dims, out_dims], [x, gradient]) = ([x.dims(), gradient.dims()], [x, gradient].map(Host::new));
    let x = Images { values: &x, dims, spacing: 1, padding: window.padding() };
    let gradient = Images { values: &gradient, dims: out_dims, spacing: 1, padding: 0 };
    let (taps, bands) = (window.size.pow(2), dims[0] * out_dims[1].div_ceil(TILE_HEIGHT));
    let count = bands.min(MOST_PARTS);
    let add_up = |index| simd::run(Products { x, gradient, window, bands: part(bands, 1, count, index) });
    let parts: Vec<Vec<f32>> = (0..count).into_par_iter().map(add_up).collect();
    let mut sums = Host::new(onto);
    sums.par_chunks_mut(taps).enumerate().for_each(|(channel, sums)| {
        for (tap, sum) in sums.iter_mut().enumerate() {
            *sum += parts.iter().map(|part| part[place(channel, tap, taps)]).sum::<f32>();
        }
    });
    sums.into_tensor()
}

/// Where a tap of a channel is, once the channels of a cache line are side by side.
#[inline(always)]
fn place(channel: usize, tap: usize, taps: usize) -> usize {
    (channel / CACHE_LINE * taps + tap) * CACHE_LINE + channel % CACHE_LINE
}

/// `filters` with each tap in its [`place`].
fn interleaved(filters: &[f32], taps: usize, reversed: bool) -> Vec<f32> {
    let mut all = vec![0.0; (filters.len() / taps).next_multiple_of(CACHE_LINE) * taps];
    for (channel, filter) in filters.chunks_exact(taps).enumerate() {
        for (tap, &value) in filter.iter().enumerate() {
            all[place(channel, if reversed { taps - 1 - tap } else { tap }, taps)] = value;
        }
    }
    all
}

fn correlate(images: Images, taps: &[f32], bias: &[f32], window: Window, dims: [usize; 4]) -> Tensor<4> {
    let ([_, height, width, channels], mut out) = (dims, Host::unwritten(dims));
    out.par_chunks_mut(height * width * channels).enumerate().for_each(|(image, out)| {
        out.par_chunks_mut(TILE_HEIGHT * width * channels).enumerate().for_each(|(band, out)| {
            simd::run(Band { images, taps, bias, window, image, top: band * TILE_HEIGHT, width, out });
        });
    });
    out.into_tensor()
}

/// Images with `padding` around them, and with their pixels `spacing` apart. All else is zeros.
#[derive(Clone, Copy)]
struct Images<'a> {
    values: &'a [f32],
    dims: [usize; 4],
    spacing: usize,
    padding: usize,
}

/// The pixels under some outputs of one image, counted from the corner of the padding.
struct Tile {
    image: usize,
    rows: Range<usize>,
    /// For each column, where it starts in a line of the image.
    columns: [Option<usize>; WIDEST],
    width: usize,
}

impl Images<'_> {
    /// `outputs` are rounded up to whole runs.
    #[inline(always)]
    fn tile(&self, image: usize, [rows, columns]: [Range<usize>; 2], window: Window) -> Tile {
        let span = |outputs: usize| (outputs - 1) * window.stride + window.size;
        let (top, left) = (rows.start * window.stride, columns.start * window.stride);
        let start = |column| self.pixel(left + column, self.dims[2]).map(|x| x * self.dims[3]);
        let width = span(columns.len().next_multiple_of(RUN));
        Tile { image, rows: top..top + span(rows.len()), columns: std::array::from_fn(start), width }
    }

    #[inline(always)]
    fn pixel(&self, position: usize, side: usize) -> Option<usize> {
        let inside = position.checked_sub(self.padding).filter(|inside| inside.is_multiple_of(self.spacing))?;
        Some(inside / self.spacing).filter(|&pixel| pixel < side)
    }

    /// Copies one vector of channels, from `first` on, for each pixel of `tile`. Lanes past the last channel take what
    /// follows it, and their results are never stored.
    #[inline(always)]
    fn pack<S: Simd>(&self, simd: S, tile: &Tile, first: usize, to: &mut [f32]) {
        let ([_, height, width, channels], pitch) = (self.dims, tile.width * S::LANES);
        for row in 0..tile.rows.len() {
            let line = &mut to[row * pitch..][..pitch];
            let Some(y) = self.pixel(tile.rows.start + row, height) else {
                line.fill(0.0);
                continue;
            };
            let from = &self.values[(tile.image * height + y) * width * channels + first..];
            for column in 0..tile.width {
                let vector =
                    if let Some(start) = tile.columns[column] { load(simd, &from[start..]) } else { simd.splat(0.0) };
                store(simd, vector, &mut line[column * S::LANES..][..S::LANES]);
            }
        }
    }
}

/// Some whole lines of one output image.
struct Band<'a> {
    images: Images<'a>,
    taps: &'a [f32],
    bias: &'a [f32],
    window: Window,
    image: usize,
    top: usize,
    width: usize,
    out: &'a mut [f32],
}

impl Kernel for Band<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (Self { images, taps: filters, bias, window, image, top, width, out }, mut scratch) =
            (self, Scratch::take());
        let (packed, channels, taps) = (scratch.floats(ROOM), images.dims[3], window.size.pow(2));
        let height = out.len() / (width * channels);
        for left in (0..width).step_by(TILE_WIDTH) {
            let columns = left..width.min(left + TILE_WIDTH);
            let tile = images.tile(image, [top..top + height, columns.clone()], window);
            for first in (0..channels).step_by(S::LANES) {
                images.pack(simd, &tile, first, packed);
                let (filter, bias) = (&filters[place(first, 0, taps)..], &bias[first..][..S::LANES]);
                for (y, x) in (0..height).flat_map(|y| columns.clone().step_by(RUN).map(move |x| (y, x))) {
                    let corner = &packed[(y * tile.width + x - left) * window.stride * S::LANES..];
                    // SAFETY: the tile has all windows of whole runs, and the taps are padded to whole cache lines.
                    let sums =
                        unsafe { run_sums(simd, corner.as_ptr(), tile.width, filter.as_ptr(), bias.as_ptr(), window) };
                    for (output, &sum) in sums[..RUN.min(columns.end - x)].iter().enumerate() {
                        store(simd, sum, &mut out[(y * width + x + output) * channels..][first..channels]);
                    }
                }
            }
        }
    }
}

/// One run of outputs.
///
/// # Safety
/// `corner` must lead to a run's windows in a tile of `width`, `filter` to a vector for each tap, `bias` to a vector.
#[inline(always)]
unsafe fn run_sums<S: Simd>(
    simd: S,
    corner: *const f32,
    width: usize,
    filter: *const f32,
    bias: *const f32,
    Window { size, stride }: Window,
) -> [S::Vector; RUN] {
    // SAFETY: the caller's promise.
    unsafe {
        let mut sums = [simd.load(bias); RUN];
        for down in 0..size {
            for across in 0..size {
                let weight = simd.load(filter.add((down * size + across) * CACHE_LINE));
                let inputs = corner.add((down * width + across) * S::LANES);
                for (output, sum) in sums.iter_mut().enumerate() {
                    *sum = simd.mul_add(simd.load(inputs.add(output * stride * S::LANES)), weight, *sum);
                }
            }
        }
        sums
    }
}

/// The start of `from`, and zeros past its end.
#[inline(always)]
fn load<S: Simd>(simd: S, from: &[f32]) -> S::Vector {
    if from.len() >= S::LANES {
        // SAFETY: it has a whole vector.
        return unsafe { simd.load(from.as_ptr()) };
    }
    let mut spare = [0.0; CACHE_LINE];
    spare[..from.len()].copy_from_slice(from);
    // SAFETY: no vector is longer than a cache line.
    unsafe { simd.load(spare.as_ptr()) }
}

/// Writes as much of `vector` as `to` has room for.
#[inline(always)]
fn store<S: Simd>(simd: S, vector: S::Vector, to: &mut [f32]) {
    if to.len() >= S::LANES {
        // SAFETY: it has room for a whole vector.
        return unsafe { simd.store(to.as_mut_ptr(), vector) };
    }
    let mut spare = [0.0; CACHE_LINE];
    // SAFETY: no vector is longer than a cache line.
    unsafe { simd.store(spare.as_mut_ptr(), vector) };
    to.copy_from_slice(&spare[..to.len()]);
}

/// The gradient of the filters over some bands of outputs, with each tap in its [`place`].
struct Products<'a> {
    x: Images<'a>,
    gradient: Images<'a>,
    window: Window,
    bands: Range<usize>,
}

impl Kernel for Products<'_> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Vec<f32> {
        let (Self { x, gradient, window, bands }, mut scratch) = (self, Scratch::take());
        let (inputs, slopes) = scratch.floats(2 * ROOM).split_at_mut(ROOM);
        let ([_, height, width, channels], taps) = (gradient.dims, window.size.pow(2));
        let (mut totals, each) =
            (vec![0.0; channels.next_multiple_of(CACHE_LINE) * taps], height.div_ceil(TILE_HEIGHT));
        for (band, left) in bands.flat_map(|band| (0..width).step_by(TILE_WIDTH).map(move |left| (band, left))) {
            let top = band % each * TILE_HEIGHT;
            let outputs = [top..height.min(top + TILE_HEIGHT), left..width.min(left + TILE_WIDTH)];
            let under = x.tile(band / each, outputs.clone(), window);
            let own = gradient.tile(band / each, outputs, Window { size: 1, stride: 1 });
            for first in (0..channels).step_by(S::LANES) {
                x.pack(simd, &under, first, inputs);
                gradient.pack(simd, &own, first, slopes);
                for tap in 0..taps {
                    let inputs = &inputs[(tap / window.size * under.width + tap % window.size) * S::LANES..];
                    let total = totals[place(first, tap, taps)..][..S::LANES].as_mut_ptr();
                    // SAFETY: the first tile has the windows of all pixels of the second, and `total` is a vector.
                    unsafe {
                        let sum = tap_sum(simd, [inputs.as_ptr(), slopes.as_ptr()], [&under, &own], window.stride);
                        simd.store(total, simd.add(simd.load(total), sum));
                    }
                }
            }
        }
        totals
    }
}

/// The sum of each of a tile's `slopes` times the input that one tap gives it.
///
/// # Safety
/// Both must be packed for their tiles, and `inputs` must start at the tap.
#[inline(always)]
unsafe fn tap_sum<S: Simd>(
    simd: S,
    [inputs, slopes]: [*const f32; 2],
    [under, own]: [&Tile; 2],
    stride: usize,
) -> S::Vector {
    let mut sums = [simd.splat(0.0); RUN];
    for y in 0..own.rows.len() {
        for run in 0..own.width / RUN {
            for (output, sum) in sums.iter_mut().enumerate() {
                let x = run * RUN + output;
                // SAFETY: the caller's promise.
                let (input, slope) = unsafe {
                    let input = simd.load(inputs.add((y * under.width + x) * stride * S::LANES));
                    (input, simd.load(slopes.add((y * own.width + x) * S::LANES)))
                };
                *sum = simd.mul_add(input, slope, *sum);
            }
        }
    }
    let mut total = sums[0];
    for &sum in &sums[1..] {
        total = simd.add(total, sum);
    }
    total
}
