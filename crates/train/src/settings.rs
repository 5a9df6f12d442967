//! The trainer's settings.

use std::path::PathBuf;

use lowburn_data::Bytes;
use lowburn_models::{DeviceChoice, Precision};
use serde::{Deserialize, Serialize, Serializer};

use crate::{Error, Result};

const MOST_BATCH: usize = 1 << 16;
const MOST_THREADS: usize = 512;
/// TOML's integers are signed, and `config.toml` must be able to hold every setting.
const MOST_COUNT: u64 = i64::MAX as u64;

/// How to train. Each field is also a flag of the command line and a key of `config.toml`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Settings {
    /// The budget: the process's peak resident memory on the CPU, its device memory on a GPU. `None` takes what is
    /// free, less a margin.
    #[serde(serialize_with = "with_unit")]
    pub memory: Option<Bytes>,
    /// A folder on a disk, for the tensors that the budget has no room for. `None` never uses the disk.
    pub spill: Option<PathBuf>,
    /// Where to train.
    pub device: DeviceChoice,
    /// The arithmetic of matrix products.
    pub precision: Precision,
    /// Threads for kernels and for decoding. `None` takes one for each core.
    pub threads: Option<usize>,
    /// Samples in each step of the optimizer, whatever the budget.
    pub batch_size: usize,
    /// Passes over the data. `None` takes as many as `max_steps` needs, or one.
    pub epochs: Option<u64>,
    /// Stop after this many steps.
    pub max_steps: Option<u64>,
    /// Stop once the main validation score has not improved for this many epochs.
    pub patience: Option<u64>,
    /// The update rule.
    pub optimizer: OptimizerKind,
    /// The peak learning rate.
    pub lr: f64,
    /// How the rate falls after the warm-up.
    pub schedule: Schedule,
    /// Steps over which the rate rises linearly to `lr`.
    pub warmup: u64,
    /// Weight decay, on every weight, as in PyTorch.
    pub weight_decay: f64,
    /// The largest L2 norm of all gradients together; 0 for no limit.
    pub clip: f64,
    /// The root of all randomness.
    pub seed: u64,
    /// Steps between checkpoints. `None` saves every ten minutes.
    pub checkpoint_every: Option<u64>,
    /// Whether a skipped sample is an error.
    pub strict: bool,
}

impl Default for Settings {
    /// AdamW with PyTorch's defaults, on a cosine schedule.
    fn default() -> Self {
        Self {
            memory: None,
            spill: None,
            device: DeviceChoice::Auto,
            precision: Precision::Fp32,
            threads: None,
            batch_size: 32,
            epochs: None,
            max_steps: None,
            patience: None,
            optimizer: OptimizerKind::AdamW,
            lr: 1e-3,
            schedule: Schedule::Cosine,
            warmup: 0,
            weight_decay: 0.01,
            clip: 0.0,
            seed: 0,
            checkpoint_every: None,
            strict: false,
        }
    }
}

/// The update rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OptimizerKind {
    /// `torch.optim.AdamW`, which holds two more copies of the weights.
    AdamW,
    /// `torch.optim.SGD` with momentum 0.9, which holds one.
    Sgd,
}

/// How the learning rate falls after the warm-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Schedule {
    /// Along half a cosine, reaching zero one step after the last.
    Cosine,
    /// Along a line, likewise.
    Linear,
    /// Not at all.
    Constant,
}

impl Settings {
    pub(crate) fn validate(&self) -> Result<()> {
        let whole = [
            ("batch-size", Some(self.batch_size as u64), 1, MOST_BATCH as u64),
            ("threads", self.threads.map(|threads| threads as u64), 1, MOST_THREADS as u64),
            ("epochs", self.epochs, 1, MOST_COUNT),
            ("max-steps", self.max_steps, 1, MOST_COUNT),
            ("patience", self.patience, 1, MOST_COUNT),
            ("checkpoint-every", self.checkpoint_every, 1, MOST_COUNT),
            ("warmup", Some(self.warmup), 0, MOST_COUNT),
            ("seed", Some(self.seed), 0, MOST_COUNT),
        ];
        for (flag, value, least, most) in whole {
            if let Some(value) = value.filter(|value| !(least..=most).contains(value)) {
                let bound = if value < least { format!("at least {least}") } else { format!("at most {most}") };
                return Err(Error::Usage(format!("--{flag} is {value}; it must be {bound}")));
            }
        }
        for (flag, value) in [("lr", self.lr), ("weight-decay", self.weight_decay), ("clip", self.clip)] {
            if !(value.is_finite() && value >= 0.0) {
                return Err(Error::Usage(format!("--{flag} is {value}; it must be a finite number, 0 or more")));
            }
        }
        Ok(())
    }

    /// The steps of a whole run whose epochs have `per_epoch`.
    pub(crate) fn steps(&self, per_epoch: u64) -> u64 {
        let by_epochs = self.epochs.map(|epochs| epochs.saturating_mul(per_epoch));
        by_epochs.into_iter().chain(self.max_steps).min().unwrap_or(per_epoch)
    }

    /// The learning rate of step `step`, from 1, in a run of `steps`.
    pub(crate) fn rate(&self, step: u64, steps: u64) -> f64 {
        if step <= self.warmup {
            return self.lr * step as f64 / self.warmup as f64;
        }
        let progress = (step - 1 - self.warmup) as f64 / (steps - self.warmup) as f64;
        match self.schedule {
            Schedule::Cosine => self.lr * 0.5 * (1.0 + (std::f64::consts::PI * progress).cos()),
            Schedule::Linear => self.lr * (1.0 - progress),
            Schedule::Constant => self.lr,
        }
    }
}

/// `bytes` as `--memory` takes it, without rounding.
pub(crate) fn exactly(bytes: Bytes) -> String {
    let unit = [(30, "GiB"), (20, "MiB")].into_iter().find(|(shift, _)| bytes.0.is_multiple_of(1 << shift));
    let (shift, unit) = unit.unwrap_or((0, "B"));
    format!("{}{unit}", bytes.0 >> shift)
}

fn with_unit<S: Serializer>(memory: &Option<Bytes>, serializer: S) -> Result<S::Ok, S::Error> {
    memory.map(exactly).serialize(serializer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_warms_up_and_then_follows_the_schedule() {
        let rates = |schedule| {
            let settings = Settings { lr: 1.0, warmup: 2, schedule, ..Settings::default() };
            (1..=6).map(|step| (settings.rate(step, 6) * 1e4).round() / 1e4).collect::<Vec<_>>()
        };
        assert_eq!(rates(Schedule::Cosine), [0.5, 1.0, 1.0, 0.8536, 0.5, 0.1464]);
        assert_eq!(rates(Schedule::Linear), [0.5, 1.0, 1.0, 0.75, 0.5, 0.25]);
        assert_eq!(rates(Schedule::Constant), [0.5, 1.0, 1.0, 1.0, 1.0, 1.0]);
    }

    #[test]
    fn the_shorter_of_epochs_and_steps_ends_the_run() {
        let steps = |epochs, max_steps| Settings { epochs, max_steps, ..Settings::default() }.steps(10);
        assert_eq!(
            [steps(None, None), steps(Some(3), None), steps(None, Some(45)), steps(Some(3), Some(45))],
            [10, 30, 45, 30]
        );
    }
}
