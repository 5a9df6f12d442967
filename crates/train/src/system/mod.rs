//! All that is specific to an operating system: pages, memory figures and durable renames.

mod allocator;
mod arena;
mod cgroup;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::path::Path;

pub use allocator::Allocator;
pub(crate) use allocator::{ALLOCATOR_SLACK, settle};
use lowburn_data::Bytes;
#[cfg(feature = "cli")]
pub(crate) use os::keeping_nohup;
pub(crate) use os::{peak_memory, rename, sync_folder};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

/// The memory that this process could take without swapping or being killed, if the system tells.
pub(crate) fn free_memory() -> Option<Bytes> {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    let machine = system.ok().map(|system| system.available_memory()).filter(|&bytes| bytes > 0);
    machine.into_iter().chain(cgroup::free(Path::new("/"))).min().map(Bytes)
}
