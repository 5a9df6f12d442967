//! 3 x 3 convolution by Winograd's F(4 x 4, 3 x 3): a quarter of the multiplications, in all three passes.
//!
//! Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", 2016. Tiles and filters are taken to 36
//! points, where the convolution is 36 matrix products over the channels. Nothing is transformed ahead: each thread
//! transforms what its block needs into its own scratch, so memory does not depend on the shapes.

mod block;
mod images;
mod transform;

use std::ops::Range;

use block::{Block, Pass, Planes};
pub(super) use images::Images;
use images::{Square, TILE};
use rayon::prelude::*;
use transform::{FromFilter, FromInput, FromOutput, ToFilter, ToOutput, Transform};

use super::Window;
use crate::ops::cpu::{
    gemm::{
        part,
        tile::{CACHE_LINE, TILE_COLUMNS, TILE_ROWS, transpose},
    },
    simd::{self, Simd, prefetch},
};

/// Whether it at least halves the multiplications. The number of images plays no part, so that splitting a batch
/// changes no bit of an activation.
pub(super) fn suits(window: Window, [_, height, width, inputs]: [usize; 4], outputs: usize) -> bool {
    window == Window { size: 3, stride: 1 }
        && [inputs, outputs].iter().all(|channels| channels.is_multiple_of(TILE_COLUMNS))
        && 2 * 36 * height.div_ceil(TILE) * width.div_ceil(TILE) <= 9 * height * width
}

/// Which way to go through filters of `[out, 3, 3, in]`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Forward,
    /// From the output's gradient to the input's: the taps reversed, and the channels swapped.
    Backward,
}

/// Memory that threads write to, each in its own block.
#[derive(Clone, Copy)]
struct Shared(*mut f32);

// SAFETY: only `Pass::finish` writes through it, to blocks that do not overlap.
unsafe impl Sync for Shared {}

/// Writes the convolution of `images` over `out`, or adds it.
pub(super) fn convolve(images: &Images, filters: &[f32], direction: Direction, out: &mut [f32], add: bool) {
    let [count, height, width, depth] = images.dims;
    let (tiles, columns) = (images.tiles(), filters.len() / (9 * depth));
    assert_whole_panels([depth, columns]);
    assert_eq!(filters.len(), 9 * depth * columns, "the filters have other channels than the images");
    assert_eq!(out.len(), count * height * width * columns, "the output has the wrong size");
    let pass = Convolution { images, filters, direction, columns, out: Shared(out.as_mut_ptr()), add };

    let (mut down, mut across) = (tiles.div_ceil(Convolution::ROWS), columns.div_ceil(Convolution::COLUMNS));
    while !is_even_work(down * across) {
        // A cut between tiles transforms the filters again, and one between channels the tiles.
        if tiles / down < Convolution::ROWS / 2 && columns / across >= 2 * TILE_COLUMNS {
            across += 1;
        } else if tiles / down >= 2 * TILE_ROWS {
            down += 1;
        } else {
            break;
        }
    }
    (0..down * across).into_par_iter().with_max_len(1).for_each(|task| {
        let (rows, columns) =
            (part(tiles, TILE_ROWS, down, task / across), part(columns, TILE_COLUMNS, across, task % across));
        simd::run(Block { pass: &pass, rows, columns, depth: 0..depth });
    });
}

/// Adds the gradient of the filters to `sum`.
pub(super) fn add_filter_gradient(x: &Images, gradient: &Images, sum: &mut [f32]) {
    let (rows, columns, tiles) = (gradient.dims[3], x.dims[3], x.tiles());
    assert_whole_panels([rows, columns]);
    assert!(x.dims[..3] == gradient.dims[..3] && sum.len() == 9 * rows * columns, "the shapes do not agree");
    let (down, across) = (rows.div_ceil(FilterGradient::ROWS), columns.div_ceil(FilterGradient::COLUMNS));
    let mut deep = 1;
    while !is_even_work(down * across * deep)
        && down * across * deep < 2 * rayon::current_num_threads()
        && tiles / (deep + 1) >= FilterGradient::DEPTH
    {
        deep += 1;
    }
    // The first part of the tiles adds to `sum`, and each other one to a sum of its own.
    let mut others = vec![0.0; (deep - 1) * sum.len()];
    let sums = [sum.as_mut_ptr()].into_iter().chain(others.chunks_mut(sum.len()).map(<[f32]>::as_mut_ptr));
    let passes: Vec<_> = sums.map(|sum| FilterGradient { x, gradient, sum: Shared(sum) }).collect();
    (0..down * across * deep).into_par_iter().with_max_len(1).for_each(|task| {
        simd::run(Block {
            pass: &passes[task / (down * across)],
            rows: part(rows, TILE_COLUMNS, down, task / across % down),
            columns: part(columns, TILE_COLUMNS, across, task % across),
            depth: part(tiles, 1, deep, task / (down * across)),
        });
    });
    for other in others.chunks(sum.len()) {
        sum.iter_mut().zip(other).for_each(|(total, part)| *total += part);
    }
}

/// The kernels load and store whole panels of channels, with no check of their own.
fn assert_whole_panels(channels: [usize; 2]) {
    let is_whole = |count: &usize| *count > 0 && count.is_multiple_of(TILE_COLUMNS);
    assert!(channels.iter().all(is_whole), "Winograd's method needs channels in multiples of {TILE_COLUMNS}");
}

fn is_even_work(tasks: usize) -> bool {
    let threads = rayon::current_num_threads();
    tasks.is_multiple_of(threads) || tasks >= 8 * threads
}

/// Tiles by input channels, times input by output channels.
struct Convolution<'a> {
    images: &'a Images<'a>,
    filters: &'a [f32],
    direction: Direction,
    columns: usize,
    out: Shared,
    add: bool,
}

// SAFETY: each method writes the layout that the trait describes.
unsafe impl Pass for Convolution<'_> {
    const ROWS: usize = 72;
    const COLUMNS: usize = 128;
    const DEPTH: usize = 64;

    #[inline(always)]
    fn left_steps(_: usize) -> [usize; 2] {
        [Self::DEPTH, 1]
    }

    #[inline(always)]
    unsafe fn left<S: Simd>(&self, simd: S, rows: Range<usize>, depth: Range<usize>, to: Planes) {
        // SAFETY: the caller's promise.
        unsafe { self.images.transform::<S, 6, FromInput>(simd, [rows, depth], to, Self::DEPTH) }
    }

    #[inline(always)]
    unsafe fn right<S: Simd>(&self, simd: S, depth: Range<usize>, column: usize, spare: &mut [f32], to: Planes) {
        let (width, channels, forward) = (2 * S::LANES, self.images.dims[3], self.direction == Direction::Forward);
        // Where the first tap of the first row is, and the steps to the next tap and to the next row.
        let (first, tap_step, row_step) = if forward {
            for (tap, spare) in spare.chunks_exact_mut(Self::DEPTH * width).enumerate() {
                let from = &self.filters[(9 * column + tap) * channels + depth.start..];
                transpose(simd, from, 9 * channels, [width, depth.len()], spare, width);
            }
            (spare.as_ptr(), (Self::DEPTH * width) as isize, width)
        } else {
            let last_tap = &self.filters[(9 * depth.start + 8) * self.columns + column..];
            (last_tap.as_ptr(), -(self.columns as isize), 9 * self.columns)
        };
        let next_panel = self.filters.as_ptr().wrapping_add(9 * (column + width) * channels + depth.start);
        for at in (0..depth.len() * width).step_by(S::LANES) {
            let from = first.wrapping_add(at / width * row_step + at % width);
            let (ahead, ahead_step) = match forward {
                true => {
                    (next_panel.wrapping_add(at / Self::DEPTH * 9 * channels + at % Self::DEPTH), channels as isize)
                }
                false => (from.wrapping_add(width), tap_step),
            };
            // SAFETY: the caller's promise; the filters, and their copy in `spare`, have nine taps.
            unsafe {
                FromFilter::square(
                    simd,
                    #[inline(always)]
                    |y, x| {
                        prefetch(ahead.wrapping_offset((3 * y + x) as isize * ahead_step));
                        simd.load(from.wrapping_offset((3 * y + x) as isize * tap_step))
                    },
                    #[inline(always)]
                    |y, x, value| simd.store(to.at(y, x, at), value),
                );
            }
        }
    }

    #[inline(always)]
    unsafe fn finish<S: Simd>(&self, simd: S, rows: Range<usize>, column: usize, from: Planes) {
        let [count, height, width, _] = self.images.dims;
        let (out, add, columns) = (self.out.0, self.add, self.columns);
        for (row, tile) in rows.enumerate() {
            let square = Square::new([count, height, width, columns], tile, 0);
            for lane in [0, S::LANES] {
                // SAFETY: the caller's promise, and `pixel` gives only places in the output.
                unsafe {
                    ToOutput::square(
                        simd,
                        #[inline(always)]
                        |y, x| simd.load(from.at(y, x, row * 2 * S::LANES + lane)),
                        #[inline(always)]
                        |y, x, value| {
                            let Some(pixel) = square.pixel(y, x) else { return };
                            let to = out.add(pixel + column + lane);
                            prefetch(to.wrapping_add(2 * S::LANES));
                            simd.store(to, if add { simd.add(value, simd.load(to)) } else { value });
                        },
                    );
                }
            }
        }
    }
}

/// Output channels by tiles, times tiles by input channels.
struct FilterGradient<'a> {
    x: &'a Images<'a>,
    gradient: &'a Images<'a>,
    sum: Shared,
}

// SAFETY: each method writes the layout that the trait describes.
unsafe impl Pass for FilterGradient<'_> {
    const ROWS: usize = 128;
    const COLUMNS: usize = 64;
    const DEPTH: usize = 48;

    #[inline(always)]
    fn left_steps(rows: usize) -> [usize; 2] {
        [1, rows / CACHE_LINE * CACHE_LINE + CACHE_LINE]
    }

    #[inline(always)]
    unsafe fn left<S: Simd>(&self, simd: S, rows: Range<usize>, depth: Range<usize>, to: Planes) {
        let pitch = Self::left_steps(rows.len())[1];
        // SAFETY: the caller's promise.
        unsafe { self.gradient.transform::<S, 4, FromOutput>(simd, [depth, rows], to, pitch) }
    }

    #[inline(always)]
    unsafe fn right<S: Simd>(&self, simd: S, depth: Range<usize>, column: usize, _: &mut [f32], to: Planes) {
        // SAFETY: the caller's promise.
        unsafe { self.x.transform::<S, 6, FromInput>(simd, [depth, column..column + 2 * S::LANES], to, 2 * S::LANES) }
    }

    #[inline(always)]
    unsafe fn finish<S: Simd>(&self, simd: S, rows: Range<usize>, column: usize, from: Planes) {
        let (sum, channels) = (self.sum.0, self.x.dims[3]);
        for (row, filter) in rows.enumerate() {
            for lane in [0, S::LANES] {
                // SAFETY: the caller's promise; the sum is `[rows, 3, 3, channels]`.
                unsafe {
                    ToFilter::square(
                        simd,
                        #[inline(always)]
                        |y, x| simd.load(from.at(y, x, row * 2 * S::LANES + lane)),
                        #[inline(always)]
                        |y, x, value| {
                            let to = sum.add((9 * filter + 3 * y + x) * channels + column + lane);
                            prefetch(to.wrapping_add(2 * S::LANES));
                            simd.store(to, simd.add(value, simd.load(to)));
                        },
                    );
                }
            }
        }
    }
}
