//! Named parameters. They are declared by shape alone, so that a job can be planned before any weight exists.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use burn::tensor::{Device, Tensor, TensorData};
use rayon::prelude::*;

use crate::{Bundle, Pass, ops, random};

/// How a parameter starts where no checkpoint gives it a value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// The same value everywhere.
    Constant(f32),
    /// Normal around zero, with this standard deviation.
    Normal(f32),
    /// Uniform between minus and plus this bound.
    Uniform(f32),
}

/// Every parameter of a model, in the order of declaration.
#[derive(Clone, Debug, Default)]
pub struct Params(Vec<Param>);

impl Params {
    /// Declares a parameter that training changes by its gradient. `name` is its name in checkpoints.
    pub fn weight(&mut self, name: impl Into<String>, shape: &[usize], init: Init) -> Param {
        self.declare(name.into(), shape, init, Role::Weight)
    }

    /// Declares state that has no gradient, such as a running mean.
    pub fn state(&mut self, name: impl Into<String>, shape: &[usize], init: Init) -> Param {
        self.declare(name.into(), shape, init, Role::State)
    }

    /// Declares convolution filters, `[out, height, width, in]`. Files hold them as `[out, in, height, width]`.
    pub(crate) fn filters(&mut self, name: impl Into<String>, shape: [usize; 4], init: Init) -> Param {
        self.declare(name.into(), &shape, init, Role::Filters)
    }

    fn declare(&mut self, name: String, shape: &[usize], init: Init, role: Role) -> Param {
        assert!(self.0.iter().all(|param| param.name() != name), "parameter `{name}` is declared twice");
        let param = Param(Arc::new(Entry { name, shape: shape.to_vec(), init, role, slots: Mutex::default() }));
        self.0.push(param.clone());
        param
    }

    /// All parameters.
    pub fn iter(&self) -> impl Iterator<Item = &Param> + Clone {
        self.0.iter()
    }

    /// Gives its initial value, keyed by `seed` and its name, to each parameter that has no value yet.
    pub fn initialise(&self, seed: u64, device: &Device) {
        for param in self.iter().filter(|param| param.slots().value.is_none()) {
            param.set(param.initial_values(seed), device);
        }
    }

    /// Frees every value and gradient. The declarations stay.
    pub fn unload(&self) {
        self.iter().for_each(|param| *param.slots() = Slots::default());
    }
}

/// One named tensor and its gradient. Clones share both, so a tied weight is stored once.
#[derive(Clone, Debug)]
pub struct Param(Arc<Entry>);

#[derive(Debug)]
struct Entry {
    name: String,
    shape: Vec<usize>,
    init: Init,
    role: Role,
    slots: Mutex<Slots>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Weight,
    Filters,
    State,
}

/// Both tensors are flat and plain. Kernels take one out, change it in place and put it back.
#[derive(Debug, Default)]
struct Slots {
    value: Option<Tensor<1>>,
    /// A weight's gradient so far, or the value that state will take once the step is applied.
    change: Option<Tensor<1>>,
}

impl Param {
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
        self.0.role != Role::State
    }

    /// The value, for use in Burn's own ops. When `pass` records, the backward pass adds to the gradient.
    pub fn tensor<const D: usize>(&self, pass: Pass) -> Tensor<D> {
        if !self.is_weight() {
            return self.value();
        }
        let param = self.clone();
        ops::Node::new(pass).output(self.value(), move |gradient| {
            param.add_gradient(gradient);
            Bundle::default()
        })
    }

    /// The value as a plain tensor. `D` is the rank of the shape, or 1 for all elements in a row.
    pub fn value<const D: usize>(&self) -> Tensor<D> {
        let value = self.slots().value.clone();
        self.shaped(value.unwrap_or_else(|| self.not_loaded()))
    }

    /// The gradient that has been summed since the last update, if any.
    pub fn gradient<const D: usize>(&self) -> Option<Tensor<D>> {
        self.change().filter(|_| self.is_weight()).map(|gradient| self.shaped(gradient))
    }

    /// Replaces the value by `values`, in the order of [`Param::shape`].
    pub fn set(&self, values: Vec<f32>, device: &Device) {
        assert_eq!(values.len(), self.elements(), "wrong number of values for `{}`", self.name());
        let mut slots = self.slots();
        slots.value = None;
        slots.value = Some(ops::upload(TensorData::new(values, [self.elements()]), device));
    }

    /// Forgets the gradient, or the proposed state, of a step that is not going to be applied.
    pub fn discard(&self) {
        self.slots().change = None;
    }

    pub(crate) fn initial_values(&self, seed: u64) -> Vec<f32> {
        let key = random::key(seed, self.name());
        let each = (0..self.elements()).into_par_iter().with_min_len(1 << 14).map(|index| index as u64);
        match self.0.init {
            Init::Constant(value) => vec![value; self.elements()],
            Init::Normal(deviation) => each.map(|index| deviation * random::normal(key, index)).collect(),
            Init::Uniform(bound) => each.map(|index| bound * (2.0 * random::unit(key, index) - 1.0)).collect(),
        }
    }

    pub(crate) fn is_filters(&self) -> bool {
        self.0.role == Role::Filters
    }

    /// Lends the gradient to a kernel that adds to it in place.
    pub(crate) fn accumulate<const D: usize>(&self, add: impl FnOnce(Tensor<D>) -> Tensor<D>) {
        let sum = add(self.shaped(self.take_gradient()));
        self.slots().change = Some(sum.reshape([self.elements()]));
    }

    pub(crate) fn add_gradient<const D: usize>(&self, gradient: Tensor<D>) {
        self.accumulate::<1>(|sum| sum + gradient.reshape([self.elements()]));
    }

    /// Sets the value that this state takes when the step is applied. Running a stage again changes nothing.
    pub(crate) fn propose(&self, value: Tensor<1>) {
        self.slots().change = Some(value);
    }

    pub(crate) fn change(&self) -> Option<Tensor<1>> {
        self.slots().change.clone()
    }

    pub(crate) fn take_gradient(&self) -> Tensor<1> {
        let gradient = self.slots().change.take();
        gradient.unwrap_or_else(|| Tensor::zeros([self.elements()], &self.value::<1>().device()))
    }

    pub(crate) fn take_value(&self) -> Tensor<1> {
        let value = self.slots().value.take();
        value.unwrap_or_else(|| self.not_loaded())
    }

    pub(crate) fn put(&self, value: Tensor<1>, change: Option<Tensor<1>>) {
        *self.slots() = Slots { value: Some(value), change };
    }

    fn shaped<const D: usize>(&self, flat: Tensor<1>) -> Tensor<D> {
        let flat_shape = [self.elements()];
        let shape = <[usize; D]>::try_from(if D == 1 { &flat_shape } else { self.shape() });
        flat.reshape(shape.unwrap_or_else(|_| panic!("`{}` has shape {:?}, not rank {D}", self.name(), self.shape())))
    }

    fn not_loaded(&self) -> ! {
        panic!("`{}` has no value: load or initialise the parameters first", self.name())
    }

    fn slots(&self) -> MutexGuard<'_, Slots> {
        self.0.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
