//! Fused ops: differentiable layers, each with its own backward pass.
//!
//! An op's folder has its signature and a `reference` of a few plain Burn ops in `mod.rs`. The kernels in `cpu.rs` and
//! `gpu.rs` are tested against that reference, and its `shapes` module says what they allocate. Kernels work on plain
//! tensors, and write over an argument that nothing else holds; a `Node` joins them to Burn's autodiff.

pub(crate) mod node;
mod update;

pub(crate) mod attention;
pub(crate) mod conv;
pub(crate) mod cpu;
#[cfg(feature = "text")]
pub(crate) mod cross_entropy;
pub(crate) mod depthwise;
#[cfg_attr(not(feature = "text"), allow(dead_code))]
pub(crate) mod dropout;
pub(crate) mod gelu;
#[cfg(feature = "gpu")]
pub(crate) mod gpu;
pub(crate) mod kept;
pub(crate) mod layer_norm;
pub(crate) mod linear;
pub(crate) mod maps;
pub(crate) mod norm;
pub(crate) mod packing;
#[cfg(feature = "text")]
pub(crate) mod pair_loss;
pub(crate) mod pointwise;
pub(crate) mod pool;
pub(crate) mod rows;
pub(crate) mod sample;
pub(crate) mod short;
pub(crate) mod splat;
#[cfg(test)]
pub(crate) mod testing;
pub(crate) mod upsample;
pub(crate) mod voxel_loss;

use burn::tensor::{Device, Tensor, TensorData};
pub use linear::Linear;
pub(crate) use node::Node;
pub use update::{Moments, Update, gradient_norm, weights_are_finite};

use crate::{
    Error, Kernels, Result,
    trace::{self, Call},
};

/// Calls the function `$op` of the sibling module that suits the device of `$tensor`. Without the GPU kernels, any other
/// backend of Burn's gets `$otherwise`.
macro_rules! on_device {
    ($tensor:expr, $op:ident($($argument:expr),* $(,)?)) => {
        $crate::ops::on_device!($tensor, $op($($argument),*), reference::$op($($argument),*))
    };
    ($tensor:expr, $op:ident($($argument:expr),*), $otherwise:expr) => {
        match $crate::ops::kernels(&$tensor) {
            $crate::Kernels::Cpu => cpu::$op($($argument),*),
            #[cfg(feature = "gpu")]
            $crate::Kernels::Gpu => gpu::$op($($argument),*),
            #[allow(unreachable_patterns)]
            _ => $otherwise,
        }
    };
}
pub(crate) use on_device;

/// Calls a kernel of a forward or backward pass: as [`on_device`], but in a trace the function of `shapes`.
macro_rules! dispatch {
    ($tensor:expr, $op:ident($($argument:expr),* $(,)?)) => {
        $crate::ops::dispatch!($tensor, $op($($argument),*), reference::$op($($argument),*))
    };
    ($tensor:expr, $op:ident($($argument:expr),*), $otherwise:expr) => {
        if $crate::trace::is_on() {
            let result = shapes::$op($($argument),*);
            $crate::trace::notice_drops();
            result
        } else {
            $crate::ops::on_device!($tensor, $op($($argument),*), $otherwise)
        }
    };
}
pub(crate) use dispatch;

/// As [`dispatch`], for an op whose reference leaves the backward pass to Burn's autodiff, and so serves tests alone.
macro_rules! kernel {
    ($tensor:expr, $op:ident($($argument:expr),* $(,)?)) => {
        $crate::ops::dispatch!($tensor, $op($($argument),*), $crate::ops::node::unsupported())
    };
}
use kernel;

/// A bound on the floats of partial sums that a kernel takes to add up `rows` rows of `width`.
pub(crate) fn partial_sums(rows: usize, width: usize) -> usize {
    (3 * rows.div_ceil(64).min(64) + 3) * width
}

pub(crate) fn kernels<const D: usize>(tensor: &Tensor<D>) -> Kernels {
    Kernels::of(&tensor.device())
}

/// Brings a tensor's elements to the host. On a GPU this is where a failure of the work behind it shows.
pub fn read<const D: usize>(tensor: Tensor<D>) -> Result<Vec<f32>> {
    assert!(!trace::is_on(), "a stage read the values of a tensor");
    #[cfg(feature = "gpu")]
    if kernels(&tensor) == Kernels::Gpu {
        return gpu::read(tensor.without_autodiff());
    }
    tensor.try_into_vec_as().map_err(|cause| Error::Device(cause.to_string()))
}

/// Makes a plain tensor of `data`, which holds `f32`. Unlike `Tensor::from_data`, it takes no more of a GPU's memory
/// than the elements do.
pub fn upload<const D: usize>(data: TensorData, device: &Device) -> Tensor<D> {
    if trace::is_on() {
        return Call::default().makes(data.shape().dims());
    }
    #[cfg(feature = "gpu")]
    if let (Kernels::Gpu, Ok(values)) = (Kernels::of(device), data.as_slice()) {
        return gpu::upload(values, data.shape().clone(), device);
    }
    Tensor::from_data(data, device)
}

/// As [`upload`], for data of `dims` that is costly to make. A trace does not make it.
pub(crate) fn upload_with<const D: usize>(
    dims: [usize; D],
    device: &Device,
    data: impl FnOnce() -> TensorData,
) -> Tensor<D> {
    if trace::is_on() { Call::default().makes(dims) } else { upload(data(), device) }
}
