//! One named tensor and its gradient.

use std::{
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use burn::tensor::{Device, Tensor, TensorData};
use rayon::prelude::*;

use super::{
    Init,
    slots::{Slot, Slots},
    stream::{Origin, Stream},
};
use crate::{
    Bundle, Pass, Result,
    ops::{self, Node, cpu::Host},
    random,
    store::{self, Blocks, Tier},
    trace::{self, Call},
};

/// One named tensor and its gradient. Clones share both, so a tied weight is stored once.
#[derive(Clone, Debug)]
pub struct Param(pub(super) Arc<Entry>);

#[derive(Debug)]
pub(super) struct Entry {
    name: String,
    shape: Vec<usize>,
    init: Init,
    role: Role,
    slots: Mutex<Slots>,
    stored_shape: OnceLock<Vec<usize>>,
    frozen: OnceLock<()>,
    /// LoRA's A and B.
    pub(super) adapter: OnceLock<[Param; 2]>,
    /// Its moving average, and the decay of that.
    pub(super) average: OnceLock<(Param, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Weight,
    Filters,
    State,
    /// The moving average of a weight.
    Average,
}

impl Param {
    pub(super) fn new(name: String, shape: &[usize], init: Init, role: Role) -> Self {
        let (slots, stored_shape, frozen, adapter, average) = Default::default();
        Self(Arc::new(Entry { name, shape: shape.to_vec(), init, role, slots, stored_shape, frozen, adapter, average }))
    }

    /// The name in checkpoints.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The shape in memory.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether it has a gradient.
    pub fn is_weight(&self) -> bool {
        matches!(self.0.role, Role::Weight | Role::Filters) && !self.is_frozen()
    }

    /// Takes a weight out of training for good: it gets no gradient, no optimizer state and no place in checkpoints.
    pub fn freeze(&self) {
        if self.is_weight() {
            _ = self.0.frozen.set(());
        }
    }

    /// Whether it is a weight that was [frozen](Param::freeze).
    pub fn is_frozen(&self) -> bool {
        self.0.frozen.get().is_some()
    }

    /// Whether a step may propose a new value for it.
    #[doc(hidden)]
    pub fn is_state(&self) -> bool {
        self.0.role == Role::State
    }

    /// Whether its home can be off the device. That of a frozen weight is the file that it is loaded from, so it must
    /// be there as it is used; those with a shape of their own in files may be resized on loading.
    #[doc(hidden)]
    pub fn can_be_away(&self) -> bool {
        !(self.is_state() || self.is_frozen() && self.0.stored_shape.get().is_some())
    }

    /// The shape in files.
    pub(crate) fn stored_shape(&self) -> Vec<usize> {
        match *self.shape() {
            [outputs, height, width, inputs] if self.is_filters() => vec![outputs, inputs, height, width],
            _ => self.0.stored_shape.get().unwrap_or(&self.0.shape).clone(),
        }
    }

    pub(super) fn store_as(&self, shape: &[usize]) {
        _ = self.0.stored_shape.set(shape.to_vec());
    }

    /// The value, for use in Burn's own ops. When `pass` records, the backward pass adds to the gradient.
    pub fn tensor<const D: usize>(&self, pass: Pass) -> Tensor<D> {
        if !self.is_weight() {
            return self.value();
        }
        let param = self.clone();
        Node::new(pass).output(self.value(), move |gradient| {
            param.add_gradient(gradient);
            Bundle::default()
        })
    }

    /// The value as a plain tensor. `D` is the rank of the shape, or 1 for all elements in a row.
    pub fn value<const D: usize>(&self) -> Tensor<D> {
        self.shaped(self.block(self.whole()))
    }

    /// The gradient that has been summed since the last update, if any.
    pub fn gradient<const D: usize>(&self) -> Option<Tensor<D>> {
        self.change().filter(|_| self.is_weight()).map(|gradient| self.shaped(gradient))
    }

    /// Replaces the value by `values`, in the order of [`Param::shape`].
    pub fn set(&self, values: Vec<f32>, device: &Device) {
        assert_eq!(values.len(), self.elements(), "wrong number of values for `{}`", self.name());
        self.set_block(self.whole(), values, device);
    }

    /// Forgets the gradient, or the proposed state, of a step that is not going to be applied.
    pub fn discard(&self) {
        self.slots().change.clear();
    }

    /// Makes `tier` the home of the value and the gradient. It must come before the parameter has a value.
    #[doc(hidden)]
    pub fn keep_in(&self, tier: &Tier, device: &Device) {
        let away = || Slot::Away(Blocks::new(tier, self.shape(), device));
        *self.slots() = Slots { value: away(), change: away(), is_loaded: false };
    }

    /// Makes each use of a frozen weight read it from where it is loaded from. It must come before loading.
    #[doc(hidden)]
    pub fn stream(&self, device: &Device) {
        *self.slots() = Slots { value: Slot::Streamed(Stream::new(device)), ..Slots::default() };
    }

    pub(crate) fn is_streamed(&self) -> bool {
        matches!(self.slots().value, Slot::Streamed(_))
    }

    /// Loads a weight that [is streamed](Param::stream).
    pub(crate) fn stream_from(&self, origin: Origin) {
        let mut slots = self.slots();
        if let Slot::Streamed(stream) = &mut slots.value {
            stream.origin = Some(origin);
            slots.is_loaded = true;
        }
    }

    /// Some `rows` of a matrix that is streamed, without the others of their blocks.
    pub(crate) fn streamed_rows(&self, rows: &[usize]) -> Tensor<2> {
        let (Slot::Streamed(stream), width) = (&self.slots().value, self.shape()[1]) else { self.not_loaded() };
        stream.fetch(rows.iter().map(|row| row * width..(row + 1) * width)).reshape([rows.len(), width])
    }

    pub(super) fn is_loaded(&self) -> bool {
        self.slots().is_loaded
    }

    pub(super) fn unload(&self) {
        *self.slots() = Slots::default();
    }

    pub(super) fn initialise(&self, seed: u64, device: &Device) {
        if self.is_streamed() {
            let twin = Self::new(self.name().to_owned(), self.shape(), self.0.init, self.0.role);
            return self.stream_from(Box::new(move |part| Ok(twin.initial_block(seed, part))));
        }
        if self.is_away() && self.0.init == Init::Constant(0.0) {
            self.slots().is_loaded = true;
            return;
        }
        for block in self.blocks() {
            self.set_block(block.clone(), self.initial_block(seed, block), device);
        }
    }

    pub(crate) fn initial_values(&self, seed: u64) -> Vec<f32> {
        self.initial_block(seed, self.whole())
    }

    pub(crate) fn is_filters(&self) -> bool {
        self.0.role == Role::Filters
    }

    /// Whether its home is a slower tier, from which each use fetches it.
    pub(crate) fn is_away(&self) -> bool {
        if trace::is_on() {
            return self.can_be_away() && trace::is_away(self.elements());
        }
        matches!(self.slots().value, Slot::Away(_) | Slot::Streamed(_))
    }

    /// The elements of each part that can be used alone: all at once, unless the parameter is away.
    pub(crate) fn blocks(&self) -> Vec<Range<usize>> {
        if self.is_away() { store::block_ranges(self.shape()) } else { vec![self.whole()] }
    }

    /// The value of one of [`Param::blocks`], flat.
    pub(crate) fn block(&self, block: Range<usize>) -> Tensor<1> {
        if trace::is_on() {
            return self.traced(block);
        }
        let slots = self.slots();
        slots.value.get(block).filter(|_| slots.is_loaded).unwrap_or_else(|| self.not_loaded())
    }

    /// Replaces the value of one of [`Param::blocks`].
    pub(crate) fn set_block(&self, block: Range<usize>, values: Vec<f32>, device: &Device) {
        let mut slots = self.slots();
        slots.is_loaded = true;
        if let Slot::Away(blocks) = &mut slots.value {
            return blocks.write(block.start, Host::from_vec(values, [block.len()]));
        }
        slots.value.clear();
        slots.value.put(0, ops::upload(TensorData::new(values, [block.len()]), device));
    }

    /// Fails if its slower tier has, so that what was read from there is not to be trusted.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        match &self.slots().value {
            Slot::Away(blocks) => blocks.tier().check(),
            Slot::Streamed(stream) => stream.check(),
            _ => Ok(()),
        }
    }

    /// Lends the gradient to a kernel that adds to it in place. State has none, so the kernel is then not run.
    pub(crate) fn accumulate<const D: usize>(&self, add: impl FnOnce(Tensor<D>) -> Tensor<D>) {
        self.accumulate_block(self.whole(), |sum| add(self.shaped(sum)).reshape([self.elements()]));
    }

    /// The same for one of [`Param::blocks`], flat.
    pub(crate) fn accumulate_block(&self, block: Range<usize>, add: impl FnOnce(Tensor<1>) -> Tensor<1>) {
        if !self.is_weight() {
            return;
        }
        if trace::is_on() {
            trace::notice_gradient(self.name());
            let written = if self.is_away() { block.len() } else { 0 };
            return trace::notice_given_back(add(self.traced(block)), written);
        }
        let sum = add(self.take_gradient_block(block.clone()));
        self.slots().change.put(block.start, sum);
    }

    pub(crate) fn add_gradient<const D: usize>(&self, gradient: Tensor<D>) {
        self.accumulate::<1>(|sum| sum + gradient.reshape([self.elements()]));
    }

    /// Sets the value that this state takes when the step is applied. Running a stage again changes nothing.
    #[doc(hidden)]
    pub fn propose(&self, value: Tensor<1>) {
        if !trace::is_on() {
            self.slots().change.put(0, value);
        }
    }

    pub(crate) fn change(&self) -> Option<Tensor<1>> {
        self.change_block(self.whole())
    }

    /// The change of one of [`Param::blocks`].
    pub(crate) fn change_block(&self, block: Range<usize>) -> Option<Tensor<1>> {
        let slots = self.slots();
        if slots.change.is_clear() { None } else { slots.change.get(block) }
    }

    pub(crate) fn take_gradient(&self) -> Tensor<1> {
        self.take_gradient_block(self.whole())
    }

    pub(crate) fn take_value(&self) -> Tensor<1> {
        let value = self.slots().value.take(self.whole());
        value.unwrap_or_else(|| self.not_loaded())
    }

    pub(crate) fn put(&self, value: Tensor<1>, change: Option<Tensor<1>>) {
        self.put_block(0, value);
        let mut slots = self.slots();
        match change {
            Some(change) => slots.change.put(0, change),
            None => slots.change.clear(),
        }
    }

    /// Replaces the value of the block that begins at `start`.
    pub(crate) fn put_block(&self, start: usize, value: Tensor<1>) {
        let mut slots = self.slots();
        slots.is_loaded = true;
        slots.value.put(start, value);
    }

    /// One of [`Param::blocks`] and its gradient, as a parameter of their own on the device.
    pub(crate) fn detached_block(&self, block: Range<usize>) -> Self {
        let part = Self::new(self.name().to_owned(), &[block.len()], self.0.init, self.0.role);
        part.put(self.block(block.clone()), self.change_block(block));
        part
    }

    fn take_gradient_block(&self, block: Range<usize>) -> Tensor<1> {
        let gradient = self.slots().change.take(block);
        gradient.unwrap_or_else(|| store::zeros(self.elements(), &self.value::<1>().device()))
    }

    fn initial_block(&self, seed: u64, block: Range<usize>) -> Vec<f32> {
        let key = random::key(seed, self.name());
        let each = block.clone().into_par_iter().with_min_len(1 << 14).map(|index| index as u64);
        match self.0.init {
            Init::Constant(value) => vec![value; block.len()],
            Init::Normal(deviation) => each.map(|index| deviation * random::normal(key, index)).collect(),
            Init::Uniform(bound) => each.map(|index| bound * (2.0 * random::unit(key, index) - 1.0)).collect(),
        }
    }

    /// What stands for a block of the value or of the gradient in a trace.
    fn traced(&self, block: Range<usize>) -> Tensor<1> {
        trace::notice_use(self);
        if !self.is_away() {
            return trace::resident([block.len()]);
        }
        trace::notice_fetched(block.len());
        // Several blocks are put together one at a time.
        let joining = if block.len() > store::BLOCK { store::BLOCK } else { 0 };
        Call::default().scratch(joining).makes([block.len()])
    }

    pub(super) fn whole(&self) -> Range<usize> {
        0..self.elements()
    }

    fn shaped<const D: usize>(&self, flat: Tensor<1>) -> Tensor<D> {
        let flat_shape = [self.elements()];
        let shape = <[usize; D]>::try_from(if D == 1 { &flat_shape } else { self.shape() });
        flat.reshape(shape.unwrap_or_else(|_| panic!("`{}` has shape {:?}, not rank {D}", self.name(), self.shape())))
    }

    fn not_loaded(&self) -> ! {
        panic!("`{}` has no value: load or initialise the parameters first", self.name())
    }

    pub(super) fn slots(&self) -> MutexGuard<'_, Slots> {
        self.0.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
