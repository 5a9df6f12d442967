//! Which samples are a process's own.

use std::ops::Range;

use super::Team;

/// One process's part of every batch of an epoch. The parts of a batch follow one another in the processes' order, so
/// rows that are gathered from them lie as they would in one process.
#[derive(Clone, Copy, Debug)]
pub struct Portion {
    rank: usize,
    size: usize,
    batch: usize,
    epoch: usize,
}

impl Portion {
    /// Every sample.
    pub(crate) const WHOLE: Self = Self { rank: 0, size: 1, batch: 1, epoch: usize::MAX };

    /// The positions in the epoch that are this process's, from `start` on.
    pub fn positions(self, start: u64) -> impl Iterator<Item = usize> + Send + 'static {
        (start as usize..self.epoch).filter(move |&position| self.has(position))
    }

    /// Whether `position` in the epoch is this process's.
    pub fn has(self, position: usize) -> bool {
        self.of_batch(position).contains(&position)
    }

    /// This process's positions in the batch that holds `position`.
    pub(crate) fn of_batch(self, position: usize) -> Range<usize> {
        let first = position - position % self.batch;
        let part = part(self.batch.min(self.epoch.saturating_sub(first)), self.rank, self.size);
        first + part.start..first + part.end
    }
}

impl Team {
    /// This process's part of an `epoch` of so many samples.
    pub(crate) fn portion(self, epoch: u64, batch: usize) -> Portion {
        Portion { rank: self.rank(), size: self.size(), batch, epoch: epoch as usize }
    }

    /// This process's part of `count` things.
    pub(crate) fn part(self, count: usize) -> Range<usize> {
        part(count, self.rank(), self.size())
    }
}

/// The parts differ in length by one at most, and the longer ones come first.
pub(super) fn part(count: usize, rank: usize, size: usize) -> Range<usize> {
    let start = |rank: usize| rank * (count / size) + rank.min(count % size);
    start(rank)..start(rank + 1)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_portions_are_each_batch_in_order(epoch in 1usize..60, batch in 1usize..20, size in 1usize..9) {
            let mut streams: Vec<_> = (0..size).map(|rank| Portion { rank, size, batch, epoch }).map(|own| (own, own.positions(0))).collect();
            let mut seen = Vec::new();
            for first in (0..epoch).step_by(batch) {
                for (own, stream) in &mut streams {
                    prop_assert!(own.of_batch(first).len() <= batch.div_ceil(size));
                    seen.extend(stream.take(own.of_batch(first).len()));
                }
            }
            prop_assert_eq!(seen, (0..epoch).collect::<Vec<_>>());
            prop_assert!(streams.iter_mut().all(|(_, stream)| stream.next().is_none()));
        }
    }
}
