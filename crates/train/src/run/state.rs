//! All that a checkpoint holds besides tensors.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{FORMAT_VERSION, checksums::Checksums, logs::Marks};
use crate::{Error, Result, Scores, console::Console, step::LossScale};

/// Where a run stands. The place in the data and all randomness follow from `step`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    format_version: u32,
    /// The steps done.
    pub(crate) step: u64,
    /// The steps of the whole run.
    pub(crate) steps: u64,
    pub(crate) samples_seen: u64,
    /// The last step's loss.
    pub(crate) loss: Option<f64>,
    /// The time of all steps.
    pub(crate) seconds: f64,
    /// The totals of [`Task::counts`](crate::Task::counts).
    pub(crate) counts: BTreeMap<String, u64>,
    /// The step after which the model was last scored.
    pub(crate) evaluated: Option<u64>,
    pub(crate) before: Option<Scores>,
    /// The scores of the trained model that was scored last.
    pub(crate) last: Option<Scores>,
    pub(crate) best: Option<Best>,
    pub(crate) logs: Marks,
    /// A checksum of the frozen weights, which a checkpoint leaves in the model that the run began with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) frozen: Option<u32>,
    /// Under fp16, the scale for the next step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) loss_scale: Option<LossScale>,
}

/// The model in `model/`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Best {
    pub(crate) step: u64,
    pub(crate) scores: Scores,
    /// The first step to score this well. Release 0.1 recorded neither this nor `files`.
    pub(crate) reached_at: Option<u64>,
    pub(crate) files: Option<Checksums>,
}

impl Best {
    pub(crate) fn reached_at(&self) -> u64 {
        self.reached_at.unwrap_or(self.step)
    }
}

impl State {
    pub(crate) fn with_frozen(self, frozen: Option<u32>) -> Self {
        Self { frozen, ..self }
    }

    pub(crate) fn new(steps: u64) -> Self {
        Self { format_version: FORMAT_VERSION, steps, ..Self::default() }
    }

    /// A checkpoint's state, for a run that is now to have `steps`.
    pub(crate) fn resumed(self, steps: u64, console: &Console) -> Result<Self> {
        if steps < self.step {
            let done = self.step;
            return Err(Error::Usage(format!("the run has already done {done} steps; raise --epochs or --max-steps")));
        }
        console.note(format!("Resuming after step {} of {steps}", self.step));
        if steps != self.steps {
            console.note(format!(
                "The run had {} steps, so the learning-rate schedule is recomputed for {steps}",
                self.steps
            ));
        }
        Ok(Self { steps, ..self })
    }

    pub(crate) fn advance(&mut self, samples: u64, loss: Option<f64>, seconds: f64) {
        self.step += 1;
        self.samples_seen += samples;
        self.loss = loss.or(self.loss);
        self.seconds += seconds;
    }
}
