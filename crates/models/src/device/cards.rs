//! The cards of a job in several processes: which one a process takes, and how they reach each other.

use std::fmt;

use burn::tensor::Tensor;

use super::DeviceChoice;

/// Cards, one in each process, that pass tensors without the host. All make the same calls in turn.
///
/// A call is queued behind the card's other work. If it fails, that shows when a result is next read.
pub trait Cards: fmt::Debug + fmt::Display + Send + Sync {
    /// At `owner`, the sum of all processes' `tensor`. Elsewhere, `tensor`.
    fn sum_at(&self, owner: usize, tensor: Tensor<1>) -> Tensor<1>;

    /// The `tensor` of `owner`, written over this one.
    fn spread(&self, owner: usize, tensor: Tensor<1>) -> Tensor<1>;
}

/// A library that can connect this process's card to others.
pub trait Connector {
    /// What one process makes and hands to all, so that they find each other.
    fn invitation(&self) -> Result<Vec<u8>, String>;

    /// Returns once all `count` processes have called it.
    fn connect(self: Box<Self>, invitation: &[u8], rank: usize, count: usize) -> Result<Box<dyn Cards>, String>;
}

impl DeviceChoice {
    /// What the process with this `place` on its machine takes: the CUDA card that many after the one that is named,
    /// going round if there are too few.
    #[doc(hidden)]
    #[must_use]
    pub fn for_process(self, place: usize) -> Self {
        let first = match self {
            Self::Auto => 0,
            Self::Cuda(index) => index,
            Self::Cpu | Self::Wgpu => return self,
        };
        match card_count() {
            count if first < count && !place.is_multiple_of(count) => Self::Cuda((first + place) % count),
            _ => self,
        }
    }

    /// What tells the CUDA card that this would open from every other, under whichever number a process sees it.
    #[doc(hidden)]
    pub fn card_identity(self) -> Option<u128> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Auto => super::cuda::identity(0),
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => super::cuda::identity(index),
            _ => None,
        }
    }
}

fn card_count() -> usize {
    #[cfg(feature = "cuda")]
    return super::cuda::count();
    #[cfg(not(feature = "cuda"))]
    0
}
