//! Runs of a parameter's elements, which is how processes pass gradients and weights around and divide the update.

use std::ops::Range;

use burn::tensor::{Device, Tensor};

use super::{Param, Params, param::Role};
use crate::{
    Init, Kernels, Result,
    ops::{self, Moments, Update, cpu::Host},
    store,
};

/// One of a weight's two tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The weight itself.
    Value,
    /// Its gradient, which is zeros if there is none.
    Gradient,
}

/// Some elements of a parameter, within one of the blocks that a slower tier would cut it into.
#[derive(Clone, Debug)]
pub struct Piece {
    param: Param,
    range: Range<usize>,
}

impl Piece {
    /// The largest pieces of `param`. They follow from its shape, wherever it is kept.
    pub fn all_of(param: &Param) -> impl Iterator<Item = Self> {
        store::block_ranges(param.shape()).into_iter().map(|range| Self { param: param.clone(), range })
    }

    /// What it is a piece of.
    pub fn param(&self) -> &Param {
        &self.param
    }

    /// Its elements among the parameter's.
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// Its first `count` elements, and the rest if there are any.
    pub fn split(self, count: usize) -> (Self, Option<Self>) {
        let middle = self.range.end.min(self.range.start + count);
        let rest = (middle < self.range.end).then(|| Self { param: self.param.clone(), range: middle..self.range.end });
        (Self { range: self.range.start..middle, ..self }, rest)
    }

    /// A copy of the elements of `pieces`, end to end.
    pub fn pack(pieces: &[Self], side: Side, device: &Device) -> Tensor<1> {
        let mut packed = store::zeros(pieces.iter().map(|piece| piece.range.len()).sum(), device);
        for (piece, start) in pieces.iter().zip(starts(pieces)) {
            if let Some(values) = piece.read(side) {
                packed = overwritten(packed, start, values);
            }
        }
        packed
    }

    /// The reverse of [`Piece::pack`]. A parameter that had no value has zeros outside its pieces.
    pub fn unpack(pieces: &[Self], side: Side, packed: &Tensor<1>) {
        for (piece, start) in pieces.iter().zip(starts(pieces)) {
            piece.write(side, packed.clone().narrow(0, start, piece.range.len()));
        }
    }

    /// The elements of a `packed` tensor. A device that has failed gives NaN, and keeps its failure for the step's end.
    pub fn to_host(packed: Tensor<1>) -> Vec<f32> {
        store::on_host_or_nan(packed).to_vec()
    }

    /// The reverse of [`Piece::to_host`].
    pub fn to_device(values: Vec<f32>, device: &Device) -> Tensor<1> {
        let shape = [values.len()].into();
        store::to_device(values, shape, device)
    }

    /// Updates these elements from their gradient, with `moments` that are as long as the piece.
    pub fn update(&self, update: Update, moments: &Moments, device: &Device) {
        let copy = |side| Self::pack(std::slice::from_ref(self), side, device);
        let part = Param::new(self.param.name().to_owned(), &[self.range.len()], Init::Constant(0.0), Role::Weight);
        part.put(copy(Side::Value), Some(copy(Side::Gradient)));
        update.apply(&part, moments);
        self.write(Side::Value, part.take_value());
    }

    /// The L2 norm of the gradient of `pieces`.
    pub fn gradient_norm(pieces: &[Self], device: &Device) -> Result<f64> {
        let packed = Self::pack(pieces, Side::Gradient, device);
        let mut alone = Params::default();
        alone.weight("", &packed.dims(), Init::Constant(0.0)).slots().change.put(0, packed);
        ops::gradient_norm(&alone)
    }

    /// What has to be fetched to reach it: the whole parameter, unless that is away.
    fn block(&self) -> Range<usize> {
        self.param.blocks().into_iter().find(|block| block.contains(&self.range.start)).expect("it lies in a block")
    }

    fn read(&self, side: Side) -> Option<Tensor<1>> {
        let block = self.block();
        let values = match side {
            Side::Value => self.param.block(block.clone()),
            Side::Gradient => self.param.change_block(block.clone())?,
        };
        Some(values.narrow(0, self.range.start - block.start, self.range.len()))
    }

    fn write(&self, side: Side, values: Tensor<1>) {
        let (block, mut slots) = (self.block(), self.param.slots());
        slots.is_loaded |= side == Side::Value;
        let slot = if side == Side::Value { &mut slots.value } else { &mut slots.change };
        let old = slot.take(block.clone()).unwrap_or_else(|| store::zeros(block.len(), &values.device()));
        slot.put(block.start, overwritten(old, self.range.start - block.start, values));
    }
}

fn starts(pieces: &[Piece]) -> impl Iterator<Item = usize> {
    pieces.iter().scan(0, |end, piece| Some(std::mem::replace(end, *end + piece.range.len())))
}

/// `target` with `values` from `start` on, written in place if nothing else holds it.
fn overwritten(target: Tensor<1>, start: usize, values: Tensor<1>) -> Tensor<1> {
    let range = start..start + values.dims()[0];
    if ops::kernels(&target) != Kernels::Cpu {
        return target.slice_assign(range, values);
    }
    let mut target = Host::new(target);
    target[range].copy_from_slice(&Host::new(values));
    target.into_tensor()
}

impl Params {
    /// Some of the parameters, which are shared and not copied.
    #[doc(hidden)]
    pub fn only(&self, keep: impl Fn(&Param) -> bool) -> Self {
        Self(self.iter().filter(|param| keep(param)).cloned().collect())
    }

    /// The running statistics that the step has proposed: each one's place among the parameters, and then its values.
    #[doc(hidden)]
    pub fn proposals(&self) -> Result<Vec<f32>> {
        let mut all = Vec::new();
        for (place, state) in self.iter().enumerate().filter(|(_, param)| !param.is_weight()) {
            if let Some(proposal) = state.change() {
                all.push(place as f32);
                all.extend(ops::read(proposal)?);
            }
        }
        Ok(all)
    }

    /// Proposes what [`Params::proposals`] gave in another process.
    #[doc(hidden)]
    pub fn second(&self, mut proposals: &[f32], device: &Device) {
        while let Some((&place, rest)) = proposals.split_first() {
            let state = &self.0[place as usize];
            let (values, rest) = rest.split_at(state.elements());
            state.propose(store::to_device(values.to_vec(), [values.len()].into(), device));
            proposals = rest;
        }
    }
}
