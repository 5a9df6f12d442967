//! Where a tensor lives between uses, and in which type.
//!
//! Kernels see f32 tensors on their device. An activation that waits is [`Held`], and a parameter that is not on the
//! device is [`Blocks`]. Only this module knows whether they are on the host or on disk, and how they are written there.

mod ahead;
mod blocks;
mod disk;
mod shelf;

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use ahead::{Home, ReadAhead};
pub use blocks::BLOCK;
pub(crate) use blocks::{Blocks, ranges as block_ranges};
use burn::tensor::{Device, Shape, Tensor};
use disk::{Extents, SpillFile};
pub use shelf::Shelf;
pub(crate) use shelf::{Coming, Held};

use crate::{
    Kernels, Result,
    ops::{self, cpu::Host},
};

/// Memory that is slower than the device's, and outside the budget. Clones share it.
///
/// A disk may fail in the middle of a pass, which has to run to its end, since Burn frees a graph in no other way. So
/// what the disk should have given is NaN, and the failure is kept for [`Tier::check`], which ends every step.
#[derive(Clone, Debug)]
pub struct Tier {
    file: Option<Arc<SpillFile>>,
    ahead: Arc<Mutex<ReadAhead>>,
}

impl Tier {
    /// The host's memory, for a GPU.
    pub fn host() -> Self {
        Self { file: None, ahead: Arc::default() }
    }

    /// A nameless file in `folder`. The system removes it when the process ends, however it ends.
    pub fn disk(folder: &Path) -> Result<Self> {
        Ok(Self { file: Some(Arc::new(SpillFile::create(folder)?)), ..Self::host() })
    }

    /// Waits for the writes that are under way, and returns the first failure of any read or write.
    pub fn check(&self) -> Result<()> {
        self.file.as_ref().map_or(Ok(()), |file| file.check())
    }

    /// Copies `bytes` here.
    pub fn stow(&self, bytes: &[u8]) -> Stowed {
        let count = bytes.len().div_ceil(size_of::<f32>());
        let stored = self.write(Host::from_vec(bytemuck::pod_collect_to_vec(bytes), [count]));
        self.wait();
        Stowed { stored, len: bytes.len() }
    }

    /// Starts to copy `tensor` here. Until [`Tier::wait`] it may still take its memory.
    pub(crate) fn keep(&self, tensor: Tensor<1>) -> Stored {
        self.write(on_host_or_nan(tensor))
    }

    /// Waits for the writes that are under way. A failure is left for whoever runs the step to find.
    pub(crate) fn wait(&self) {
        _ = self.check();
    }

    /// A parameter's block, if it has been written.
    fn read(&self, home: &Arc<Home>) -> Option<Vec<f32>> {
        self.ahead.lock().unwrap_or_else(PoisonError::into_inner).read(home)
    }

    fn write(&self, values: Host) -> Stored {
        let shape = values.shape();
        let place = match &self.file {
            None => Place::Host(values.into_unshared()),
            Some(file) => Place::Disk(file.write(values)),
        };
        Stored { shape, place: Arc::new(place) }
    }
}

/// A tensor in a [`Tier`]. Clones share it, and the last one frees it.
#[derive(Clone, Debug)]
pub(crate) struct Stored {
    shape: Shape,
    place: Arc<Place>,
}

#[derive(Debug)]
enum Place {
    Host(Host),
    Disk(Extents),
}

/// A tensor on its way from a [`Tier`].
pub(crate) struct Arriving {
    shape: Shape,
    values: Box<dyn FnOnce() -> Vec<f32> + Send>,
}

impl Stored {
    /// Starts to read it.
    pub(crate) fn request(&self) -> Arriving {
        let values: Box<dyn FnOnce() -> Vec<f32> + Send> = match &*self.place {
            Place::Disk(extents) => Box::new(extents.read()),
            Place::Host(values) => {
                let values = values.clone();
                Box::new(move || values.to_vec())
            }
        };
        Arriving { shape: self.shape.clone(), values }
    }
}

impl Arriving {
    fn into_values(self) -> Vec<f32> {
        (self.values)()
    }

    /// The tensor may have any rank.
    pub(crate) fn into_tensor(self, device: &Device) -> Tensor<1> {
        to_device((self.values)(), self.shape, device)
    }
}

/// Bytes in a [`Tier`], such as a picture's.
#[derive(Debug)]
pub struct Stowed {
    stored: Stored,
    len: usize,
}

impl Stowed {
    /// A copy of them. After a failure that [`Tier::check`] reports, they are any bytes.
    pub fn read(&self) -> Vec<u8> {
        bytemuck::cast_slice(&self.stored.request().into_values())[..self.len].to_vec()
    }
}

/// The elements of `tensor`, without a copy if they are on the host already.
pub(crate) fn on_host<const D: usize>(tensor: Tensor<D>) -> Result<Host> {
    let shape = tensor.shape();
    Ok(match ops::kernels(&tensor) {
        Kernels::Cpu => Host::new(tensor),
        Kernels::Gpu => Host::from_vec(ops::read(tensor)?, shape),
    })
}

/// As [`on_host`], for where no error can be returned. A GPU keeps its failure, and what it lost is NaN.
pub(crate) fn on_host_or_nan<const D: usize>(tensor: Tensor<D>) -> Host {
    let shape = tensor.shape();
    on_host(tensor).unwrap_or_else(|_| Host::from_vec(vec![f32::NAN; shape.num_elements()], shape))
}

/// A flat tensor of zeros. Burn's own are written one by one on the CPU.
pub(crate) fn zeros(count: usize, device: &Device) -> Tensor<1> {
    match Kernels::of(device) {
        Kernels::Cpu => Host::from_vec(vec![0.0; count], [count]).into_tensor(),
        Kernels::Gpu => Tensor::zeros([count], device),
    }
}

/// A tensor of any rank, whatever its type says.
pub(crate) fn to_device(values: Vec<f32>, shape: Shape, device: &Device) -> Tensor<1> {
    match Kernels::of(device) {
        Kernels::Cpu => Host::from_vec(values, shape).into_tensor(),
        #[cfg(feature = "gpu")]
        Kernels::Gpu => ops::gpu::upload(&values, shape, device),
        #[cfg(not(feature = "gpu"))]
        Kernels::Gpu => Host::from_vec(values, shape).into_tensor::<1>().to_device(device),
    }
}
