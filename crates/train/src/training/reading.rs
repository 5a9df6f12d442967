//! Reading a step's samples, and telling a few lost files from data that has gone away.
//!
//! A step is never applied without samples that a drive took with it. So the run that resumes, once they are back,
//! ends where an undisturbed one does.

use std::{cell::RefCell, collections::BTreeMap, iter};

use lowburn_data::{Key, Skipped};

use super::Run;
use crate::{Error, Portion, Result, Samples, Task, task::next_batch};

/// The most samples that a run of any size goes on without.
pub(crate) const MOST_LOST: u64 = 10_000;
/// How many samples, from all over the data, are read to see whether it is still there.
const PROBED: usize = 64;

/// Whether a run may go on without `count` of `all` samples: five, or one in a hundred, but no more than a third.
pub(crate) fn is_few(count: u64, all: u64) -> bool {
    count <= (all / 100).clamp(5, MOST_LOST).min(all / 3)
}

impl<'a, T: Task> Run<'a, T> {
    /// This process's part of the rest of the epoch.
    pub(super) fn stream(&self) -> Samples<'a, T::Sample> {
        let (epoch, start) = self.position(self.state.step);
        let (order, allowance) = (Key::new(self.trainer.settings.seed).named("epoch").at(epoch), self.plan.allowance);
        let samples = match self.trainer.team.is_alone() {
            true => self.task.samples(order, start, allowance),
            false => self.task.portion(order, start, allowance, self.portion()),
        };
        self.plan.stowing(self.task, samples)
    }

    fn portion(&self) -> Portion {
        self.trainer.team.portion(self.outline.samples, self.trainer.settings.batch_size)
    }

    /// The samples of a step whose `batch` this process has, and the sums of their counts, over all processes.
    pub(super) fn count(&self, batch: &[T::Sample]) -> Result<(u64, BTreeMap<String, u64>)> {
        fn add_up(counts: impl Iterator<Item = (impl Into<String>, u64)>) -> BTreeMap<String, u64> {
            let mut sums = BTreeMap::new();
            counts.for_each(|(name, count)| *sums.entry(name.into()).or_default() += count);
            sums
        }
        let own = add_up(batch.iter().flat_map(|sample| self.task.counts(sample)));
        let all = self.trainer.team.gather((batch.len() as u64, own))?;
        Ok((all.iter().map(|(samples, _)| samples).sum(), add_up(all.into_iter().flat_map(|(_, counts)| counts))))
    }

    /// The good samples of the next step. The others are listed as skipped.
    pub(super) fn read_batch(&mut self, samples: &mut Samples<'a, T::Sample>) -> Result<Vec<T::Sample>> {
        let (mut batch, mut failures) = self.take_slots(samples)?;
        let has_lost_some = failures.iter().any(|failure| self.is_newly_gone(failure));
        if has_lost_some || batch.is_empty() && !failures.is_empty() && self.state.samples_seen > 0 {
            // The probe decodes in the room that the stream had. The batch is read again, in case the fault has passed.
            drop(batch);
            *samples = Box::new(iter::empty());
            self.probe()?;
            *samples = self.stream();
            (batch, failures) = self.take_slots(samples)?;
        }
        let failures = self.trainer.team.gather(failures)?.concat();
        self.write_off(failures, self.state.step < self.steps_per_epoch)?;
        Ok(batch)
    }

    fn take_slots(&self, samples: &mut Samples<T::Sample>) -> Result<(Vec<T::Sample>, Vec<Skipped>)> {
        let failures = RefCell::new(Vec::new());
        let slots = self.portion().of_batch(self.position(self.state.step).1 as usize).len();
        if slots == 0 {
            return Ok(Default::default());
        }
        let batch = next_batch(samples, slots, &|failure| {
            failures.borrow_mut().push(failure);
            Ok(())
        })?;
        let batch = batch.ok_or_else(|| Error::Usage("the data ended before the epoch did; was it changed?".into()))?;
        Ok((batch, failures.into_inner()))
    }

    pub(super) fn is_newly_gone(&self, failure: &Skipped) -> bool {
        failure.is_gone() && !self.logs.has_listed(failure)
    }

    /// Fails if more than a few of a random draw of samples have gone, or if none of them can be read.
    pub(super) fn probe(&self) -> Result<()> {
        let order = Key::new(self.trainer.settings.seed).named("probe").at(self.state.step);
        let (mut tried, mut failures) = (0, Vec::new());
        for sample in self.task.samples(order, 0, self.plan.allowance).take(PROBED) {
            tried += 1;
            failures.extend(sample?.err());
        }
        if failures.len() < tried {
            failures.retain(|failure| self.is_newly_gone(failure));
        }
        let count = failures.len() as u64;
        match failures.pop() {
            Some(example) if !is_few(count, tried as u64) => Err(Error::DataGone { count, of: tried as u64, example }),
            _ => Ok(()),
        }
    }

    /// Lists `failures` as skipped, unless that would leave out more than a few samples that were there.
    pub(super) fn write_off(&mut self, failures: Vec<Skipped>, is_first_pass: bool) -> Result<()> {
        let gone: Vec<&Skipped> = failures.iter().filter(|failure| self.is_newly_gone(failure)).collect();
        let count = self.gone + gone.len() as u64;
        if let Some(&example) = gone.first().filter(|_| !is_few(count, self.outline.samples)) {
            return Err(Error::DataGone { count, of: self.outline.samples.max(count), example: example.clone() });
        }
        self.gone = count;
        failures.into_iter().try_for_each(|failure| self.logs.skip(failure, is_first_pass))
    }
}
