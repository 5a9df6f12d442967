//! Where a parameter's two tensors are: its value, and the change that a step has worked out for it.

use std::ops::Range;

use burn::tensor::Tensor;

use super::stream::Stream;
use crate::store::Blocks;

/// One flat, plain tensor.
#[derive(Debug, Default)]
pub(super) enum Slot {
    #[default]
    Empty,
    OnDevice(Tensor<1>),
    Away(Blocks),
    Streamed(Stream),
}

#[derive(Debug, Default)]
pub(super) struct Slots {
    pub(super) value: Slot,
    /// A weight's gradient so far, or the value that state will take once the step is applied.
    pub(super) change: Slot,
    pub(super) is_loaded: bool,
}

impl Slot {
    /// The elements of `range` on the device: all of them, or whole blocks of a slot that is away.
    pub(super) fn get(&self, range: Range<usize>) -> Option<Tensor<1>> {
        match self {
            Self::Empty => None,
            Self::OnDevice(tensor) => Some(tensor.clone()),
            Self::Away(blocks) => Some(blocks.fetch(range)),
            Self::Streamed(stream) => Some(stream.fetch(std::iter::once(range))),
        }
    }

    /// As [`Slot::get`], but nothing else holds the result, so a kernel can change it in place and [put](Slot::put) it back.
    pub(super) fn take(&mut self, range: Range<usize>) -> Option<Tensor<1>> {
        let tensor = self.get(range);
        if let Self::OnDevice(_) = self {
            *self = Self::Empty;
        }
        tensor
    }

    pub(super) fn put(&mut self, start: usize, tensor: Tensor<1>) {
        match self {
            Self::Away(blocks) => blocks.store(start, tensor),
            _ => *self = Self::OnDevice(tensor),
        }
    }

    /// Frees the tensor. A slot that is away stays so.
    pub(super) fn clear(&mut self) {
        match self {
            Self::Away(blocks) => blocks.clear(),
            _ => *self = Self::Empty,
        }
    }

    pub(super) fn is_clear(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::OnDevice(_) | Self::Streamed(_) => false,
            Self::Away(blocks) => blocks.is_clear(),
        }
    }
}
