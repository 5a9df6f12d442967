//! Which activations to keep and which to compute again: the fastest way through a chain of stages in given memory.
//!
//! This is the dynamic programme of Beaumont, Eyraud-Dubois, Herrmann, Joly and Shilova, "Optimal checkpointing for
//! heterogeneous chains" (2019). To differentiate stages `i..=j`, given the input of `i` and the gradient of the
//! output of `j`, either record stage `i` and go on with `i + 1..=j`, or hold only its input, run ahead to some `k`,
//! do `k..=j`, and come back for `i..=k - 1`. Each span keeps its whole trade-off between peak and time, in bytes, so
//! the smallest budget is exact and no budget has to be guessed.

use lowburn_models::Cost;

/// The most points kept of one trade-off. Its two ends always stay.
const MOST_POINTS: usize = 96;

/// What time is made of besides a stage's own work, in floating-point operations.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Prices {
    /// Running any stage once.
    pub(crate) stage: f64,
    /// Sending a byte to the slower tier and back; `None` where there is none.
    pub(crate) parked_byte: Option<f64>,
}

impl Prices {
    /// Only the stages' own work counts.
    pub(super) const FREE: Self = Self { stage: 0.0, parked_byte: None };

    pub(super) fn without_parking(self) -> Self {
        Self { parked_byte: None, ..self }
    }
}

/// One instruction for the [executor](crate::step), which has a current bundle, a stack of held ones and a stack of
/// tapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Runs this stage on the current bundle, and keeps nothing.
    Forward(usize),
    /// Runs this stage on the current bundle, and pushes its tape.
    Record(usize),
    /// Drops the current bundle, pops the tape of this stage and runs it.
    Backward(usize),
    /// Pushes the current bundle; into the slower tier if `parked`.
    Hold { parked: bool },
    /// Pops a held bundle, and makes it the current one.
    Restore,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Point {
    pub(crate) peak: u64,
    pub(crate) time: f64,
    /// The bytes that go to the slower tier, all together.
    pub(crate) parked: u64,
    choice: Choice,
}

#[derive(Clone, Copy, Debug)]
enum Choice {
    Record,
    Skip { to: usize, parked: bool },
}

/// The solved trade-offs of one chain.
pub(crate) struct Chain<'a> {
    costs: &'a [Cost],
    /// For the span `i..=j`, at `i * len + j`: points of rising peak and falling time.
    spans: Vec<Vec<Point>>,
}

pub(super) fn input(costs: &[Cost], stage: usize) -> u64 {
    stage.checked_sub(1).map_or(0, |before| costs[before].output)
}

/// What one stage takes on the way forward, besides its input.
fn forward(cost: &Cost) -> u64 {
    cost.output + cost.saved + cost.forward
}

/// What the tape of `stage` holds, of its input too.
fn taped(costs: &[Cost], stage: usize) -> u64 {
    let released = costs[stage].traced.as_ref().map_or(0, |traced| traced.released);
    input(costs, stage).saturating_sub(released) + costs[stage].saved
}

/// The peak of recording `stage` while the gradient of the output of `last` waits, or of its backward pass.
fn own_peak(costs: &[Cost], stage: usize, last: usize) -> u64 {
    let cost = &costs[stage];
    (input(costs, stage) + forward(cost) + costs[last].output).max(taped(costs, stage) + cost.output + cost.backward)
}

/// The peak of a forward pass that keeps nothing.
pub(crate) fn inference_peak(costs: &[Cost]) -> u64 {
    (0..costs.len()).map(|stage| input(costs, stage) + forward(&costs[stage])).max().unwrap_or(0)
}

/// The peak when every stage is recorded once.
pub(crate) fn keep_all_peak(costs: &[Cost]) -> u64 {
    (0..costs.len())
        .rev()
        .fold(0, |later, stage| own_peak(costs, stage, costs.len() - 1).max(taped(costs, stage) + later))
}

/// The actions that record each of `stages` once.
pub(super) fn keep_all(stages: usize) -> Vec<Action> {
    (0..stages).map(Action::Record).chain((0..stages).rev().map(Action::Backward)).collect()
}

/// The fastest actions that stay within `limit`, if any do.
pub(crate) fn schedule(costs: &[Cost], prices: Prices, limit: u64) -> Option<Vec<Action>> {
    if keep_all_peak(costs) <= limit {
        return Some(keep_all(costs.len()));
    }
    let chain = Chain::solve(costs, prices);
    (chain.points()[0].peak <= limit).then(|| {
        let mut actions = Vec::new();
        chain.unroll(0, costs.len() - 1, limit, &mut actions);
        actions
    })
}

impl<'a> Chain<'a> {
    pub(crate) fn solve(costs: &'a [Cost], prices: Prices) -> Self {
        let mut chain = Self { costs, spans: vec![Vec::new(); costs.len() * costs.len()] };
        for last in 0..costs.len() {
            for first in (0..=last).rev() {
                chain.spans[first * costs.len() + last] = chain.trade_off(first, last, prices);
            }
        }
        chain
    }

    /// The whole chain's trade-off, leanest first.
    pub(crate) fn points(&self) -> &[Point] {
        self.span(0, self.costs.len() - 1)
    }

    fn span(&self, first: usize, last: usize) -> &[Point] {
        &self.spans[first * self.costs.len() + last]
    }

    fn trade_off(&self, first: usize, last: usize, prices: Prices) -> Vec<Point> {
        let (costs, held) = (self.costs, input(self.costs, first));
        let run = |stage: usize| costs[stage].work + prices.stage;
        // A backward pass is two products for each one of the forward pass.
        let own =
            Point { peak: own_peak(costs, first, last), time: 3.0 * run(first), parked: 0, choice: Choice::Record };
        if first == last {
            return vec![own];
        }
        let then = |later: &Point| Point {
            peak: own.peak.max(taped(costs, first) + later.peak),
            time: own.time + later.time,
            parked: later.parked,
            ..own
        };
        let mut points: Vec<Point> = self.span(first + 1, last).iter().map(then).collect();

        for parked in [false, true] {
            let Some(price) = (if parked { prices.parked_byte } else { Some(0.0) }) else { continue };
            let kept = if parked { 0 } else { held };
            let mut ahead = Point { peak: 0, time: price * held as f64, parked: held - kept, ..own };
            for to in first + 1..=last {
                let inputs = input(costs, to - 1) + if to - 1 == first { 0 } else { kept };
                ahead.peak = ahead.peak.max(inputs + forward(&costs[to - 1]) + costs[last].output);
                ahead.time += run(to - 1);
                ahead.choice = Choice::Skip { to, parked };
                combine(ahead, kept, self.span(to, last), self.span(first, to - 1), &mut points);
            }
        }
        frontier(points)
    }

    fn unroll(&self, first: usize, last: usize, limit: u64, actions: &mut Vec<Action>) {
        let point = self.span(first, last).iter().rfind(|point| point.peak <= limit);
        let held = input(self.costs, first);
        match point.expect("the point above was made from one that fits here").choice {
            Choice::Record => {
                actions.push(Action::Record(first));
                if first < last {
                    self.unroll(first + 1, last, limit - taped(self.costs, first), actions);
                }
                actions.push(Action::Backward(first));
            }
            Choice::Skip { to, parked } => {
                actions.push(Action::Hold { parked });
                actions.extend((first..to).map(Action::Forward));
                self.unroll(to, last, if parked { limit } else { limit - held }, actions);
                actions.push(Action::Restore);
                self.unroll(first, to - 1, limit, actions);
            }
        }
    }
}

/// Adds the best pairings of a point of `later`, which runs with `kept` more bytes held, and one of `earlier`.
fn combine(ahead: Point, kept: u64, mut later: &[Point], mut earlier: &[Point], points: &mut Vec<Point>) {
    loop {
        let peak = ahead.peak.max(kept + later[0].peak).max(earlier[0].peak);
        let time = ahead.time + later[0].time + earlier[0].time;
        points.push(Point { peak, time, parked: ahead.parked + later[0].parked + earlier[0].parked, ..ahead });
        match (later.get(1), earlier.get(1)) {
            (None, None) => return,
            (Some(next), other) if other.is_none_or(|other| kept + next.peak <= other.peak) => later = &later[1..],
            _ => earlier = &earlier[1..],
        }
    }
}

/// The points that no other beats on both counts, thinned to those that gain a fair share of the time.
fn frontier(mut points: Vec<Point>) -> Vec<Point> {
    points.sort_unstable_by(|a, b| a.peak.cmp(&b.peak).then(a.time.total_cmp(&b.time)));
    points.dedup_by(|next, kept| next.time >= kept.time);
    let fastest = points[points.len() - 1].time;
    if points.len() > MOST_POINTS {
        let ratio = (fastest / points[0].time).powf(1.0 / MOST_POINTS as f64);
        points.dedup_by(|next, kept| next.time > kept.time * ratio && next.time > fastest);
    }
    points.shrink_to_fit();
    points
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// Runs `actions` as the executor would, on sizes alone. Returns the peak and the work.
    fn simulate(costs: &[Cost], actions: &[Action]) -> (u64, f64) {
        let (mut current, mut held, mut tapes) = (Some(0), Vec::<(usize, bool)>::new(), Vec::new());
        let (mut waiting, mut peak, mut work) = (costs.len(), 0, 0.0);
        for &action in actions {
            // A bundle counts once, whether it is the current one, a held one or both.
            let mut bundles: Vec<usize> = held.iter().filter(|held| !held.1).map(|held| held.0).collect();
            bundles.extend(current.filter(|_| !matches!(action, Action::Backward(_))));
            bundles.sort_unstable();
            bundles.dedup();
            let live = bundles.iter().map(|&stage| input(costs, stage)).sum::<u64>()
                + tapes.iter().map(|&stage: &usize| taped(costs, stage)).sum::<u64>()
                + input(costs, waiting);
            match action {
                Action::Forward(stage) | Action::Record(stage) => {
                    assert_eq!(current.replace(stage + 1), Some(stage));
                    tapes.extend((action == Action::Record(stage)).then_some(stage));
                    (peak, work) = (peak.max(live + forward(&costs[stage])), work + costs[stage].work);
                }
                Action::Backward(stage) => {
                    assert_eq!((tapes.pop(), waiting), (Some(stage), stage + 1));
                    (current, waiting) = (None, stage);
                    (peak, work) = (peak.max(live + costs[stage].backward), work + 2.0 * costs[stage].work);
                }
                Action::Hold { parked } => held.push((current.unwrap(), parked)),
                Action::Restore => current = Some(held.pop().unwrap().0),
            }
        }
        assert!(waiting == 0 && held.is_empty() && tapes.is_empty());
        (peak, work)
    }

    fn chains() -> impl Strategy<Value = Vec<Cost>> {
        let sizes = [1usize..1000, 0usize..3000, 0usize..500, 0usize..1000, 1usize..100];
        let stage = (sizes, prop::option::of(0u64..8000)).prop_map(|([a, b, c, d, e], released)| {
            let mut cost = Cost::new("", a).saves(b).scratch(c, d).multiplies(e as f64);
            cost.traced.get_or_insert_default().released = released.unwrap_or(0);
            cost
        });
        prop::collection::vec(stage, 1..16)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_point_unrolls_to_a_valid_schedule_of_its_peak_and_time(costs in chains(), parks: bool) {
            let prices = Prices { stage: 0.0, parked_byte: parks.then_some(0.01) };
            let chain = Chain::solve(&costs, prices);
            for point in chain.points() {
                let (peak, work) = simulate(&costs, &schedule(&costs, prices, point.peak).unwrap());
                prop_assert!(peak <= point.peak && work <= point.time + 1e-6, "{peak} and {work} for {point:?}");
            }
            let (leanest, fastest) = (chain.points()[0], chain.points()[chain.points().len() - 1]);
            prop_assert_eq!(simulate(&costs, &schedule(&costs, prices, leanest.peak).unwrap()).0, leanest.peak);
            prop_assert!(schedule(&costs, prices, leanest.peak - 1).is_none());
            prop_assert_eq!(fastest.peak, keep_all_peak(&costs));
            prop_assert!(inference_peak(&costs) <= leanest.peak);
        }
    }

    #[test]
    fn recomputation_nests_when_the_boundaries_alone_are_too_many() {
        let costs = vec![Cost::new("", 1).multiplies(1.0); 12];
        let actions = schedule(&costs, Prices::FREE, 4 * 5).unwrap();
        assert!(simulate(&costs, &actions).0 <= 4 * 5);
        let runs = |stage| actions.iter().filter(|&&action| action == Action::Forward(stage)).count();
        assert!((0..costs.len()).any(|stage| runs(stage) > 1), "{actions:?}");
    }
}
