//! The training loop.

mod frozen;
mod gradient;
mod reading;
mod saving;
mod scoring;

use std::{
    path::Path,
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use lowburn_models::Error as ModelError;
#[cfg(feature = "cli")]
pub(crate) use reading::MOST_LOST;
pub(crate) use reading::is_few;

use crate::{
    Error, Outline, Plan, Result, Samples, Summary, Task, Trainer,
    console::clock,
    optimizer::Optimizer,
    run::{Folder, Logs, Opening, State, StepLine},
    system,
};

pub(crate) const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(600);

/// One run under way.
struct Run<'a, T: Task> {
    trainer: &'a Trainer,
    task: &'a T,
    outline: Outline,
    plan: Plan,
    optimizer: Optimizer,
    folder: Folder,
    logs: Logs<'a>,
    state: State,
    steps_per_epoch: u64,
    /// The samples that have gone away since this process took over.
    gone: u64,
    /// The step at which this process took over, and when.
    began: (u64, Instant),
    /// The state in the newest checkpoint that is known to be sound.
    saved: Option<State>,
    saved_at: Instant,
}

/// An interrupted run is saved, and its summary says that it is not finished.
pub(crate) fn run<T: Task>(trainer: &Trainer, task: &T, folder: &Path, opening: Opening) -> Result<Summary> {
    let mut run = Run::start(trainer, task, folder, opening)?;
    match trainer.team.agree(run.train()) {
        Ok(()) => run.save().and_then(|()| run.conclude()),
        Err(stop) if stop.is_interrupt() => run.save().and_then(|()| run.conclude()),
        Err(Error::Model(ModelError::Device(cause))) => {
            run.recover();
            Err(Error::DeviceFailed { cause, saved: run.rescue() })
        }
        // The weights are sound, so the steps since the last checkpoint need not be lost.
        Err(failure) if failure.leaves_sound_state() => {
            run.recover();
            let saved = run.rescue().or(run.saved.as_ref().map(|state| state.step)).unwrap_or(0);
            trainer.console.note(format!("The run has stopped. --resume goes on after step {saved}"));
            Err(failure)
        }
        Err(failure) => Err(failure),
    }
}

impl<'a, T: Task> Run<'a, T> {
    /// Plans, claims the folder, and loads the first weights or the checkpoint's.
    fn start(trainer: &'a Trainer, task: &'a T, folder: &Path, opening: Opening) -> Result<Self> {
        let (settings, console, device) = (&trainer.settings, &trainer.console, trainer.hardware.device());
        let (outline, optimizer) = (task.outline(), Optimizer::new(settings.optimizer, task.params()));
        let (team, optimizer) = (trainer.team, optimizer.divided(task, trainer));
        trainer.check_same_job(task, &outline)?;
        if outline.samples == 0 {
            return Err(Error::Usage(format!("there are no {} to train on; check --data", outline.unit)));
        }
        let plan = trainer.compatible_plan(task, &optimizer, trainer.plan_with(task, Some(&optimizer)))?;
        console.note(trainer.describe(&outline, &plan));
        let plan = trainer.opened(plan)?;
        if let Some(skipped) = task.skipped().next().filter(|_| settings.strict) {
            return Err(Error::Strict(skipped));
        }
        let steps_per_epoch = outline.samples.div_ceil(settings.batch_size as u64);
        let steps = settings.steps(steps_per_epoch);

        // No folder is made for a job that another process refuses.
        team.agree(Ok(()))?;
        let folder = Folder::claim(folder, opening, trainer, &outline)?;
        plan.house(task.params(), optimizer.held(), device);
        system::settle();
        trainer.reserve(&plan);
        let frozen = frozen::load(task, trainer)?;
        let saved = folder.checkpoints().load(task.params(), &optimizer, trainer)?;
        frozen::check(saved.as_ref(), frozen, folder.path())?;
        let state = match saved.clone() {
            Some(state) => state.resumed(steps, console)?,
            None => {
                if frozen.is_none() {
                    team.on_leader(|| task.load(settings.seed, device))?;
                    team.copy_from_leader(task.params(), device)?;
                }
                optimizer.held().initialise(0, device);
                State::new(steps).with_frozen(frozen)
            }
        };
        trainer.hardware.finish()?;
        plan.check_tier()?;
        team.agree(Ok(()))?;
        team.on_leader(|| folder.record_settings(trainer, &outline).and_then(|()| task.record(folder.path())))?;
        let logs = Logs::open(folder.path(), trainer, &state.logs, task.skipped())?;
        outline.left_out.iter().try_for_each(|sample| logs.skip(sample.clone(), true))?;
        team.agree(Ok(()))?;
        let (began, saved_at) = ((state.step, Instant::now()), Instant::now());
        Ok(Self {
            trainer,
            task,
            outline,
            plan,
            optimizer,
            folder,
            logs,
            state,
            steps_per_epoch,
            gone: 0,
            began,
            saved,
            saved_at,
        })
    }

    fn train(&mut self) -> Result<()> {
        let (settings, team) = (&self.trainer.settings, self.trainer.team);
        if !self.as_leader(Self::mend_model)? {
            self.state.evaluated = None;
        }
        self.evaluate_if_due()?;
        self.began.1 = Instant::now();
        while !self.is_finished() {
            let mut samples = Some(self.stream());
            while let Some(stream) = &mut samples {
                self.step(stream)?;
                if self.at_boundary() {
                    // Evaluation decodes in the room that this stream had.
                    samples = None;
                }
                if team.any(self.trainer.interrupt.load(Ordering::Relaxed))? {
                    return Err(Error::Interrupted);
                }
                self.evaluate_if_due()?;
                let due = match settings.checkpoint_every {
                    Some(every) => self.state.step.is_multiple_of(every),
                    None => team.any(self.saved_at.elapsed() >= CHECKPOINT_INTERVAL)?,
                };
                if due && !self.is_finished() {
                    self.save()?;
                }
            }
        }
        Ok(())
    }

    fn step(&mut self, samples: &mut Samples<'a, T::Sample>) -> Result<()> {
        let (task, settings, started) = (self.task, &self.trainer.settings, Instant::now());
        let step = self.state.step + 1;
        let rate = settings.rate(step, self.state.steps);
        let batch = self.read_batch(samples)?;
        let (samples, counts) = self.count(&batch)?;

        let measured = if samples == 0 { None } else { Some(self.differentiate(&batch, step)?) };
        if let Some(measured) = measured {
            self.optimizer.step(task, settings, step, rate, measured);
            // An update that failed half-way must not be saved, as the failure of any other work is.
            self.trainer.hardware.finish().map_err(|failure| match failure {
                ModelError::Device(cause) => Error::DeviceFailed { cause, saved: None },
                other => other.into(),
            })?;
            self.plan.check_tier()?;
        }

        self.trainer.share_peaks()?;
        for (name, count) in &counts {
            *self.state.counts.entry(name.clone()).or_default() += count;
        }
        let seconds = started.elapsed().as_secs_f64();
        self.state.advance(samples, measured.map(|measured| measured.loss), seconds);
        if self.state.samples_seen == 0 && self.at_boundary() {
            return Err(Error::Usage(format!("none of the {} could be read; see skipped.csv", self.outline.unit)));
        }
        self.logs.step(&StepLine {
            step,
            epoch: self.epoch(),
            samples: self.state.samples_seen,
            counts,
            loss: measured.map(|measured| measured.loss),
            grad_norm: measured.map(|measured| measured.gradient_norm),
            loss_scale: self.state.loss_scale.and(measured).map(|measured| measured.loss_scale),
            lr: rate,
            seconds,
            peak_bytes: self.trainer.peak_memory(),
        })?;
        self.trainer.console.progress(step == self.began.0 + 1 || step == self.state.steps, || self.progress());
        Ok(())
    }

    /// The epoch, from 0, and the place in it that follow `steps` steps.
    fn position(&self, steps: u64) -> (u64, u64) {
        (steps / self.steps_per_epoch, steps % self.steps_per_epoch * self.trainer.settings.batch_size as u64)
    }

    /// The epoch of the last step, from 1.
    fn epoch(&self) -> u64 {
        self.state.step.div_ceil(self.steps_per_epoch)
    }

    fn at_boundary(&self) -> bool {
        self.state.step.is_multiple_of(self.steps_per_epoch) || self.state.step == self.state.steps
    }

    fn progress(&self) -> String {
        let samples = |steps| {
            let (epochs, more) = self.position(steps);
            epochs.saturating_mul(self.outline.samples).saturating_add(more)
        };
        let (done, all) = (samples(self.state.step), samples(self.state.steps));
        let rate = (done - samples(self.began.0)) as f64 / self.began.1.elapsed().as_secs_f64();
        let trained = self.state.samples_seen;
        format!(
            "{trained}/{} {}  loss {:.4}  {rate:.1}/s  {} left  {} of {}",
            trained.saturating_add(all - done),
            self.outline.unit,
            self.state.loss.unwrap_or(f64::NAN),
            clock((all - done) as f64 / rate),
            self.trainer.peak_memory(),
            self.plan.budget_bytes,
        )
    }
}
