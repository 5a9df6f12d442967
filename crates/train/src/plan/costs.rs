//! The costs of a task's stages, traced once for each load that a micro-batch can be.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use lowburn_data::{Allowance, Bytes, Key};
use lowburn_models::{Cost, Kernels, Tracer, execution};

use crate::{Batch, Outline, Task, step};

/// Traces that are remembered. A run's loads are rounded, so it meets few.
const MOST_KEPT: usize = 128;
/// A load's total size is rounded up to this many binary digits.
const DIGITS: u32 = 4;

/// What the cost of some samples depends on: their number, and the sum and the largest of their sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Load {
    count: usize,
    total: usize,
    largest: usize,
}

impl Load {
    /// `count` samples of `size`.
    pub(super) fn uniform(count: usize, size: usize) -> Self {
        Self { count, total: count * size, largest: size }
    }

    /// One of the few loads that cost at least as much as samples of `sizes`.
    pub(super) fn covering(sizes: &[usize], outline: &Outline) -> Self {
        let largest = sizes.iter().copied().max().unwrap_or(1);
        if !outline.sizes_add_up {
            return Self::uniform(sizes.len(), round_up(largest).min(outline.largest_size));
        }
        let count = sizes.len().next_power_of_two();
        let rounded = largest.next_power_of_two().min(outline.largest_size);
        // The samples that are added have a size of one.
        let total = sizes.iter().sum::<usize>() + (rounded - largest) + (count - sizes.len());
        Self { count, total: round_up(total).min(count * rounded), largest: rounded }
    }

    /// One sample of the largest size, and the others as equal as can be.
    fn sizes(self) -> Vec<usize> {
        let (others, rest) = (self.count - 1, self.total - self.largest);
        [self.largest].into_iter().chain((0..others).map(|place| (rest + place) / others)).collect()
    }
}

fn round_up(size: usize) -> usize {
    size.next_multiple_of(1 << size.max(1).ilog2().saturating_sub(DIGITS - 1))
}

/// A task's costs on one backend. Clones share what has been traced.
#[derive(Clone, Debug)]
pub(super) struct Costs {
    kernels: Kernels,
    /// Fetching or storing a byte of a parameter, in floating-point operations.
    traffic_price: f64,
    kept: Arc<Mutex<Kept>>,
}

/// By the load and by the size from which weights are away.
type Kept = HashMap<(Load, usize), Arc<[Cost]>>;

impl Costs {
    pub(super) fn new(kernels: Kernels, traffic_price: f64) -> Self {
        Self { kernels, traffic_price, kept: Arc::default() }
    }

    /// For `load`, when weights of `away_from` elements or more are in the slower tier.
    pub(super) fn of(&self, task: &impl Task, load: Load, away_from: usize) -> Arc<[Cost]> {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        if kept.len() == MOST_KEPT {
            kept.clear();
        }
        kept.entry((load, away_from)).or_insert_with(|| self.of_sizes(task, &load.sizes(), away_from)).clone()
    }

    /// The same for exactly these `sizes`, and not remembered.
    pub(super) fn of_sizes(&self, task: &impl Task, sizes: &[usize], away_from: usize) -> Arc<[Cost]> {
        let mut costs = execution::assuming_away(away_from, || task.costs(sizes, self.kernels));
        for cost in &mut costs {
            // A step's time is taken as three times the work of its forward passes.
            let traffic = cost.traced.as_ref().map_or(0, |traced| traced.read + traced.written);
            cost.work += self.traffic_price * traffic as f64 / 3.0;
        }
        costs.into()
    }
}

/// Why `costs` are of no use, and what the task's author can do.
pub(super) fn fault(costs: &[Cost]) -> Option<String> {
    costs.iter().find_map(|cost| {
        let traced = cost.traced.as_ref()?;
        let untraceable = traced.fault.as_ref().map(|fault| {
            format!(
                "the model cannot be run on shapes alone ({fault}). Make every tensor on the batch's device and read \
                 no values inside a stage, or state the costs in `Task::costs`"
            )
        });
        untraceable.or(traced.draws.then(|| {
            format!(
                "{} draws from Burn's generator, so the budget would change the result. Draw from the batch's key, or \
                 train the model as a `ModuleTask`, which seeds the generator",
                cost.name
            )
        }))
    })
}

/// [`Task::costs`], by a trace of the task's own stages.
pub(crate) fn trace<T: Task + ?Sized>(task: &T, sizes: &[usize], largest_size: usize, kernels: Kernels) -> Vec<Cost> {
    let samples = match stand_ins(task, sizes, largest_size) {
        Ok(samples) => samples,
        Err(fault) => return vec![Cost::untraceable(fault)],
    };
    let (totals, tracer) = (step::totals(task, &samples), Tracer::new(kernels));
    tracer
        .costs(|| task.stages(Batch { samples: &samples, totals: &totals, key: Key::new(0), device: tracer.device() }))
}

/// A sample of each of `sizes`: the task's blanks, or if all are of one size, its first real ones.
fn stand_ins<T: Task + ?Sized>(task: &T, sizes: &[usize], largest_size: usize) -> Result<Vec<T::Sample>, &'static str> {
    if let Some(blanks) = sizes.iter().map(|&size| task.blank(size)).collect() {
        return Ok(blanks);
    }
    if largest_size > 1 {
        return Err("its samples differ in size, and `Task::blank` gives none");
    }
    let mut samples = Vec::new();
    while samples.len() < sizes.len() {
        let (before, one_at_a_time) = (samples.len(), Allowance::new(1, 1, Bytes(0)));
        let usable = task.samples(Key::new(0), 0, one_at_a_time).map_while(Result::ok).flatten();
        samples.extend(usable.take(sizes.len() - before));
        if samples.len() == before {
            return Err("none of its samples can be read");
        }
    }
    Ok(samples)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_covering_load_is_no_lighter_in_any_respect(sizes in prop::collection::vec(1usize..=300, 1..40), add_up: bool) {
            let mut outline = Outline::new("", 1, Bytes(1));
            (outline.largest_size, outline.sizes_add_up) = (300, add_up);
            let cover = Load::covering(&sizes, &outline).sizes();
            prop_assert!(cover.len() >= sizes.len() && cover.iter().all(|size| (1..=300).contains(size)));
            prop_assert!(cover.iter().max() >= sizes.iter().max());
            prop_assert!(cover.iter().sum::<usize>() >= sizes.iter().sum());
            prop_assert!(add_up || cover.iter().min() >= sizes.iter().max());
        }
    }
}
