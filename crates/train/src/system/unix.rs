//! Linux, macOS and other Unixes.

use std::{
    fs::{self, File},
    io,
    ops::Range,
    path::Path,
    ptr,
};

use lowburn_data::Bytes;

const ANONYMOUS: libc::c_int = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE;
const READ_WRITE: libc::c_int = libc::PROT_READ | libc::PROT_WRITE;

pub(super) fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(1 << 16)
}

/// The address space to set aside for large blocks.
pub(super) fn worth_reserving() -> u64 {
    1 << 39
}

/// Claims `len` bytes of address space, which cost nothing until they are touched.
pub(super) fn reserve(len: usize) -> Option<usize> {
    // SAFETY: a new mapping, at an address that the system chooses.
    let start = unsafe { libc::mmap(ptr::null_mut(), len, READ_WRITE, ANONYMOUS, -1, 0) };
    if start == libc::MAP_FAILED {
        // The next best thing, under a limit on address space: have malloc unmap large blocks when they are freed,
        // and not set 64 MiB aside for each thread.
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: `mallopt` has no preconditions.
        unsafe {
            libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 16);
            libc::mallopt(libc::M_ARENA_MAX, 1);
        }
        return None;
    }
    let start = start.expose_provenance();
    use_huge_pages(start..start + len, false);
    Some(start)
}

/// Makes reserved or released pages ready for use. They read as zero.
///
/// # Safety
/// `pages` must be whole pages of a reservation.
pub(super) unsafe fn commit(pages: Range<usize>) -> bool {
    // Huge pages make the first touch many times cheaper. Only those wholly inside the block are allowed, so that
    // resident memory never exceeds what was asked for.
    const HUGE: usize = 2 << 20;
    use_huge_pages(pages.start.next_multiple_of(HUGE)..pages.end / HUGE * HUGE, page_size() == 4096);
    true
}

/// Gives pages back to the system.
///
/// # Safety
/// `pages` must be whole pages of a reservation that nothing refers to.
pub(super) unsafe fn release(pages: Range<usize>) {
    let start = ptr::with_exposed_provenance_mut(pages.start);
    // SAFETY: the caller's promise. Both calls leave the range mapped, and reading as zero.
    unsafe {
        if cfg!(target_os = "linux") {
            libc::madvise(start, pages.len(), libc::MADV_DONTNEED);
        } else {
            libc::mmap(start, pages.len(), READ_WRITE, ANONYMOUS | libc::MAP_FIXED, -1, 0);
        }
    }
    use_huge_pages(pages, false);
}

#[cfg(target_os = "linux")]
fn use_huge_pages(pages: Range<usize>, on: bool) {
    if !pages.is_empty() {
        let advice = if on { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
        // SAFETY: this advice never changes what memory holds.
        unsafe { libc::madvise(ptr::with_exposed_provenance_mut(pages.start), pages.len(), advice) };
    }
}

#[cfg(not(target_os = "linux"))]
fn use_huge_pages(_: Range<usize>, _: bool) {}

/// Has the C allocator give back the small blocks that it holds free.
pub(super) fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no preconditions.
    let _ = unsafe { libc::malloc_trim(0) };
}

/// Unmaps the pages of programs and libraries, which come back from the file cache if they are needed again.
pub(super) fn shed_code() {
    #[cfg(target_os = "linux")]
    super::code::shed_code();
}

/// The high-water mark of the resident set.
pub(super) fn peak_memory() -> Bytes {
    // On Linux `getrusage` would start from the size of the parent at the fork.
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    if let Some(kib) = line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok()) {
        return Bytes::kib(kib);
    }
    // SAFETY: `rusage` is plain numbers, and the pointer is to one.
    let peak = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_maxrss as u64
    };
    if cfg!(target_vendor = "apple") { Bytes(peak) } else { Bytes::kib(peak) }
}

#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
pub(crate) fn volume(folder: &Path) -> io::Result<super::Volume> {
    /// Linux's numbers for tmpfs and ramfs.
    const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];
    let folder = File::open(folder)?;
    // SAFETY: `statfs` is plain numbers, the pointer is to one, and the descriptor is open.
    let (result, found) = unsafe {
        let mut found: libc::statfs = std::mem::zeroed();
        (libc::fstatfs(std::os::fd::AsRawFd::as_raw_fd(&folder), &mut found), found)
    };
    if result != 0 {
        return Err(io::Error::last_os_error());
    }
    let free = Bytes((found.f_bavail as u64).saturating_mul(found.f_bsize as u64));
    Ok(super::Volume { free, is_memory: IN_MEMORY.contains(&(found.f_type as u32)) })
}

/// Makes the folder's list of names survive a power cut, on file systems that can.
pub(crate) fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

/// Has `kill`, a closing terminal and SIGUSR1, which launchers pass on, call `request_stop`, and end the process if that returns false. These often come
/// several times, so a repeat does nothing more. A process that `nohup` started goes on ignoring hang-ups.
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
pub(crate) fn on_termination(request_stop: fn() -> bool) {
    static REQUEST_STOP: std::sync::OnceLock<fn() -> bool> = std::sync::OnceLock::new();
    extern "C" fn handle(_: libc::c_int) {
        if !REQUEST_STOP.get().is_some_and(|request_stop| request_stop()) {
            // SAFETY: a signal handler may call `_exit`.
            unsafe { libc::_exit(super::INTERRUPTED) };
        }
    }

    _ = REQUEST_STOP.set(request_stop);
    let handler = handle as extern "C" fn(libc::c_int) as libc::sighandler_t;
    // SAFETY: the handler touches only atomics, and ignoring a signal runs no code of ours.
    unsafe {
        libc::signal(libc::SIGTERM, handler);
        libc::signal(libc::SIGUSR1, handler);
        if libc::signal(libc::SIGHUP, libc::SIG_IGN) != libc::SIG_IGN {
            libc::signal(libc::SIGHUP, handler);
        }
    }
}

/// Returns once the other end of standard input has been closed.
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
pub(crate) fn wait_for_end_of_input() {
    _ = io::copy(&mut io::stdin(), &mut io::sink());
}
