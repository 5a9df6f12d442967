//! Where blocks lie in an arena. A block fits whenever enough bytes are vacant, since others move to make room.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

/// Bytes to be copied. The two ranges may overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Move {
    pub(super) from: u64,
    pub(super) to: u64,
    pub(super) bytes: u64,
}

#[derive(Debug, Default)]
pub(super) struct Layout {
    capacity: u64,
    used: u64,
    blocks: HashMap<u64, Range<u64>>,
    /// Each hole's end, by its start. No two touch.
    holes: BTreeMap<u64, u64>,
}

fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

impl Layout {
    pub(super) fn capacity(&self) -> u64 {
        self.capacity
    }

    pub(super) fn used(&self) -> u64 {
        self.used
    }

    pub(super) fn vacant(&self) -> u64 {
        self.capacity - self.used
    }

    pub(super) fn offset(&self, block: u64) -> Option<u64> {
        self.blocks.get(&block).map(|range| range.start)
    }

    /// Gives `block` a place, and returns the moves that clear it, in order. `None` if too few bytes are vacant.
    pub(super) fn insert(&mut self, block: u64, size: u64) -> Option<Vec<Move>> {
        let tightest = self.holes().filter(|hole| length(hole) >= size).min_by_key(length);
        let (hole, moves) = match tightest {
            Some(hole) => (hole, Vec::new()),
            None => self.join(&self.cheapest_holes(size)?),
        };
        let end = hole.start + size;
        self.holes.remove(&hole.start);
        self.add_hole(end..hole.end);
        self.blocks.insert(block, hole.start..end);
        self.used += size;
        Some(moves)
    }

    pub(super) fn remove(&mut self, block: u64) {
        if let Some(range) = self.blocks.remove(&block) {
            self.used -= length(&range);
            self.add_hole(range);
        }
    }

    /// Lays the blocks end to end in a new arena of `capacity`, and returns the copies from the old one.
    pub(super) fn repack(&mut self, capacity: u64) -> Vec<Move> {
        assert!(self.used <= capacity, "the blocks must fit");
        let edge = |at| std::iter::once(at..at);
        let holes: Vec<_> = edge(0).chain(self.holes()).chain(edge(self.capacity)).collect();
        let (_, moves) = self.join(&holes);
        self.capacity = capacity;
        self.holes.clear();
        self.add_hole(self.used..capacity);
        moves
    }

    fn holes(&self) -> impl Iterator<Item = Range<u64>> {
        self.holes.iter().map(|(&start, &end)| start..end)
    }

    fn add_hole(&mut self, hole: Range<u64>) {
        if !hole.is_empty() {
            let before = self.holes.range(..hole.start).next_back().filter(|&(_, &end)| end == hole.start);
            let start = before.map_or(hole.start, |(&start, _)| start);
            let end = self.holes.remove(&hole.end).unwrap_or(hole.end);
            self.holes.insert(start, end);
        }
    }

    /// The neighbouring holes that add up to `size` with the fewest bytes between them.
    fn cheapest_holes(&self, size: u64) -> Option<Vec<Range<u64>>> {
        let holes: Vec<_> = self.holes().collect();
        let (mut first, mut vacant, mut choices) = (0, 0, Vec::new());
        for (last, hole) in holes.iter().enumerate() {
            vacant += length(hole);
            while vacant - length(&holes[first]) >= size {
                vacant -= length(&holes[first]);
                first += 1;
            }
            if vacant >= size {
                choices.push((hole.end - holes[first].start - vacant, first, last));
            }
        }
        choices.into_iter().min().map(|(_, first, last)| holes[first..=last].to_vec())
    }

    /// Slides down the blocks between `holes`, which are neighbours. Returns the one hole that is left, unrecorded.
    fn join(&mut self, holes: &[Range<u64>]) -> (Range<u64>, Vec<Move>) {
        let (mut to, mut moves) = (holes[0].start, Vec::new());
        for pair in holes.windows(2).filter(|pair| pair[0].end < pair[1].start) {
            let bytes = pair[1].start - pair[0].end;
            moves.push(Move { from: pair[0].end, to, bytes });
            to += bytes;
        }
        for range in self.blocks.values_mut() {
            let run = moves.get(moves.partition_point(|run| run.from + run.bytes <= range.start));
            if let Some(run) = run.filter(|run| run.from <= range.start) {
                *range = range.start - run.from + run.to..range.end - run.from + run.to;
            }
        }
        for hole in holes {
            self.holes.remove(&hole.start);
        }
        (to..holes[holes.len() - 1].end, moves)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ops::testing::cases;

    #[test]
    fn the_fewest_bytes_move() {
        let mut layout = Layout::default();
        layout.repack(100);
        for (block, size) in (0..).zip([10, 50, 10, 5, 10, 15]) {
            assert_eq!(layout.insert(block, size), Some(vec![]));
        }
        [0, 2, 4].into_iter().for_each(|block| layout.remove(block));
        assert_eq!(layout.insert(6, 31), None);
        assert_eq!(layout.insert(6, 20), Some(vec![Move { from: 70, to: 60, bytes: 5 }]));
    }

    proptest! {
        #![proptest_config(cases(200))]

        #[test]
        fn a_block_fits_whenever_the_bytes_do_and_all_keep_their_contents(
            actions in prop::collection::vec((0u8..16, 1u64..40), 1..150),
        ) {
            let (mut layout, mut arena, mut live) = (Layout::default(), vec![u64::MAX; 200], Vec::<(u64, u64)>::new());
            layout.repack(200);
            let span = |start: u64, bytes: u64| start as usize..(start + bytes) as usize;
            for (block, (action, size)) in (0..).zip(actions) {
                let used: u64 = live.iter().map(|(_, size)| size).sum();
                if action == 0 {
                    let old = std::mem::replace(&mut arena, vec![u64::MAX; (used + 4 * (size - 1)) as usize]);
                    for Move { from, to, bytes } in layout.repack(arena.len() as u64) {
                        arena[span(to, bytes)].copy_from_slice(&old[span(from, bytes)]);
                    }
                } else if action < 7 && !live.is_empty() {
                    layout.remove(live.swap_remove(size as usize % live.len()).0);
                } else if let Some(moves) = layout.insert(block, size) {
                    moves.iter().for_each(|run| arena.copy_within(span(run.from, run.bytes), run.to as usize));
                    arena[span(layout.offset(block).unwrap(), size)].fill(block);
                    live.push((block, size));
                } else {
                    prop_assert!(used + size > arena.len() as u64);
                }
                for &(block, size) in &live {
                    prop_assert!(arena[span(layout.offset(block).unwrap(), size)].iter().all(|&owner| owner == block));
                }
            }
        }
    }
}
