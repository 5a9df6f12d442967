//! Counts what each thread allocates, to hold stated bounds against.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

use lowburn_data::Bytes;

struct Counting;

#[global_allocator]
static HEAP: Counting = Counting;

thread_local! {
    /// Bytes held now, and the most since the last reset.
    static USE: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

fn count(change: isize) {
    let (held, peak) = USE.get();
    USE.set((held + change, peak.max(held + change)));
}

// SAFETY: every request goes to the system's allocator unchanged. Growing is left to the default, which copies, so the
// count is that of the worst allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

/// The result of `work`, and the most that it held at once on this thread.
pub fn peak_of<T>(work: impl FnOnce() -> T) -> (T, Bytes) {
    USE.set((0, 0));
    let result = work();
    (result, Bytes(USE.get().1 as u64))
}
