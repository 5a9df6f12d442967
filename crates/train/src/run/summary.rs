//! `summary.json`.

use std::collections::BTreeMap;

use lowburn_data::Bytes;
use serde::{Serialize, Serializer};

use super::{FORMAT_VERSION, Folder, State, write_json};
use crate::{Error, Outline, Plan, Result, Scores, Trainer, system};

/// What a run came to, as in its `summary.json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The version of this file's format.
    pub format_version: u32,
    /// The task's name.
    pub task: String,
    /// The device, as `--device` spells it.
    pub device: String,
    /// Whether the run reached its last step.
    pub finished: bool,
    /// The steps done.
    pub steps: u64,
    /// The samples trained on, over all epochs.
    pub samples_seen: u64,
    /// The rows of `skipped.csv`.
    pub samples_skipped: u64,
    /// The task's own totals, such as tokens.
    pub counts: BTreeMap<String, u64>,
    /// The last step's loss.
    pub loss: Option<f64>,
    /// The time of all steps.
    pub seconds: f64,
    /// Memory, planned and measured.
    pub memory: Memory,
    /// The step whose weights are in `model/`.
    pub model_step: u64,
    /// The scores of that model, if there was data to score it on.
    #[serde(serialize_with = "values")]
    pub eval: Option<Scores>,
    /// The scores before training, if the task takes them.
    #[serde(serialize_with = "values", skip_serializing_if = "Option::is_none")]
    pub eval_before: Option<Scores>,
    /// What the scores do not show, such as classes that the model has forgotten.
    pub warnings: Vec<String>,
    /// The plan that the run ended with.
    pub plan: Plan,
}

impl Summary {
    pub(crate) fn completed(self) -> Result<Self> {
        if self.finished { Ok(self) } else { Err(Error::Interrupted) }
    }
}

/// The memory of a run: the process's resident memory on the CPU, its device memory on a GPU.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Memory {
    /// The budget.
    pub budget_bytes: Bytes,
    /// The plan's figure.
    pub planned_bytes: Bytes,
    /// The measured peak.
    pub peak_bytes: Bytes,
    /// On a GPU, the process's peak resident memory on the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_peak_bytes: Option<Bytes>,
}

fn values<S: Serializer>(scores: &Option<Scores>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(scores.iter().flat_map(|scores| &scores.values))
}

impl Folder {
    pub(crate) fn summarise(
        &self,
        trainer: &Trainer,
        outline: &Outline,
        plan: &Plan,
        state: &State,
        warnings: Vec<String>,
    ) -> Result<Summary> {
        let summary = Summary {
            format_version: FORMAT_VERSION,
            task: outline.name.clone(),
            device: trainer.hardware.choice().to_string(),
            finished: state.step == state.steps && state.evaluated == Some(state.step),
            steps: state.step,
            samples_seen: state.samples_seen,
            samples_skipped: state.logs.skipped,
            counts: state.counts.clone(),
            loss: state.loss,
            seconds: state.seconds,
            memory: Memory {
                budget_bytes: plan.budget_bytes,
                planned_bytes: plan.planned_bytes,
                peak_bytes: trainer.peak_memory(),
                host_peak_bytes: plan.host_bytes.map(|_| system::peak_memory()),
            },
            model_step: state.best.as_ref().map_or(state.step, |best| best.step),
            eval: state.best.as_ref().map(|best| best.scores.clone()),
            eval_before: state.before.clone(),
            warnings,
            plan: plan.clone(),
        };
        write_json(&self.path.join("summary.json"), &summary)?;
        Ok(summary)
    }
}
