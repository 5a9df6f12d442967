//! All that is specific to an operating system: pages, memory figures and durable renames.

mod allocator;
mod arena;
mod cgroup;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::{
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
};

pub use allocator::Allocator;
pub(crate) use allocator::{ALLOCATOR_SLACK, settle};
use lowburn_data::Bytes;
#[cfg(feature = "cli")]
pub(crate) use os::keeping_nohup;
pub(crate) use os::{rename, sync_folder, volume};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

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
    let machine = system.ok().map(|system| system.available_memory()).filter(|&bytes| bytes > 0);
    machine.into_iter().chain(cgroup::free(Path::new("/"))).min().map(Bytes)
}

/// All the memory that the machine has, if the system tells.
pub(crate) fn installed_memory() -> Option<Bytes> {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    System::new_with_specifics(memory).ok().map(|system| Bytes(system.total_memory())).filter(|bytes| bytes.0 > 0)
}
