//! A batch whose samples meet, cut into slices.
//!
//! No slice can pass a meeting before all have reached it. So the stages are grouped into units, and each unit sweeps
//! over all slices before the next one starts. What lies between units is then held for the whole batch, on the device
//! or in the slower tier, and the same [chain](super::chain) solver decides which of it to keep.

use std::ops::Range;

use lowburn_models::{Cost, execution::Meetings};

use super::chain::{self, Action, Chain, Point, Prices};

/// The bundles that are on the device besides a slice's own: the next input and its gradient, and the last result.
const IN_FLIGHT: u64 = 3;
/// What the host keeps of each unit for each slice: its closures, and the records of its tensors.
const RECORD: u64 = 1536;

/// One stage whose samples meet, or a run of stages in which they do not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Unit {
    pub(crate) stages: Range<usize>,
    pub(crate) meets: bool,
}

/// How the units take turns. In `actions`, a stage's number is a unit's.
#[derive(Clone, Debug)]
pub(crate) struct Sweeps {
    pub(crate) units: Vec<Unit>,
    pub(crate) actions: Vec<Action>,
    /// If what lies between units may go to the slower tier, the bytes of it that stay on the device.
    pub(crate) shelf: Option<u64>,
}

/// The units of one job, on the whole batch.
pub(super) struct Batched {
    pub(super) units: Vec<Unit>,
    /// One for each unit. Only what waits between sweeps is counted.
    pub(super) costs: Vec<Cost>,
    /// What a meeting takes on the device while it is held, and what meetings take all along.
    gathering: u64,
    pub(super) lasting: u64,
}

pub(super) fn meetings(cost: &Cost) -> Option<Meetings> {
    cost.traced.as_ref()?.meetings
}

impl Batched {
    /// From the costs of `one` sample, and of the `whole` batch of `count`.
    pub(super) fn new(one: &[Cost], whole: &[Cost], count: usize) -> Self {
        let units = units(one);
        let costs = units.iter().map(|unit| unit.on_batch(one, count as u64)).collect();
        let rows = whole.iter().filter_map(meetings).map(|meetings| meetings.rows).max().unwrap_or(0);
        let functions = whole.iter().filter(|cost| meetings(cost).is_some_and(|meetings| meetings.is_whole));
        let kept: u64 = functions.map(|cost| rows + cost.output + cost.saved + cost.forward.max(cost.backward)).sum();
        // The slices' rows, their concatenation, and its gradient.
        let (gathering, lasting) = if kept > 0 { (0, 3 * rows + kept) } else { (3 * rows, 0) };
        Self { units, costs, gathering, lasting }
    }

    /// What the device holds if the stages peak at `own`. Rows that `park` are there only while no stage runs.
    pub(super) fn with_meetings(&self, own: u64, parks: bool) -> u64 {
        let peak = if parks { own.max(self.gathering) } else { own.saturating_add(self.gathering) };
        peak.saturating_add(self.lasting)
    }

    /// What the host takes to keep track of `slices`.
    pub(super) fn records(&self, slices: usize) -> u64 {
        RECORD * (slices * self.units.len()) as u64
    }

    /// The most that one sweep reads.
    pub(super) fn widest(&self) -> u64 {
        self.costs.iter().map(|cost| cost.backward).max().unwrap_or(0)
    }

    /// The trade-off between what waits and the time spent on making it again, leanest first.
    pub(super) fn points(&self) -> Vec<Point> {
        let mut points = Chain::solve(&self.costs, Prices::FREE).points().to_vec();
        let fastest = points[points.len() - 1].time;
        points.iter_mut().for_each(|point| point.time -= fastest);
        points
    }

    /// The turns that let at most `limit` bytes wait.
    pub(super) fn schedule(&self, limit: u64, shelf: Option<u64>) -> Sweeps {
        let actions = chain::schedule(&self.costs, Prices::FREE, limit).expect("the limit is that of a point");
        Sweeps { units: self.units.clone(), actions, shelf }
    }

    /// A bound on the bytes that `actions` park.
    pub(super) fn written(&self, actions: &[Action]) -> u64 {
        let written = |action: &Action| match *action {
            Action::Forward(unit) | Action::Record(unit) => self.costs[unit].saved + self.costs[unit].output,
            // A gradient for each tensor that waited, and for a residual block's input one more.
            Action::Backward(unit) => self.costs[unit].saved + 2 * chain::input(&self.costs, unit),
            Action::Hold { .. } | Action::Restore => 0,
        };
        actions.iter().map(written).sum()
    }
}

impl Unit {
    /// What a slice of `costs` takes on the device, beyond the peak of the unit's own chain.
    pub(super) fn beside_chain(&self, costs: &[Cost], parks: bool) -> u64 {
        let input = chain::input(costs, self.stages.start);
        let widest = self.widest(costs);
        // A part that is recorded again has its output and that output's gradient apart, where a whole stage has one.
        input + if self.meets { widest } else { 0 } + if parks { IN_FLIGHT * widest } else { 0 }
    }

    /// The largest bundle that waits before, inside or after the unit.
    fn widest(&self, costs: &[Cost]) -> u64 {
        let inside = meetings(&costs[self.stages.start]).map_or(0, |meetings| meetings.widest);
        inside.max(chain::input(costs, self.stages.start)).max(costs[self.stages.end - 1].output)
    }

    fn on_batch(&self, one: &[Cost], count: u64) -> Cost {
        let stages = &one[self.stages.clone()];
        let mut cost = Cost::default();
        cost.output = count * stages[stages.len() - 1].output;
        cost.saved = count * meetings(&stages[0]).map_or(0, |meetings| meetings.waiting);
        cost.backward = count * self.widest(one);
        cost.work = count as f64 * stages.iter().map(|stage| stage.work).sum::<f64>();
        cost
    }
}

fn units(costs: &[Cost]) -> Vec<Unit> {
    let mut units = Vec::<Unit>::new();
    for (stage, cost) in costs.iter().enumerate() {
        let meets = meetings(cost).is_some();
        match units.last_mut().filter(|last| !meets && !last.meets) {
            Some(last) => last.stages.end += 1,
            None => units.push(Unit { stages: stage..stage + 1, meets }),
        }
    }
    units
}

/// The trade-off between the device's peak and the time of one slice of `costs` through all `units`, leanest first.
pub(super) fn slice_points(costs: &[Cost], units: &[Unit], prices: Prices, parks: bool) -> Vec<(u64, f64)> {
    let own_points = |unit: &Unit| {
        let chain = Chain::solve(&costs[unit.stages.clone()], prices.without_parking());
        // Each unit runs forward once before its own chain does.
        let first_pass: f64 = costs[unit.stages.clone()].iter().map(|cost| cost.work + prices.stage).sum();
        let point = |point: &Point| (point.peak + unit.beside_chain(costs, parks), point.time + first_pass);
        chain.points().iter().map(point).collect::<Vec<_>>()
    };
    let all: Vec<_> = units.iter().map(own_points).collect();
    let mut peaks: Vec<u64> = all.iter().flatten().map(|&(peak, _)| peak).collect();
    peaks.sort_unstable();
    peaks.dedup();
    let time_within = |limit: u64| -> Option<f64> {
        all.iter().map(|points| points.iter().rfind(|(peak, _)| *peak <= limit).map(|&(_, time)| time)).sum()
    };
    peaks.into_iter().filter_map(|peak| Some((peak, time_within(peak)?))).collect()
}
