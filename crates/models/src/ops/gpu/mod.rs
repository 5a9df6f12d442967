//! What the CubeCL kernels share: tensors as flat buffers, and the geometry of a launch. `pool/gpu.rs` is a short
//! example.
//!
//! One source serves CUDA and wgpu, so a kernel keeps to what both have:
//!
//! - At most seven buffers, unless it asks the device; wgpu promises eight, and the scalars take one.
//! - No atomics and no subgroup ops. Each element of a result has one writer, which also makes it repeatable.
//! - Sizes are run-time scalars. Only flags are `#[comptime]`, so a new shape compiles nothing.
//! - A unit loops fewer than 65,535 times in all, which is where Mesa's software adapter silently stops.

mod matmul;
mod matrix;
pub(crate) mod row;
pub(crate) mod sums;
pub(crate) mod tile;
mod transfer;

use burn::{
    backend::DispatchDevice,
    tensor::{DType, Device, Shape, Tensor},
};
use burn_cubecl::{Cube, CubeDevice, tensor::CubeTensor};
use cubecl::{
    CubeCount, CubeDim, calculate_cube_count_elemwise, client::Client, prelude::BufferArg, server::Handle,
    std::tensor::copy_into,
};
pub(crate) use matmul::{Start, multiply};
pub(crate) use matrix::Matrix;
pub(crate) use sums::{add_column_sums, column_sums, parts};
pub(crate) use transfer::{read, upload};

use crate::device::gpu::{Gpu, OP_SCRATCH};

/// The units of a cube in [`Grid::units`].
const CUBE: u32 = 256;
/// Both `f32` and `u32`.
const ELEMENT: usize = 4;
/// Every device can bind a buffer from a multiple of this many elements on.
pub(crate) const EDGE: usize = 128;
/// The most elements of a convolution's patches: the scratch that partial results and a piece each way leave.
pub(crate) const PATCHES: usize = OP_SCRATCH as usize / ELEMENT - matmul::PARTIALS - 2 * transfer::PIECE;

/// A plain GPU tensor, row-major with no gaps. A kernel sees it as a slice of exactly its elements.
#[derive(Clone)]
pub(crate) struct Buffer(CubeTensor);

impl Buffer {
    /// For reading. Copies a tensor that has gaps: a view, or one whose rows CubeCL has padded.
    pub(crate) fn new<const D: usize>(tensor: Tensor<D>) -> Self {
        let buffer = Self(primitive(tensor));
        if buffer.0.is_contiguous() { buffer } else { buffer.copy() }
    }

    pub(crate) fn of<const D: usize>(tensor: &Tensor<D>) -> Self {
        Self::new(tensor.clone())
    }

    /// For changing in place. Copies the tensor if anything else holds it.
    pub(crate) fn owned<const D: usize>(tensor: Tensor<D>) -> Self {
        let buffer = Self::new(tensor);
        if buffer.is_unshared() { buffer } else { buffer.copy() }
    }

    /// Whether writing to it changes no other tensor.
    pub(crate) fn is_unshared(&self) -> bool {
        self.0.handle.can_mut()
    }

    /// A buffer on the same device, for a kernel that writes every element before it reads any.
    pub(crate) fn unwritten(&self, shape: impl Into<Shape>) -> Self {
        Self::allocate(self.0.client.clone(), self.0.device.clone(), shape.into())
    }

    /// As [`Buffer::unwritten`], on `device`.
    pub(crate) fn on(device: &Device, shape: impl Into<Shape>) -> Self {
        let DispatchDevice::Cube(device) = device.clone().inner().as_dispatch().clone() else {
            panic!("GPU kernels take plain tensors on a GPU")
        };
        Self::allocate(device.client(), device, shape.into())
    }

    /// Zeros on the same device. Burn's own may have padded rows.
    pub(crate) fn zeros(&self, shape: impl Into<Shape>) -> Self {
        let zeros = self.unwritten(shape);
        sums::clear(&zeros);
        zeros
    }

    /// The elements from `start` on, in `shape`, not copied. `start` must be a multiple of [`EDGE`].
    pub(crate) fn part(&self, start: usize, shape: impl Into<Shape>) -> Self {
        let (shape, handle) = (shape.into(), self.0.handle.clone().offset_start((start * ELEMENT) as u64));
        let excess = handle.size_in_used() - (shape.num_elements() * ELEMENT) as u64;
        self.sibling(handle.offset_end(excess), shape, DType::F32)
    }

    fn allocate(client: Client, device: CubeDevice, shape: Shape) -> Self {
        let bytes = shape.num_elements().max(1) * ELEMENT;
        if let Some(gpu) = Gpu::of(&device) {
            gpu.expect(bytes as u64);
        }
        let handle = client.empty(bytes);
        Self(CubeTensor::new_contiguous(client, device, shape, handle, DType::F32))
    }

    /// Uploads a table of indices to the same device. A kernel takes it as `&[u32]`.
    #[allow(dead_code, reason = "not every set of features has a model with index tables")]
    pub(crate) fn table(&self, values: &[u32]) -> Self {
        // A device cannot bind an empty buffer.
        let bytes = bytemuck::cast_slice(if values.is_empty() { &[0] } else { values });
        self.sibling(self.0.client.create_from_slice(bytes), Shape::new([values.len()]), DType::U32)
    }

    /// The most buffers that a kernel can take on this device.
    pub(crate) fn most_bindings(&self) -> usize {
        self.0.client.properties().hardware.max_bindings as usize
    }

    pub(crate) fn len(&self) -> usize {
        self.0.meta.num_elements()
    }

    /// The buffer as a kernel's argument, `&[f32]` or `&mut [f32]`.
    pub(crate) fn arg(&self) -> BufferArg {
        // The allocation may go on past the elements, and a slice's length in a kernel is that of the binding.
        let mut tensor = self.0.clone();
        let excess = tensor.handle.size_in_used() - (self.len().max(1) * ELEMENT) as u64;
        tensor.handle = tensor.handle.offset_end(excess);
        tensor.into_buffer_arg()
    }

    /// The buffer as a kernel's output, where it is also the kernel's first argument.
    pub(crate) fn arg_again(&self) -> BufferArg {
        BufferArg::alias(0, self.len())
    }

    pub(crate) fn into_tensor<const D: usize>(self) -> Tensor<D> {
        Tensor::from_primitive::<Cube>(self.0)
    }

    fn copy(self) -> Self {
        let copy = self.unwritten(self.0.meta.shape().clone());
        let float = burn::backend::cubecl::dtype_to_storage_type(DType::F32);
        copy_into(&copy.0.client, self.0.binding(), copy.0.clone().binding(), float);
        copy
    }

    fn sibling(&self, handle: Handle, shape: Shape, dtype: DType) -> Self {
        Self(CubeTensor::new_contiguous(self.0.client.clone(), self.0.device.clone(), shape, handle, dtype))
    }
}

pub(crate) fn primitive<const D: usize>(tensor: Tensor<D>) -> CubeTensor {
    tensor.try_into_primitive::<Cube>().expect("GPU kernels take plain tensors on a GPU")
}

/// Where a kernel runs, and in how many units. A device allows 65,535 cubes along an axis, so more are folded onto a
/// second one and rounded up: a kernel must ignore positions past the end.
pub(crate) struct Grid {
    pub(crate) client: Client,
    pub(crate) count: CubeCount,
    pub(crate) dim: CubeDim,
}

impl Grid {
    /// One unit for each element of `buffer`, numbered by `ABSOLUTE_POS`.
    pub(crate) fn each(buffer: &Buffer) -> Self {
        Self::units(buffer, buffer.len())
    }

    /// `count` units on the device of `buffer`, numbered by `ABSOLUTE_POS`.
    pub(crate) fn units(buffer: &Buffer, count: usize) -> Self {
        Self::cubes(buffer, count.div_ceil(CUBE as usize), CUBE)
    }

    /// `count` cubes, numbered by `CUBE_POS`, of `size` units (at most 256), numbered by `UNIT_POS`.
    pub(crate) fn cubes(buffer: &Buffer, count: usize, size: u32) -> Self {
        let (client, dim) = (buffer.0.client.clone(), CubeDim::new_1d(size));
        Self { count: calculate_cube_count_elemwise(&client, count * size as usize, dim), client, dim }
    }
}

/// Runs the `#[cube(launch)]` function `$kernel` on a [`Grid`]. Its indexing is checked.
macro_rules! launch {
    ($grid:expr, $kernel:ident($($argument:expr),* $(,)?)) => {{
        let grid: $crate::ops::gpu::Grid = $grid;
        $kernel::launch(&grid.client, grid.count, grid.dim, $($argument),*)
    }};
}
pub(crate) use launch;

#[cfg(all(test, feature = "wgpu"))]
mod tests {
    use burn::tensor::s;
    use cubecl::prelude::*;

    use super::{Buffer, Grid, Tensor};
    use crate::ops::{
        read,
        testing::{assert_close, gpu, random},
    };

    #[cube(launch)]
    fn add_positions(x: &mut [f32], table: &[u32]) {
        if ABSOLUTE_POS < x.len() {
            x[ABSOLUTE_POS] += f32::cast_from(ABSOLUTE_POS + table[1] as usize);
        }
    }

    #[test]
    fn views_are_made_dense_and_shared_tensors_are_left_alone() {
        let (device, whole) = (gpu(), || random(1, [4, 128], &gpu()));
        let views: [fn(Tensor<2>) -> Tensor<2>; 5] = [
            |x| x,
            |x| x.transpose(),
            |x| x.slice(s![1..3, ..]),
            |x| x.slice(s![.., 64..]),
            |x| x.slice(s![1..2, ..64]),
        ];
        for view in views {
            let held = whole();
            let x = Buffer::owned(view(held.clone()));
            launch!(Grid::each(&x), add_positions(x.arg(), x.table(&[0, 7]).arg()));
            let added = Tensor::arange(7..7 + x.len() as i64, &device).float().reshape(view(whole()).dims());
            assert_close(x.into_tensor(), view(whole()) + added, 1e-6);
            assert_close(held, whole(), 0.0);
        }
    }

    #[test]
    fn each_unit_of_more_than_65535_cubes_runs_once() {
        let x = Buffer::owned(Tensor::<1>::zeros([2 * 70_001], &gpu()));
        launch!(Grid::cubes(&x, 70_001, 2), add_positions(x.arg(), x.table(&[0, 1]).arg()));
        assert!(read(x.into_tensor::<1>()).unwrap().into_iter().eq((1..=2 * 70_001).map(|n| n as f32)));
    }
}
