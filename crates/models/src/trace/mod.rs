//! Costs, derived by running stages on shapes alone.
//!
//! Burn's capture device has no data, and logs every op. The real forward and backward passes run on it, Burn's
//! autodiff included, and the log is then replayed over a set of live buffers. So a model states no cost: each of our
//! kernels says what it allocates in a [`Call`], and [`burn_ops`] says the same of Burn's.

mod burn_ops;
mod cost;
mod gradients;
mod log;
mod replay;

use std::{
    cell::{Cell, RefCell},
    panic::{AssertUnwindSafe, catch_unwind},
};

use burn::tensor::{Device, Tensor};
pub use cost::{Cost, Meetings, Traced};
pub use gradients::first_uses;
pub(crate) use gradients::notice_gradient;
use log::Note;
pub use log::is_on;
pub(crate) use log::{Call, kernels, notice_drops, notice_fetched, notice_given_back, notice_meeting, resident};

use crate::{Bundle, Kernels, Param, Pass, Stage, Tape};

thread_local! {
    /// Burn has numbers for only 65,536 such devices, so each thread keeps one.
    static DEVICE: Device = Device::capture();
    /// See [`assuming_away`].
    static AWAY_FROM: Cell<usize> = const { Cell::new(usize::MAX) };
    /// See [`owners`].
    static USED: RefCell<Option<Vec<Param>>> = const { RefCell::new(None) };
}

/// Derives the [`Cost`] of stages. It needs no weights, and takes no memory for the tensors that the stages make.
///
/// ```
/// use lowburn_models::{Kernels, Params, Stage, Tracer, burn::tensor::Tensor, ops::Linear};
///
/// let layer = Linear::new(&mut Params::default(), "fc", 1000, 10);
/// let tracer = Tracer::new(Kernels::Cpu);
/// let input = || Tensor::zeros([1_000_000, 1000], tracer.device());
/// let costs = tracer.costs(|| vec![Stage::new(|_, pass| layer.forward(input(), pass))]);
/// assert!(costs[0].output == 40_000_000 && (4_000_000_000..4_100_000_000).contains(&costs[0].saved));
/// ```
#[derive(Debug)]
pub struct Tracer {
    device: Device,
    kernels: Kernels,
    /// The device is this thread's.
    _on_one_thread: std::marker::PhantomData<*const ()>,
}

impl Tracer {
    /// For stages that will run on `kernels`.
    pub fn new(kernels: Kernels) -> Self {
        Self { device: DEVICE.with(Device::clone), kernels, _on_one_thread: std::marker::PhantomData }
    }

    /// The device to make the stages for. It can be used only inside [`Tracer::costs`].
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The cost of each of the stages that `stages` makes. They cannot read a tensor's values.
    pub fn costs<'a>(&self, stages: impl FnOnce() -> Vec<Stage<'a>>) -> Vec<Cost> {
        let mut names = Vec::new();
        let run = || log::capture(&self.device, self.kernels, || names = run_both_passes(&stages()));
        match catch_unwind(AssertUnwindSafe(run)) {
            Ok(log) => replay::costs(&log, names, self.kernels),
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                vec![Cost::untraceable(text.unwrap_or("it panicked"))]
            }
        }
    }
}

/// A stage, and the parameters that no stage before it uses.
pub(crate) struct Owner {
    pub(crate) name: String,
    pub(crate) params: Vec<Param>,
}

/// Which parameters belong to which of the stages that `stages` makes, found by running them on shapes.
pub(crate) fn owners<'a>(tracer: &Tracer, stages: impl FnOnce() -> Vec<Stage<'a>>) -> Vec<Owner> {
    let (mut owners, mut seen) = (Vec::new(), std::collections::HashSet::new());
    log::capture(&tracer.device, tracer.kernels, || {
        let mut bundle = Bundle::default();
        for stage in stages() {
            USED.set(Some(Vec::new()));
            bundle = stage.forward(bundle, Pass::Evaluate);
            let mut params = USED.take().unwrap_or_default();
            params.retain(|param| seen.insert(param.name().to_owned()));
            owners.push(Owner { name: stage.name().unwrap_or_default().to_owned(), params });
        }
    });
    owners
}

pub(crate) fn notice_use(param: &Param) {
    USED.with_borrow_mut(|used| used.iter_mut().for_each(|used| used.push(param.clone())));
}

/// Runs `work`, whose traces take the weights of at least `elements` to be in a slower tier.
pub fn assuming_away<R>(elements: usize, work: impl FnOnce() -> R) -> R {
    let before = AWAY_FROM.replace(elements);
    let result = work();
    AWAY_FROM.set(before);
    result
}

/// Whether a trace takes a weight of this size to be in a slower tier.
pub(crate) fn is_away(elements: usize) -> bool {
    elements >= AWAY_FROM.get()
}

/// Records every stage and then runs every tape, as a step with ample memory does. Returns the stages' names.
fn run_both_passes(stages: &[Stage]) -> Vec<String> {
    let mut bundle = Bundle::default();
    let mut tapes = Vec::<Tape>::new();
    for (stage, number) in stages.iter().zip(1..) {
        gradients::notice_stage(number - 1);
        log::mark(Note::Forward, []);
        let (output, tape) = if number == stages.len() { stage.record_loss(bundle) } else { stage.record(bundle) };
        log::mark(Note::Output, output.tensors());
        bundle = output;
        tapes.push(tape);
    }
    let mut gradients: Bundle = bundle.into_tensors().map(|output: Tensor<1>| output.ones_like()).collect();
    for (stage, tape) in tapes.into_iter().enumerate().rev() {
        gradients::notice_stage(stage);
        log::mark(Note::Backward, gradients.tensors());
        gradients = tape.backward(gradients);
        log::mark(Note::Done, gradients.tensors());
    }
    let name = |(stage, number): (&Stage, usize)| stage.name().map_or_else(|| format!("stage {number}"), str::to_owned);
    stages.iter().zip(1..).map(name).collect()
}
