//! The built-in tasks, and what the command line asks of each besides [`Task`].

#[cfg(feature = "image")]
pub(crate) mod image;
#[cfg(feature = "occupancy")]
pub(crate) mod occupancy;
mod output;
#[cfg(any(feature = "image", feature = "text"))]
mod reading;
mod roster;
mod savings;
mod sheet;
mod split;
#[cfg(feature = "text")]
pub(crate) mod text;
mod tuning;

use std::{
    cell::Cell,
    path::{Path, PathBuf},
};

use lowburn_data::{Key, Skipped};
use lowburn_models::{Freeze, onnx, weights::Source};
pub(crate) use output::{Destination, Output, Wanted};
pub(crate) use savings::{Change, Saving};
use serde::Serialize;
pub(crate) use sheet::Sheet;
pub(crate) use split::ValBy;

use crate::{Inference, Result, Scores, Task, console::Console, report::Exhibit};

/// Pairs of a flag, spelled as in `config.toml`, and its value.
pub(crate) type Defaults = &'static [(&'static str, &'static str)];

/// A task that the command line can make from flags.
pub(crate) trait Recipe: Task + Send + Sized {
    /// The subcommand.
    const NAME: &'static str;
    /// One line for the help.
    const ABOUT: &'static str;
    /// Commands for the help.
    const EXAMPLES: &'static str;
    /// Where this task differs from [`Settings::default`](crate::Settings). It must name `model`.
    const DEFAULTS: Defaults;
    /// The small model, and the settings, that go with the generated data when no model is named.
    const EXAMPLE_DEFAULTS: Defaults;
    /// Where `predict` differs from [`Recipe::DEFAULTS`].
    const PREDICT_DEFAULTS: Defaults = &[];
    /// A learning rate at which SGD trains this task's models. The default rate is AdamW's.
    const SGD_RATE: f64;

    /// The task's own flags: switches, and `Option`s that [`Recipe::open`] fills in for `config.toml`.
    type Options: clap::Args + Serialize + Send + Sync;

    /// Where AdamW's settings differ from [`Recipe::DEFAULTS`] for the `model` that the user named, if any. A job
    /// `trains_little` if that is only adapters or a head.
    fn defaults_for(_model: Option<&str>, _trains_little: bool) -> Result<Defaults> {
        Ok(&[])
    }

    /// The model of `source` as ONNX.
    fn to_onnx(source: &Source) -> Result<onnx::Model> {
        let (cause, remedy) = (format!("{} models have no ONNX form", Self::NAME), "name an image or a text model");
        Err(lowburn_data::Error::invalid(source.name(), cause, remedy).into())
    }

    /// Writes the built-in example's data into the empty `folder`, which then serves as `--data`.
    fn generate(folder: &Path) -> Result<()>;

    /// Whether a model with this `config.json` is one of this task's.
    fn recognises(config: &serde_json::Value) -> bool;

    /// Indexes the data and declares the model. Loads no weights.
    fn open(job: &mut Job<Self::Options>, purpose: Purpose) -> Result<Self>;

    /// What would be read, and what skipped.
    fn check(job: &mut Job<Self::Options>) -> Result<Census>;

    /// The task's own flags that might lower the memory of a `job` that has been opened.
    fn savings(job: &Job<Self::Options>, purpose: Purpose) -> Vec<Saving>;

    /// Like [`Task::evaluate`], but it also gives `sheet` a row for each sample.
    fn explain(&self, inference: &Inference, sheet: &mut Sheet) -> Result<Option<Scores>>;

    /// Writes predictions for all of the data, and returns how many.
    fn predict(&self, inference: &Inference, wanted: &Wanted) -> Result<u64>;

    /// Whether the predictions for `destination` are classes in order of likelihood, as `--top-k` needs.
    fn ranks_classes(_destination: &Destination) -> bool {
        false
    }

    /// What the report shows of the saved model, given its scores. It runs inside the plan's room for activations.
    fn exhibits(&self, scores: &Scores) -> Result<Vec<Exhibit>>;
}

/// What a task is opened for. Outside training, all of the data is the validation set, and `Outline::samples` counts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Train,
    Evaluate,
    Predict,
}

/// What the user asked of a task. Paths are as they were typed.
#[derive(Serialize)]
pub(crate) struct Job<O> {
    #[serde(skip)]
    pub(crate) data: Vec<PathBuf>,
    #[serde(skip)]
    pub(crate) model: String,
    /// The budget, where it bounds the host's memory and so the reading of the data.
    #[serde(skip)]
    pub(crate) host_budget: Option<lowburn_data::Bytes>,
    /// Empty if no validation data was named.
    #[serde(skip)]
    pub(crate) val: Vec<PathBuf>,
    pub(crate) val_fraction: Option<f64>,
    pub(crate) val_seed: Option<u64>,
    pub(crate) val_by: ValBy,
    /// The folder of the run that this job goes on with.
    #[serde(skip)]
    pub(crate) resumed: Option<PathBuf>,
    /// Score nothing, and split nothing off.
    pub(crate) no_eval: bool,
    /// The most samples to train on, and to score or predict.
    pub(crate) max_samples: Option<u32>,
    pub(crate) lora: Option<u32>,
    #[serde(serialize_with = "tuning::as_typed")]
    pub(crate) freeze: Option<Freeze>,
    #[serde(skip)]
    #[cfg_attr(not(feature = "image"), allow(dead_code))]
    pub(crate) batch_size: usize,
    #[serde(flatten)]
    pub(crate) options: O,
    /// The key for choosing samples by their position.
    #[serde(skip)]
    pub(crate) split_key: Key,
}

impl<O> Job<O> {
    pub(crate) fn source(&self) -> Result<Source> {
        Ok(Source::open(&self.model, |text| note(text))?)
    }

    /// The key for choosing the samples that `--max-samples` keeps.
    #[cfg(any(feature = "image", feature = "text"))]
    pub(crate) fn trial_key(&self) -> Key {
        self.split_key.named("trial")
    }
}

/// Says what `--max-samples` has left of a set of samples, if that is not all.
pub(crate) fn note_trial(kept: u64, all: u64, what: &str) {
    if kept < all {
        note(format!("--max-samples keeps {kept} of the {all} {what}"));
    }
}

thread_local! {
    static MUTED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` without the notes that it gives on this thread, because the user has heard them already.
pub(crate) fn muted<R>(work: impl FnOnce() -> R) -> R {
    let before = MUTED.replace(true);
    let result = work();
    MUTED.set(before);
    result
}

/// Tells the user something on standard error.
pub(crate) fn note(text: impl std::fmt::Display) {
    Console::new(MUTED.get()).note(text);
}

/// The answer of `lowburn check`.
pub(crate) struct Census {
    /// Usable samples, over all splits.
    pub(crate) samples: u64,
    /// Samples of each class, where there are classes.
    pub(crate) classes: Vec<(String, u64)>,
    /// What else is worth seeing before training, such as a few of the samples.
    pub(crate) lines: Vec<String>,
    pub(crate) skipped: Box<dyn Iterator<Item = Skipped>>,
}
