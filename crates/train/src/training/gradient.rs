//! A batch's gradient, taken again where the device fails or fp16 overflows.

use lowburn_data::Key;
use lowburn_models::{Error as ModelError, Param};

use super::Run;
use crate::{
    Error, Result, Task,
    step::{self, Attempt, LossScale, Measured},
};

impl<T: Task> Run<'_, T> {
    /// Leaves the batch's gradient in the parameters, if it is finite.
    pub(super) fn differentiate(&mut self, batch: &[T::Sample], step: u64) -> Result<Measured> {
        let key = Key::new(self.trainer.settings.seed).named("step").at(step);
        let first = self.state.loss_scale.or(LossScale::first(self.trainer.settings.precision));
        let mut scale = first;
        loop {
            let measured = self.attempt(batch, step, Attempt { key, loss_scale: scale.map_or(1.0, |it| it.factor) })?;
            if measured.loss.is_finite() && measured.gradient_norm.is_finite() {
                if scale != first {
                    let factor = measured.loss_scale;
                    self.trainer
                        .console
                        .note(format!("Step {step} overflowed fp16, and was repeated at a loss scale of {factor}"));
                }
                self.state.loss_scale = scale.map(LossScale::after_step);
                return Ok(measured);
            }
            self.task.params().iter().for_each(Param::discard);
            // All processes have the same figures, so they all repeat the step.
            scale = scale.and_then(LossScale::halved).filter(|_| measured.loss.is_finite());
            if scale.is_none() {
                return Err(Error::Diverged { step, what: not_finite(measured, first.is_some()) });
            }
        }
    }

    fn attempt(&mut self, batch: &[T::Sample], step: u64, attempt: Attempt) -> Result<Measured> {
        let hardware = &self.trainer.hardware;
        // The others have gone through the step too, so one process cannot repeat it.
        if let Some(division) = &self.optimizer.division {
            return step::differentiate_together(self.task, &self.plan, division, batch, attempt, hardware);
        }
        let mut last_try = false;
        loop {
            match step::differentiate(self.task, &self.plan, batch, attempt, hardware) {
                Err(Error::Model(ModelError::Device(cause))) if !last_try => last_try = !self.plan_lower(step, &cause),
                result => return result,
            }
        }
    }

    /// Drops what a failed step left, and takes a leaner plan for the rest of the run. False if there is none.
    fn plan_lower(&mut self, step: u64, cause: &str) -> bool {
        self.recover();
        let plan = self.trainer.plan_below(self.task, &self.optimizer, &self.plan);
        let leaner = plan.planned_bytes < self.plan.planned_bytes;
        if leaner {
            self.plan = plan;
        }
        let planned = self.plan.planned_bytes;
        self.trainer.console.note(format!("warning: step {step} failed ({cause}); repeating it within {planned}"));
        leaner
    }

    pub(super) fn recover(&self) {
        self.task.params().iter().for_each(Param::discard);
        self.trainer.hardware.recover();
    }
}

fn not_finite(measured: Measured, is_fp16: bool) -> &'static str {
    match (measured.loss.is_finite(), is_fp16) {
        (true, false) => "gradient or a running statistic",
        (false, false) => "loss",
        (true, true) => "gradient (fp16 ends at 65,504; --precision bf16 has the range of fp32)",
        (false, true) => "loss (fp16 ends at 65,504; --precision bf16 has the range of fp32)",
    }
}
