//! Depthwise convolution of channels-last images: each channel has a filter of its own, and no channels mix.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;

use burn::tensor::{Tensor, TensorData};

use super::{Node, conv::Window, kernel, linear::add_column_sums, pointwise::as_rows, upload};
use crate::{Init, Param, Params, Pass};

/// The filter's size is odd, and more than its stride.
#[derive(Clone, Debug)]
pub(crate) struct Depthwise {
    /// `[channels, size, size, 1]`.
    pub(crate) filters: Param,
    pub(crate) bias: Option<Param>,
    pub(crate) window: Window,
}

impl Depthwise {
    /// Declares `{name}.weight`.
    pub(crate) fn new(params: &mut Params, name: &str, channels: usize, window: Window, init: Init) -> Self {
        let filters = params.filters(format!("{name}.weight"), [channels, window.size, window.size, 1], init);
        Self { filters, bias: None, window }
    }

    /// The backward pass keeps `x`.
    pub(crate) fn forward(&self, x: Tensor<4>, pass: Pass) -> Tensor<4> {
        let mut node = Node::new(pass);
        let (x, Self { filters, bias, window }) = (node.input(x), self.clone());
        let (dims, kept) = (x.dims(), node.keep(&x));
        let output = forward(x, filters.value(), bias.as_ref().map(Param::value), window);
        node.output(output, move |gradient| {
            filters.accumulate(|sum| filter_gradient(kept.restore(), gradient.clone(), window, sum));
            bias.iter().for_each(|bias| bias.accumulate(|sum| add_column_sums(as_rows(gradient.clone()), sum)));
            input_gradient(gradient, filters.value(), window, dims).into()
        })
    }
}

/// The mean of each 2 x 2 pixels. Along an odd side, the last one stands alone.
pub(crate) fn halve(x: Tensor<4>, pass: Pass) -> Tensor<4> {
    const WINDOW: Window = Window { size: 3, stride: 2 };
    const TAPS: [f32; 9] = [0.0, 0.0, 0.0, 0.0, 0.25, 0.25, 0.0, 0.25, 0.25];
    let mut node = Node::new(pass);
    let x = node.input(x);
    let (dims @ [_, height, width, channels], device) = (x.dims(), x.device());
    let filters = upload::<1>(TensorData::new(TAPS.repeat(channels), [channels * TAPS.len()]), &device);
    let means = forward(x, filters.clone(), None, WINDOW);
    let means = node.output(means, move |gradient| input_gradient(gradient, filters, WINDOW, dims).into());
    [(1, height), (2, width)].into_iter().filter(|(_, side)| side % 2 == 1).fold(means, |means, (axis, side)| {
        let mut shape = [1; 4];
        shape[axis] = side / 2 + 1;
        means * upload(TensorData::new([vec![1.0f32; side / 2], vec![2.0]].concat(), shape), &device)
    })
}

/// `filters` are flat here.
fn forward(x: Tensor<4>, filters: Tensor<1>, bias: Option<Tensor<1>>, window: Window) -> Tensor<4> {
    kernel!(x, forward(x, filters, bias, window))
}

/// The gradient of an input of `dims`.
fn input_gradient(gradient: Tensor<4>, filters: Tensor<1>, window: Window, dims: [usize; 4]) -> Tensor<4> {
    kernel!(gradient, input_gradient(gradient, filters, window, dims))
}

/// The gradient of the filters, added to `onto`.
fn filter_gradient(x: Tensor<4>, gradient: Tensor<4>, window: Window, onto: Tensor<1>) -> Tensor<1> {
    kernel!(x, filter_gradient(x, gradient, window, onto))
}

/// Into how many parts a GPU cuts `pixels` for the gradient of `taps` numbers: enough to fill it, and to keep each
/// unit's loop short.
fn parts_on_gpu(pixels: usize, taps: usize) -> usize {
    pixels.div_ceil(64).min((1 << 19) / taps).max(pixels.div_ceil(1 << 14))
}

mod shapes {
    use super::{Tensor, Window, cpu::MOST_PARTS, parts_on_gpu};
    use crate::{
        Kernels,
        trace::{self, Call},
    };

    pub(super) fn forward(x: Tensor<4>, filters: Tensor<1>, _: Option<Tensor<1>>, window: Window) -> Tensor<4> {
        let (dims, [taps]) = (window.output(x.dims(), x.dims()[3]), filters.dims());
        Call::reading(&x)
            .and(&filters)
            .scratch(2 * taps)
            .multiplies(dims[..3].iter().product::<usize>() * taps)
            .makes(dims)
    }

    pub(super) fn input_gradient(gradient: Tensor<4>, filters: Tensor<1>, _: Window, dims: [usize; 4]) -> Tensor<4> {
        Call::reading(&gradient).and(&filters).scratch(2 * filters.dims()[0]).makes(dims)
    }

    pub(super) fn filter_gradient(x: Tensor<4>, gradient: Tensor<4>, _: Window, onto: Tensor<1>) -> Tensor<1> {
        let ([count, height, width, _], [taps]) = (gradient.dims(), onto.dims());
        let parts = match trace::kernels() {
            Kernels::Cpu => MOST_PARTS.min(count * height) + 1,
            Kernels::Gpu => parts_on_gpu(count * height * width, taps) + 1,
        };
        Call::reading(&x).and(&gradient).scratch(parts * taps).overwrites(onto)
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, module::conv2d, ops::ConvOptions};
    use proptest::prelude::*;

    use super::*;
    use crate::ops::{
        conv::reference::{channels_first, channels_last},
        testing::{assert_close, cases, on_each_device, random},
    };

    fn check(dims @ [.., channels]: [usize; 4], window: Window, device: &Device) {
        let inputs = |device: &Device| {
            let [filters, bias] = [channels * window.size.pow(2), channels].map(|count| random(1, [count], device));
            (random(2, dims, device), filters, bias, random(3, window.output(dims, channels), device))
        };
        let cpu = Device::flex();
        let (x, filters, bias, upstream) = inputs(&cpu);
        let (x, leaf) = (x.autodiff().require_grad(), filters.clone().autodiff().require_grad());
        let options = ConvOptions::new([window.stride; 2], [window.padding(); 2], [1; 2], channels);
        let shaped = leaf.clone().reshape([channels, 1, window.size, window.size]);
        let y = channels_last(conv2d(channels_first(x.clone()), shaped, None, options)) + bias.unsqueeze();
        let gradients = (y.clone() * upstream).sum().backward();
        let (of_x, of_filters) = (x.grad(&gradients).unwrap(), leaf.grad(&gradients).unwrap() + filters);

        let (x, filters, bias, upstream) = inputs(device);
        assert_close(forward(x.clone(), filters.clone(), Some(bias), window), y.inner(), 1e-5);
        assert_close(input_gradient(upstream.clone(), filters.clone(), window, dims), of_x, 1e-5);
        assert_close(filter_gradient(x, upstream, window, filters), of_filters, 1e-5);
    }

    on_each_device!(the_shapes_of_the_backbones_match_the_reference);

    fn the_shapes_of_the_backbones_match_the_reference(device: &Device) {
        check([2, 17, 31, 24], Window { size: 7, stride: 1 }, device);
        check([3, 8, 9, 40], Window { size: 5, stride: 2 }, device);
    }

    proptest! {
        #![proptest_config(cases(24))]

        #[test]
        fn any_shape_matches_the_reference(
            dims in [1usize..4, 1usize..36, 1usize..66, 1usize..36],
            (half, stride) in (1usize..4, 1usize..3),
        ) {
            check(dims, Window { size: 2 * half + 1, stride }, &Device::flex());
        }
    }
}
