//! The trainer's front: a device, threads and a budget, on which tasks are planned, trained and run.

use std::{
    path::Path,
    sync::{Arc, atomic::AtomicBool},
};

use lowburn_data::{Bytes, Skipped};
use lowburn_models::Hardware;

use crate::{
    Error, Inference, Outline, Plan, Result, Settings, Summary, Task,
    console::Console,
    optimizer::Optimizer,
    plan::Backend,
    run::{Logs, Opening},
    system, training,
};

/// The budget where the free memory cannot be read.
const FALLBACK_BUDGET: Bytes = Bytes::gib(2);

/// Plans and trains any [`Task`].
#[derive(Debug)]
pub struct Trainer {
    /// With the budget, the device and the threads filled in.
    pub(crate) settings: Settings,
    pub(crate) hardware: Hardware,
    pub(crate) console: Console,
    pub(crate) interrupt: Arc<AtomicBool>,
    /// The task's own settings, for `config.toml`.
    pub(crate) task_settings: toml::Table,
    budget: Bytes,
    pool: rayon::ThreadPool,
}

impl Trainer {
    /// Checks the settings, finds the device and starts the threads.
    pub fn new(mut settings: Settings) -> Result<Self> {
        settings.validate()?;
        let hardware = Hardware::open(settings.device)?;
        let threads = settings.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        let budget = settings.memory.unwrap_or_else(|| system::free_memory().map_or(FALLBACK_BUDGET, less_margin));
        (settings.memory, settings.device, settings.threads) = (Some(budget), hardware.choice(), Some(threads));
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(16 << 20).build();
        let pool =
            pool.map_err(|cause| Error::Usage(format!("cannot start {threads} threads ({cause}); lower --threads")))?;
        let (console, task_settings) = (Console::new(false), toml::Table::new());
        Ok(Self { settings, hardware, console, interrupt: Arc::default(), task_settings, budget, pool })
    }

    /// Writes nothing to standard error.
    #[must_use]
    pub fn quiet(self) -> Self {
        Self { console: Console::new(true), ..self }
    }

    /// Once `flag` is set, training saves at the end of the step and returns [`Error::Interrupted`].
    #[must_use]
    pub fn interrupted_by(self, flag: Arc<AtomicBool>) -> Self {
        Self { interrupt: flag, ..self }
    }

    /// How `task` would be trained. Nothing is loaded or written.
    pub fn plan(&self, task: &impl Task) -> Plan {
        self.plan_with(task, Some(&Optimizer::new(self.settings.optimizer, task.params())))
    }

    /// Trains `task` in a new run folder. Afterwards its parameters hold the last step's weights.
    pub fn train(&self, task: &impl Task, folder: &Path) -> Result<Summary> {
        self.run(task, folder, Opening::New)?.completed()
    }

    /// Goes on from the last good checkpoint in `folder`, or from the first step if there is none.
    pub fn resume(&self, task: &impl Task, folder: &Path) -> Result<Summary> {
        self.run(task, folder, Opening::Resume)?.completed()
    }

    /// Loads `task` and lets `run` make forward passes inside the budget, for evaluation or prediction.
    pub fn infer<R: Send>(&self, task: &impl Task, run: impl FnOnce(&Inference) -> Result<R> + Send) -> Result<R> {
        self.within(|| {
            let plan = self.plan_with(task, None).accepted()?;
            let skip = |skipped: Skipped| Logs::mention(self, &skipped, 1);
            task.skipped().try_for_each(skip)?;
            system::settle();
            task.load(self.settings.seed, self.hardware.device())?;
            run(&self.inference(&plan, &skip))
        })
    }

    /// Trains to the last step or to an interrupt.
    pub(crate) fn run(&self, task: &impl Task, folder: &Path, opening: Opening) -> Result<Summary> {
        self.within(|| training::run(self, task, folder, opening))
    }

    /// Runs `work` on the trainer's threads.
    pub(crate) fn within<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        let result = self.pool.install(work);
        self.console.clear();
        result
    }

    pub(crate) fn plan_with(&self, task: &impl Task, optimizer: Option<&Optimizer>) -> Plan {
        let backend = Backend::new(&self.hardware, self.pool.current_num_threads());
        Plan::new(task, optimizer, self.settings.batch_size, self.budget, backend)
    }

    pub(crate) fn describe(&self, outline: &Outline, plan: &Plan) -> String {
        format!("Plan for {} {} on {}:\n{plan}", outline.samples, outline.unit, self.hardware)
    }

    pub(crate) fn inference<'a>(&'a self, plan: &Plan, skip: &'a dyn Fn(Skipped) -> Result<()>) -> Inference<'a> {
        Inference {
            device: self.hardware.device(),
            batch_size: plan.micro_batch,
            allowance: plan.allowance,
            console: &self.console,
            interrupt: &self.interrupt,
            skip,
        }
    }

    /// The most memory, of the kind that the budget bounds, that the process has used so far.
    pub(crate) fn peak_memory(&self) -> Bytes {
        system::peak_memory()
    }
}

/// Leaves a tenth of what is free to other programs and the file cache, in whole MiB.
fn less_margin(free: Bytes) -> Bytes {
    Bytes::mib((free.0 / 10 * 9) >> 20).max(Bytes::mib(1))
}

impl Plan {
    pub(crate) fn accepted(self) -> Result<Self> {
        if self.fits { Ok(self) } else { Err(Error::DoesNotFit(Box::new(self))) }
    }
}
