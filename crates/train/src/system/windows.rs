//! Windows.

use std::{io, ops::Range, path::Path, ptr};

use lowburn_data::Bytes;
use windows_sys::Win32::System::{
    Memory::{MEM_COMMIT, MEM_DECOMMIT, MEM_RESERVE, PAGE_NOACCESS, PAGE_READWRITE, VirtualAlloc, VirtualFree},
    ProcessStatus::{EmptyWorkingSet, GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS},
    SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX},
    Threading::GetCurrentProcess,
};

pub(super) fn page_size() -> usize {
    4096
}

/// The address space to set aside for large blocks: what the memory and the page files can back. Under Wine each page
/// of it costs a byte.
pub(super) fn worth_reserving() -> u64 {
    let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the pointer is to a status that states its own size.
    unsafe { GlobalMemoryStatusEx(&mut status) };
    status.ullTotalPageFile.next_multiple_of(1 << 30)
}

/// Claims `len` bytes of address space, which cost nothing until they are committed.
pub(super) fn reserve(len: usize) -> Option<usize> {
    // SAFETY: a new reservation, at an address that the system chooses.
    let start = unsafe { VirtualAlloc(ptr::null(), len, MEM_RESERVE, PAGE_NOACCESS) };
    (!start.is_null()).then(|| start.expose_provenance())
}

/// Makes reserved or released pages ready for use. They read as zero.
///
/// # Safety
/// `pages` must be whole pages of a reservation.
pub(super) unsafe fn commit(pages: Range<usize>) -> bool {
    // SAFETY: the caller's promise.
    !unsafe { VirtualAlloc(ptr::with_exposed_provenance(pages.start), pages.len(), MEM_COMMIT, PAGE_READWRITE) }
        .is_null()
}

/// Gives pages back to the system.
///
/// # Safety
/// `pages` must be whole pages of a reservation that nothing refers to.
pub(super) unsafe fn release(pages: Range<usize>) {
    // SAFETY: the caller's promise.
    unsafe { VirtualFree(ptr::with_exposed_provenance_mut(pages.start), pages.len(), MEM_DECOMMIT) };
}

/// The Windows heap gives back free pages by itself.
pub(super) fn trim_heap() {}

/// Empties the working set. The pages that are still needed come back without reading the disk.
pub(super) fn shed_code() {
    // SAFETY: this never changes what memory holds.
    unsafe { EmptyWorkingSet(GetCurrentProcess()) };
}

/// The process's peak working set.
pub(super) fn peak_memory() -> Bytes {
    // SAFETY: the counters are plain numbers, and the pointer and the size are theirs.
    let counters = unsafe {
        let mut counters: PROCESS_MEMORY_COUNTERS = std::mem::zeroed();
        GetProcessMemoryInfo(GetCurrentProcess(), &mut counters, size_of::<PROCESS_MEMORY_COUNTERS>() as u32);
        counters
    };
    Bytes(counters.PeakWorkingSetSize as u64)
}

/// Windows has no file system in memory of its own, and another maker's passes for a disk.
pub(crate) fn volume(folder: &Path) -> io::Result<super::Volume> {
    use std::os::windows::ffi::OsStrExt;

    use windows_sys::Win32::Storage::FileSystem::GetDiskFreeSpaceExW;

    // Only in its canonical form may a path have over 260 characters.
    let folder = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    // A network share's name must end in a separator.
    let name: Vec<u16> = folder.join("").as_os_str().encode_wide().chain([0]).collect();
    let mut free = 0;
    // SAFETY: the name ends in a zero, and the other pointers are to a number or are null.
    match unsafe { GetDiskFreeSpaceExW(name.as_ptr(), &mut free, ptr::null_mut(), ptr::null_mut()) } {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(super::Volume { free: Bytes(free), is_memory: false }),
    }
}

/// NTFS journals its lists of names.
pub(crate) fn sync_folder(_: &Path) {}

/// Has a closing console call `request_stop`, and end the process if that returns false. Call it after the handler of
/// Ctrl-C is set, because Windows asks the latest handler first.
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
pub(crate) fn on_termination(request_stop: fn() -> bool) {
    use windows_sys::{
        Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT, SetConsoleCtrlHandler},
        core::BOOL,
    };

    static REQUEST_STOP: std::sync::OnceLock<fn() -> bool> = std::sync::OnceLock::new();
    extern "system" fn handle(event: u32) -> BOOL {
        if event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT {
            return false.into();
        }
        if !REQUEST_STOP.get().is_some_and(|request_stop| request_stop()) {
            std::process::exit(super::INTERRUPTED);
        }
        // Windows ends the process when this returns, and else after five seconds. The main thread saves meanwhile.
        loop {
            std::thread::park();
        }
    }

    _ = REQUEST_STOP.set(request_stop);
    // SAFETY: the handler is a plain function, which lives as long as the process.
    unsafe { SetConsoleCtrlHandler(Some(handle), true.into()) };
}

/// Returns once the other end of standard input has been closed. A pipe is polled, because a read that waits would
/// block every other call on its handle, and libraries make such calls while they load.
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
pub(crate) fn wait_for_end_of_input() {
    use std::{os::windows::io::AsRawHandle, thread, time::Duration};

    use windows_sys::Win32::System::Pipes::PeekNamedPipe;

    let (input, nowhere) = (io::stdin().as_raw_handle(), ptr::null_mut());
    // SAFETY: the buffer and the three counts are optional, and a handle that is no pipe only makes the call fail.
    while unsafe { PeekNamedPipe(input, ptr::null_mut(), 0, nowhere, nowhere, nowhere) } != 0 {
        thread::sleep(Duration::from_millis(50));
    }
    _ = io::copy(&mut io::stdin(), &mut io::sink());
}
