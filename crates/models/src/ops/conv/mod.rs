//! Convolution of channels-last images, `[count, height, width, channels]`, with filters `[out, height, width, in]`.
//!
//! The input may come with the [`Norm`] of the layer before. It is then read through that norm and a ReLU, so the
//! activation between two convolutions never has to exist.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;
mod grouped;
mod winograd;

use burn::tensor::Tensor;

use super::{Node, dispatch, maps::Maps, norm::Norm};
use crate::{Bundle, Init, Param, Params, Pass};

/// A square filter that is padded by half its size, unless it cuts the input into patches that do not overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub(crate) size: usize,
    pub(crate) stride: usize,
}

impl Window {
    pub(crate) fn padding(self) -> usize {
        if self.size == self.stride { 0 } else { self.size / 2 }
    }

    /// The output's dimensions for an input of `dims`.
    pub(crate) fn output(self, [count, height, width, _]: [usize; 4], channels: usize) -> [usize; 4] {
        let side = |input: usize| (input + 2 * self.padding() - self.size) / self.stride + 1;
        [count, side(height), side(width), channels]
    }
}

/// A convolution with no bias. Its backward pass keeps its input and nothing else.
#[derive(Clone, Debug)]
pub(crate) struct Conv {
    pub(crate) filters: Param,
    pub(crate) window: Window,
    /// The channels are cut into this many groups, which do not mix. It has as many inputs as outputs then.
    pub(crate) groups: usize,
}

impl Conv {
    /// Declares `{name}.weight`.
    pub(crate) fn new(
        params: &mut Params,
        name: &str,
        [inputs, outputs]: [usize; 2],
        window: Window,
        init: Init,
    ) -> Self {
        Self::grouped(params, name, [inputs, outputs], (window, 1), init)
    }

    pub(crate) fn grouped(
        params: &mut Params,
        name: &str,
        [inputs, outputs]: [usize; 2],
        (window, groups): (Window, usize),
        init: Init,
    ) -> Self {
        let shape = [outputs, window.size, window.size, inputs / groups];
        Self { filters: params.filters(format!("{name}.weight"), shape, init), window, groups }
    }

    pub(crate) fn forward(&self, x: impl Into<Maps>, pass: Pass) -> Tensor<4> {
        if self.groups > 1 {
            return grouped::forward(self, x.into(), pass);
        }
        let mut node = Node::new(pass);
        let (output, _, backward) = self.start(&mut node, x.into());
        node.output(output, move |gradient| backward(gradient, None))
    }

    /// As [`Conv::forward`], at a fork: it also returns `x`, for the other ops that read it.
    pub(crate) fn branch(&self, x: Maps, pass: Pass) -> (Tensor<4>, Maps) {
        let mut node = Node::new(pass);
        let (output, x, backward) = self.start(&mut node, x);
        let (output, values) = node.output_beside(output, x.values, backward);
        (output, Maps { values, ..x })
    }

    /// The output, the plain input, and the backward pass, which adds the input's gradient to its second argument.
    fn start(
        &self,
        node: &mut Node,
        x: Maps,
    ) -> (Tensor<4>, Maps, impl FnOnce(Tensor<4>, Option<Tensor<4>>) -> Bundle + Send + use<>) {
        assert!(x.norm.as_ref().is_none_or(|norm| norm.rectifies), "a convolution reads a norm through a ReLU");
        let (x, kept) = x.kept_by(node);
        let output = forward(x.values.clone(), x.norm.as_ref(), self.filters.value(), self.window);
        let (Self { filters, window, .. }, is_tracked) = (self.clone(), node.has_tracked_input());
        let (dims, norm) = (x.values.dims(), x.norm.clone());
        let backward = move |gradient: Tensor<4>, onto| {
            filters.accumulate(|sum| filter_gradient(kept.restore(), norm.as_ref(), gradient.clone(), window, sum));
            is_tracked.then(|| input_gradient(gradient, filters.value(), window, dims, onto)).into_iter().collect()
        };
        (output, x, backward)
    }
}

pub(crate) fn forward(x: Tensor<4>, activation: Option<&Norm>, filters: Tensor<4>, window: Window) -> Tensor<4> {
    dispatch!(x, forward(x, activation, filters, window))
}

/// The gradient of the (activated) input, which has `dims`, added to `onto`.
pub(crate) fn input_gradient(
    gradient: Tensor<4>,
    filters: Tensor<4>,
    window: Window,
    dims: [usize; 4],
    onto: Option<Tensor<4>>,
) -> Tensor<4> {
    dispatch!(gradient, input_gradient(gradient, filters, window, dims, onto))
}

/// The gradient of the filters, added to `onto`.
pub(crate) fn filter_gradient(
    x: Tensor<4>,
    activation: Option<&Norm>,
    gradient: Tensor<4>,
    window: Window,
    onto: Tensor<4>,
) -> Tensor<4> {
    dispatch!(x, filter_gradient(x, activation, gradient, window, onto))
}

/// Patches never exist on the CPU, and on a GPU they are in its workspace.
mod shapes {
    use super::{Norm, Tensor, Window};
    use crate::trace::Call;

    pub(super) fn forward(x: Tensor<4>, _: Option<&Norm>, filters: Tensor<4>, window: Window) -> Tensor<4> {
        let dims @ [count, height, width, _] = window.output(x.dims(), filters.dims()[0]);
        Call::reading(&x).and(&filters).multiplies(count * height * width * filters.shape().num_elements()).makes(dims)
    }

    pub(super) fn input_gradient(
        gradient: Tensor<4>,
        filters: Tensor<4>,
        _: Window,
        dims: [usize; 4],
        onto: Option<Tensor<4>>,
    ) -> Tensor<4> {
        let call = Call::reading(&gradient).and(&filters);
        match onto {
            Some(onto) => call.overwrites(onto),
            None => call.makes(dims),
        }
    }

    pub(super) fn filter_gradient(
        x: Tensor<4>,
        _: Option<&Norm>,
        gradient: Tensor<4>,
        _: Window,
        onto: Tensor<4>,
    ) -> Tensor<4> {
        Call::reading(&x).and(&gradient).overwrites(onto)
    }
}

pub(crate) mod reference {
    use burn::tensor::{
        module,
        ops::{ConvOptions, ConvTransposeOptions},
    };

    use super::{Norm, Tensor, Window};

    pub(crate) fn channels_first(x: Tensor<4>) -> Tensor<4> {
        x.permute([0, 3, 1, 2])
    }

    pub(crate) fn channels_last(x: Tensor<4>) -> Tensor<4> {
        x.permute([0, 2, 3, 1])
    }

    fn options(window: Window) -> ConvOptions<2> {
        ConvOptions::new([window.stride; 2], [window.padding(); 2], [1; 2], 1)
    }

    fn input(x: Tensor<4>, activation: Option<&Norm>) -> Tensor<4> {
        channels_first(if let Some(norm) = activation { crate::ops::norm::reference::activate(x, norm) } else { x })
    }

    pub(crate) fn forward(x: Tensor<4>, activation: Option<&Norm>, filters: Tensor<4>, window: Window) -> Tensor<4> {
        channels_last(module::conv2d(input(x, activation), channels_first(filters), None, options(window)))
    }

    pub(super) fn input_gradient(
        gradient: Tensor<4>,
        filters: Tensor<4>,
        window: Window,
        dims: [usize; 4],
        onto: Option<Tensor<4>>,
    ) -> Tensor<4> {
        let unreached = [dims[1], dims[2]].map(|side| (side + 2 * window.padding() - window.size) % window.stride);
        let options = ConvTransposeOptions::new([window.stride; 2], [window.padding(); 2], unreached, [1; 2], 1);
        let x =
            channels_last(module::conv_transpose2d(channels_first(gradient), channels_first(filters), None, options));
        onto.into_iter().fold(x, Tensor::add)
    }

    pub(super) fn filter_gradient(
        x: Tensor<4>,
        activation: Option<&Norm>,
        gradient: Tensor<4>,
        window: Window,
        onto: Tensor<4>,
    ) -> Tensor<4> {
        let (like, gradient) = (channels_first(onto.clone()), channels_first(gradient));
        onto + channels_last(module::conv2d_weight_backward(input(x, activation), like, gradient, options(window)))
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;
    use proptest::prelude::*;

    use super::*;
    use crate::ops::testing::{assert_close, cases, on_each_device, random};

    fn check(dims: [usize; 4], channels: usize, window: Window, fused: bool, device: &Device) {
        let x = random(1, dims, device);
        let filters = random(2, [channels, window.size, window.size, dims[3]], device);
        let gradient = random(3, window.output(dims, channels), device);
        let norm = fused.then(|| Norm::random(4, dims[3], device));
        let (norm, onto) = (norm.as_ref(), fused.then(|| random(5, dims, device)));

        let expected = reference::forward(x.clone(), norm, filters.clone(), window);
        assert_close(forward(x.clone(), norm, filters.clone(), window), expected, 1e-5);
        let expected = reference::input_gradient(gradient.clone(), filters.clone(), window, dims, onto.clone());
        assert_close(input_gradient(gradient.clone(), filters.clone(), window, dims, onto), expected, 1e-5);
        let expected = reference::filter_gradient(x.clone(), norm, gradient.clone(), window, filters.clone());
        assert_close(filter_gradient(x, norm, gradient, window, filters), expected, 1e-5);
    }

    on_each_device!(the_shapes_of_a_resnet_match_the_reference);

    fn the_shapes_of_a_resnet_match_the_reference(device: &Device) {
        check([3, 21, 18, 3], 64, Window { size: 7, stride: 2 }, false, device);
        check([2, 7, 8, 64], 64, Window { size: 3, stride: 1 }, true, device);
        check([2, 7, 8, 64], 128, Window { size: 1, stride: 2 }, true, device);
        check([2, 9, 11, 5], 12, Window { size: 4, stride: 4 }, false, device);
    }

    proptest! {
        #![proptest_config(cases(100))]

        #[test]
        fn any_shape_matches_the_reference(
            dims in [1usize..4, 1usize..14, 1usize..14, 1usize..80],
            channels in 1usize..80,
            (half, stride) in (0usize..4, 1usize..4),
            fused: bool,
        ) {
            let window = Window { size: 2 * half + 1, stride };
            prop_assume!(dims[1].min(dims[2]) + 2 * window.padding() >= window.size);
            check(dims, channels, window, fused, &Device::flex());
        }
    }

    proptest! {
        #![proptest_config(cases(12))]

        #[test]
        fn winograd_matches_the_reference_on_any_shape_and_threads(
            [count, height, width] in [1usize..7, 6usize..20, 6usize..20],
            [inputs, outputs] in [1usize..6, 1usize..6].prop_map(|sizes| sizes.map(|size| 32 * size)),
            (threads, fused) in (1usize..6, any::<bool>()),
        ) {
            let (dims, window) = ([count, height, width, inputs], Window { size: 3, stride: 1 });
            prop_assume!(winograd::suits(window, dims, outputs));
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| check(dims, outputs, window, fused, &Device::flex()));
        }
    }
}
