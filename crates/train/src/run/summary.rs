//! `summary.json`.

use std::collections::BTreeMap;

use lowburn_data::Bytes;
use serde::{Serialize, Serializer};

use super::{FORMAT_VERSION, Folder, LAST_MODEL, MODEL, State, write_json};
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
    /// Whether the run reached its last step, or stopped early because it was told to.
    pub finished: bool,
    /// Whether [`Settings::patience`](crate::Settings::patience) ended it.
    pub stopped_early: bool,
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
    /// Whether that is the starting model, because no later one beat it.
    pub kept_start: bool,
    /// What the user should know if training did not give a better model, in a sentence.
    pub model_note: Option<String>,
    /// The folder, inside the run's, with the last step's weights: `model`, or else `model-last`.
    pub last_model: String,
    /// The scores of the model in `model/`, if there was data to score it on.
    #[serde(serialize_with = "values")]
    pub eval: Option<Scores>,
    /// The scores before training, if the task takes them.
    #[serde(serialize_with = "values", skip_serializing_if = "Option::is_none")]
    pub eval_before: Option<Scores>,
    /// What the scores do not show, such as classes that the model has forgotten.
    pub warnings: Vec<String>,
    /// The scores of the last step's weights, if they were scored and are not in `model/`.
    #[serde(serialize_with = "values", skip_serializing_if = "Option::is_none")]
    pub eval_last: Option<Scores>,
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
        finished: bool,
    ) -> Result<Summary> {
        let model_step = state.best.as_ref().map_or(state.step, |best| best.step);
        let summary = Summary {
            format_version: FORMAT_VERSION,
            task: outline.name.clone(),
            device: trainer.hardware.choice().to_string(),
            finished,
            stopped_early: finished && state.step < state.steps,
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
            model_step,
            kept_start: state.best.is_some() && model_step == 0,
            model_note: self.model_note(state),
            last_model: if model_step == state.step { MODEL } else { LAST_MODEL }.into(),
            eval: state.best.as_ref().map(|best| best.scores.clone()),
            eval_before: state.before.clone(),
            warnings,
            eval_last: state.last.clone().filter(|_| state.evaluated == Some(state.step) && model_step < state.step),
            plan: plan.clone(),
        };
        if trainer.team.leads() {
            write_json(&self.path.join("summary.json"), &summary)?;
        }
        Ok(summary)
    }

    fn model_note(&self, state: &State) -> Option<String> {
        let (before, best) = (state.before.as_ref()?, state.best.as_ref().filter(|_| state.step > 0)?);
        if best.step > 0 {
            let remedy = "try a lower --lr, or more steps";
            let note =
                format!("training made the model worse: {before} before, at best {} after; {remedy}", best.scores);
            return (best.scores.merit() < before.merit()).then_some(note);
        }
        let outcome = match &state.last {
            None => "no trained model has been scored yet".into(),
            Some(last) if last.merit() < before.merit() => {
                format!("training made the model worse: {before} before, {last} after")
            }
            Some(last) => format!("training did not improve the {}: {before} before, {last} after", before.main),
        };
        let last = self.path.join(LAST_MODEL);
        Some(format!("{outcome}. So model/ holds the starting model; the last weights are in {}", last.display()))
    }
}
