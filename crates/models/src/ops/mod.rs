//! Fused ops.
//!
//! Each has one signature, in its folder's `mod.rs`, beside a `reference` of a few plain Burn ops. The kernels in
//! `cpu.rs` and `gpu.rs` are tested against that reference. Kernels work on plain tensors, and write over an argument
//! that nothing else holds; a `Node` joins a forward and a backward kernel to Burn's autodiff.

mod node;
mod update;

#[cfg(feature = "text")]
pub(crate) mod attention;
pub(crate) mod conv;
pub(crate) mod cpu;
#[cfg(feature = "text")]
pub(crate) mod cross_entropy;
#[cfg_attr(not(feature = "text"), allow(dead_code))]
pub(crate) mod dropout;
pub(crate) mod gelu;
#[cfg(feature = "gpu")]
pub(crate) mod gpu;
pub(crate) mod layer_norm;
pub(crate) mod linear;
pub(crate) mod norm;
#[cfg_attr(not(feature = "text"), allow(dead_code))]
pub(crate) mod packing;
pub(crate) mod pool;
#[cfg(feature = "text")]
pub(crate) mod rows;
pub(crate) mod sample;
pub(crate) mod splat;
#[cfg(test)]
pub(crate) mod testing;
pub(crate) mod upsample;

use burn::tensor::{Device, Tensor, TensorData};
pub use linear::Linear;
pub(crate) use node::Node;
pub use update::{Moments, Update, gradient_norm, weights_are_finite};

use crate::{Error, Kernels, Result};

/// Calls the function `$op` of the sibling module that suits the device of `$tensor`.
macro_rules! dispatch {
    ($tensor:expr, $op:ident($($argument:expr),* $(,)?)) => {
        match $crate::ops::kernels(&$tensor) {
            $crate::Kernels::Cpu => cpu::$op($($argument),*),
            #[cfg(feature = "gpu")]
            $crate::Kernels::Gpu => gpu::$op($($argument),*),
            // Without the GPU kernels, any other backend of Burn's gets the reference.
            #[allow(unreachable_patterns)]
            _ => reference::$op($($argument),*),
        }
    };
}
pub(crate) use dispatch;

/// As [`dispatch`], for an op whose reference leaves the backward pass to Burn's autodiff, and so serves tests alone.
macro_rules! kernel {
    ($tensor:expr, $op:ident($($argument:expr),* $(,)?)) => {
        match $crate::ops::kernels(&$tensor) {
            $crate::Kernels::Cpu => cpu::$op($($argument),*),
            #[cfg(feature = "gpu")]
            $crate::Kernels::Gpu => gpu::$op($($argument),*),
            #[cfg(not(feature = "gpu"))]
            $crate::Kernels::Gpu => $crate::ops::node::unsupported(),
        }
    };
}
use kernel;

pub(crate) fn kernels<const D: usize>(tensor: &Tensor<D>) -> Kernels {
    Kernels::of(&tensor.device())
}

/// Brings a tensor's elements to the host. On a GPU this is where a failure of the work behind it shows.
pub fn read<const D: usize>(tensor: Tensor<D>) -> Result<Vec<f32>> {
    #[cfg(feature = "gpu")]
    if kernels(&tensor) == Kernels::Gpu {
        return gpu::read(tensor.without_autodiff());
    }
    tensor.try_into_vec_as().map_err(|cause| Error::Device(cause.to_string()))
}

/// Makes a plain tensor of `data`, which holds `f32`. Unlike `Tensor::from_data`, it takes no more of a GPU's memory
/// than the elements do.
pub fn upload<const D: usize>(data: TensorData, device: &Device) -> Tensor<D> {
    #[cfg(feature = "gpu")]
    if let (Kernels::Gpu, Ok(values)) = (Kernels::of(device), data.as_slice()) {
        return gpu::upload(values, data.shape().clone(), device);
    }
    Tensor::from_data(data, device)
}
