//! The decoder: from Gaussians to a grid of voxels, differentiably, in memory that does not depend on their scales.

use burn::tensor::{Tensor, TensorData};

use crate::ops::splat::{Field, Splats, splat};

/// Columns of voxels along a side of a chunk. The sums of one chunk of Occ3D's grid then fit the second-level cache.
const CHUNK: usize = 8;

/// Gaussians in space, a row for each.
#[derive(Clone, Debug)]
pub struct Gaussians {
    /// `[count, 3]`, in metres.
    pub means: Tensor<2>,
    /// `[count, 3]`: the standard deviation along each of a Gaussian's own axes, in metres. They must be positive.
    pub scales: Tensor<2>,
    /// `[count, 4]`: quaternions w, x, y, z of any length but zero, which turn the grid's axes into a Gaussian's.
    pub rotations: Tensor<2>,
    /// `[count, 1]`.
    pub opacities: Tensor<2>,
    /// `[count, channels]`, such as a score for each class.
    pub values: Tensor<2>,
}

/// Sums Gaussians on a grid. It works on plain and on autodiff tensors, in any Burn program.
///
/// A voxel gets `opacity * exp(-d² / 2) * values` from each Gaussian whose Mahalanobis distance `d` to the voxel's
/// centre is at most the cut-off. Distances are taken for one chunk of voxels at a time, summed at once, and taken
/// again in the backward pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decoder(Field);

impl Decoder {
    /// For `shape` cubic voxels of side `voxel` whose lowest corner is `min`, with a cut-off of 3.
    ///
    /// # Panics
    /// If the grid has no voxel, or its voxels have no size.
    pub fn new(min: [f32; 3], voxel: f32, shape: [usize; 3]) -> Self {
        assert!(voxel > 0.0 && !shape.contains(&0), "a grid needs voxels, of a positive size");
        Self(Field { min, voxel, shape, cut_off: 3.0, chunk: CHUNK })
    }

    /// Sets how far a Gaussian reaches, in standard deviations.
    #[must_use]
    pub fn with_cut_off(self, cut_off: f32) -> Self {
        Self(Field { cut_off, ..self.0 })
    }

    /// Sets the columns of voxels along each side of a chunk. It changes the speed, never the result.
    #[must_use]
    pub fn with_chunk(self, chunk: usize) -> Self {
        Self(Field { chunk: chunk.clamp(1, self.0.shape[0].max(self.0.shape[1])), ..self.0 })
    }

    /// `[x, y, z, channels]`.
    ///
    /// # Panics
    /// If there is no Gaussian or no channel, or a tensor has another shape than its field says.
    pub fn decode(&self, gaussians: Gaussians) -> Tensor<4> {
        self.columns(gaussians).swap_dims(2, 3)
    }

    /// `[x, y, channels, z]`, which is how the result lies in memory.
    pub(super) fn columns(&self, Gaussians { means, scales, rotations, opacities, values }: Gaussians) -> Tensor<4> {
        let [count, channels] = values.dims();
        let found = [&means, &scales, &rotations, &opacities].map(Tensor::dims);
        assert!(count > 0 && channels > 0, "there is nothing to decode");
        assert_eq!(found, [3, 3, 4, 1].map(|width| [count, width]), "means, scales, rotations and opacities");
        splat(self.0, Splats { means, whitening: whitening(rotations, scales), values: values * opacities })
    }
}

/// `[count, 9]`: each Gaussian's three axes, divided by their scales.
fn whitening(rotations: Tensor<2>, scales: Tensor<2>) -> Tensor<2> {
    let [count, _] = rotations.dims();
    // An axis times the quaternion's squared length is a sum of products of two of w, x, y and z.
    let [ww, wx, wy, wz, xx, xy, xz, yy, yz, zz] = [0, 1, 2, 3, 5, 6, 7, 10, 11, 15];
    let entries: [&[(usize, f32)]; 9] = [
        &[(ww, 1.0), (xx, 1.0), (yy, -1.0), (zz, -1.0)],
        &[(xy, 2.0), (wz, 2.0)],
        &[(xz, 2.0), (wy, -2.0)],
        &[(xy, 2.0), (wz, -2.0)],
        &[(ww, 1.0), (xx, -1.0), (yy, 1.0), (zz, -1.0)],
        &[(yz, 2.0), (wx, 2.0)],
        &[(xz, 2.0), (wy, 2.0)],
        &[(yz, 2.0), (wx, -2.0)],
        &[(ww, 1.0), (xx, -1.0), (yy, -1.0), (zz, 1.0)],
    ];
    let mut table = vec![0.0f32; 16 * 9];
    for (entry, terms) in entries.into_iter().enumerate() {
        terms.iter().for_each(|&(product, factor)| table[9 * product + entry] = factor);
    }
    let table = Tensor::from_data(TensorData::new(table, [16, 9]), &rotations.device());
    let products = rotations.clone().reshape([count, 4, 1]) * rotations.clone().reshape([count, 1, 4]);
    let axes = products.reshape([count, 16]).matmul(table).reshape([count, 3, 3]);
    let shrink = (scales * rotations.square().sum_dim(1)).recip();
    (axes * shrink.reshape([count, 3, 1])).reshape([count, 9])
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;
    use crate::{
        Bundle,
        ops::{
            read,
            testing::{assert_close, assert_finite_differences, on_each_device, random},
        },
    };

    const SHAPE: [usize; 3] = [7, 6, 5];
    const MIN: [f32; 3] = [-1.4, -1.2, -1.0];

    fn inputs(count: usize, device: &Device) -> Bundle {
        let [means, scales, rotations, opacities, values] =
            [(1, 3), (2, 3), (3, 4), (4, 1), (5, 18)].map(|(key, width)| random(key, [count, width], device));
        Bundle::from(means).with((scales * 0.3).exp() * 0.5).with(rotations).with(opacities).with(values)
    }

    fn gaussians(inputs: &Bundle) -> Gaussians {
        let [means, scales, rotations, opacities, values] = [0, 1, 2, 3, 4].map(|index| inputs.get(index));
        Gaussians { means, scales, rotations, opacities, values }
    }

    /// Every distance, with each offset turned back by its quaternion: `v + 2 u x (u x v + w v)`, for u = -(x, y, z).
    fn reference(inputs: &Bundle, cut_off: f32) -> Tensor<4> {
        let [means, scales, rotations, opacities, values] =
            [0, 1, 2, 3, 4].map(|at| read(inputs.get::<2>(at)).unwrap());
        let cross = |a: [f32; 3], b: [f32; 3]| {
            [0, 1, 2].map(|i| a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3])
        };
        let mut sums = vec![0.0; SHAPE.iter().product::<usize>() * 18];
        for (voxel, sums) in sums.chunks_mut(18).enumerate() {
            let cell = [voxel / SHAPE[2] / SHAPE[1], voxel / SHAPE[2] % SHAPE[1], voxel % SHAPE[2]];
            for (index, q) in rotations.chunks(4).enumerate() {
                let v = [0, 1, 2].map(|i| MIN[i] + 0.4 * (cell[i] as f32 + 0.5) - means[3 * index + i]);
                let length = q.iter().map(|x| x * x).sum::<f32>().sqrt();
                let (w, u) = (q[0] / length, [1, 2, 3].map(|i| -q[i] / length));
                let turn = cross(u, [0, 1, 2].map(|i| cross(u, v)[i] + w * v[i]));
                let squared: f32 = (0..3).map(|i| ((v[i] + 2.0 * turn[i]) / scales[3 * index + i]).powi(2)).sum();
                let weight = if squared <= cut_off * cut_off { opacities[index] * (-0.5 * squared).exp() } else { 0.0 };
                sums.iter_mut().zip(&values[18 * index..]).for_each(|(sum, value)| *sum += weight * value);
            }
        }
        Tensor::from_data(TensorData::new(sums, [SHAPE[0], SHAPE[1], SHAPE[2], 18]), &Device::flex())
    }

    on_each_device!(any_chunk_size_gives_the_dense_sum);

    fn any_chunk_size_gives_the_dense_sum(device: &Device) {
        let inputs = inputs(40, device);
        for (chunk, cut_off) in [(1, 3.0), (4, 1.5), (usize::MAX, 3.0)] {
            let decoder = Decoder::new(MIN, 0.4, SHAPE).with_chunk(chunk).with_cut_off(cut_off);
            assert_close(decoder.decode(gaussians(&inputs)), reference(&inputs, cut_off), 1e-5);
        }
    }

    #[test]
    fn every_input_agrees_with_finite_differences_at_any_chunk_size() {
        for chunk in [1, 3, 8] {
            // So far out, the step at the cut-off is too small to show.
            let decoder = Decoder::new(MIN, 0.4, SHAPE).with_chunk(chunk).with_cut_off(6.0);
            assert_finite_differences(inputs(5, &Device::flex()), 2e-3, |inputs| decoder.decode(gaussians(inputs)));
        }
    }

    #[test]
    fn the_chunk_size_changes_no_bit() {
        let inputs = inputs(200, &Device::flex());
        let decode = |chunk| Decoder::new(MIN, 0.4, SHAPE).with_chunk(chunk).decode(gaussians(&inputs));
        [2, 5, 7].into_iter().for_each(|chunk| assert_close(decode(chunk), decode(1), 0.0));
    }
}
