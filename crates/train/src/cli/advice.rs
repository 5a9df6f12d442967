//! What a refusal suggests. Each suggestion is the user's own request with some flags changed, planned in full.

use std::time::{Duration, Instant};

use lowburn_data::Bytes;
use serde::Serialize;

use super::{Verb, request::Request};
use crate::{
    OptimizerKind, Plan, Result, Trainer,
    run::{CHANGEABLE, Opening},
    settings::exactly,
    tasks::{Change, Purpose, Recipe, Saving, muted},
};

/// Each plan opens the data again. On millions of files that is slow, and the suggestions so far must do.
const PATIENCE: Duration = Duration::from_secs(60);
/// A change that does not make the job fit is worth a line if it saves this many hundredths of the minimum.
const WORTHWHILE_PERCENT: u64 = 5;
/// A very large batch is tried at this size too.
const USUAL_BATCH: usize = 32;

/// Flags to add to a refused command, and the minimum with them.
#[derive(Serialize)]
pub(super) struct Suggestion {
    flags: String,
    minimum_bytes: Bytes,
    #[serde(skip)]
    change: Change,
    #[serde(skip)]
    price: &'static str,
}

/// Plans the changes that might help the `refused` request, and puts those that do in its advice. The request's task
/// and trainer should be gone by now, so that no two indexes are in memory at once.
pub(super) fn advise<T: Recipe>(request: &Request<T>, verb: Verb, refused: &mut Plan) -> Vec<Suggestion> {
    let search = Search { request, verb, refused, began: Instant::now() };
    let mut found: Vec<_> = search.savings().into_iter().filter_map(|saving| search.mildest(saving)).collect();
    found.sort_by_key(|suggestion| suggestion.minimum_bytes);
    if found.len() > 1 && !search.fits(&found[0]) {
        let all = found.iter().flat_map(|suggestion| suggestion.change.clone()).collect();
        let together = search.plan(all, "all of these together");
        let least = found[0].minimum_bytes;
        found.extend(together.filter(|together| together.minimum_bytes < least));
    }
    // The trainer's own suggestions are flags too, but it has not planned them.
    refused.advice.retain(|advice| !advice.starts_with("--"));
    refused.advice.extend(found.iter().map(|Suggestion { flags, minimum_bytes, price, .. }| {
        format!("{flags}, for a minimum of {} ({price})", exactly(*minimum_bytes))
    }));
    found
}

struct Search<'a, T: Recipe> {
    request: &'a Request<T>,
    verb: Verb,
    refused: &'a Plan,
    began: Instant,
}

impl<T: Recipe> Search<'_, T> {
    fn savings(&self) -> Vec<Saving> {
        let (purpose, batch) = (self.verb.purpose(), self.refused.batch_size);
        let mut savings = T::savings(&self.request.job, purpose);
        let batches = [batch / 2, batch / 4, (batch / 4).min(USUAL_BATCH)].into_iter().filter(|&size| size > 0);
        let price = if purpose == Purpose::Train { "more steps, each on fewer samples" } else { "the same results" };
        savings.push(Saving::new("batch_size", batches, price));
        if purpose == Purpose::Train && self.request.settings.optimizer != OptimizerKind::Sgd {
            let change = vec![("optimizer", "sgd".into()), ("lr", T::SGD_RATE.to_string())];
            savings.push(Saving { changes: vec![change], price: "it may learn more slowly" });
        }
        if purpose == Purpose::Train && !self.request.settings.precision.has_16_bits() {
            savings.push(Saving::new("precision", ["bf16"], "activations are kept in 16 bits"));
        }
        savings.push(Saving::new("threads", [1], "slower, on one core"));
        if self.request.opening == Opening::Resume {
            savings.retain(|saving| saving.changes.iter().flatten().all(|(flag, _)| CHANGEABLE.contains(flag)));
        }
        savings
    }

    /// The mildest form of `saving` that fits the budget, else its strongest if that helps at all.
    fn mildest(&self, Saving { mut changes, price }: Saving) -> Option<Suggestion> {
        let strongest = self.plan(changes.pop()?, price)?;
        if !self.fits(&strongest) {
            let saved = self.refused.minimum_bytes - strongest.minimum_bytes;
            return (saved.0 >= self.refused.minimum_bytes.0 / 100 * WORTHWHILE_PERCENT).then_some(strongest);
        }
        let mut milder = changes.into_iter().filter_map(|change| self.plan(change, price));
        milder.find(|suggestion| self.fits(suggestion)).or(Some(strongest))
    }

    fn fits(&self, suggestion: &Suggestion) -> bool {
        suggestion.minimum_bytes <= self.refused.budget_bytes
    }

    /// `None` if the changed request is not a valid one, or time is up.
    fn plan(&self, change: Change, price: &'static str) -> Option<Suggestion> {
        let minimum_bytes = (self.began.elapsed() < PATIENCE).then(|| self.minimum(&change))?.ok()?;
        let flags: Vec<_> =
            change.iter().map(|(flag, value)| format!("--{} {value}", flag.replace('_', "-"))).collect();
        Some(Suggestion { flags: flags.join(" "), minimum_bytes, change, price })
    }

    fn minimum(&self, change: &Change) -> Result<Bytes> {
        let purpose = self.verb.purpose();
        let verb = if purpose == Purpose::Train { Verb::Plan { json: false, time: false } } else { self.verb };
        let mut flags = self.request.typed.clone();
        change.iter().for_each(|(flag, value)| flags.set(flag, value));
        let mut request = muted(|| Request::<T>::new(verb, flags))?;
        let trainer = Trainer::new(request.settings.clone())?;
        let task = trainer.within(|| muted(|| T::open(&mut request.job, purpose)))?;
        let plan = if purpose == Purpose::Train { trainer.plan(&task) } else { trainer.plan_with(&task, None) };
        Ok(plan.minimum_bytes)
    }
}
