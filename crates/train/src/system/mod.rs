//! All that is specific to an operating system: pages, memory figures and signals.

mod allocator;
mod arena;
mod cgroup;
#[cfg(target_os = "linux")]
mod code;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
mod ulimit;

use std::{
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
};

pub use allocator::Allocator;
pub(crate) use allocator::{ALLOCATOR_SLACK, settle};
use lowburn_data::Bytes;
pub(crate) use lowburn_data::durable::rename;
#[cfg_attr(not(feature = "cli"), allow(unused_imports))]
pub(crate) use os::{on_termination, wait_for_end_of_input};
pub(crate) use os::{sync_folder, volume};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

/// The exit code of a process that was told to stop.
pub(crate) const INTERRUPTED: i32 = 130;

/// The file system that a folder is on.
pub(crate) struct Volume {
    /// What this user may still write.
    pub(crate) free: Bytes,
    /// Whether its files are kept in memory, as on tmpfs.
    pub(crate) is_memory: bool,
}

/// The most memory that this process has had resident.
pub(crate) fn peak_memory() -> Bytes {
    // Linux counts pages in batches, so its own figure can fall a little.
    static HIGHEST: AtomicU64 = AtomicU64::new(0);
    let now = os::peak_memory().0;
    Bytes(HIGHEST.fetch_max(now, Ordering::Relaxed).max(now))
}

/// The memory that this process could take without swapping or being killed, if the system tells.
pub(crate) fn free_memory() -> Option<Bytes> {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    let machine = system.ok().map(|system| unused(&system)).filter(|&bytes| bytes > 0);
    machine.into_iter().chain(cgroup::free(Path::new("/"))).map(Bytes).chain(free_address_space()).min()
}

/// What `ulimit` lets this process map besides what it has, if it sets a limit. Past it, an allocation fails.
pub(crate) fn free_address_space() -> Option<Bytes> {
    ulimit::free(Path::new("/"), allocator::reserved()).map(Bytes)
}

fn unused(system: &System) -> u64 {
    // What macOS calls available includes the pages that other programs are using.
    if cfg!(target_vendor = "apple") {
        system.total_memory().saturating_sub(system.used_memory())
    } else {
        system.available_memory()
    }
}

/// All the memory that the machine has, if the system tells.
pub(crate) fn installed_memory() -> Option<Bytes> {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    System::new_with_specifics(memory).ok().map(|system| Bytes(system.total_memory())).filter(|bytes| bytes.0 > 0)
}
