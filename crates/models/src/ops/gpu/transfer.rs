//! Tensors between the host and a GPU, a piece at a time, so that the driver's staging buffers stay small.
//!
//! They travel flat. Burn's own upload may pad each row, and a batch of pictures is millions of rows of three.

use burn::tensor::{Bytes, Device, Shape, Tensor};

use super::{Buffer, ELEMENT};
use crate::{
    Error, Result,
    device::gpu::{Gpu, brief},
};

/// The elements of one piece: 4 MiB.
pub(super) const PIECE: usize = 1 << 20;

pub(crate) fn upload<const D: usize>(values: &[f32], shape: Shape, device: &Device) -> Tensor<D> {
    let buffer = Buffer::on(device, shape);
    for (index, piece) in values.chunks(PIECE).enumerate() {
        if let Some(gpu) = Gpu::of(&buffer.0.device) {
            gpu.expect(size_of_val(piece) as u64);
        }
        let part = buffer.part(index * PIECE, [piece.len()]);
        buffer.0.client.write(&part.0.handle, Bytes::from_elems(piece.to_vec()));
    }
    buffer.into_tensor()
}

pub(crate) fn read<const D: usize>(tensor: Tensor<D>) -> Result<Vec<f32>> {
    let buffer = Buffer::new(tensor);
    let (gpu, mut values) = (Gpu::of(&buffer.0.device), vec![0.0; buffer.len()]);
    for (index, piece) in values.chunks_mut(PIECE).enumerate() {
        let part = buffer.part(index * PIECE, [piece.len()]);
        match buffer.0.client.read_one(part.0.handle.clone()) {
            Ok(bytes) => bytemuck::cast_slice_mut(piece).copy_from_slice(&bytes[..part.len() * ELEMENT]),
            Err(cause) => {
                let cause = brief(&cause.to_string());
                gpu.map_or(Ok(()), |gpu| {
                    gpu.fail(&cause);
                    gpu.check()
                })?;
                return Err(Error::Device(cause));
            }
        }
    }
    gpu.map_or(Ok(()), Gpu::check).map(|()| values)
}

#[cfg(all(test, feature = "wgpu"))]
mod tests {
    use super::*;
    use crate::{Bundle, Hardware, ops::testing::gpu};

    #[test]
    fn a_tensor_of_several_pieces_goes_to_the_host_and_back() {
        let (shape, device) = ([PIECE / 2 + 7, 5], gpu());
        let values: Vec<f32> = (0..shape[0] * shape[1]).map(|index| index as f32).collect();
        let x = upload::<2>(&values, shape.into(), &device);
        assert!(x.clone().try_into_vec_as::<f32>().unwrap() == values);
        let back = Bundle::from(x).to_device(Hardware::cpu().device()).to_device(&device).pop::<2>();
        assert_eq!((back.dims(), back.device()), (shape, device));
        assert!(read(back).unwrap() == values);
    }
}
