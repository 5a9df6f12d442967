//! Pooling of channels-last maps: the maximum of a ResNet's stem, fused with the norm and the ReLU before it, and the
//! global average.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;

use burn::tensor::Tensor;

use super::{Node, conv::Window, dispatch, maps::Maps, norm::Norm};
use crate::Pass;

pub(crate) const WINDOW: Window = Window { size: 3, stride: 2 };

/// The maximum over each [`WINDOW`] of `x`, which has a norm and a ReLU pending.
pub(crate) fn maximum(x: Maps, pass: Pass) -> Tensor<4> {
    let mut node = Node::new(pass);
    let (Maps { values: z, norm, .. }, kept) = x.kept_by(&mut node);
    let norm = norm.filter(|norm| norm.rectifies).expect("max pooling reads a norm through a ReLU");
    node.output(max_pool(z, &norm), move |gradient| max_pool_gradient(kept.restore(), &norm, gradient).into())
}

/// `[count, height, width, channels]` to `[count, channels]`. The gradient stays a view until the op before reads it,
/// where Burn's own would be built from a tensor of ones.
pub(crate) fn average(x: Tensor<4>, pass: Pass) -> Tensor<2> {
    let mut node = Node::new(pass);
    let x = node.input(x);
    let dims @ [count, height, width, channels] = x.dims();
    let mean = x.reshape([count, height * width, channels]).mean_dim(1).reshape([count, channels]);
    let gradient = move |gradient: Tensor<2>| (gradient / (height * width) as f32).reshape([count, 1, 1, channels]);
    node.output(mean, move |upstream| gradient(upstream).expand(dims).into())
}

/// The maximum of `relu(norm(z))` over each [`WINDOW`].
pub(crate) fn max_pool(z: Tensor<4>, norm: &Norm) -> Tensor<4> {
    dispatch!(z, max_pool(z, norm))
}

/// The gradient of `relu(norm(z))`. It finds the maxima again, so no indices are kept; of equal ones the first wins.
pub(crate) fn max_pool_gradient(z: Tensor<4>, norm: &Norm, gradient: Tensor<4>) -> Tensor<4> {
    dispatch!(z, max_pool_gradient(z, norm, gradient))
}

mod shapes {
    use super::{Norm, Tensor, WINDOW};
    use crate::trace::Call;

    pub(super) fn max_pool(z: Tensor<4>, _: &Norm) -> Tensor<4> {
        Call::reading(&z).makes(WINDOW.output(z.dims(), z.dims()[3]))
    }

    pub(super) fn max_pool_gradient(z: Tensor<4>, _: &Norm, gradient: Tensor<4>) -> Tensor<4> {
        Call::reading(&z).and(&gradient).makes(z.dims())
    }
}

mod reference {
    use burn::tensor::{module, ops::MaxPoolOptions};

    use super::{Norm, Tensor};
    use crate::ops::{
        conv::reference::{channels_first, channels_last},
        norm::reference::activate,
    };

    fn options() -> MaxPoolOptions<2> {
        MaxPoolOptions::new([3; 2]).with_stride([2; 2]).with_padding([1; 2])
    }

    pub(super) fn max_pool(z: Tensor<4>, norm: &Norm) -> Tensor<4> {
        channels_last(module::max_pool2d(channels_first(activate(z, norm)), options()))
    }

    pub(super) fn max_pool_gradient(z: Tensor<4>, norm: &Norm, gradient: Tensor<4>) -> Tensor<4> {
        let (x, gradient) = (channels_first(activate(z, norm)), channels_first(gradient));
        let (_, indices) = module::max_pool2d_with_indices(x.clone(), options());
        channels_last(module::max_pool2d_with_indices_backward(
            x, [3; 2], [2; 2], [1; 2], [1; 2], false, gradient, indices,
        ))
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;
    use crate::ops::testing::{assert_close, on_each_device, random};

    on_each_device!(odd_and_even_sizes_match_the_reference);

    fn odd_and_even_sizes_match_the_reference(device: &Device) {
        for dims in [[2, 9, 12, 64], [3, 1, 2, 5], [1, 16, 7, 19]] {
            let (z, norm) = (random(1, dims, device), &Norm::random(2, dims[3], device));
            let gradient = random(3, WINDOW.output(dims, dims[3]), device);
            assert_close(max_pool(z.clone(), norm), reference::max_pool(z.clone(), norm), 1e-6);
            let expected = reference::max_pool_gradient(z.clone(), norm, gradient.clone());
            assert_close(max_pool_gradient(z, norm, gradient), expected, 1e-6);
        }
    }
}
