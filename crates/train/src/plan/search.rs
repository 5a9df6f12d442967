//! The ways to run a step that are worth weighing, and the choice among them.

use std::{cell::OnceCell, sync::Arc};

use lowburn_data::Bytes;
use lowburn_models::{Cost, Kernels};

use super::{
    Backend, Breakdown,
    chain::{self, Chain, Point},
    costs::{Costs, Load},
    placement::{Placed, Placement},
    sharing::Sharing,
    sweeps::{self, Batched},
};
use crate::{Outline, Task};

/// Schedules this close to the fastest count as equally fast.
const AS_FAST: f64 = 1.01;
/// Bytes read from the slower tier for each one that sweeps write, and the share of their time that is not hidden.
const SWEEP_READS: f64 = 1.6;
const UNHIDDEN: f64 = 0.5;
/// The share of that traffic which a shelf spares, if it has room for all that one sweep reads.
const SPARED: f64 = 0.65;

/// One job to plan.
pub(super) struct Search<'a, T> {
    pub(super) task: &'a T,
    pub(super) outline: &'a Outline,
    /// The optimizer's tensors for each weight; `None` plans forward passes alone.
    pub(super) moments: Option<usize>,
    /// The samples of a step that are this process's.
    pub(super) batch_size: usize,
    pub(super) sharing: Option<Sharing<'a>>,
    /// What the index and the samples take on the host.
    pub(super) data: Bytes,
    pub(super) budget: Bytes,
    pub(super) backend: Backend,
    pub(super) costs: Costs,
}

/// One way through the stages, whatever the optimizer does.
#[derive(Clone, Copy, Debug)]
pub(super) struct Route {
    pub(super) micro_batch: usize,
    /// What one micro-batch's tensors may take. `u64::MAX` if one is more than a buffer holds.
    pub(super) limit: u64,
    /// What all activations take on the device.
    pub(super) peak: u64,
    pub(super) time: f64,
    /// A bound on the activations in the slower tier.
    pub(super) parked: u64,
    pub(super) sweep: Option<Sweep>,
    stages: usize,
}

/// That the micro-batches are slices, which [meet](super::sweeps).
#[derive(Clone, Copy, Debug)]
pub(super) struct Sweep {
    /// What may wait between units.
    pub(super) waiting: u64,
    /// If that may go to the slower tier, the bytes of it that stay on the device.
    pub(super) shelf: Option<u64>,
    /// The shelf from which more room gains little, and the time that it spares.
    full_shelf: (u64, f64),
}

/// One way to run a step.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub(super) route: Route,
    pub(super) placed: Placed,
    pub(super) time: f64,
    pub(super) total: Bytes,
}

pub(super) struct Found {
    /// The best that fits the budget, if any does.
    pub(super) chosen: Option<Candidate>,
    pub(super) leanest: Candidate,
    /// The time of a step with unlimited memory.
    pub(super) least_time: f64,
}

impl Route {
    /// Whether slices wait in the slower tier.
    pub(super) fn parks_slices(&self) -> bool {
        self.sweep.is_some_and(|sweep| sweep.shelf.is_some())
    }

    /// The same with a shelf of up to `room`.
    fn with_shelf(mut self, room: u64) -> Self {
        if let Some(Sweep { waiting, shelf: Some(shelf), full_shelf: (full, spared) }) = &mut self.sweep {
            *shelf = room.min(*waiting);
            self.peak = self.peak.saturating_add(*shelf);
            self.time -= *spared * (*shelf as f64 / *full as f64).min(1.0);
        }
        self
    }
}

impl Candidate {
    fn away(&self) -> u64 {
        self.placed.away.total().0.saturating_add(self.route.parked)
    }

    /// All that is not on the device.
    fn absent(&self) -> u64 {
        self.away().saturating_add(self.placed.streamed.0)
    }
}

impl<T: Task> Search<'_, T> {
    pub(super) fn run(&self) -> Found {
        let least_time = self.least_time();
        let mut candidates = Vec::new();
        for placements in self.placements() {
            self.add_candidates(&placements, least_time, &mut candidates);
        }
        let leanest = candidates.iter().min_by_key(|candidate| (candidate.total, candidate.absent()));
        Found { chosen: self.choose(&candidates), leanest: *leanest.expect("a task has stages"), least_time }
    }

    /// The costs of `count` samples of the largest size.
    pub(super) fn worst_costs(&self, count: usize, placement: Placement) -> Arc<[Cost]> {
        self.costs.of(self.task, Load::uniform(count, self.outline.largest_size), placement.weights)
    }

    pub(super) fn batched(&self, placement: Placement) -> Batched {
        let (one, whole) = (self.worst_costs(1, placement), self.worst_costs(self.whole_batch(), placement));
        let mut batched = Batched::new(&one, &whole, self.batch_size);
        batched.lasting += self.sharing.map_or(0, |_| Sharing::meetings(&one, &whole));
        batched
    }

    /// The samples of a step, in all processes together.
    pub(super) fn whole_batch(&self) -> usize {
        self.sharing.map_or(self.batch_size, |sharing| sharing.batch_size)
    }

    pub(super) fn breakdown(&self, route: &Route, placed: &Placed) -> Breakdown {
        let on_host = |bytes: Bytes| if self.backend.kernels == Kernels::Cpu { bytes } else { Bytes(0) };
        let held = placed.on_device;
        // A PyTorch checkpoint is read a whole tensor at a time, beside its converted copy. In training the gradients,
        // which do not exist yet, leave room for that.
        let loading = if self.moments.is_none() { on_host(placed.largest) } else { Bytes(0) };
        // Indexing had the room of all tensors.
        let tensors = held.weights + held.gradients + held.optimizer;
        let indexing = Bytes(on_host(self.outline.indexing_bytes).0.saturating_sub(tensors.0));
        let activations = Bytes(route.peak).max(held.activations) + on_host(placed.ahead);
        let shared = self.sharing.map_or(Bytes(0), |sharing| sharing.overhead(&self.backend, placed));
        Breakdown {
            overhead: self.backend.overhead(activations.0, route.stages) + shared,
            weights: held.weights,
            gradients: held.gradients,
            optimizer: held.optimizer,
            data: Bytes(on_host(self.data).0 - self.stowed(route).0),
            activations: activations.max(loading).max(indexing),
        }
    }

    /// The part of a batch's samples that waits in the slower tier.
    pub(super) fn stowed(&self, route: &Route) -> Bytes {
        let stows = route.parks_slices() && self.backend.kernels == Kernels::Cpu;
        self.outline.stowable_bytes * if stows { self.batch_size } else { 0 }
    }

    /// The placements to try, grouped by where they put the weights, since each group needs traces of its own.
    fn placements(&self) -> Vec<Vec<Placed>> {
        let params = self.task.params();
        let is_traced = self.worst_costs(1, Placement::ON_DEVICE).iter().all(|cost| cost.traced.is_some());
        let groups = match (self.backend.placement, self.backend.tier) {
            (Some(placement), _) => vec![vec![placement]],
            (None, None) if !is_traced => vec![vec![Placement::ON_DEVICE]],
            (None, None) => Placement::of_frozen(params).into_iter().map(|placement| vec![placement]).collect(),
            (None, Some(_)) => {
                // A cost that is stated by hand does not say which weights its stage fetches.
                let limits = Placement::weight_limits(params).into_iter().take(if is_traced { usize::MAX } else { 1 });
                limits.map(|limit| Placement::with_weights(limit, params)).collect()
            }
        };
        let apply = |placement: Placement| placement.apply(params, self.moments, &self.backend);
        let divide = |placed| self.sharing.map_or(placed, |sharing| sharing.divide(placed, &self.backend));
        groups.into_iter().map(|group| group.into_iter().map(apply).map(divide).collect()).collect()
    }

    /// Tries larger and larger micro-batches, until they no longer fit or can no longer gain. So no trace is made of
    /// a micro-batch that is far beyond the budget, unless its samples must be together.
    fn add_candidates(&self, placements: &[Placed], least_time: f64, candidates: &mut Vec<Candidate>) {
        let placement = placements[0].placement;
        let mut floor = least_time + self.update_time(&placements[0]);
        let meets = self.worst_costs(1, placement).iter().any(|cost| sweeps::meetings(cost).is_some());
        let splits = self.moments.is_none() || (self.outline.independent && !meets);
        if !splits {
            // Meetings take in the rows of the other processes too.
            let gathered = self.sharing.map_or(0, |_| self.batched(placement).with_meetings(0, false));
            let routes = self.routes(self.batch_size, placement).into_iter().filter(|_| !self.backend.must_sweep);
            let routes = routes.map(|route| Route { peak: route.peak.saturating_add(gathered), ..route });
            candidates.extend(self.place(routes.collect(), placements));
            floor += least_time / 3.0;
        }
        let (batched, mut least) = (OnceCell::new(), u64::MAX);
        for micro_batch in micro_batches(self.batch_size) {
            let routes = match (splits, self.outline.independent && micro_batch < self.batch_size) {
                (true, _) => self.routes(micro_batch, placement),
                (false, true) => self.sweeps(micro_batch, placement, batched.get_or_init(|| self.batched(placement))),
                (false, false) => break,
            };
            // Fewer slices have fewer records, so larger ones may be leaner.
            let peak = routes.iter().map(|route| route.peak).min().unwrap_or(u64::MAX);
            let is_leaner = !splits && peak < std::mem::replace(&mut least, peak);
            let added = self.place(routes, placements);
            let fits = added.iter().any(|candidate| candidate.total <= self.budget);
            candidates.extend(added);
            if !is_leaner && (!fits || self.fastest(candidates).is_some_and(|time| time <= floor * AS_FAST)) {
                break;
            }
        }
    }

    /// The routes on which each micro-batch goes through all stages, and back, before the next one starts.
    fn routes(&self, micro_batch: usize, placement: Placement) -> Vec<Route> {
        let costs = self.worst_costs(micro_batch, placement);
        let route = |peak, time, parked| Route { parked, ..self.route(&costs, micro_batch, peak, time) };
        if self.moments.is_none() {
            let time = costs.iter().map(|cost| cost.work + self.backend.prices.stage).sum();
            return vec![route(chain::inference_peak(&costs), time, 0)];
        }
        let chain = Chain::solve(&costs, self.backend.prices);
        chain.points().iter().map(|point| route(point.peak, point.time, point.parked)).collect()
    }

    /// The routes on which slices of `micro_batch` sweep through the units of `batched`.
    fn sweeps(&self, micro_batch: usize, placement: Placement, batched: &Batched) -> Vec<Route> {
        let costs = self.worst_costs(micro_batch, placement);
        let (mut routes, waits) = (Vec::new(), batched.points());
        let traffic = batched.written(&chain::keep_all(batched.costs.len())) as f64 * (1.0 + SWEEP_READS);
        let on_cpu = self.backend.kernels == Kernels::Cpu;
        let records = batched.records(if on_cpu { self.batch_size.div_ceil(micro_batch) } else { 0 });
        for tier in [None].into_iter().chain(self.backend.tier.map(Some)) {
            let traffic_time = tier.map_or(0.0, |tier| UNHIDDEN * tier.price * traffic);
            let (shelf, full_shelf) = (tier.map(|_| 0), (batched.widest().max(1), SPARED * traffic_time));
            for (peak, time) in sweeps::slice_points(&costs, &batched.units, self.backend.prices, tier.is_some()) {
                let slices = self.route(&costs, micro_batch, peak, time);
                let peak = batched.with_meetings(slices.peak, tier.is_some()).saturating_add(records);
                let route = |waiting: &Point| Route {
                    peak: peak.saturating_add(if tier.is_none() { waiting.peak } else { 0 }),
                    time: slices.time + waiting.time + traffic_time,
                    parked: tier.map_or(0, |_| waiting.peak + batched.with_meetings(0, true)),
                    sweep: Some(Sweep { waiting: waiting.peak, shelf, full_shelf }),
                    ..slices
                };
                routes.extend(waits.iter().map(route));
            }
        }
        routes
    }

    /// `peak` and `time` are those of one micro-batch of `costs`.
    fn route(&self, costs: &[Cost], micro_batch: usize, peak: u64, time: f64) -> Route {
        // A tensor that no buffer can hold fits no budget.
        let peak = if self.backend.holds(costs) { peak } else { u64::MAX };
        let passes = self.batch_size.div_ceil(micro_batch) as f64;
        let time = time * self.batch_size as f64 / micro_batch as f64 + passes * self.pass_time();
        Route { micro_batch, limit: peak, peak, time, parked: 0, sweep: None, stages: costs.len() }
    }

    /// Each of `routes` with the fastest of `placements` that fits the budget, and with the one that takes the least.
    fn place(&self, routes: Vec<Route>, placements: &[Placed]) -> Vec<Candidate> {
        let candidate = |mut route: Route, placed: &Placed| {
            if placed.largest.0 > self.backend.largest_buffer {
                (route.limit, route.peak) = (u64::MAX, u64::MAX);
            }
            let (time, total) = (route.time + self.update_time(placed), self.breakdown(&route, placed).total());
            Candidate { route, placed: *placed, time, total }
        };
        let mut candidates = Vec::new();
        for route in routes {
            let all = placements.iter().map(|placed| candidate(route, placed));
            let possible = all.filter(|candidate| self.backend.has_room_away(candidate.away()));
            let mut fitting = possible.clone().filter(|candidate| candidate.total <= self.budget);
            let shelving = fitting.clone().filter(|_| route.parks_slices());
            let shelving = shelving.map(|lean| candidate(route.with_shelf(self.shelf_beside(&lean)), &lean.placed));
            let shelving = shelving.filter(|candidate| candidate.total <= self.budget);
            candidates.extend(shelving.min_by(|a, b| a.time.total_cmp(&b.time)).or_else(|| fitting.next()));
            candidates.extend(possible.min_by_key(|candidate| candidate.total));
        }
        candidates
    }

    /// What `candidate` leaves of the budget, less what may lie unused between tensors.
    fn shelf_beside(&self, candidate: &Candidate) -> u64 {
        if self.backend.packs_tensors() { (self.budget.0 - candidate.total.0) / 16 * 15 } else { 0 }
    }

    /// Of those about as fast as the fastest, the one that leaves least in the slower tier, and then the leanest.
    fn choose(&self, candidates: &[Candidate]) -> Option<Candidate> {
        let fastest = self.fastest(candidates)?;
        let fitting = || candidates.iter().filter(|candidate| candidate.total <= self.budget);
        let as_fast = fitting().filter(|candidate| candidate.time <= fastest * AS_FAST);
        let chosen = as_fast.min_by_key(|candidate| (candidate.absent(), candidate.total))?;
        // The same without its recomputation is worth the memory where there is room.
        let is_alike = |other: &&Candidate| {
            (other.route.micro_batch, other.placed.placement) == (chosen.route.micro_batch, chosen.placed.placement)
                && other.away() <= chosen.away()
        };
        fitting().filter(is_alike).min_by(|a, b| a.time.total_cmp(&b.time)).copied()
    }

    fn fastest(&self, candidates: &[Candidate]) -> Option<f64> {
        let fitting = candidates.iter().filter(|candidate| candidate.total <= self.budget);
        fitting.map(|candidate| candidate.time).reduce(f64::min)
    }

    /// The whole batch at once, with everything kept and on the device.
    fn least_time(&self) -> f64 {
        let costs = self.worst_costs(1, Placement::ON_DEVICE);
        let once: f64 = costs.iter().map(|cost| cost.work * self.batch_size as f64 + self.backend.prices.stage).sum();
        (if self.moments.is_some() { 3.0 } else { 1.0 }) * once + self.pass_time()
    }

    /// What each micro-batch pays for going over the weights.
    fn pass_time(&self) -> f64 {
        self.backend.weight_price * self.task.params().iter().map(|param| param.elements() as f64).sum::<f64>()
    }

    fn update_time(&self, placed: &Placed) -> f64 {
        self.backend.tier.map_or(0.0, |tier| tier.price * placed.update_traffic().iter().sum::<u64>() as f64)
    }
}

/// Sizes that cut `batch` into nearly equal parts: from one sample to all, each about half again as large as the last.
fn micro_batches(batch: usize) -> impl Iterator<Item = usize> {
    let larger = move |&size: &usize| {
        let parts = batch.div_ceil(size);
        (parts > 1).then(|| batch.div_ceil((parts * 2 / 3).max(1)).max(size + 1))
    };
    std::iter::successors(Some(1), larger)
}

#[cfg(test)]
mod tests {
    use super::micro_batches;

    #[test]
    fn micro_batches_rise_from_one_sample_to_the_batch_in_few_steps() {
        assert_eq!(micro_batches(16).collect::<Vec<_>>(), [1, 2, 4, 8, 16]);
        for batch in [1, 2, 7, 128, 1000, 65_536] {
            let sizes: Vec<_> = micro_batches(batch).collect();
            assert!(sizes.len() < 30 && sizes.last() == Some(&batch), "{sizes:?}");
            assert!(sizes.windows(2).all(|pair| pair[0] < pair[1] && pair[1] <= 2 * pair[0] + 1), "{sizes:?}");
        }
    }
}
