//! Named parameters. They are declared by shape alone, so that a job can be planned before any weight exists.

mod adapter;
mod average;
mod param;
mod piece;
mod slots;
mod stream;

use burn::tensor::Device;
pub use param::Param;
use param::Role;
pub use piece::{Piece, Side};
pub(crate) use stream::Origin;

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

impl Init {
    /// He et al.'s, as timm has it for filters of `size` that give `outputs` channels from each input.
    pub(crate) fn by_fan_out(outputs: usize, size: usize) -> Self {
        Self::Normal((2.0 / (outputs * size * size) as f32).sqrt())
    }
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

    /// Declares a weight whose shape in files is `stored`, which has more sides of one.
    pub(crate) fn weight_stored_as(&mut self, name: String, shape: &[usize], stored: &[usize], init: Init) -> Param {
        let param = self.weight(name, shape, init);
        param.store_as(stored);
        param
    }

    fn declare(&mut self, name: String, shape: &[usize], init: Init, role: Role) -> Param {
        assert!(self.0.iter().all(|param| param.name() != name), "parameter `{name}` is declared twice");
        let param = Param::new(name, shape, init, role);
        self.0.push(param.clone());
        param
    }

    /// All parameters.
    pub fn iter(&self) -> impl Iterator<Item = &Param> + Clone {
        self.0.iter()
    }

    /// Gives its initial value, keyed by `seed` and its name, to each parameter that has no value yet.
    pub fn initialise(&self, seed: u64, device: &Device) {
        self.iter().filter(|param| !param.is_loaded()).for_each(|param| param.initialise(seed, device));
    }

    /// Frees every value and gradient. The declarations stay.
    pub fn unload(&self) {
        self.iter().for_each(Param::unload);
    }
}
