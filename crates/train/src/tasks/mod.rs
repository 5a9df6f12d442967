//! The built-in tasks, and what the command line asks of each besides [`Task`].

#[cfg(feature = "image")]
pub(crate) mod image;
#[cfg(feature = "occupancy")]
pub(crate) mod occupancy;
#[cfg(feature = "text")]
pub(crate) mod text;

use std::path::{Path, PathBuf};

use lowburn_data::{Key, Skipped};
use lowburn_models::weights::Source;
use serde::Serialize;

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

    /// The task's own flags: switches, and `Option`s that [`Recipe::open`] fills in for `config.toml`.
    type Options: clap::Args + Serialize + Send;

    /// Writes the built-in example's data into the empty `folder`, which then serves as `--data`.
    fn generate(folder: &Path) -> Result<()>;

    /// Whether a model with this `config.json` is one of this task's.
    fn recognises(config: &serde_json::Value) -> bool;

    /// Indexes the data and declares the model. Loads no weights.
    fn open(job: &mut Job<Self::Options>, purpose: Purpose) -> Result<Self>;

    /// What would be read, and what skipped.
    fn check(job: &Job<Self::Options>) -> Result<Census>;

    /// Writes predictions for all of the data to `out`, and returns how many.
    fn predict(&self, inference: &Inference, out: &Path) -> Result<u64>;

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
    /// Empty if no validation data was named.
    #[serde(skip)]
    pub(crate) val: Vec<PathBuf>,
    pub(crate) val_fraction: Option<f64>,
    /// Score nothing, and split nothing off.
    pub(crate) no_eval: bool,
    #[serde(flatten)]
    pub(crate) options: O,
    /// The key for choosing what to hold out.
    #[serde(skip)]
    pub(crate) split_key: Key,
}

impl<O> Job<O> {
    pub(crate) fn source(&self) -> Result<Source> {
        Ok(Source::open(&self.model, |text| note(text))?)
    }
}

/// Tells the user something on standard error.
pub(crate) fn note(text: impl std::fmt::Display) {
    Console::new(false).note(text);
}

/// The answer of `lowburn check`.
pub(crate) struct Census {
    /// Usable samples, over all splits.
    pub(crate) samples: u64,
    /// Samples of each class, where there are classes.
    pub(crate) classes: Vec<(String, u64)>,
    pub(crate) skipped: Box<dyn Iterator<Item = Skipped>>,
}
