//! Convolution on the CPU: each of the three passes is a matrix product over patches that are never stored.
//! Most 3 x 3 filters take the shorter way of [`winograd`], which stays in fp32: its transforms would magnify the
//! rounding of 16 bits.

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{
    Window,
    winograd::{self, Direction, Images},
};
use crate::{
    Precision,
    ops::{
        cpu::{
            GRAIN, Host,
            gemm::{self, Operand, Patches, Target},
        },
        norm::Norm,
    },
};

fn multiply(a: Operand, b: Operand, target: Target) {
    gemm::multiply(a, b, target, Precision::current_short());
}

fn patches<'a>(images: &'a [f32], dims: [usize; 4], activation: Option<&Norm>, window: Window) -> Patches<'a> {
    let [_, height, width, _] = window.output(dims, 0);
    let repeated = |tensor| Host::of(tensor).repeat(window.size);
    Patches {
        images,
        dims,
        filter: [window.size; 2],
        stride: window.stride,
        padding: [window.padding() as isize; 2],
        output: [height, width],
        activation: activation.map(|norm| (repeated(&norm.scale), repeated(&norm.shift))),
    }
}

pub(super) fn forward(x: Tensor<4>, activation: Option<&Norm>, filters: Tensor<4>, window: Window) -> Tensor<4> {
    let (dims, channels) = (x.dims(), filters.dims()[0]);
    let (x, filters) = (Host::new(x), Host::new(filters));
    let mut out = Host::unwritten(window.output(dims, channels));
    if winograd::suits(window, dims, channels) {
        winograd::convolve(&Images::new(&x, dims, activation), &filters, Direction::Forward, &mut out, false);
    } else {
        multiply(
            Operand::patches(&patches(&x, dims, activation, window)),
            Operand::matrix(&filters, [channels, filters.len() / channels]).t(),
            Target::rows(&mut out, channels),
        );
    }
    out.into_tensor()
}

pub(super) fn filter_gradient(
    x: Tensor<4>,
    activation: Option<&Norm>,
    gradient: Tensor<4>,
    window: Window,
    onto: Tensor<4>,
) -> Tensor<4> {
    let (dims, gradient_dims @ [.., channels]) = (x.dims(), gradient.dims());
    let (x, gradient, mut sum) = (Host::new(x), Host::new(gradient), Host::new(onto));
    if winograd::suits(window, dims, channels) {
        let (x, gradient) = (Images::new(&x, dims, activation), Images::new(&gradient, gradient_dims, None));
        winograd::add_filter_gradient(&x, &gradient, &mut sum);
    } else {
        multiply(
            Operand::matrix(&gradient, [gradient.len() / channels, channels]).t(),
            Operand::patches(&patches(&x, dims, activation, window)),
            Target::rows(&mut sum, window.size * window.size * dims[3]).adding(true),
        );
    }
    sum.into_tensor()
}

/// Input pixels that agree modulo the stride are reached by the same taps of the filter. For each such phase the
/// gradient is a stride-1 convolution with those taps reversed, so no work goes into multiplying by zeros.
pub(super) fn input_gradient(
    gradient: Tensor<4>,
    filters: Tensor<4>,
    window: Window,
    dims: [usize; 4],
    onto: Option<Tensor<4>>,
) -> Tensor<4> {
    let (Window { size, stride }, [_, height, width, channels]) = (window, dims);
    let (gradient_dims, gradient, filters) = (gradient.dims(), Host::new(gradient), Host::new(filters));
    let add = onto.is_some();
    let mut out = onto.map_or_else(|| Host::unwritten(dims), Host::new);
    if winograd::suits(window, dims, gradient_dims[3]) {
        winograd::convolve(&Images::new(&gradient, gradient_dims, None), &filters, Direction::Backward, &mut out, add);
        return out.into_tensor();
    }
    if !add && size < stride {
        out.par_chunks_mut(GRAIN).for_each(|unreached| unreached.fill(0.0));
    }
    let phases = |side: usize| (0..stride.min(side)).filter_map(move |offset| Phase::new(window, side, offset));
    for (y, x) in phases(height).flat_map(|y| phases(width).map(move |x| (y.clone(), x))) {
        let patches = Patches {
            images: &gradient,
            dims: gradient_dims,
            filter: [y.taps.len(), x.taps.len()],
            stride: 1,
            padding: [y.padding, x.padding],
            output: [y.pixels, x.pixels],
            activation: None,
        };
        let taps = y.taps.iter().flat_map(|row| x.taps.iter().map(move |column| (row * size + column) * channels));
        let strides = [height * width, stride * width, stride].map(|pixels| pixels * channels);
        multiply(
            Operand::patches(&patches),
            Operand::stack(&filters, &taps.collect::<Vec<_>>(), [gradient_dims[3], channels], size * size * channels),
            Target::grid(&mut out[(y.offset * width + x.offset) * channels..], patches.output, strides).adding(add),
        );
    }
    out.into_tensor()
}

/// Along one axis, the input pixels `offset`, `offset + stride` and so on.
#[derive(Clone)]
struct Phase {
    offset: usize,
    pixels: usize,
    /// The taps that reach them, in the order of the outputs that they come from.
    taps: Vec<usize>,
    padding: isize,
}

impl Phase {
    fn new(window: Window, side: usize, offset: usize) -> Option<Self> {
        // Tap t joins input `offset + i * stride` to output `i + (offset + padding - t) / stride`.
        let reach = offset + window.padding();
        let taps: Vec<usize> = (reach % window.stride..window.size).step_by(window.stride).rev().collect();
        let padding = (*taps.first()? as isize - reach as isize) / window.stride as isize;
        Some(Self { offset, pixels: (side - offset).div_ceil(window.stride), taps, padding })
    }
}
