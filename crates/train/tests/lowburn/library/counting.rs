//! lowburn's allocator, with a count of what each thread holds.

use std::{
    alloc::{GlobalAlloc, Layout},
    cell::Cell,
};

use lowburn_train::Allocator;

thread_local! {
    /// Now, and at most since the last look.
    static HELD: Cell<[i64; 2]> = const { Cell::new([0; 2]) };
}

pub struct Counting;

/// The bytes that this thread holds, and the most that it held since the last call.
#[allow(dead_code, reason = "only a build with all tasks uses it")]
pub fn look() -> [i64; 2] {
    let [now, _] = HELD.get();
    HELD.replace([now, now])
}

fn count(bytes: i64) {
    HELD.with(|held| held.update(|[now, most]| [now + bytes, most.max(now + bytes)]));
}

// SAFETY: every call goes on to `Allocator` as it came.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as i64);
        // SAFETY: the caller's promise.
        unsafe { Allocator.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as i64);
        // SAFETY: the caller's promise.
        unsafe { Allocator.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as i64));
        // SAFETY: the caller's promise.
        unsafe { Allocator.dealloc(block, layout) }
    }
}
