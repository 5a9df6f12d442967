//! Scoring the model as it trains, and keeping the best one in `model/`.

use std::cell::RefCell;

use lowburn_data::Skipped;

use super::Run;
use crate::{Result, Scores, Task, run::Best};

impl<T: Task> Run<'_, T> {
    pub(super) fn evaluate_if_due(&mut self) -> Result<()> {
        let step = self.state.step;
        let due = if step == 0 { self.outline.scores_first } else { self.at_boundary() };
        if !due || self.state.evaluated == Some(step) {
            return Ok(());
        }
        let scores = self.evaluate()?;
        self.as_leader(|run| run.record_scores(scores))
    }

    fn record_scores(&mut self, scores: Option<Scores>) -> Result<()> {
        let step = self.state.step;
        if let Some(scores) = scores {
            self.keep_if_best(&scores)?;
            self.logs.evaluation(step, self.epoch(), self.state.samples_seen, &scores)?;
        } else if self.state.evaluated.is_none() && self.trainer.settings.patience.is_some() {
            self.trainer.console.note("warning: there is no validation data, so --patience does nothing");
        }
        self.state.evaluated = Some(step);
        Ok(())
    }

    /// Scores that lack samples count only once it is clear that the rest of the data is still there.
    fn evaluate(&mut self) -> Result<Option<Scores>> {
        let team = self.trainer.team;
        let (unlisted, is_first_pass) = (RefCell::new(Vec::new()), self.state.step <= self.steps_per_epoch);
        let skip = |failure: Skipped| {
            if team.is_alone() && !self.is_newly_gone(&failure) {
                return self.logs.skip(failure, is_first_pass);
            }
            unlisted.borrow_mut().push(failure);
            Ok(())
        };
        let scores = self.task.evaluate(&self.trainer.inference(&self.plan, &skip))?;
        let unlisted = team.gather(unlisted.into_inner())?.into_iter().flatten();
        let (gone, others): (Vec<_>, Vec<_>) = unlisted.partition(|failure| self.is_newly_gone(failure));
        others.into_iter().try_for_each(|failure| self.logs.skip(failure, is_first_pass))?;
        if !gone.is_empty() {
            self.probe()?;
            self.write_off(gone, is_first_pass)?;
        }
        // The leader must not record scores that another process has found fault with.
        team.agree(Ok(())).map(|()| scores)
    }

    fn keep_if_best(&mut self, scores: &Scores) -> Result<()> {
        let (step, merit) = (self.state.step, scores.merit());
        let when = if step == 0 { "Before training".into() } else { format!("Epoch {}, step {step}", self.epoch()) };
        self.trainer.console.note(format!("{when}: {scores}"));
        // A tie goes to the model that has trained longer, but the starting model must be beaten.
        let reached_at = match &self.state.best {
            _ if step == 0 => (self.outline.start_competes && merit.is_finite()).then_some(0),
            Some(best) if merit == best.scores.merit() && best.step > 0 => Some(best.reached_at()),
            Some(best) if merit <= best.scores.merit() => None,
            _ => Some(step),
        };
        if reached_at.is_some() {
            self.check_weights()?;
            let files = self.folder.replace_model(|folder| self.task.export(folder))?;
            if self.folder.has_waiting_model() {
                self.trainer
                    .console
                    .note("warning: another program has model/ open, so the new one waits in model-next/");
            }
            self.state.best = Some(Best { step, scores: scores.clone(), reached_at, files: Some(files) });
        }
        if step == 0 {
            self.state.before = Some(scores.clone());
        } else {
            self.state.last = Some(scores.clone());
        }
        Ok(())
    }

    /// Whether the run has had its last step and its last evaluation, or has waited `--patience` epochs for a gain.
    pub(super) fn is_finished(&self) -> bool {
        let state = &self.state;
        let waited = state.best.as_ref().map_or(0, |best| (state.step - best.reached_at()) / self.steps_per_epoch);
        let has_given_up = self.trainer.settings.patience.is_some_and(|epochs| waited >= epochs);
        state.evaluated == Some(state.step) && (state.step == state.steps || has_given_up)
    }

    /// Makes `model/` hold the model that the state calls the best. It may hold one from steps that a kill undid, or
    /// have been damaged. If that model is nowhere any more, the state forgets it and the result is false.
    pub(super) fn mend_model(&mut self) -> Result<bool> {
        let Some(best) = &mut self.state.best else { return Ok(true) };
        // Release 0.1 recorded no checksums.
        let files = best.files.clone().or_else(|| self.folder.model_files().filter(|_| best.step < self.state.step));
        if files.as_ref().is_some_and(|files| self.folder.holds_model(files)) {
            best.files = files;
            return Ok(true);
        }
        let (step, console) = (best.step, &self.trainer.console);
        if step == self.state.step {
            best.files = Some(self.folder.replace_model(|folder| self.task.export(folder))?);
        } else if !files.map_or(Ok(false), |files| self.folder.restore_model(&files))? {
            console.note(format!("warning: the best model so far, of step {step}, is lost; a later one replaces it"));
            self.state.best = None;
            return Ok(false);
        }
        console.note(format!("Wrote model/ again from the checkpoint: it holds the best model so far, of step {step}"));
        Ok(true)
    }

    /// Puts the last step's weights in `model/` if nothing was scored, and beside it if an earlier model is better.
    pub(super) fn export_last(&self) -> Result<()> {
        match &self.state.best {
            None => self.folder.replace_model(|folder| self.task.export(folder)).map(drop),
            Some(best) if best.step == self.state.step => Ok(()),
            Some(_) => self.folder.replace_last_model(|folder| self.task.export(folder)),
        }
    }
}
