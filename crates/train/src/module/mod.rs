//! Trains any Burn module: a [`Task`] made of the module, its forward pass and a data set.

mod data;
mod skeleton;
mod task;

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, OnceLock, PoisonError},
};

use burn::{
    module::Module,
    tensor::{Device, Tensor},
};
pub use data::DataSet;
use lowburn_models::{Bundle, Hardware};
use skeleton::Layout;

#[cfg(doc)]
use crate::Task;

/// Burn's generator is global, so whoever seeds it holds this until the last draw.
static GENERATOR: Mutex<()> = Mutex::new(());

type Forward<M, S> = dyn Fn(&M, Input<S>) -> Bundle + Sync;
type OfSample<S, T> = dyn Fn(&S) -> T + Sync;

/// A `#[derive(Module)]` model of stock Burn layers, as a [`Task`]. `examples/stock_mlp.rs` is a whole program.
///
/// The forward pass is given as [stages](ModuleTask::stage) that end in a [loss](ModuleTask::loss). One stage will do.
/// More let the trainer drop activations between them and compute them again, which lowers the minimum.
///
/// The result is the same at any budget:
///
/// | The module has | The trainer |
/// |---|---|
/// | Dropout, or other draws from Burn's generator | Never splits the batch, and seeds each run of a stage alike |
/// | BatchNorm that is not frozen | Never splits the batch, and updates the statistics once in a step |
/// | Samples that affect each other in another way | Refuses it before the first step, unless it is [`ModuleTask::whole_batch`] |
pub struct ModuleTask<M, S> {
    name: String,
    make: Box<dyn Fn(&Device) -> M + Sync>,
    layout: Layout,
    /// On the CPU, and on the device that it last ran on.
    skeletons: Mutex<(M, Option<(Device, M)>)>,
    stages: Vec<Box<Forward<M, S>>>,
    data: DataSet<S>,
    validation: Option<DataSet<S>>,
    weight: Box<OfSample<S, f64>>,
    sizes: Option<Sizes<S>>,
    is_whole: bool,
    draws: OnceLock<bool>,
    /// The stage that updates each piece of running state, by its name.
    updaters: Mutex<HashMap<String, usize>>,
}

struct Sizes<S> {
    largest: usize,
    of: Box<OfSample<S, usize>>,
    blank: Box<dyn Fn(usize) -> S + Sync>,
}

/// What a stage of a [`ModuleTask`] works on.
#[non_exhaustive]
pub struct Input<'a, S> {
    /// Some or all of the batch.
    pub samples: &'a [S],
    /// Where to make tensors.
    pub device: &'a Device,
    /// What the stage before returned.
    pub tensors: Bundle,
}

impl<M: Module, S> ModuleTask<M, S> {
    /// `make` builds the module with its first weights, on the device that it is given. It is called more than once.
    pub fn new(name: &str, make: impl Fn(&Device) -> M + Sync + 'static, data: DataSet<S>) -> Self {
        let cpu = Hardware::cpu();
        let (layout, skeleton) = Layout::declare(seeded(cpu.device(), 0, || make(cpu.device())));
        Self {
            name: name.to_owned(),
            make: Box::new(make),
            layout,
            skeletons: Mutex::new((skeleton, None)),
            stages: Vec::new(),
            data,
            validation: None,
            weight: Box::new(|_| 1.0),
            sizes: None,
            is_whole: false,
            draws: OnceLock::new(),
            updaters: Mutex::default(),
        }
    }

    /// Adds the next part of the forward pass. It returns a float tensor or a [`Bundle`], and reads no tensor's values.
    /// A layer with running statistics can be used in only one stage.
    #[must_use]
    pub fn stage<B: Into<Bundle>>(mut self, forward: impl Fn(&M, Input<S>) -> B + Sync + 'static) -> Self {
        self.stages.push(Box::new(move |module, input| forward(module, input).into()));
        self
    }

    /// Adds the last part, which returns the *mean* loss of the samples that it is given.
    #[must_use]
    pub fn loss(self, forward: impl Fn(&M, Input<S>) -> Tensor<1> + Sync + 'static) -> Self {
        self.stage(forward)
    }

    /// For a loss that is a mean over something else than samples, such as tokens: how many of those a sample has.
    #[must_use]
    pub fn weighted_by(self, weight: impl Fn(&S) -> f64 + Sync + 'static) -> Self {
        Self { weight: Box::new(weight), ..self }
    }

    /// For samples that differ in size: the `largest` size, the `size` of a sample, and a `blank` sample of any size.
    #[must_use]
    pub fn sized_by(
        self,
        largest: usize,
        size: impl Fn(&S) -> usize + Sync + 'static,
        blank: impl Fn(usize) -> S + Sync + 'static,
    ) -> Self {
        Self { sizes: Some(Sizes { largest, of: Box::new(size), blank: Box::new(blank) }), ..self }
    }

    /// Never splits the batch. That is for samples that affect each other, as they do in a contrastive loss.
    #[must_use]
    pub fn whole_batch(self) -> Self {
        Self { is_whole: true, ..self }
    }

    /// Scores the mean loss on `data` after each epoch, and keeps the best model.
    #[must_use]
    pub fn validated_on(self, data: DataSet<S>) -> Self {
        Self { validation: Some(data), ..self }
    }

    /// The module with the weights of the last step, on `device`. Call it after training.
    pub fn trained(&self, device: &Device) -> M {
        let cpu = Hardware::cpu();
        seeded(cpu.device(), 0, || self.layout.give_values((self.make)(cpu.device()))).to_device(device)
    }
}

/// Runs `work` with Burn's generator at `seed`.
fn seeded<R>(device: &Device, seed: u64, work: impl FnOnce() -> R) -> R {
    let _alone = locked(&GENERATOR);
    device.seed(seed);
    work()
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
