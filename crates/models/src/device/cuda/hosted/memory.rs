//! The card's memory for tensors: one arena of the planned size, and nothing past the budget.
//!
//! All work is on one stream, in order. So a block can be given out again as soon as it is released, and moved by a copy
//! on that stream, without waiting for the card. Every call needs the card's context to be current.

use std::{collections::HashMap, ops::Range};

use cudarc::driver::{
    DriverError, result,
    sys::{CUdeviceptr, CUstream},
};

use super::layout::{Layout, Move};
use crate::device::{cuda::card::describe, gpu::MIB};

pub(super) const ALIGNMENT: u64 = 512;
/// The driver rounds all but small allocations up to this.
const PAGE: u64 = 2 * MIB;

pub(super) struct Memory {
    pub(super) stream: CUstream,
    /// Where bytes wait while a block moves onto itself. Between moves it is cuBLAS's workspace.
    scratch: Range<CUdeviceptr>,
    arena: CUdeviceptr,
    layout: Layout,
    /// The blocks that the arena had no room for: their addresses, and what they count as.
    loose: HashMap<u64, (CUdeviceptr, u64)>,
    /// The most that may be held. Until there is one, the arena grows as it is needed.
    budget: Option<u64>,
    held: u64,
    peak: u64,
    blocks_made: u64,
    /// A move that failed. No tensor can be trusted after it.
    damage: Option<DriverError>,
}

// SAFETY: the driver's streams may be used from any thread.
unsafe impl Send for Memory {}

impl Memory {
    pub(super) fn new(scratch_bytes: u64) -> Result<Self, DriverError> {
        // SAFETY: nothing reads the scratch before it is written.
        let scratch = unsafe { result::malloc_sync(scratch_bytes as usize) }?;
        Ok(Self {
            stream: std::ptr::null_mut(),
            scratch: scratch..scratch + scratch_bytes,
            arena: 0,
            layout: Layout::default(),
            loose: HashMap::new(),
            budget: None,
            held: 0,
            peak: 0,
            blocks_made: 0,
            damage: None,
        })
    }

    pub(super) fn stream_and_scratch(&self) -> (CUstream, Range<CUdeviceptr>) {
        (self.stream, self.scratch.clone())
    }

    /// The most bytes held at once, besides the scratch.
    pub(super) fn peak(&self) -> u64 {
        self.peak
    }

    /// The bytes of the arena that no block has.
    pub(super) fn vacant(&self) -> u64 {
        self.layout.vacant()
    }

    /// Makes the arena hold `planned` bytes. If the driver refuses, blocks come from it one by one, up to `budget`.
    pub(super) fn reserve(&mut self, planned: u64, budget: u64) -> Result<(), DriverError> {
        self.budget = Some(budget);
        let loose = self.held - self.layout.capacity();
        let least = self.layout.used().next_multiple_of(PAGE);
        let wanted = (planned.saturating_sub(loose) / PAGE * PAGE).max(least);
        if self.layout.capacity() >= wanted && self.held <= budget {
            return Ok(());
        }
        // By way of a small arena, so that two large ones never exist at once.
        self.move_to_arena_of(least)?;
        self.move_to_arena_of(wanted)
    }

    /// A new block's number, or why there is none.
    pub(super) fn allocate(&mut self, size: u64) -> Result<u64, String> {
        let size = size.next_multiple_of(ALIGNMENT);
        if self.budget.is_none() && self.layout.vacant() < size {
            let needed = self.layout.used() + size;
            _ = self.move_to_arena_of((needed + needed / 2).next_multiple_of(PAGE));
        }
        self.blocks_made += 1;
        let block = self.blocks_made;
        match self.layout.insert(block, size) {
            Some(moves) => self.damage = self.damage.or(moves.into_iter().try_for_each(|run| self.slide(run)).err()),
            None => self.allocate_loose(block, size)?,
        }
        if let Some(cause) = self.damage {
            self.release(block);
            return Err(format!("a copy within the card's memory failed with {}", describe(cause)));
        }
        Ok(block)
    }

    pub(super) fn address(&self, block: u64) -> CUdeviceptr {
        self.layout.offset(block).map_or_else(|| self.loose[&block].0, |offset| self.arena + offset)
    }

    pub(super) fn release(&mut self, block: u64) {
        match self.loose.remove(&block) {
            Some((address, bytes)) => self.give_back(address, bytes),
            None => self.layout.remove(block),
        }
    }

    fn allocate_loose(&mut self, block: u64, size: u64) -> Result<(), String> {
        let bytes = if size < PAGE / 2 { size } else { size.next_multiple_of(PAGE) };
        if self.budget.is_some_and(|budget| self.held + bytes > budget) {
            return Err(format!("a tensor of {size} bytes would pass the budget"));
        }
        let refused = |cause| format!("the driver refused {size} bytes with {}", describe(cause));
        let address = self.take(size, bytes).map_err(refused)?;
        self.loose.insert(block, (address, bytes));
        Ok(())
    }

    fn move_to_arena_of(&mut self, capacity: u64) -> Result<(), DriverError> {
        let (old, old_capacity) = (self.arena, self.layout.capacity());
        self.arena = if capacity > 0 { self.take(capacity, capacity)? } else { 0 };
        for Move { from, to, bytes } in self.layout.repack(capacity) {
            self.damage = self.damage.or(self.copy(old + from, self.arena + to, bytes).err());
        }
        if old_capacity > 0 {
            self.give_back(old, old_capacity);
        }
        Ok(())
    }

    /// Moves bytes down the arena. The driver copies no range onto itself, so they go in pieces.
    fn slide(&self, Move { from, to, bytes }: Move) -> Result<(), DriverError> {
        let (distance, room) = (from - to, self.scratch.end - self.scratch.start);
        let piece = distance.max(room);
        for done in (0..bytes).step_by(piece as usize) {
            let (from, to, bytes) = (self.arena + from + done, self.arena + to + done, piece.min(bytes - done));
            if bytes <= distance {
                self.copy(from, to, bytes)?;
            } else {
                self.copy(from, self.scratch.start, bytes)?;
                self.copy(self.scratch.start, to, bytes)?;
            }
        }
        Ok(())
    }

    fn copy(&self, from: CUdeviceptr, to: CUdeviceptr, bytes: u64) -> Result<(), DriverError> {
        // SAFETY: both ranges lie in this type's allocations, and do not overlap.
        unsafe { result::memcpy_dtod_async(to, from, bytes as usize, self.stream) }
    }

    /// Asks the driver for `size` bytes, which count as `bytes`.
    fn take(&mut self, size: u64, bytes: u64) -> Result<CUdeviceptr, DriverError> {
        // SAFETY: kernels write a block before they read it.
        let address = unsafe { result::malloc_sync(size as usize) }?;
        self.held += bytes;
        self.peak = self.peak.max(self.held);
        Ok(address)
    }

    fn give_back(&mut self, address: CUdeviceptr, bytes: u64) {
        // SAFETY: the address came from `take`, and the work that used it has ended. A card that has failed refuses
        // both calls, and reports that at the next launch.
        _ = unsafe { result::stream::synchronize(self.stream).and_then(|()| result::free_sync(address)) };
        self.held -= bytes;
    }
}
