//! The planner: a pure function from a task's shapes, the settings and the backend to the fastest schedule that fits.

mod backend;
mod chain;
mod table;

pub(crate) use backend::Backend;
pub(crate) use chain::Action;
use chain::Chain;
use lowburn_data::{Allowance, Bytes};
use lowburn_models::{Cost, Kernels, Param, Params};
use serde::Serialize;

use crate::{Task, optimizer::Optimizer};

/// Schedules this close to the fastest count as equally fast, and the leanest of them is taken.
const AS_FAST: f64 = 1.01;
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
    /// The samples that run at once, if all are of the largest size. Smaller ones may run in larger groups.
    pub micro_batch: usize,
    /// Where the memory goes.
    pub breakdown: Breakdown,
    /// On a GPU, the host memory that the run takes outside the budget.
    pub host_bytes: Option<Bytes>,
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
    /// What the tensors of one micro-batch may take, by the stages' own costs.
    #[serde(skip)]
    limit: u64,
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

/// One way to run a step.
#[derive(Clone, Copy)]
struct Candidate {
    micro_batch: usize,
    peak: u64,
    time: f64,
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
        let (outline, params) = (task.outline(), task.params());
        let batch_size = batch_size.min(outline.samples.max(1).try_into().unwrap_or(usize::MAX));
        let allowance = Allowance::new(backend.threads.min(MOST_DECODERS), batch_size, DECODING);
        let data = outline.resident_bytes
            + allowance.bytes(outline.sample_bytes, outline.scratch_bytes)
            + outline.sample_bytes * batch_size;
        let on_host = backend.kernels == Kernels::Cpu;
        let size = |params: &Params| params.iter().map(|param| backend.footprint(bytes(param))).sum::<Bytes>();
        let fixed = Breakdown {
            overhead: Bytes(0),
            weights: size(params),
            gradients: optimizer.map_or(Bytes(0), |_| size(params)),
            optimizer: optimizer.map_or(Bytes(0), |optimizer| size(&optimizer.state)),
            data: if on_host { data } else { Bytes(0) },
            activations: Bytes(0),
        };
        // A PyTorch checkpoint is read a whole tensor at a time, beside its converted copy. In training the gradients,
        // which do not exist yet, leave room for that.
        let loading = if optimizer.is_none() && on_host { largest(params) } else { Bytes(0) };
        // Indexing had the room of all tensors.
        let tensors = fixed.weights + fixed.gradients + fixed.optimizer;
        let indexing = Bytes(if on_host { outline.indexing_bytes.0.saturating_sub(tensors.0) } else { 0 });
        let costs = |count: usize| task.costs(&vec![outline.largest_size; count], backend.kernels);
        let stages = costs(1).len();
        let breakdown = |candidate: &Candidate| Breakdown {
            overhead: backend.overhead(candidate.peak, stages),
            activations: Bytes(candidate.peak).max(loading).max(indexing),
            ..fixed
        };

        let holds_weights = largest(params).0 <= backend.largest_buffer;
        let splits = outline.independent || optimizer.is_none();
        let pass = backend.weight_price * (fixed.weights.0 / 4) as f64;
        let mut candidates = Vec::new();
        for micro_batch in micro_batches(batch_size).take(if splits { usize::MAX } else { 1 }) {
            let (costs, passes) = (costs(micro_batch), batch_size.div_ceil(micro_batch) as f64);
            let candidate = |peak, time: f64| {
                // A tensor that no buffer can hold fits no budget.
                let peak = if holds_weights && backend.holds(&costs) { peak } else { u64::MAX };
                Candidate { micro_batch, peak, time: time * batch_size as f64 / micro_batch as f64 + passes * pass }
            };
            if optimizer.is_some() {
                let chain = Chain::solve(&costs, backend.prices);
                candidates.extend(chain.points().iter().map(|point| candidate(point.peak, point.time)));
            } else {
                let time = costs.iter().map(|cost| cost.work + backend.prices.stage).sum();
                candidates.push(candidate(chain::inference_peak(&costs), time));
            }
        }

        let least_time =
            |fits: &dyn Fn(&&Candidate) -> bool| candidates.iter().filter(fits).map(|c| c.time).reduce(f64::min);
        let fits = |candidate: &&Candidate| breakdown(candidate).total() <= budget;
        let leanest = candidates.iter().min_by_key(|candidate| candidate.peak).expect("a task has stages");
        let chosen = least_time(&fits).and_then(|fastest| {
            candidates
                .iter()
                .filter(fits)
                .filter(|c| c.time <= fastest * AS_FAST)
                .min_by_key(|candidate| candidate.peak)
        });
        // The last candidate of a size recomputes nothing, which is worth its memory where there is room.
        let keep_all = |chosen: &Candidate| candidates.iter().rfind(|other| other.micro_batch == chosen.micro_batch);
        let best = chosen.and_then(keep_all).filter(fits).or(chosen).unwrap_or(leanest);

        let costs = costs(best.micro_batch);
        let actions = if optimizer.is_some() { chain::schedule(&costs, backend.prices, best.peak) } else { Vec::new() };
        let again = costs.iter().enumerate().filter(|(stage, _)| actions.contains(&Action::Forward(*stage)));
        let mut advice = outline.advice;
        if optimizer.is_some_and(|optimizer| size(&optimizer.state) > fixed.weights) {
            advice.push("--optimizer sgd".into());
        }
        Self {
            fits: chosen.is_some(),
            budget_bytes: budget,
            planned_bytes: breakdown(best).total(),
            minimum_bytes: Bytes(breakdown(leanest).total().0.checked_next_multiple_of(1 << 20).unwrap_or(u64::MAX)),
            batch_size,
            micro_batch: best.micro_batch,
            breakdown: breakdown(best),
            host_bytes: (!on_host).then(|| {
                // The samples on their way to the device: a float for each byte at most.
                let inputs = outline.sample_bytes * best.micro_batch * size_of::<f32>() + outline.staging_bytes;
                let running = inputs + largest(params) * 2 + parked(&costs, &actions);
                backend.host_overhead + data + running.max(outline.indexing_bytes)
            }),
            recomputed: again.map(|(_, cost)| cost.name.clone()).collect(),
            relative_time: best.time / least_time(&|_| true).unwrap_or(best.time),
            advice,
            backend,
            allowance,
            limit: best.peak,
        }
    }

    /// Takes a plan that was made for less than `budget` as the plan for `budget`.
    pub(crate) fn under(self, budget: Bytes) -> Self {
        Self { fits: self.fits || self.planned_bytes <= budget, budget_bytes: budget, ..self }
    }

    /// How many of the samples of `sizes` to run next, and how. Samples below the worst case leave room, which goes
    /// to larger micro-batches and to less recomputation.
    pub(crate) fn next_micro_batch(&self, task: &impl Task, sizes: &[usize]) -> (usize, Vec<Action>) {
        let costs = |count: usize| task.costs(&sizes[..count], self.backend.kernels);
        let has_room = |costs: &[Cost]| self.backend.holds(costs) && chain::keep_all_peak(costs) <= self.limit;
        let least = self.micro_batch.min(sizes.len());
        let more: Vec<usize> = (least + 1..=sizes.len()).collect();
        let count = least + more.partition_point(|&count| has_room(&costs(count)));
        (count, chain::schedule(&costs(count), self.backend.prices, self.limit))
    }
}

impl Backend {
    fn holds(&self, costs: &[Cost]) -> bool {
        costs.iter().all(|cost| cost.largest <= self.largest_buffer)
    }
}

/// The sizes that cut `batch` into nearly equal parts, largest first.
fn micro_batches(batch: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(batch), move |&size| (size > 1).then(|| batch.div_ceil(batch.div_ceil(size - 1))))
}

fn bytes(param: &Param) -> Bytes {
    Bytes(size_of::<f32>() as u64) * param.elements()
}

fn largest(params: &Params) -> Bytes {
    params.iter().map(bytes).max().unwrap_or_default()
}

/// A bound on the bytes that wait on the host at one time.
fn parked(costs: &[Cost], actions: &[Action]) -> Bytes {
    let is_parked =
        |stage| actions.windows(2).any(|pair| pair == [Action::Hold { parked: true }, Action::Forward(stage)]);
    (1..costs.len()).filter(|&stage| is_parked(stage)).map(|stage| Bytes(costs[stage - 1].output)).sum()
}
