//! The Gaussian decoder in a plain Burn program: gradient descent fits 60 Gaussians to a ring of voxels.
//!
//!     cargo run --release -p lowburn-models --example gaussian_decoder

use lowburn_models::{
    burn::tensor::{Device, Distribution, Tensor, TensorData},
    occupancy::{Decoder, Gaussians},
};

const SHAPE: [usize; 3] = [40, 40, 8];
const VOXEL: f32 = 0.25;
const MIN: [f32; 3] = [-5.0, -5.0, -1.0];
const COUNT: usize = 60;

/// 1 inside a ring around the z axis and 0 outside, `[x, y, z, 1]`.
fn ring(device: &Device) -> Tensor<4> {
    let inside = (0..SHAPE.iter().product()).map(|voxel: usize| {
        let cell = [voxel / SHAPE[2] / SHAPE[1], voxel / SHAPE[2] % SHAPE[1], voxel % SHAPE[2]];
        let [x, y, z] = [0, 1, 2].map(|axis| MIN[axis] + (cell[axis] as f32 + 0.5) * VOXEL);
        f32::from((x.hypot(y) - 3.0).hypot(z) < 0.8)
    });
    Tensor::from_data(TensorData::new(inside.collect(), [SHAPE[0], SHAPE[1], SHAPE[2], 1]), device)
}

fn main() {
    let device = Device::flex();
    device.seed(0);
    let (decoder, target) = (Decoder::new(MIN, VOXEL, SHAPE), ring(&device));
    let around =
        |mean: f64, width: usize| Tensor::<2>::random([COUNT, width], Distribution::Normal(mean, 0.1), &device);
    // Means, logarithms of scales, rotations and opacities.
    let spread = Tensor::from_data([[20.0, 20.0, 2.0]], &device);
    let mut weights = [around(0.0, 3) * spread, around(-0.7, 3), around(0.5, 4), around(0.5, 1)];

    for step in 0..=300 {
        let leaves = weights.map(|weight| weight.autodiff().require_grad());
        let [means, log_scales, rotations, opacities] = leaves.clone();
        let values = Tensor::ones([COUNT, 1], &device);
        let grid = decoder.decode(Gaussians { means, scales: log_scales.exp(), rotations, opacities, values });
        let loss = (grid - target.clone()).square().mean();
        if step % 50 == 0 {
            println!("step {step:3}: mean squared error {:.4}", loss.clone().into_scalar::<f32>());
        }
        let gradients = loss.backward();
        weights = leaves.map(|leaf| {
            let gradient = leaf.grad(&gradients).expect("the decoder has a gradient for every input");
            leaf.inner() - gradient * 20.0
        });
    }
}
