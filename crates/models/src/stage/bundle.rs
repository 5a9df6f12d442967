//! What goes from one stage to the next.

use burn::tensor::{Device, Tensor};

use crate::{
    Kernels,
    ops::{self, kept::Kept, maps::Maps, node, norm::Norm},
    store::{self, Held},
};

/// Float tensors of any rank: what goes into a stage, and what comes out.
#[derive(Clone, Debug, Default)]
pub struct Bundle(pub(super) Vec<Entry>);

/// One tensor of a bundle, with what [`Maps`] carry beside their values.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    /// Its type says rank 1 whatever its shape, so only ops that work on any shape may see it.
    pub(super) tensor: Tensor<1>,
    pub(super) norm: Option<Norm>,
    pub(super) held: Option<Held>,
    pub(super) kept: Option<Kept>,
}

impl Bundle {
    /// Adds `tensor` at the end.
    #[must_use]
    pub fn with<const D: usize>(mut self, tensor: Tensor<D>) -> Self {
        self.0.push(Entry { tensor: unranked(tensor), norm: None, held: None, kept: None });
        self
    }

    /// The tensor at `index`, which must have rank `D`.
    pub fn get<const D: usize>(&self, index: usize) -> Tensor<D> {
        ranked(self.0[index].tensor.clone())
    }

    /// Takes the last tensor, which must have rank `D`.
    pub fn pop<const D: usize>(&mut self) -> Tensor<D> {
        ranked(self.pop_entry().tensor)
    }

    /// Moves every tensor, which must be plain, to `device`. If a GPU fails, that shows when a result is next read.
    #[must_use]
    pub fn to_device(self, device: &Device) -> Self {
        self.map(|tensor| {
            if ops::kernels(&tensor) == Kernels::of(device) {
                return tensor.to_device(device);
            }
            let shape = tensor.shape();
            let values = store::on_host_or_nan(tensor);
            match Kernels::of(device) {
                Kernels::Cpu => values.into_tensor(),
                #[cfg(feature = "gpu")]
                Kernels::Gpu => ops::gpu::upload(&values, shape, device),
                #[cfg(not(feature = "gpu"))]
                Kernels::Gpu => store::to_device(values.to_vec(), shape, device),
            }
        })
    }

    /// The first `count` tensors, and the rest.
    #[doc(hidden)]
    pub fn split_at(mut self, count: usize) -> (Self, Self) {
        let rest = Self(self.0.split_off(count));
        (self, rest)
    }

    /// Runs `forward` with the plain tensors as constants on Burn's graph, which its own layers take for a sign that
    /// they are training. The result is plain.
    #[doc(hidden)]
    pub fn through_graph(self, forward: impl FnOnce(Self) -> Self) -> Self {
        forward(self.map(node::constant)).map(node::plain)
    }

    pub(crate) fn with_maps(mut self, maps: Maps) -> Self {
        self.0.push(Entry { tensor: unranked(maps.values), norm: maps.norm, held: maps.held, kept: maps.kept });
        self
    }

    pub(crate) fn pop_maps(&mut self) -> Maps {
        let Entry { tensor, norm, held, kept } = self.pop_entry();
        Maps { values: ranked(tensor), norm, held, kept }
    }

    /// The tensors, whose types say rank 1 whatever their shapes.
    pub(crate) fn into_tensors(self) -> impl Iterator<Item = Tensor<1>> {
        self.0.into_iter().map(|entry| entry.tensor)
    }

    /// As [`Bundle::into_tensors`].
    pub(crate) fn tensors(&self) -> impl Iterator<Item = &Tensor<1>> {
        self.0.iter().map(|entry| &entry.tensor)
    }

    /// `change` must keep each tensor's values, and must not look at its rank.
    pub(crate) fn map(self, mut change: impl FnMut(Tensor<1>) -> Tensor<1>) -> Self {
        Self(self.0.into_iter().map(|entry| Entry { tensor: change(entry.tensor), kept: None, ..entry }).collect())
    }

    /// Takes the last `count` tensors, or all if there are fewer.
    pub(super) fn split_off(&mut self, count: usize) -> Self {
        Self(self.0.split_off(self.0.len().saturating_sub(count)))
    }

    fn pop_entry(&mut self) -> Entry {
        self.0.pop().expect("the stage before this one gave too few tensors")
    }
}

impl<const D: usize> From<Tensor<D>> for Bundle {
    fn from(tensor: Tensor<D>) -> Self {
        Self::default().with(tensor)
    }
}

impl<const D: usize> FromIterator<Tensor<D>> for Bundle {
    fn from_iter<I: IntoIterator<Item = Tensor<D>>>(tensors: I) -> Self {
        tensors.into_iter().fold(Self::default(), Self::with)
    }
}

/// `tensor` in the type that stands for any rank.
pub(crate) fn unranked<const D: usize>(tensor: Tensor<D>) -> Tensor<1> {
    Tensor::from_dispatch(tensor.into_dispatch())
}

/// The reverse of [`unranked`].
pub(crate) fn ranked<const D: usize>(tensor: Tensor<1>) -> Tensor<D> {
    assert_eq!(tensor.shape().num_dims(), D, "a tensor in the bundle has another rank than the stage expects");
    Tensor::from_dispatch(tensor.into_dispatch())
}
