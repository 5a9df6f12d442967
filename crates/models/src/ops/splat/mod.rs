//! Gaussians summed on a grid of voxels.
//!
//! With `u = whitening · (voxel - mean)`, a Gaussian adds `exp(-|u|² / 2)` times its values to each voxel whose
//! Mahalanobis distance `|u|` is at most the cut-off. No distance outlives the voxel that it is taken for: the backward
//! pass takes them again.
//!
//! Nor is there a list of pairs. The grid is cut into strips along x and along y, and each strip has one bit for each
//! Gaussian, set if its box meets the strip. The Gaussians that reach a chunk are the AND of its two strips. So memory
//! is the same for any scales, and a voxel's sum is in the order of the Gaussians for any chunk size.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;
mod reach;

use burn::tensor::Tensor;

use super::{Node, dispatch};
use crate::{Bundle, Pass};

/// Boxes are widened by this factor, so that rounding cannot leave out a voxel that is just within the cut-off.
const BOX_SLACK: f32 = 1.001;

/// The grid, and how it is visited.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Field {
    /// The lowest corner.
    pub(crate) min: [f32; 3],
    /// The side of a voxel.
    pub(crate) voxel: f32,
    pub(crate) shape: [usize; 3],
    /// In standard deviations.
    pub(crate) cut_off: f32,
    /// The width of a strip, in voxels.
    pub(crate) chunk: usize,
}

impl Field {
    #[inline(always)]
    fn centre(&self, axis: usize, index: usize) -> f32 {
        self.min[axis] + (index as f32 + 0.5) * self.voxel
    }

    fn strips(&self, axis: usize) -> usize {
        self.shape[axis].div_ceil(self.chunk)
    }
}

/// One row for each Gaussian; also the shape of their gradient.
#[derive(Clone, Debug)]
pub(crate) struct Splats {
    /// `[gaussians, 3]`.
    pub(crate) means: Tensor<2>,
    /// `[gaussians, 9]`: the three principal axes, each divided by its scale. They must be orthogonal.
    pub(crate) whitening: Tensor<2>,
    /// `[gaussians, channels]`.
    pub(crate) values: Tensor<2>,
}

/// `[x, y, channels, z]`, which keeps all that a column of voxels holds together. The backward pass keeps the inputs and nothing else.
pub(crate) fn splat(field: Field, splats: Splats) -> Tensor<4> {
    let mut node = Node::new(Pass::Evaluate);
    let [means, whitening, values] = [splats.means, splats.whitening, splats.values].map(|input| node.input(input));
    let splats = Splats { means, whitening, values };
    node.output(dispatch!(splats.means, forward(&field, &splats)), move |gradient| {
        let Splats { means, whitening, values } = dispatch!(gradient, backward(&field, &splats, gradient));
        Bundle::from(means).with(whitening).with(values)
    })
}

mod shapes {
    use super::{Field, Splats, Tensor};
    use crate::trace::Call;

    /// The columns of voxels that a Gaussian of the usual size reaches.
    const COLUMNS: usize = 40;
    /// A bound on the floats of a Gaussian's box, its other forms, and on a GPU the sums that its gradient is made of.
    const EACH: usize = 64;

    /// Besides one chunk for each thread, a pass takes the strips' bits and a few numbers for each Gaussian.
    fn reading(field: &Field, splats: &Splats) -> Call {
        let [count, channels] = splats.values.dims();
        let strips = (field.strips(0) + field.strips(1)) * count.next_multiple_of(64) / 32;
        let call = Call::reading(&splats.means).and(&splats.whitening).and(&splats.values);
        call.scratch(strips + count * (EACH + channels))
    }

    pub(super) fn forward(field: &Field, splats: &Splats) -> Tensor<4> {
        let ([count, channels], [x, y, z]) = (splats.values.dims(), field.shape);
        reading(field, splats).multiplies(count * COLUMNS * z * channels).makes([x, y, channels, z])
    }

    pub(super) fn backward(field: &Field, splats: &Splats, gradient: Tensor<4>) -> Splats {
        let like = |input: &Tensor<2>| reading(field, splats).and(&gradient).makes(input.dims());
        Splats { means: like(&splats.means), whitening: like(&splats.whitening), values: like(&splats.values) }
    }
}

/// Dense: it holds every distance.
mod reference {
    use burn::tensor::TensorData;

    use super::{Field, Splats, Tensor};

    /// `voxel - mean` and `u`, both `[gaussians, 3, voxels]`, and the weights, `[gaussians, voxels]`.
    fn pairs(field: &Field, splats: &Splats) -> (Tensor<3>, Tensor<3>, Tensor<2>) {
        let ([count, _], [_, rows, layers], voxels) = (splats.means.dims(), field.shape, field.shape.iter().product());
        let cell = |voxel: usize| [voxel / (rows * layers), voxel / layers % rows, voxel % layers];
        let centres = (0..3).flat_map(|axis| (0..voxels).map(move |voxel| field.centre(axis, cell(voxel)[axis])));
        let centres =
            Tensor::<3>::from_data(TensorData::new(centres.collect(), [1, 3, voxels]), &splats.means.device());
        let offsets = centres - splats.means.clone().reshape([count, 3, 1]);
        let u = splats.whitening.clone().reshape([count, 3, 3]).matmul(offsets.clone());
        let squared = u.clone().square().sum_dim(1).reshape([count, voxels]);
        let beyond = squared.clone().greater_elem(field.cut_off.powi(2));
        (offsets, u, (squared * -0.5).exp().mask_fill(beyond, 0.0))
    }

    pub(super) fn forward(field: &Field, splats: &Splats) -> Tensor<4> {
        let [x, y, z] = field.shape;
        let sums = splats.values.clone().transpose().matmul(pairs(field, splats).2);
        sums.reshape([splats.values.dims()[1], x, y, z]).permute([1, 2, 0, 3])
    }

    pub(super) fn backward(field: &Field, splats: &Splats, gradient: Tensor<4>) -> Splats {
        let ((offsets, u, weights), gradient) =
            (pairs(field, splats), gradient.permute([2, 0, 1, 3]).flatten::<2>(1, 3));
        let count = weights.dims()[0];
        let pull = u * (splats.values.clone().matmul(gradient.clone()) * weights.clone()).unsqueeze_dim(1);
        let whitening = splats.whitening.clone().reshape([count, 3, 3]);
        Splats {
            means: whitening.transpose().matmul(pull.clone().sum_dim(2)).reshape([count, 3]),
            whitening: -pull.matmul(offsets.transpose()).reshape([count, 9]),
            values: weights.matmul(gradient.transpose()),
        }
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, TensorData};
    use proptest::prelude::*;

    use super::*;
    use crate::ops::testing::{assert_close, cases, numbers, on_each_device, random};

    /// Gaussians of about `scale`, turned by reflections, in and around a grid that is centred on zero.
    fn splats(count: usize, channels: usize, scale: f32, device: &Device) -> Splats {
        let rows = |draws: &[f32]| -> [f32; 9] {
            let (normal, length) = (&draws[..3], draws[..3].iter().map(|x| x * x).sum::<f32>());
            let entry = |i: usize, j: usize| f32::from(i == j) - 2.0 * normal[i] * normal[j] / length;
            std::array::from_fn(|at| entry(at / 3, at % 3) / (scale * (0.6 * draws[3 + at / 3]).exp()))
        };
        let whitening = numbers(2, 6 * count).chunks(6).flat_map(rows).collect();
        Splats {
            means: random(1, [count, 3], device) * 2.0,
            whitening: Tensor::from_data(TensorData::new(whitening, [count, 9]), device),
            values: random(3, [count, channels], device),
        }
    }

    fn check(shape: [usize; 3], chunk: usize, cut_off: f32, splats: &Splats) {
        let field = Field { min: shape.map(|side| side as f32 * -0.2), voxel: 0.4, shape, cut_off, chunk };
        let expected = reference::forward(&field, splats);
        let gradient = random(4, expected.dims(), &expected.device());
        assert_close(dispatch!(gradient, forward(&field, splats)), expected, 1e-5);
        let expected = reference::backward(&field, splats, gradient.clone());
        let found = dispatch!(gradient, backward(&field, splats, gradient));
        assert_close(found.means, expected.means, 1e-4);
        assert_close(found.whitening, expected.whitening, 1e-4);
        assert_close(found.values, expected.values, 1e-4);
    }

    on_each_device!(any_chunk_size_matches_the_reference);

    fn any_chunk_size_matches_the_reference(device: &Device) {
        for (chunk, scale) in [(1, 0.3), (3, 0.1), (8, 1.8), (100, 0.5)] {
            check([13, 10, 19], chunk, 3.0, &splats(70, 18, scale, device));
        }
    }

    proptest! {
        #![proptest_config(cases(40))]

        #[test]
        fn any_shape_matches_the_reference(
            shape in [1usize..12, 1usize..12, 1usize..36],
            (count, channels, chunk) in (1usize..140, 1usize..24, 1usize..10),
            (scale, cut_off) in (0.1f32..2.0, 1.0f32..6.0),
        ) {
            check(shape, chunk, cut_off, &splats(count, channels, scale, &Device::flex()));
        }
    }
}
