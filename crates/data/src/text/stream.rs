//! An epoch: the blocks in a drawn order, shuffled within a window of several.

use std::{ops::Range, sync::Arc};

use super::{
    selection::Selection,
    spool::{BLOCK_BYTES, BLOCK_LINES, List, Spool},
};
use crate::{Bytes, Key, Result};

/// The most blocks in a window: 2 MiB of text. It shapes the shuffle, and so is part of the checkpoint format.
const WINDOW_BLOCKS: usize = 64;

/// One sample of a corpus.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sentence {
    /// Its place in file order among all accepted sentences, from 0. Holding some out does not change it.
    pub id: u64,
    /// Its words, one space apart.
    pub text: String,
}

/// A sentence's id, and where it is in the window's text.
type Slot = (u64, Range<u32>);

pub(super) struct Stream {
    spool: Arc<Spool>,
    selection: Selection,
    order: Option<Key>,
    blocks: Vec<u32>,
    window_blocks: usize,
    next_window: usize,
    /// Sentences still to pass over before the first that is given.
    skip: u64,
    text: String,
    /// The rest of the window, last first.
    slots: Vec<Slot>,
}

impl Stream {
    pub(super) fn new(spool: Arc<Spool>, selection: Selection, order: Option<Key>, start: u64) -> Self {
        let mut blocks: Vec<u32> = (0..spool.blocks(List::Samples) as u32).collect();
        blocks.retain(|&block| count(&spool, &selection, block) > 0);
        let mut window_blocks = 1;
        if let Some(key) = order {
            key.named("blocks").rng().shuffle(&mut blocks);
            // Even windows, so that the last is as well mixed as the others.
            window_blocks = blocks.len().div_ceil(blocks.len().div_ceil(WINDOW_BLOCKS).max(1)).max(1);
        }
        let text = String::with_capacity(window_blocks * BLOCK_BYTES);
        let slots = Vec::with_capacity(window_blocks * BLOCK_LINES);
        Self { spool, selection, order, blocks, window_blocks, next_window: 0, skip: start, text, slots }
    }

    /// The most memory that a stream over `spool` takes.
    pub(super) fn memory(spool: &Spool) -> Bytes {
        let blocks = spool.blocks(List::Samples);
        let block = Bytes((BLOCK_BYTES + BLOCK_LINES * size_of::<Slot>()) as u64);
        // The last term is the decompressor, with one block packed and unpacked.
        block * blocks.min(WINDOW_BLOCKS) + Bytes(size_of::<u32>() as u64) * blocks + Bytes::kib(512)
    }

    /// Reads the next window, unless the start lies beyond it. Says whether there was one.
    fn advance(&mut self) -> Result<bool> {
        let number = self.next_window;
        let Some(window) = self.blocks.chunks(self.window_blocks).nth(number) else { return Ok(false) };
        self.next_window += 1;
        let sentences: u64 = window.iter().map(|&block| count(&self.spool, &self.selection, block)).sum();
        if sentences <= self.skip {
            self.skip -= sentences;
            return Ok(true);
        }
        self.text.clear();
        for &block in window {
            let lines = self.spool.read(List::Samples, block as usize)?;
            for (id, line) in self.selection.of(&self.spool, block as usize, &lines) {
                let start = self.text.len() as u32;
                self.text.push_str(line);
                self.slots.push((id, start..self.text.len() as u32));
            }
        }
        match self.order {
            Some(key) => key.named("window").at(number as u64).rng().shuffle(&mut self.slots),
            None => self.slots.reverse(),
        }
        self.slots.truncate((sentences - std::mem::take(&mut self.skip)) as usize);
        Ok(true)
    }
}

fn count(spool: &Spool, selection: &Selection, block: u32) -> u64 {
    selection.rank(spool, block as usize + 1) - selection.rank(spool, block as usize)
}

impl Iterator for Stream {
    type Item = Result<Sentence>;

    fn next(&mut self) -> Option<Result<Sentence>> {
        loop {
            if let Some((id, at)) = self.slots.pop() {
                return Some(Ok(Sentence { id, text: self.text[at.start as usize..at.end as usize].to_owned() }));
            }
            match self.advance() {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => {
                    self.blocks.clear();
                    self.slots.clear();
                    return Some(Err(error));
                }
            }
        }
    }
}
