//! The Gaussian decoder, forward and backward, on the job of `scripts/peers/decoder.py`.

use std::time::Instant;

use lowburn_models::{
    Bundle, Stage,
    burn::tensor::{Device, Tensor, TensorData},
    occupancy::{Decoder, Gaussians},
    ops,
};

const MIN: [f32; 3] = [-40.0, -40.0, -1.0];
const VOXEL: f32 = 0.4;
const SHAPE: [usize; 3] = [200, 200, 16];
const CLASSES: usize = 18;

/// `[count, low.len()]`, uniform between `low` and `high` by a hash of `stream` and the position, as the peer's.
fn uniform(stream: u64, count: usize, low: &[f32], high: &[f32], device: &Device) -> Tensor<2> {
    let value = |index: usize| {
        let z = ((stream << 32) + index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        let (unit, column) = ((z >> 40) as f32 / (1 << 24) as f32, index % low.len());
        low[column] + (high[column] - low[column]) * unit
    };
    Tensor::from_data(TensorData::new((0..count * low.len()).map(value).collect(), [count, low.len()]), device)
}

/// Times `steps` passes over `gaussians` on the current threads, and prints the peers' line of JSON.
///
/// The loss is half the sum of the grid's squares, so the grid is its own gradient. Both sides time the decoder alone.
pub(crate) fn run(gaussians: usize, steps: usize) -> anyhow::Result<()> {
    anyhow::ensure!(gaussians > 0, "there must be a Gaussian to decode");
    let (device, decoder) = (Device::flex(), Decoder::new(MIN, VOXEL, SHAPE));
    let max = [0, 1, 2].map(|axis| MIN[axis] + SHAPE[axis] as f32 * VOXEL);
    let inputs = Bundle::from(uniform(1, gaussians, &MIN, &max, &device))
        .with(uniform(2, gaussians, &[0.08; 3], &[0.64; 3], &device))
        .with(uniform(3, gaussians, &[-1.0; 4], &[1.0; 4], &device))
        .with(uniform(4, gaussians, &[0.0], &[1.0], &device))
        .with(uniform(5, gaussians, &[-1.0; CLASSES], &[1.0; CLASSES], &device));
    let decode = Stage::new(|inputs: Bundle, _| {
        let [means, scales, rotations, opacities, values] = [0, 1, 2, 3, 4].map(|index| inputs.get(index));
        decoder.decode(Gaussians { means, scales, rotations, opacities, values })
    });
    let squares = |values: Vec<f32>| values.into_iter().map(|value| f64::from(value).powi(2)).sum::<f64>();

    let (mut seconds, mut losses, mut norms) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..steps {
        let start = Instant::now();
        let (grid, tape) = decode.record(inputs.clone());
        let gradients = tape.backward(grid.clone());
        seconds.push(start.elapsed().as_secs_f64());
        // A slab at a time, so that checking the result does not count as the decoder's memory.
        let slabs = (0..SHAPE[0]).map(|x| ops::read(grid.get::<4>(0).swap_dims(2, 3).narrow(0, x, 1)).map(squares));
        losses.push(0.5 * slabs.sum::<Result<f64, _>>()?);
        norms = (0..5)
            .map(|index| Ok(squares(ops::read(gradients.get::<2>(index))?).sqrt()))
            .collect::<anyhow::Result<_>>()?;
    }
    let line =
        serde_json::json!({"seconds": seconds, "losses": losses, "peak_device_bytes": null, "gradient_norms": norms});
    println!("{line}");
    Ok(())
}
