//! Checkpoints and the run's last files. Of a job's processes, only the leader writes.

use std::time::Instant;

use lowburn_models::ops;
use serde::{Serialize, de::DeserializeOwned};

use super::Run;
use crate::{Error, Result, Summary, Task};

impl<T: Task> Run<'_, T> {
    /// Has the leader alone do `work`, and gives every process its result and the state that it leaves.
    pub(super) fn as_leader<R: Serialize + DeserializeOwned>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        let team = self.trainer.team;
        let (result, state) = team.on_leader(|| Ok((work(self)?, self.state.clone())))?;
        self.state = state;
        Ok(result)
    }

    pub(super) fn save(&mut self) -> Result<()> {
        let team = self.trainer.team;
        team.agree(self.write_checkpoint())?;
        self.saved = Some(self.state.clone());
        self.saved_at = Instant::now();
        self.trainer.share_peaks()
    }

    fn write_checkpoint(&mut self) -> Result<()> {
        self.as_leader(|run| {
            run.check_weights()?;
            run.mend_model()?;
            run.logs.mark().map(|marks| run.state.logs = marks)
        })?;
        if self.saved.as_ref() == Some(&self.state) {
            Ok(())
        } else if self.trainer.team.leads() {
            let fallback = self.saved.as_ref().map(|state| state.step);
            self.folder.checkpoints().save(&self.state, self.task.params(), &self.optimizer, fallback)
        } else {
            self.optimizer.contribute()
        }
    }

    /// Writes the models and the summary of the state that was just saved.
    pub(super) fn conclude(&self) -> Result<Summary> {
        if self.trainer.team.leads() {
            self.export_last()?;
            self.folder.end_waiting()?;
        }
        let (state, finished) = (&self.state, self.is_finished());
        let warnings = self.task.warnings(state.best.as_ref().map(|best| &best.scores));
        let summary = self.folder.summarise(self.trainer, &self.outline, &self.plan, state, warnings, finished)?;
        if let Some(note) = &summary.model_note {
            self.trainer.console.note(format!("warning: {note}"));
        }
        Ok(summary)
    }

    /// Saves what it can on the way out of a failure, and returns the step if there is a checkpoint of it.
    pub(super) fn rescue(&mut self) -> Option<u64> {
        self.save().ok()?;
        // The failure that stopped the run is the one to report.
        _ = self.conclude();
        Some(self.state.step)
    }

    /// A finite gradient can still throw a weight out of range, and that must not replace a good file.
    pub(super) fn check_weights(&self) -> Result<()> {
        let diverged = Error::Diverged { step: self.state.step, what: "size of the weights" };
        if ops::weights_are_finite(self.task.params())? { Ok(()) } else { Err(diverged) }
    }
}
