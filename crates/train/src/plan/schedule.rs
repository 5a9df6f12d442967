//! The plan applied to a real batch. Samples below the worst case leave room, which goes to larger micro-batches and to
//! less recomputation.

use std::sync::Arc;

use lowburn_models::Cost;

use super::{
    Backend, Placement,
    chain::{self, Action},
    costs::{Costs, Load},
    sweeps::{Sweeps, Unit},
};
use crate::{Outline, Task};

/// All that the step executor needs of a plan.
#[derive(Clone, Debug)]
pub(crate) struct Schedule {
    pub(crate) placement: Placement,
    /// Without them, each micro-batch goes through all stages and back before the next one starts.
    pub(crate) sweeps: Option<Sweeps>,
    /// Whether a batch's samples wait in the slower tier too.
    pub(crate) stows_samples: bool,
    pub(super) micro_batch: usize,
    /// What the tensors of one micro-batch may take.
    pub(super) limit: u64,
    pub(super) backend: Backend,
    pub(super) outline: Arc<Outline>,
    pub(super) costs: Costs,
    /// Those of the worst micro-batch.
    pub(super) worst: Arc<[Cost]>,
}

/// Some samples that run together.
pub(crate) struct MicroBatch {
    pub(crate) count: usize,
    /// For each unit, or for all stages if there are no sweeps. They number a unit's stages from zero.
    pub(crate) actions: Vec<Vec<Action>>,
}

impl Schedule {
    /// How many of the samples of `sizes` to run next, and how.
    pub(crate) fn next_micro_batch(&self, task: &impl Task, sizes: &[usize]) -> MicroBatch {
        let least = self.micro_batch.min(sizes.len());
        let has_room = |count: &usize| self.keeps_all(&self.costs_of(task, &sizes[..*count]));
        let more: Vec<usize> = (least + 1..=self.most(sizes)).collect();
        let count = match more.last() {
            Some(&most) if has_room(&most) => most,
            _ => least + more.partition_point(has_room),
        };
        let own = self.actions(&self.costs_of(task, &sizes[..count]));
        // Rounding can make a load dearer than the worst case, which it never really is.
        MicroBatch { count, actions: own.unwrap_or_else(|| self.worst_actions()) }
    }

    /// The names of the stages that run more than once on the worst micro-batch.
    pub(super) fn recomputed(&self) -> Vec<String> {
        let actions = if self.sweeps.is_some() { None } else { self.actions(&self.worst) };
        // In sweeps, a stage's backward pass always runs it again.
        let runs_again = |stage| actions.as_ref().is_none_or(|actions| actions[0].contains(&Action::Forward(stage)));
        self.worst
            .iter()
            .enumerate()
            .filter(|(stage, _)| runs_again(*stage))
            .map(|(_, cost)| cost.name.clone())
            .collect()
    }

    /// The actions for the worst micro-batch.
    fn worst_actions(&self) -> Vec<Vec<Action>> {
        self.actions(&self.worst).expect("the limit is the peak of some actions")
    }

    /// How many samples have no more size, all together, than the worst micro-batch.
    fn most(&self, sizes: &[usize]) -> usize {
        let sums = sizes.iter().scan(0, |sum, size| {
            *sum += size;
            Some(*sum)
        });
        sums.take_while(|&sum| sum <= self.micro_batch * self.outline.largest_size).count()
    }

    fn costs_of(&self, task: &impl Task, sizes: &[usize]) -> Arc<[Cost]> {
        if self.worst.iter().all(|cost| cost.traced.is_none()) {
            return self.costs.of_sizes(task, sizes, self.placement.weights);
        }
        self.costs.of(task, Load::covering(sizes, &self.outline), self.placement.weights)
    }

    fn keeps_all(&self, costs: &[Cost]) -> bool {
        let fits = |(costs, limit): (&[Cost], u64)| chain::keep_all_peak(costs) <= limit;
        self.backend.holds(costs) && self.chains(costs).into_iter().all(fits)
    }

    /// `None` if no actions keep `costs` within the limit.
    fn actions(&self, costs: &[Cost]) -> Option<Vec<Vec<Action>>> {
        let prices = if self.sweeps.is_some() { self.backend.prices.without_parking() } else { self.backend.prices };
        self.chains(costs).into_iter().map(|(costs, limit)| chain::schedule(costs, prices, limit)).collect()
    }

    /// The runs of stages that a micro-batch goes through alone, each with what it may take.
    fn chains<'a>(&self, costs: &'a [Cost]) -> Vec<(&'a [Cost], u64)> {
        let Some(Sweeps { units, shelf, .. }) = &self.sweeps else { return vec![(costs, self.limit)] };
        let chain = |unit: &Unit| {
            (&costs[unit.stages.clone()], self.limit.saturating_sub(unit.beside_chain(costs, shelf.is_some())))
        };
        units.iter().map(chain).collect()
    }
}
