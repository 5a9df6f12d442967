//! The one trait that the trainer serves.

use std::{
    cell::Cell,
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    time::Instant,
};

use burn::tensor::Device;
use lowburn_data::{Allowance, Bytes, Key, Skipped};
use lowburn_models::{Cost, Kernels, Param, Params, Stage, execution::Tier, weights};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    Error, Result,
    console::Console,
    plan,
    progress::Progress,
    team::{Portion, Team},
    training::is_few,
};

/// An epoch's samples, one item for each. A sample that fails keeps its slot as `Ok(Err(_))`; `Err(_)` ends the run.
/// So do more than a few that are [`Skipped::gone`], in a way that it can be resumed.
pub type Samples<'a, S> = Box<dyn Iterator<Item = Result<Result<S, Skipped>>> + 'a>;

/// A model, its data and its loss.
///
/// Making a task must be cheap in memory: it declares its parameters and indexes its data, and the trainer plans from
/// that before anything is loaded.
pub trait Task: Sync {
    /// One decoded sample, on the host.
    type Sample;

    /// What the planner and the logs need to know.
    fn outline(&self) -> Outline;

    /// The model's parameters.
    fn params(&self) -> &Params;

    /// An epoch from position `start` on. The order, and any augmentation, must depend on `order` alone.
    fn samples(&self, order: Key, start: u64, allowance: Allowance) -> Samples<'_, Self::Sample>;

    /// The items of [`Task::samples`] that are one process's. A task whose samples are costly makes no others.
    #[doc(hidden)]
    fn portion(&self, order: Key, start: u64, allowance: Allowance, portion: Portion) -> Samples<'_, Self::Sample> {
        let all = self.samples(order, start, allowance).zip(start as usize..);
        Box::new(all.filter(move |(item, position)| item.is_err() || portion.has(*position)).map(|(item, _)| item))
    }

    /// Moves the bulk of a training sample to `tier`, from where its first stage reads it.
    #[doc(hidden)]
    fn stow(&self, sample: Self::Sample, _tier: &Tier) -> Self::Sample {
        sample
    }

    /// The stages from `batch.samples` to one number: their share of the whole batch's loss. That is, for each term
    /// of the loss, its sum over these samples divided by its entry in `batch.totals`.
    fn stages<'a>(&'a self, batch: Batch<'a, Self::Sample>) -> Vec<Stage<'a>>;

    /// The cost of each of [`Task::stages`] for samples of these [sizes](Task::size). It must not fall as they grow.
    ///
    /// It is derived by running the stages on shapes alone. State it by hand only if they must read tensors' values.
    fn costs(&self, sizes: &[usize], kernels: Kernels) -> Vec<Cost> {
        plan::trace(self, sizes, self.outline().largest_size, kernels)
    }

    /// A sample of `size` to derive costs from. Its values do not matter. Only samples that differ in size need it.
    fn blank(&self, _size: usize) -> Option<Self::Sample> {
        None
    }

    /// The one number that a sample's cost depends on, such as its tokens. At most [`Outline::largest_size`].
    fn size(&self, _sample: &Self::Sample) -> usize {
        1
    }

    /// What the sample adds to the divisor of each term of the loss. It is known from the labels.
    fn weights(&self, _sample: &Self::Sample) -> Vec<f64> {
        vec![1.0]
    }

    /// Named counts that are summed for each step's line in `metrics.jsonl`, and for the summary.
    fn counts(&self, _sample: &Self::Sample) -> Vec<(&'static str, u64)> {
        Vec::new()
    }

    /// The samples that indexing left out.
    fn skipped(&self) -> Box<dyn Iterator<Item = Skipped> + '_> {
        Box::new(std::iter::empty())
    }

    /// Writes what the task keeps in the run's `folder`, such as a list of its samples, each time a run starts there.
    fn record(&self, _folder: &Path) -> Result<()> {
        Ok(())
    }

    /// Gives the parameters their first values. A resumed run calls it only if some are frozen.
    fn load(&self, seed: u64, device: &Device) -> Result<()> {
        self.params().initialise(seed, device);
        Ok(())
    }

    /// What the learning rate of the parameter called `name` is multiplied by.
    fn rate_factor(&self, _name: &str) -> f64 {
        1.0
    }

    /// Whether weight decay acts on `param`.
    fn decays(&self, _param: &Param) -> bool {
        true
    }

    /// Scores the model on held-out data, if there is any. It runs after each epoch and after the last step.
    fn evaluate(&self, _inference: &Inference) -> Result<Option<Scores>> {
        Ok(None)
    }

    /// What would mislead a reader of these `scores`, or of a run that has none, a sentence each. They go into the
    /// summary.
    fn warnings(&self, _scores: Option<&Scores>) -> Vec<String> {
        Vec::new()
    }

    /// Writes the model into the empty `folder`.
    fn export(&self, folder: &Path) -> Result<()> {
        Ok(weights::save(&folder.join("model.safetensors"), self.params().iter())?)
    }
}

/// What is known of a task before it runs. Sizes are upper bounds, and the same from one run to the next.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outline {
    /// The task's name.
    pub name: String,
    /// What progress is counted in, in the plural.
    pub unit: String,
    /// The training samples in an epoch.
    pub samples: u64,
    /// Whether a batch may be split: its samples affect each other nowhere, or only where they [meet](Stage::meeting).
    pub independent: bool,
    /// The largest [`Task::size`].
    pub largest_size: usize,
    /// Whether a micro-batch's cost follows the sum of its samples' sizes. Else each is padded to the largest.
    pub sizes_add_up: bool,
    /// One decoded sample.
    pub sample_bytes: Bytes,
    /// The working memory for decoding the hardest sample.
    pub scratch_bytes: Bytes,
    /// All else on the host: the index, a tokenizer, the tallies of evaluation.
    pub resident_bytes: Bytes,
    /// What indexing took besides, and gave back before any weight was loaded.
    pub indexing_bytes: Bytes,
    /// On a GPU, what the stages take on the host.
    pub staging_bytes: Bytes,
    /// Changes when the data does, so that a run is not resumed on other data.
    pub fingerprint: String,
    /// Flags that would lower the memory, to suggest when the job does not fit.
    pub advice: Vec<String>,
    /// Whether to score the model before training too, and to warn if training makes it worse.
    pub scores_first: bool,
    /// Whether the model that is scored first is worth keeping, should no later one beat it. One with random weights or
    /// a new head is not.
    pub start_competes: bool,
    /// The samples that have gone or come since a resumed run began.
    pub(crate) left_out: Vec<Skipped>,
    /// The part of a sample that [`Task::stow`] moves.
    pub(crate) stowable_bytes: Bytes,
}

impl Outline {
    /// A task of `samples` independent samples that each take `sample_bytes`.
    pub fn new(name: &str, samples: u64, sample_bytes: Bytes) -> Self {
        Self {
            name: name.to_owned(),
            unit: "samples".into(),
            samples,
            independent: true,
            largest_size: 1,
            sizes_add_up: false,
            sample_bytes,
            scratch_bytes: Bytes(0),
            resident_bytes: Bytes(0),
            indexing_bytes: Bytes(0),
            staging_bytes: Bytes(0),
            fingerprint: samples.to_string(),
            advice: Vec::new(),
            scores_first: false,
            start_competes: false,
            left_out: Vec::new(),
            stowable_bytes: Bytes(0),
        }
    }
}

/// Some or all of one step's samples.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch<'a, S> {
    /// The samples to run now.
    pub samples: &'a [S],
    /// For each term of the loss, the sum of [`Task::weights`] over the whole step.
    pub totals: &'a [f64],
    /// The step's key. Draw from it by each sample's own id, never by its place in `samples`.
    pub key: Key,
    /// Where the parameters are.
    pub device: &'a Device,
}

/// What forward passes outside training may use, to stay inside the plan.
#[non_exhaustive]
pub struct Inference<'a> {
    /// Where the parameters are.
    pub device: &'a Device,
    /// The most samples in one pass.
    pub batch_size: usize,
    /// For decoding ahead.
    pub allowance: Allowance,
    pub(crate) console: &'a Console,
    pub(crate) interrupt: &'a AtomicBool,
    /// The processes that share the pass.
    pub(crate) team: Team,
    pub(crate) skip: &'a dyn Fn(Skipped) -> Result<()>,
    /// Is told of each batch in place of the console, and may end the pass with an error.
    pub(crate) watch: Option<&'a dyn Fn(Progress) -> Result<()>>,
}

impl Inference<'_> {
    /// Hands `samples`, of which there are `total` if that is known, to `run` a batch at a time. It shows progress,
    /// records the samples that fail, and stops when the user interrupts or the data goes away.
    pub fn in_batches<S>(
        &self,
        samples: Samples<S>,
        total: Option<u64>,
        run: impl FnMut(Vec<S>) -> Result<()>,
    ) -> Result<()> {
        self.part_in_batches(samples, total, total.unwrap_or(u64::MAX), run)
    }

    /// The same for this process's [part](Team::part), of `total` samples, when the whole pass has `all`.
    pub(crate) fn part_in_batches<S>(
        &self,
        mut samples: Samples<S>,
        total: Option<u64>,
        all: u64,
        mut run: impl FnMut(Vec<S>) -> Result<()>,
    ) -> Result<()> {
        let (mut done, began, gone) = (0, Instant::now(), Cell::new(0));
        let skip = |failure: Skipped| {
            gone.update(|count| count + u64::from(failure.is_gone()));
            match is_few(gone.get(), all) {
                true => (self.skip)(failure),
                false => Err(Error::DataGone { count: gone.get(), of: all, example: failure }),
            }
        };
        while let Some(batch) = next_batch(&mut samples, self.batch_size, &skip)? {
            if self.interrupt.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            done = total.map_or(done + batch.len() as u64, |total| total.min(done + self.batch_size as u64));
            if !batch.is_empty() {
                run(batch)?;
            }
            self.reached(Progress { done, total, seconds: began.elapsed().as_secs_f64() })?;
        }
        Ok(())
    }
}

/// The good samples among the next `slots`, or `None` at the end.
pub(crate) fn next_batch<S>(
    samples: &mut Samples<S>,
    slots: usize,
    skip: &dyn Fn(Skipped) -> Result<()>,
) -> Result<Option<Vec<S>>> {
    let mut batch = None;
    for slot in samples.take(slots) {
        let batch = batch.get_or_insert_with(Vec::new);
        slot?.map(|sample| batch.push(sample)).or_else(skip)?;
    }
    Ok(batch)
}

/// How good a model is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scores {
    /// The name of the score that picks the best model. Higher is better, unless it is `loss`.
    pub main: String,
    /// Every score by name, as in `summary.json`.
    pub values: Map<String, Value>,
    /// Whatever else the task wants to show of this evaluation later. It is kept in checkpoints, so keep it small.
    pub details: Value,
}

impl Scores {
    /// Scores whose main one is `name`.
    pub fn new(name: &str, value: f64) -> Self {
        Self { main: name.to_owned(), values: Map::new(), details: Value::Null }.with(name, value)
    }

    /// Adds a score.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.values.insert(name.to_owned(), value.into());
        self
    }

    /// The main score, turned so that higher is better. One that is not a number is the worst.
    pub(crate) fn merit(&self) -> f64 {
        let sign = if self.main == "loss" { -1.0 } else { 1.0 };
        self.values.get(&self.main).and_then(Value::as_f64).map_or(f64::NEG_INFINITY, |value| sign * value)
    }
}

/// The scores that are single numbers, the main one first.
impl std::fmt::Display for Scores {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (main, others): (Vec<_>, Vec<_>) = self.values.iter().partition(|(name, _)| **name == self.main);
        let parts = main.into_iter().chain(others).filter_map(|(name, value)| match value {
            Value::Number(number) if number.is_f64() => Some(format!("{name} {:.4}", number.as_f64()?)),
            Value::Number(number) => Some(format!("{name} {number}")),
            Value::Null => Some(format!("{name} undefined")),
            _ => None,
        });
        f.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}
