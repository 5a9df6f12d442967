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

/// Claims `len` bytes of address space, which cost nothing until they are touched.
pub(super) fn reserve(len: usize) -> Option<usize> {
    // SAFETY: a new mapping, at an address that the system chooses.
    let start = unsafe { libc::mmap(ptr::null_mut(), len, READ_WRITE, ANONYMOUS, -1, 0) };
    if start == libc::MAP_FAILED {
        // The next best thing, under a limit on address space: have malloc unmap large blocks when they are freed.
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: `mallopt` has no preconditions.
        let _ = unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 16) };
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
    let mut mapping = None;
    for line in fs::read_to_string("/proc/self/smaps").unwrap_or_default().lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [range, "r-xp" | "r--p", _, _, inode, ..] if inode != "0" => {
                let address = |digits| usize::from_str_radix(digits, 16).ok();
                mapping = range.split_once('-').and_then(|(start, end)| address(start).zip(address(end)));
            }
            ["Anonymous:", changed, _] => {
                if let Some((start, end)) = mapping.take().filter(|_| changed == "0") {
                    // SAFETY: the mapping cannot be written, and no page of it differs from its file.
                    unsafe { libc::madvise(ptr::with_exposed_provenance_mut(start), end - start, libc::MADV_DONTNEED) };
                }
            }
            _ => {}
        }
    }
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

pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)
}

/// Makes the folder's list of names survive a power cut, on file systems that can.
pub(crate) fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

/// Runs `install`, which sets signal handlers. A process that `nohup` started goes on ignoring hang-ups.
#[cfg(feature = "cli")]
pub(crate) fn keeping_nohup<T>(install: impl FnOnce() -> T) -> T {
    // SAFETY: ignoring a signal runs no code of ours.
    let ignore = || unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
    let (before, result) = (ignore(), install());
    if before == libc::SIG_IGN {
        ignore();
    }
    result
}
