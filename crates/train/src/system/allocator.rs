//! A global allocator whose resident memory follows what is in use.
//!
//! A system allocator either keeps freed tensors, which fragment until the process outgrows any plan, or unmaps them,
//! and then every step pays a page fault for every page. This one keeps freed pages for the next tensor, but gives
//! back as many as it takes to never hold more than the most that was in use at once.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    ops::Range,
    ptr,
    sync::{Mutex, MutexGuard, OnceLock, PoisonError},
};

use lowburn_data::Bytes;

use super::{
    arena::{Arena, Run},
    os,
};

/// What may be resident beyond the peak in use. It spares a system call on most small requests.
pub(crate) const ALLOCATOR_SLACK: Bytes = Bytes::mib(8);
/// Smaller blocks go to the system's allocator.
const LARGE: usize = 1 << 16;

static ARENA: Mutex<Arena> = Mutex::new(Arena::new());
static SPACE: OnceLock<Range<usize>> = OnceLock::new();

/// The global allocator that the budget on the CPU relies on. See the [crate's documentation](crate).
#[derive(Clone, Copy, Debug)]
pub struct Allocator;

fn arena() -> MutexGuard<'static, Arena> {
    ARENA.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Address space, not memory. Blocks that do not fit in it go to the system's allocator too.
fn space() -> &'static Range<usize> {
    SPACE.get_or_init(|| {
        let reserved = usize::try_from(os::worth_reserving())
            .ok()
            .and_then(|len| os::reserve(len).map(|start| start..start + len));
        reserved
            .inspect(|space| _ = arena().add(Run { start: space.start, end: space.end, warm: false }))
            .unwrap_or(0..0)
    })
}

/// The address space that is set aside for large blocks.
pub(super) fn reserved() -> u64 {
    space().len() as u64
}

fn whole_pages(size: usize) -> usize {
    size.next_multiple_of(os::page_size())
}

/// A block from the arena, if it is that kind of request and there is room.
fn take(layout: Layout, zeroed: bool) -> Option<*mut u8> {
    if layout.size() < LARGE || layout.align() > os::page_size() || space().is_empty() {
        return None;
    }
    let (mut arena, mut committed) = (arena(), true);
    let start = arena.take(whole_pages(layout.size()), |run| {
        // SAFETY: the run is whole pages of the reservation, and was free until now.
        unsafe {
            if !run.warm {
                committed &= os::commit(run.start..run.end);
            } else if zeroed {
                ptr::with_exposed_provenance_mut::<u8>(run.start).write_bytes(0, run.end - run.start);
            }
        }
    })?;
    trim(&mut arena, ALLOCATOR_SLACK);
    // Addresses that the system would not back are left out of use for good.
    committed.then(|| ptr::with_exposed_provenance_mut(start))
}

fn trim(arena: &mut Arena, slack: Bytes) {
    // SAFETY: the arena names only whole free pages of the reservation.
    arena.trim(slack.0 as usize, |pages| unsafe { os::release(pages) });
}

fn is_ours(block: *mut u8, size: usize) -> bool {
    size >= LARGE && space().contains(&block.addr())
}

// SAFETY: the arena never hands out an address twice, its blocks are page-aligned, and every other block is `System`'s.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        take(layout, false).unwrap_or_else(|| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        take(layout, true).unwrap_or_else(|| unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !is_ours(block, layout.size()) {
            // SAFETY: the block came from `System`.
            return unsafe { System.dealloc(block, layout) };
        }
        let pages = block.addr()..block.addr() + whole_pages(layout.size());
        if !arena().give(pages.clone()) {
            // SAFETY: the block is free, and the arena will never hand it out again.
            unsafe { os::release(pages) };
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise; a block moves whole, so it is freed by the allocator that it came from.
        unsafe {
            if layout.size() < LARGE && size < LARGE {
                return System.realloc(block, layout, size);
            }
            if is_ours(block, layout.size().min(size)) && whole_pages(size) == whole_pages(layout.size()) {
                return block;
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

/// Gives all free memory back to the system, so that one phase's leftovers do not add to the next one's peak. That
/// includes code which has had its turn, such as the 50 MiB of a GPU driver that was tried and passed over.
pub(crate) fn settle() {
    os::shed_code();
    os::trim_heap();
    let mut arena = arena();
    arena.reset_high();
    trim(&mut arena, Bytes(0));
}
