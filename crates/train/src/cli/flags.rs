//! The flags that all tasks share.

use std::path::PathBuf;

use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use lowburn_data::Bytes;
use lowburn_models::{DeviceChoice, Freeze, Precision};
use serde::de::{DeserializeOwned, IntoDeserializer, value};

use crate::{OptimizerKind, Schedule, Settings, tasks::ValBy};

/// The flags of every command that runs a model.
#[derive(Args)]
pub(super) struct RunFlags {
    /// The data: files or folders
    #[arg(long, num_args = 1.., value_name = "PATH")]
    pub(super) data: Vec<PathBuf>,
    /// The budget, such as 4GiB: resident memory on the CPU, device memory on a GPU [default: 90% of what is free]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Bytes>,
    /// A folder on a disk, for tensors that do not fit the budget. It is slower, and wears an SSD
    #[arg(long, value_name = "DIR")]
    spill: Option<PathBuf>,
    /// auto, cpu, wgpu, cuda or cuda:N
    #[arg(long)]
    device: Option<DeviceChoice>,
    /// bf16 and fp16 halve the kept activations, and like tf32 are faster where the device has such products
    #[arg(long, value_parser = one_of::<Precision>(&["fp32", "tf32", "bf16", "fp16"]), ignore_case = true)]
    precision: Option<Precision>,
    /// Threads for kernels and for decoding [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Samples in a step, whatever the budget
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,
    /// Use at most this many samples, and as many for validation: for a quick trial
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) max_samples: Option<u32>,
    /// Treat a skipped sample as an error
    #[arg(long)]
    strict: bool,
}

/// The flags of `train`, which `plan` and `check` take too, so that one word can be swapped for another.
#[derive(Args, Default)]
pub(super) struct TrainFlags {
    /// A Hugging Face id, a model folder, a run folder, or scratch:ARCHITECTURE for random weights
    #[arg(long)]
    pub(super) model: Option<String>,
    /// Passes over the data
    #[arg(long, value_name = "N")]
    epochs: Option<u64>,
    /// Stop after this many steps; without --epochs, run as many epochs as that takes
    #[arg(long, value_name = "N")]
    max_steps: Option<u64>,
    /// Stop once the validation score has not improved for this many epochs
    #[arg(long, value_name = "EPOCHS")]
    patience: Option<u64>,
    /// The update rule; SGD has momentum 0.9
    #[arg(long, value_parser = one_of::<OptimizerKind>(&["adamw", "sgd"]), ignore_case = true)]
    pub(super) optimizer: Option<OptimizerKind>,
    /// The peak learning rate
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    lr: Option<f64>,
    /// How the learning rate falls after the warm-up
    #[arg(long, value_parser = one_of::<Schedule>(&["cosine", "linear", "constant"]), ignore_case = true)]
    schedule: Option<Schedule>,
    /// Steps over which the learning rate rises
    #[arg(long, value_name = "STEPS")]
    warmup: Option<u64>,
    /// Weight decay
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    weight_decay: Option<f64>,
    /// The largest norm of the whole gradient; 0 for no limit
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    clip: Option<f64>,
    /// Train adapters of this rank on a transformer's linear layers, and freeze its own weights
    #[arg(long, value_name = "RANK", value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) lora: Option<u32>,
    /// Leave the first stages as they are: a number of them, the name of the last, or all for everything but the head
    #[arg(long, value_name = "STAGES")]
    pub(super) freeze: Option<Freeze>,
    /// The root of all randomness
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Validation data [default: the data's own validation split, else a part of the training data]
    #[arg(long, num_args = 1.., value_name = "PATH")]
    pub(super) val: Vec<PathBuf>,
    /// The share of the training data to hold out, where there is no validation data
    #[arg(long, value_name = "F", value_parser = fraction, allow_negative_numbers = true)]
    pub(super) val_fraction: Option<f64>,
    /// Draws other samples to hold out [default: that of the run in --model, else 0]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(..=i64::MAX as u64))]
    pub(super) val_seed: Option<u64>,
    /// What decides if a sample is held out; by position the share is exact, but new data redraws it [default: content]
    #[arg(long, value_parser = one_of::<ValBy>(&["content", "position"]), ignore_case = true)]
    pub(super) val_by: Option<ValBy>,
    /// Score nothing, and hold nothing out
    #[arg(long)]
    pub(super) no_eval: bool,
    /// Steps between checkpoints [default: every ten minutes]
    #[arg(long, value_name = "STEPS")]
    checkpoint_every: Option<u64>,
    /// The run folder [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    pub(super) out: Option<PathBuf>,
    /// Go on from the run folder's last checkpoint, with its settings
    #[arg(long)]
    pub(super) resume: bool,
    /// Read settings from a TOML file whose keys are these flags; flags override it
    #[arg(long, value_name = "FILE.toml")]
    pub(super) config: Option<PathBuf>,
}

pub(super) fn settings(run: &RunFlags, train: &TrainFlags) -> Settings {
    let defaults = Settings::default();
    Settings {
        memory: run.memory,
        spill: run.spill.clone(),
        device: run.device.unwrap_or(defaults.device),
        precision: run.precision.unwrap_or(defaults.precision),
        threads: run.threads,
        batch_size: run.batch_size.unwrap_or(defaults.batch_size),
        epochs: train.epochs,
        max_steps: train.max_steps,
        patience: train.patience,
        optimizer: train.optimizer.unwrap_or(defaults.optimizer),
        lr: train.lr.unwrap_or(defaults.lr),
        schedule: train.schedule.unwrap_or(defaults.schedule),
        warmup: train.warmup.unwrap_or(defaults.warmup),
        weight_decay: train.weight_decay.unwrap_or(defaults.weight_decay),
        clip: train.clip.unwrap_or(defaults.clip),
        seed: train.seed.unwrap_or(defaults.seed),
        checkpoint_every: train.checkpoint_every,
        strict: run.strict,
    }
}

/// Parses an enum from the lower-case names that serde gives its variants.
pub(crate) fn one_of<T: DeserializeOwned + Clone + Send + Sync + 'static>(
    names: &'static [&'static str],
) -> impl TypedValueParser<Value = T> {
    let parse = |name: String| -> Result<T, value::Error> { T::deserialize(name.to_lowercase().into_deserializer()) };
    PossibleValuesParser::new(names).try_map(parse)
}

/// Parses a number from 0 up to, but not including, 1.
pub(crate) fn fraction(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (0.0..1.0).contains(number));
    number.ok_or_else(|| "it must be at least 0 and below 1, such as 0.1".into())
}
