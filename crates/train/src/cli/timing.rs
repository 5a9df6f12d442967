//! `plan --time`: runs a few steps, a part of an evaluation and one save, and scales them up to the whole run.

use std::{
    cell::Cell,
    fmt,
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use lowburn_data::{Error as FileError, Key};

use crate::{
    Error, Inference, Plan, Result, Samples, Task, Trainer, console::clock, optimizer::Optimizer, outlook::Outlook,
    progress::Progress, step, system, task::next_batch, training::CHECKPOINT_INTERVAL,
};

/// Steps are timed until there are this many and this much time has passed, or until they have taken too long.
const ENOUGH_STEPS: u64 = 4;
const ENOUGH_TIME: Duration = Duration::from_secs(8);
const TOO_LONG: Duration = Duration::from_secs(30);
const EVALUATION_SECONDS: f64 = 3.0;

/// The seconds of a whole run.
pub(super) struct Estimate {
    steps: f64,
    evaluations: f64,
    /// Loading the model, and saving it and the checkpoints.
    files: f64,
    timed_steps: u64,
}

/// What some steps took.
#[derive(Default)]
struct Steps {
    count: u64,
    samples: u64,
    /// Reading and differentiating, which grow with the batch, and the update, which does not.
    gradient_seconds: f64,
    update_seconds: f64,
}

impl Estimate {
    /// Changes the task's weights, and leaves no file behind.
    pub(super) fn measure(trainer: &Trainer, task: &impl Task, plan: &Plan, outlook: &Outlook) -> Result<Self> {
        let (settings, outline) = (&trainer.settings, task.outline());
        let optimizer = Optimizer::new(settings.optimizer, task.params());
        let plan = &trainer.opened(plan.clone())?;
        let loading = load(trainer, task, plan, &optimizer)?;
        let [first, later] = time_steps(trainer, task, plan, &optimizer, outlook)?;
        let (epochs, more) = (outlook.steps / outlook.steps_per_epoch, outlook.steps % outlook.steps_per_epoch);
        let samples = epochs as f64 * outline.samples as f64 + more as f64 * settings.batch_size as f64;
        let steps = first.gradient_seconds
            + first.update_seconds
            + later.gradient_seconds / later.samples.max(1) as f64 * (samples - first.samples as f64)
            + later.update_seconds / later.count.max(1) as f64 * (outlook.steps - 1) as f64;

        let evaluation = time_evaluation(trainer, task, plan)?;
        let rounds = outlook.steps.div_ceil(outlook.steps_per_epoch) as f64 + f64::from(outline.scores_first);
        let evaluations = evaluation.unwrap_or(0.0) * rounds;

        // The model is saved whenever its score improves, which at worst is every time.
        let models = if evaluation.is_some() { rounds } else { 1.0 };
        let checkpoints = match settings.checkpoint_every {
            Some(every) => outlook.steps.div_ceil(every) as f64,
            None => ((steps + evaluations) / CHECKPOINT_INTERVAL.as_secs_f64()).ceil(),
        };
        let checkpoint_in_models = 1.0 + optimizer.moments_per_weight() as f64;
        let saving = time_export(task)? * (models + checkpoints * checkpoint_in_models);
        Ok(Self { steps, evaluations, files: loading + saving, timed_steps: 1 + later.count })
    }

    pub(super) fn seconds(&self) -> f64 {
        self.steps + self.evaluations + self.files
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [all, steps, evaluations, files] = [self.seconds(), self.steps, self.evaluations, self.files].map(clock);
        write!(f, "The run will take about {all}: {steps} of steps, {evaluations} of validation and {files} of files")?;
        write!(f, " (from {} timed steps)", self.timed_steps)
    }
}

/// The seconds that loading takes. The first time may include a download, which the run will not repeat.
fn load(trainer: &Trainer, task: &impl Task, plan: &Plan, optimizer: &Optimizer) -> Result<f64> {
    let device = trainer.hardware.device();
    system::settle();
    plan.house(task.params(), &optimizer.state, device);
    trainer.reserve(plan);
    task.load(trainer.settings.seed, device)?;
    plan.house(task.params(), &optimizer.state, device);
    let began = Instant::now();
    task.load(trainer.settings.seed, device)?;
    optimizer.state.initialise(0, device);
    trainer.hardware.finish()?;
    Ok(began.elapsed().as_secs_f64())
}

/// The run's first step, which also compiles kernels and fills caches, and some of those after it.
fn time_steps<T: Task>(
    trainer: &Trainer,
    task: &T,
    plan: &Plan,
    optimizer: &Optimizer,
    outlook: &Outlook,
) -> Result<[Steps; 2]> {
    let (settings, key) = (&trainer.settings, Key::new(trainer.settings.seed));
    let mut timed = [Steps::default(), Steps::default()];
    let epoch = |epoch| plan.stowing(task, task.samples(key.named("epoch").at(epoch), 0, plan.allowance));
    let mut samples: Samples<T::Sample> = epoch(0);
    for step in 1..=outlook.steps {
        let spent = Duration::from_secs_f64(timed[1].gradient_seconds + timed[1].update_seconds);
        if trainer.interrupt.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        } else if spent >= if timed[1].count >= ENOUGH_STEPS { ENOUGH_TIME } else { TOO_LONG } {
            break;
        }
        trainer.console.progress(step == 1, || format!("Timing step {step}"));
        let began = Instant::now();
        if step > 1 && (step - 1).is_multiple_of(outlook.steps_per_epoch) {
            drop(samples);
            samples = epoch(step / outlook.steps_per_epoch);
        }
        let batch = next_batch(&mut samples, settings.batch_size, &|_| Ok(()))?.unwrap_or_default();
        if batch.is_empty() {
            return Err(Error::Usage(format!("no sample of step {step} could be read; `lowburn check` lists why")));
        }
        let attempt = step::Attempt { key: key.named("step").at(step), loss_scale: 1.0 };
        let measured = step::differentiate(task, plan, &batch, attempt, &trainer.hardware)?;
        let differentiated = Instant::now();
        optimizer.step(task, settings, step, settings.rate(step, outlook.steps), measured);
        trainer.hardware.finish()?;

        let steps = &mut timed[usize::from(step > 1)];
        steps.count += 1;
        steps.samples += batch.len() as u64;
        steps.gradient_seconds += (differentiated - began).as_secs_f64();
        steps.update_seconds += differentiated.elapsed().as_secs_f64();
    }
    Ok(timed)
}

/// The seconds of one evaluation, of which a long one is only begun. `None` if there is nothing to score.
fn time_evaluation(trainer: &Trainer, task: &impl Task, plan: &Plan) -> Result<Option<f64>> {
    let (began, left) = (Instant::now(), Cell::new(None));
    let stop_early = |progress: Progress| {
        left.set(progress.seconds_left().filter(|_| progress.seconds >= EVALUATION_SECONDS));
        if left.get().is_some() { Err(Error::Interrupted) } else { Ok(()) }
    };
    let inference = Inference { watch: Some(&stop_early), ..trainer.inference(plan, &|_| Ok(())) };
    let outcome = task.evaluate(&inference);
    let seconds = began.elapsed().as_secs_f64();
    match left.get() {
        Some(left) => Ok(Some(seconds + left)),
        None => Ok(outcome?.map(|_| seconds)),
    }
}

/// In the cache folder, since a temporary folder may be held in memory.
fn time_export(task: &impl Task) -> Result<f64> {
    let cache = lowburn_data::cache_folder("timing")?;
    let folder = tempfile::tempdir_in(&cache).map_err(FileError::io(&cache))?;
    let began = Instant::now();
    task.export(folder.path())?;
    Ok(began.elapsed().as_secs_f64())
}
