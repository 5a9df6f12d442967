//! The trainer's front: a device, threads and a budget, on which tasks are planned, trained and run.

use std::{
    cell::Cell,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use lowburn_data::{Bytes, Skipped};
use lowburn_models::{Hardware, Params};
use sysinfo::{CpuRefreshKind, RefreshKind, System};

use crate::{
    Error, Inference, Outline, Plan, Result, Settings, Summary, Task,
    console::Console,
    optimizer::Optimizer,
    outlook::{Outlook, host_shortage},
    plan::Backend,
    run::{Mentions, Opening},
    spill, system,
    team::Team,
    training,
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
    pub(crate) team: Team,
    /// The highest peak that any process of the team has told of.
    teams_peak: AtomicU64,
    budget: Bytes,
    /// What the device could give this process when it was opened, if that is less than the budget.
    shortage: Option<Bytes>,
    /// Why the device is no faster in the precision that was asked for than in fp32.
    ignored_precision: Option<&'static str>,
    pool: rayon::ThreadPool,
}

impl Trainer {
    /// Checks the settings, finds the device and starts the threads.
    pub fn new(mut settings: Settings) -> Result<Self> {
        settings.validate()?;
        if let Some(folder) = &mut settings.spill {
            // So that `config.toml` works from any folder.
            *folder = std::path::absolute(&*folder).map_err(lowburn_data::Error::io(&*folder))?;
            spill::check(folder, Bytes(0))?;
        }
        let team = Team::current();
        let hardware = Hardware::open(team.device(settings.device))?;
        system::settle();
        let threads = settings.threads.unwrap_or_else(|| usual_threads(team.on_this_machine().1));
        // The threads come first, because their stacks count against a limit on address space.
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(16 << 20).build();
        let pool =
            pool.map_err(|cause| Error::Usage(format!("cannot start {threads} threads ({cause}); lower --threads")))?;
        let free = if hardware.limits().is_some() { available(&hardware) } else { system::free_memory() };
        let free = free.map(|free| Bytes(free.0 / team.sharers(&hardware) as u64));
        let budget = settings.memory.unwrap_or_else(|| free.map_or(FALLBACK_BUDGET, less_margin));
        let shortage = available(&hardware).filter(|&available| available < budget);
        (settings.memory, settings.device, settings.threads) = (Some(budget), hardware.choice(), Some(threads));
        let (console, task_settings) = (Console::new(false), toml::Table::new());
        let (interrupt, ignored_precision) = (Arc::default(), hardware.set_precision(settings.precision).err());
        let teams_peak = AtomicU64::new(0);
        Ok(Self {
            settings,
            hardware,
            console,
            interrupt,
            task_settings,
            team,
            teams_peak,
            budget,
            shortage,
            ignored_precision,
            pool,
        })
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
        self.plan_with(task, Some(&Optimizer::new(self.settings.optimizer, task.params()).divided(task, self)))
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
            let plan = self.opened(self.plan_with(task, None))?;
            let (count, mentions) = (Cell::new(0), Mentions::default());
            let skip = |skipped: Skipped| {
                count.update(|count| count + 1);
                mentions.add(self, &skipped)
            };
            task.skipped().try_for_each(skip)?;
            system::settle();
            self.remarks().for_each(|remark| self.console.note(remark));
            plan.house(task.params(), &Params::default(), self.hardware.device());
            self.reserve(&plan);
            task.load(self.settings.seed, self.hardware.device())?;
            plan.check_tier()?;
            let result = run(&self.inference(&plan, &skip));
            let result = plan.check_tier().and(result)?;
            if count.get() > 0 {
                self.console.note(format!("{} skipped in all", count.get()));
            }
            Ok(result)
        })
    }

    /// Trains to the last step or to an interrupt.
    pub(crate) fn run(&self, task: &impl Task, folder: &Path, opening: Opening) -> Result<Summary> {
        self.within(|| training::run(self, task, folder, opening))
    }

    /// Runs `work` on the trainer's threads.
    pub(crate) fn within<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        let result = self.pool.install(|| self.settings.precision.during(work));
        self.console.clear();
        result
    }

    pub(crate) fn plan_with(&self, task: &impl Task, optimizer: Option<&Optimizer>) -> Plan {
        let room = self.room();
        let backend = Backend::new(&self.hardware, self.pool.current_num_threads());
        if self.settings.spill.is_some() {
            return self.plan_within(task, optimizer, room, backend.with_disk());
        }
        let mut plan =
            self.plan_within(task, optimizer, room, backend.with_host(host_room(&backend, self.neighbours())));
        if !plan.fits && plan.fault.is_none() {
            let spilling = self.plan_within(task, optimizer, Bytes(0), backend.with_disk());
            plan.minimum_with_spill_bytes = Some(spilling.minimum_bytes);
        }
        plan
    }

    /// The processes of the job that share this machine's memory and disks, this one included.
    pub(crate) fn neighbours(&self) -> usize {
        self.team.on_this_machine().1
    }

    /// What a plan may take.
    pub(crate) fn room(&self) -> Bytes {
        self.shortage.unwrap_or(self.budget)
    }

    /// `plan` with its slower tier open, unless it has to be refused.
    pub(crate) fn opened(&self, plan: Plan) -> Result<Plan> {
        let mut plan = plan.accepted()?;
        plan.open_tier(self.settings.spill.as_deref(), self.neighbours())?;
        Ok(plan)
    }

    /// A plan that takes no more than `room`, else the leanest. It fits if it is within the budget.
    pub(crate) fn plan_within(
        &self,
        task: &impl Task,
        optimizer: Option<&Optimizer>,
        room: Bytes,
        backend: Backend,
    ) -> Plan {
        let Settings { batch_size, precision, .. } = self.settings;
        precision.during(|| Plan::new(task, optimizer, batch_size, room, backend)).under(self.budget)
    }

    /// The plan to try after `failed` ran out of memory: one with a quarter less for activations, or with what the
    /// device has left if that is less still.
    pub(crate) fn plan_below(&self, task: &impl Task, optimizer: &Optimizer, failed: &Plan) -> Plan {
        let held = failed.breakdown.weights + failed.breakdown.optimizer;
        let lower = Bytes(failed.planned_bytes.0 - failed.breakdown.activations.0 / 4);
        let room = available(&self.hardware).map_or(lower, |left| lower.min(left + held));
        let mut backend = failed.backend;
        backend.placement = Some(failed.schedule.placement);
        Plan { tier: failed.tier.clone(), ..self.plan_within(task, Some(optimizer), room, backend) }
    }

    /// Takes what `plan` needs of a GPU, and sets its arithmetic, before anything is loaded.
    pub(crate) fn reserve(&self, plan: &Plan) {
        _ = self.hardware.set_precision(self.settings.precision);
        if let Err(cause) = self.hardware.reserve(plan.planned_bytes.0, self.budget.0) {
            self.console.note(format!(
                "warning: the device would not give {} at once ({cause}), so steps will be slower and may fail; close \
                 other programs that use it, or lower --memory",
                plan.planned_bytes
            ));
        }
    }

    /// What the user should know of the device.
    fn remarks(&self) -> impl Iterator<Item = String> {
        let passed_over = self.hardware.passed_over().iter().map(|reason| format!("Not using {reason}"));
        let ignored = self.ignored_precision.map(|reason| match self.settings.precision {
            short if short.has_16_bits() => format!("--precision {short} will save memory but no time, since {reason}"),
            _ => format!("warning: --precision has no effect, since {reason}"),
        });
        let notes = self.hardware.notes().into_iter().chain(ignored).chain(self.team.description());
        // Windows would not fail the allocations, but serve them from the host's memory at a fraction of the speed.
        passed_over.chain(notes).chain(self.shortage.map(|left| {
            format!("warning: the budget is {}, but the device has only {left} free; planning for that", self.budget)
        }))
    }

    pub(crate) fn describe(&self, outline: &Outline, plan: &Plan) -> String {
        let remarks: String = self.remarks().map(|remark| remark + "\n").collect();
        let outlook = Outlook::new(&self.settings, outline, plan);
        let shortage =
            host_shortage(plan, self.neighbours()).map(|shortage| format!("\nwarning: {shortage}")).unwrap_or_default();
        let (samples, unit) = (outline.samples, &outline.unit);
        format!("{remarks}Plan for {samples} {unit} on {}:\n{plan}\n{outlook}{shortage}", self.hardware)
    }

    pub(crate) fn inference<'a>(&'a self, plan: &Plan, skip: &'a dyn Fn(Skipped) -> Result<()>) -> Inference<'a> {
        Inference {
            device: self.hardware.device(),
            batch_size: plan.micro_batch,
            allowance: plan.allowance,
            console: &self.console,
            interrupt: &self.interrupt,
            team: self.team,
            skip,
            watch: None,
        }
    }

    /// The most memory, of the kind that the budget bounds, that the process has used so far, or another of its team.
    pub(crate) fn peak_memory(&self) -> Bytes {
        let own = self.hardware.peak_memory().map_or_else(system::peak_memory, Bytes);
        own.max(Bytes(self.teams_peak.load(Ordering::Relaxed)))
    }

    /// Lets every process know the highest peak.
    pub(crate) fn share_peaks(&self) -> Result<()> {
        if !self.team.is_alone() {
            let peaks = self.team.gather(self.peak_memory().0)?;
            self.teams_peak.store(peaks.into_iter().max().unwrap_or(0), Ordering::Relaxed);
        }
        Ok(())
    }
}

/// One for each core. Several `processes` on a machine divide its cores, whether or not the launcher has bound them.
fn usual_threads(processes: usize) -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    if processes == 1 {
        return allowed;
    }
    let machine = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    (machine.map_or(allowed, |machine| machine.cpus().len()) / processes).clamp(1, allowed)
}

/// What is free on a GPU, and what this process's context has already taken. On the CPU, what `ulimit` leaves.
fn available(hardware: &Hardware) -> Option<Bytes> {
    let Some(limits) = hardware.limits() else { return system::free_address_space().map(less_margin) };
    Some(Bytes(hardware.free_memory()? + limits.context))
}

/// What the host can hold for the GPU of each of its `processes`, beside the driver and the data.
fn host_room(backend: &Backend, processes: usize) -> Bytes {
    let share = system::free_memory().map_or(0, |free| less_margin(free).0 / processes as u64);
    Bytes(share.saturating_sub(backend.host_overhead.0))
}

/// Leaves a tenth of what is free to other programs and the file cache, in whole MiB.
fn less_margin(free: Bytes) -> Bytes {
    Bytes::mib((free.0 / 10 * 9) >> 20).max(Bytes::mib(1))
}

impl Plan {
    pub(crate) fn accepted(self) -> Result<Self> {
        if let Some(fault) = self.fault {
            return Err(Error::Usage(fault));
        }
        if self.fits { Ok(self) } else { Err(Error::DoesNotFit(Box::new(self))) }
    }
}
