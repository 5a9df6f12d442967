//! The top-down step of a feature pyramid: add a coarse map, each pixel doubled both ways, to a fine one.

mod cpu;

use burn::tensor::Tensor;

use super::{Node, dispatch};
use crate::{Bundle, Pass};

// Burn's own ops serve on a GPU, where broadcasting and reducing are fast.
#[cfg(feature = "gpu")]
use reference as gpu;

/// Both are `[count, height, width, channels]`; the sides of `coarse` are half those of `fine`, rounded up.
pub(crate) fn add_doubled(fine: Tensor<4>, coarse: Tensor<4>) -> Tensor<4> {
    let mut node = Node::new(Pass::Evaluate);
    let (fine, coarse) = (node.input(fine), node.input(coarse));
    node.output(dispatch!(fine, forward(fine, coarse)), |gradient| {
        Bundle::from(gradient.clone()).with(dispatch!(gradient, coarse_gradient(gradient)))
    })
}

mod shapes {
    use super::{Tensor, reference};
    use crate::{
        Kernels,
        trace::{self, Call},
    };

    pub(super) fn forward(fine: Tensor<4>, coarse: Tensor<4>) -> Tensor<4> {
        match trace::kernels() {
            Kernels::Cpu => Call::reading(&coarse).overwrites(fine),
            Kernels::Gpu => reference::forward(fine, coarse),
        }
    }

    pub(super) fn coarse_gradient(gradient: Tensor<4>) -> Tensor<4> {
        let [count, height, width, channels] = gradient.dims();
        match trace::kernels() {
            Kernels::Cpu => Call::reading(&gradient).makes([count, height.div_ceil(2), width.div_ceil(2), channels]),
            Kernels::Gpu => reference::coarse_gradient(gradient),
        }
    }
}

mod reference {
    use burn::tensor::s;

    use super::Tensor;

    pub(super) fn forward(fine: Tensor<4>, coarse: Tensor<4>) -> Tensor<4> {
        let ([count, rows, columns, channels], [_, height, width, _]) = (coarse.dims(), fine.dims());
        let doubled =
            coarse.reshape([count * rows, 1, columns, 1, channels]).expand([count * rows, 2, columns, 2, channels]);
        fine + doubled.reshape([count, 2 * rows, 2 * columns, channels]).slice(s![.., ..height, ..width, ..])
    }

    pub(super) fn coarse_gradient(gradient: Tensor<4>) -> Tensor<4> {
        let [count, height, width, channels] = gradient.dims();
        let (rows, columns) = (height.div_ceil(2), width.div_ceil(2));
        let even = Tensor::zeros([count, 2 * rows, 2 * columns, channels], &gradient.device());
        let even = even.slice_assign(s![.., ..height, ..width, ..], gradient);
        even.reshape([count * rows, 2, columns, 2, channels])
            .sum_dim(1)
            .sum_dim(3)
            .reshape([count, rows, columns, channels])
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;
    use crate::ops::testing::{assert_close, assert_finite_differences, random};

    #[test]
    fn odd_and_even_sizes_match_the_reference_and_finite_differences() {
        for dims @ [count, height, width, channels] in [[2, 4, 6, 5], [3, 5, 3, 4], [1, 1, 1, 3usize]] {
            let fine = random(1, dims, &Device::flex());
            let coarse = random(2, [count, height.div_ceil(2), width.div_ceil(2), channels], &Device::flex());
            assert_close(
                cpu::forward(fine.clone(), coarse.clone()),
                reference::forward(fine.clone(), coarse.clone()),
                0.0,
            );
            assert_close(cpu::coarse_gradient(fine.clone()), reference::coarse_gradient(fine.clone()), 1e-6);
            assert_finite_differences(Bundle::from(fine).with(coarse), 0.1, |x| add_doubled(x.get(0), x.get(1)));
        }
    }
}
