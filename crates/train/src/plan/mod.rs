//! The planner: a pure function from a task's shapes, the settings and the backend to the fastest schedule that fits.
//!
//! [`costs`] traces the stages. [`search`] weighs the levers against each other: smaller micro-batches, recomputation
//! ([`chain`]), slices of a batch whose samples meet ([`sweeps`]) and a slower tier ([`placement`]). The winner becomes
//! a [`Plan`] for the user and a [`Schedule`] for the step executor.

mod backend;
mod chain;
mod costs;
mod placement;
mod schedule;
mod search;
mod sharing;
mod sweeps;
mod table;

use std::sync::Arc;

pub(crate) use backend::Backend;
pub(crate) use chain::Action;
use costs::Costs;
pub(crate) use costs::trace;
use lowburn_data::{Allowance, Bytes};
use lowburn_models::{Cost, Kernels, execution::Tier};
pub use placement::Holdings;
pub(crate) use placement::Placement;
use schedule::Schedule;
use search::{Candidate, Search};
use serde::Serialize;
use sharing::Sharing;
pub(crate) use sweeps::{Sweeps, Unit};

use crate::{Outline, Result, Task, optimizer::Optimizer};

/// What decoding may use at once, unless one sample alone needs more.
const DECODING: Bytes = Bytes::mib(48);
const MOST_DECODERS: usize = 8;

/// How a job fits its budget, worked out for the worst batch before anything is loaded.
///
/// If it does not fit, the figures are those of the leanest schedule.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// Whether the job fits.
    pub fits: bool,
    /// The budget.
    pub budget_bytes: Bytes,
    /// What the peak will not exceed: the sum of the breakdown.
    pub planned_bytes: Bytes,
    /// The smallest budget that fits, in whole MiB.
    pub minimum_bytes: Bytes,
    /// The samples of one step.
    pub batch_size: usize,
    /// The processes that split each batch. Every figure of memory is for one of them.
    pub processes: usize,
    /// The samples that run at once, if all are of the largest size. Smaller ones may run in larger groups.
    pub micro_batch: usize,
    /// Where the memory goes.
    pub breakdown: Breakdown,
    /// On a GPU, the host memory that the run takes outside the budget.
    pub host_bytes: Option<Bytes>,
    /// What is kept in the slower tier: the host's memory beside a GPU, or the disk with `--spill`.
    pub offloaded: Holdings,
    /// The frozen weights that are in no memory, since each use reads them from the model's own file.
    pub streamed_bytes: Bytes,
    /// With `--spill`, the disk space that the run takes.
    pub spill_bytes: Option<Bytes>,
    /// With `--spill`, a bound on the bytes that a step writes.
    pub spill_written_bytes: Option<Bytes>,
    /// For a job that does not fit without `--spill`, the smallest budget with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub minimum_with_spill_bytes: Option<Bytes>,
    /// The stages that run more than once, in order.
    pub recomputed: Vec<String>,
    /// The estimated time of a step, over that with unlimited memory.
    pub relative_time: f64,
    /// Flags that would lower the minimum.
    pub advice: Vec<String>,
    #[serde(skip)]
    pub(crate) backend: Backend,
    #[serde(skip)]
    pub(crate) allowance: Allowance,
    #[serde(skip)]
    pub(crate) schedule: Schedule,
    /// The trainer opens it before anything is loaded.
    #[serde(skip)]
    pub(crate) tier: Option<Tier>,
    /// Why the task's stages cannot be planned at all.
    #[serde(skip)]
    pub(crate) fault: Option<String>,
}

/// Where the planned memory goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Breakdown {
    /// The program, its threads and its allocator; on a GPU, the driver's context, kernels' scratch and the pool's slack.
    pub overhead: Bytes,
    /// The model's parameters.
    pub weights: Bytes,
    /// Their gradients.
    pub gradients: Bytes,
    /// The optimizer's moments.
    pub optimizer: Bytes,
    /// The index, decoding and prefetched samples. Zero on a GPU, where they stay on the host.
    pub data: Bytes,
    /// Activations and kernels' scratch. Indexing, loading, evaluation and saving use this room outside steps.
    pub activations: Bytes,
}

impl Breakdown {
    pub(crate) fn lines(&self) -> [(&'static str, Bytes); 6] {
        [
            ("weights", self.weights),
            ("gradients", self.gradients),
            ("optimizer", self.optimizer),
            ("activations", self.activations),
            ("data", self.data),
            ("overhead", self.overhead),
        ]
    }

    fn total(&self) -> Bytes {
        self.lines().into_iter().map(|(_, bytes)| bytes).sum()
    }
}

impl Plan {
    /// Plans training if there is an `optimizer`, else forward passes alone.
    pub(crate) fn new(
        task: &impl Task,
        optimizer: Option<&Optimizer>,
        batch_size: usize,
        budget: Bytes,
        backend: Backend,
    ) -> Self {
        let outline = task.outline();
        let batch_size = batch_size.min(outline.samples.max(1).try_into().unwrap_or(usize::MAX));
        let division = optimizer.and_then(|optimizer| optimizer.division.as_ref());
        let sharing = division.map(|division| Sharing::new(division, batch_size, task.params()));
        let batch_size = batch_size.div_ceil(division.map_or(1, |division| division.team.size()));
        let decoders = backend.threads.min(MOST_DECODERS);
        let allowance = match backend.spills() && backend.kernels == Kernels::Cpu {
            // With the CPU spilling, room for more samples would cost more than the wait for them does.
            true => Allowance::new(decoders, decoders.min(batch_size), Bytes(DECODING.0 / 2)),
            false => Allowance::new(decoders, batch_size, DECODING),
        };
        let data = outline.resident_bytes
            + allowance.bytes(outline.sample_bytes, outline.scratch_bytes)
            + outline.sample_bytes * batch_size;
        let moments = optimizer.map(Optimizer::moments_per_weight);
        let costs = Costs::new(backend.kernels, backend.tier.map_or(backend.disk_price(), |tier| tier.price));
        let search = Search { task, outline: &outline, moments, batch_size, sharing, data, budget, backend, costs };
        Self::from_search(&search, allowance)
    }

    fn from_search<T: Task>(search: &Search<T>, allowance: Allowance) -> Self {
        let found = search.run();
        let best = found.chosen.unwrap_or(found.leanest);
        let schedule = search.schedule(&best);
        let fault = costs::fault(&schedule.worst);
        let breakdown = search.breakdown(&best.route, &best.placed);
        let offloaded =
            Holdings { activations: Bytes(best.route.parked) + search.stowed(&best.route), ..best.placed.away };
        let spills = search.backend.spills();
        Self {
            fits: found.chosen.is_some() && fault.is_none(),
            budget_bytes: search.budget,
            planned_bytes: breakdown.total(),
            minimum_bytes: Bytes(found.leanest.total.0.checked_next_multiple_of(1 << 20).unwrap_or(u64::MAX)),
            batch_size: search.whole_batch(),
            processes: search.sharing.map_or(1, |sharing| sharing.division.team.size()),
            micro_batch: best.route.micro_batch,
            breakdown,
            host_bytes: search.host_bytes(&best, &schedule.worst, if spills { Bytes(0) } else { offloaded.total() }),
            offloaded,
            streamed_bytes: best.placed.streamed,
            spill_bytes: spills.then(|| offloaded.total()),
            spill_written_bytes: spills.then(|| search.written(&best, &schedule)),
            minimum_with_spill_bytes: None,
            recomputed: if search.moments.is_some() { schedule.recomputed() } else { Vec::new() },
            relative_time: (best.time / found.least_time).max(1.0),
            advice: advice(search.outline, search.moments),
            backend: search.backend,
            allowance,
            schedule,
            tier: None,
            fault,
        }
    }

    /// Takes a plan that was made for less than `budget` as the plan for `budget`.
    pub(crate) fn under(self, budget: Bytes) -> Self {
        let fits = self.fault.is_none() && (self.fits || self.planned_bytes <= budget);
        Self { fits, budget_bytes: budget, ..self }
    }

    /// Fails if the slower tier has. What was computed since the last check is then not to be trusted.
    pub(crate) fn check_tier(&self) -> Result<()> {
        Ok(self.tier.as_ref().map_or(Ok(()), Tier::check)?)
    }
}

impl<T: Task> Search<'_, T> {
    fn schedule(&self, Candidate { route, placed, .. }: &Candidate) -> Schedule {
        Schedule {
            placement: placed.placement,
            sweeps: route.sweep.map(|sweep| self.batched(placed.placement).schedule(sweep.waiting, sweep.shelf)),
            stows_samples: self.stowed(route).0 > 0,
            micro_batch: route.micro_batch,
            limit: route.limit,
            backend: self.backend,
            outline: Arc::new(self.outline.clone()),
            costs: self.costs.clone(),
            worst: self.worst_costs(route.micro_batch, placed.placement),
        }
    }

    /// Beside a GPU, what the host needs, of which `offloaded` is the slower tier.
    fn host_bytes(&self, best: &Candidate, costs: &[Cost], offloaded: Bytes) -> Option<Bytes> {
        // The samples on their way to the device: a float for each byte at most.
        let inputs = self.outline.sample_bytes * best.route.micro_batch * size_of::<f32>() + self.outline.staging_bytes;
        let largest = self.task.params().iter().map(|param| placement::bytes(param.elements())).max();
        // A bundle that is being read from the slower tier, and one that is being written.
        let bundle = Bytes(costs.iter().map(|cost| cost.output).max().filter(|_| best.route.parked > 0).unwrap_or(0));
        let running = inputs + largest.unwrap_or_default() * 2 + bundle * 2 + best.placed.ahead + offloaded;
        let shared = self.sharing.map_or(Bytes(0), |sharing| sharing.on_host());
        let all = self.backend.host_overhead + shared + self.data + running.max(self.outline.indexing_bytes);
        (self.backend.kernels != Kernels::Cpu).then_some(all)
    }

    /// A bound on the bytes that one step writes to the slower tier.
    fn written(&self, best: &Candidate, schedule: &Schedule) -> Bytes {
        let passes = self.batch_size.div_ceil(best.route.micro_batch);
        let gradients: u64 = schedule.worst.iter().flat_map(|cost| &cost.traced).map(|traced| traced.written).sum();
        let activations = match &schedule.sweeps {
            Some(sweeps) if sweeps.shelf.is_some() => Bytes(self.batched(schedule.placement).written(&sweeps.actions)),
            _ => Bytes(best.route.parked) * passes,
        };
        let [_, update] = best.placed.update_traffic();
        Bytes(gradients) * passes * usize::from(self.moments.is_some())
            + activations
            + self.stowed(&best.route)
            + Bytes(update)
    }
}

fn advice(outline: &Outline, moments: Option<usize>) -> Vec<String> {
    let optimizer = moments.is_some_and(|moments| moments > 1).then(|| "--optimizer sgd".into());
    outline.advice.iter().cloned().chain(optimizer).collect()
}
