//! The bookkeeping of the [allocator](super::allocator): which addresses are free, and which of them are resident.

use std::ops::Range;

/// Free runs that can be tracked. Neighbours merge, so thousands of live blocks need only hundreds.
const MOST_RUNS: usize = 1 << 14;

/// A run of free addresses. A warm one is still resident, and holds old data.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) warm: bool,
}

impl Run {
    fn len(&self) -> usize {
        self.end - self.start
    }
}

/// It allocates nothing itself.
pub(super) struct Arena {
    /// The first `count`, by address.
    runs: [Run; MOST_RUNS],
    count: usize,
    used: usize,
    warm: usize,
    /// The most that `used` has been.
    high: usize,
}

impl Arena {
    pub(super) const fn new() -> Self {
        Self { runs: [Run { start: 0, end: 0, warm: false }; MOST_RUNS], count: 0, used: 0, warm: 0, high: 0 }
    }

    /// Takes the `len` addresses that need the fewest new pages, and shows `piece` each run that they are made of.
    pub(super) fn take(&mut self, len: usize, mut piece: impl FnMut(Run)) -> Option<usize> {
        let (_, _, first) = (0..self.count).filter_map(|first| self.fit(first, len)).min()?;
        let (start, mut next) = (self.runs[first].start, first);
        while next < self.count && self.runs[next].start < start + len {
            let taken = Run { end: self.runs[next].end.min(start + len), ..self.runs[next] };
            self.warm -= if taken.warm { taken.len() } else { 0 };
            self.runs[next].start = taken.end;
            next += usize::from(self.runs[next].len() == 0);
            piece(taken);
        }
        self.remove(first..next);
        self.used += len;
        self.high = self.high.max(self.used);
        Some(start)
    }

    /// If `len` addresses are free from the start of run `first`: how many are cold, what is left of the last run,
    /// and `first`.
    fn fit(&self, first: usize, len: usize) -> Option<(usize, usize, usize)> {
        let (mut at, mut cold) = (self.runs[first].start, 0);
        let end = at.checked_add(len)?;
        for run in &self.runs[first..self.count] {
            if run.start != at {
                return None;
            }
            at = run.end.min(end);
            cold += if run.warm { 0 } else { at - run.start };
            if at == end {
                return Some((cold, run.end - end, first));
            }
        }
        None
    }

    /// Takes back a block, which stays resident. False if there is no room to track it.
    pub(super) fn give(&mut self, block: Range<usize>) -> bool {
        self.used -= block.len();
        self.add(Run { start: block.start, end: block.end, warm: true })
    }

    /// Adds free addresses. False if there is no room to track them.
    pub(super) fn add(&mut self, mut run: Run) -> bool {
        if self.count == MOST_RUNS {
            return false;
        }
        self.warm += if run.warm { run.len() } else { 0 };
        let mut at = self.runs[..self.count].partition_point(|other| other.start < run.start);
        if at < self.count && (self.runs[at].start, self.runs[at].warm) == (run.end, run.warm) {
            run.end = self.runs[at].end;
            self.remove(at..at + 1);
        }
        if at > 0 && (self.runs[at - 1].end, self.runs[at - 1].warm) == (run.start, run.warm) {
            at -= 1;
            run.start = self.runs[at].start;
            self.remove(at..at + 1);
        }
        self.runs.copy_within(at..self.count, at + 1);
        self.runs[at] = run;
        self.count += 1;
        true
    }

    /// Has warm runs released, smallest first, until no more is resident than was ever in use at once, plus `slack`.
    pub(super) fn trim(&mut self, slack: usize, mut release: impl FnMut(Range<usize>)) {
        while let excess @ 1.. = (self.used + self.warm).saturating_sub(self.high + slack) {
            let warm = (0..self.count).filter(|&index| self.runs[index].warm);
            let Some(index) = warm.min_by_key(|&index| self.runs[index].len()) else { return };
            let run = self.runs[index];
            let cut = run.end - excess.min(run.len());
            self.runs[index].end = cut;
            self.remove(index..index + usize::from(cut == run.start));
            self.warm -= run.end - cut;
            release(cut..run.end);
            self.add(Run { start: cut, end: run.end, warm: false });
        }
    }

    /// Forgets how much was in use before now.
    pub(super) fn reset_high(&mut self) {
        self.high = self.used;
    }

    fn remove(&mut self, runs: Range<usize>) {
        self.runs.copy_within(runs.end..self.count, runs.start);
        self.count -= runs.len();
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Page {
        Cold,
        Warm,
        Used,
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn blocks_never_overlap_and_resident_pages_stay_under_the_peak_in_use(
            requests in prop::collection::vec((any::<bool>(), 1usize..60), 1..200),
        ) {
            let (mut arena, mut pages) = (Box::new(Arena::new()), vec![Page::Cold; 12_000]);
            arena.add(Run { start: 0, end: pages.len(), warm: false });
            let (mut live, mut most_used) = (Vec::<Range<usize>>::new(), 0);
            let turn = |pages: &mut [Page], from, to| pages.iter_mut().for_each(|page| assert_eq!(std::mem::replace(page, to), from));
            for (frees, size) in requests {
                if frees && !live.is_empty() {
                    let block = live.swap_remove(size % live.len());
                    turn(&mut pages[block.clone()], Page::Used, Page::Warm);
                    prop_assert!(arena.give(block));
                } else {
                    let piece = |run: Run| turn(&mut pages[run.start..run.end], if run.warm { Page::Warm } else { Page::Cold }, Page::Used);
                    let start = arena.take(size, piece).unwrap();
                    live.push(start..start + size);
                    arena.trim(5, |run| turn(&mut pages[run], Page::Warm, Page::Cold));
                }
                let count = |kind| pages.iter().filter(|&&page| page == kind).count();
                prop_assert_eq!(count(Page::Used), live.iter().map(Range::len).sum::<usize>());
                most_used = most_used.max(count(Page::Used));
                prop_assert!(count(Page::Used) + count(Page::Warm) <= most_used + 5);
            }
        }
    }

    #[test]
    fn freed_neighbours_serve_a_larger_block_without_new_pages() {
        let mut arena = Box::new(Arena::new());
        arena.add(Run { start: 0, end: 100, warm: false });
        let blocks = [10, 10, 10].map(|len| arena.take(len, drop).unwrap());
        arena.give(blocks[0]..blocks[0] + 10);
        arena.give(blocks[1]..blocks[1] + 10);
        assert_eq!(arena.take(20, |run| assert!(run.warm)), Some(0));
        assert_eq!(arena.take(71, drop), None);
    }
}
