//! Gives back the resident pages of programs and libraries on Linux. They return from the file cache when needed.
//!
//! `MADV_PAGEOUT` cannot lose data, but passes over files that another user owns or another process maps, such as a
//! GPU's driver. `MADV_DONTNEED` takes any page, so it must never meet an address that another thread has mapped anew.
//! It is used only on segments of loaded objects, inside `dl_iterate_phdr`, which keeps them from being unloaded.

use std::{
    ffi::{c_int, c_void},
    fs,
    ops::Range,
    ptr, slice,
};

/// The mappings that equal their files. They are listed once the loader is locked, so that the list stays true.
type Unchanged = Option<Vec<Range<usize>>>;

pub(super) fn shed_code() {
    let mut unchanged: Unchanged = None;
    // SAFETY: `shed_object` takes the pointer for what it is, and only during this call.
    unsafe { libc::dl_iterate_phdr(Some(shed_object), (&raw mut unchanged).cast()) };
}

/// # Safety
/// Only `dl_iterate_phdr` may call it, with a pointer to an [`Unchanged`].
unsafe extern "C" fn shed_object(object: *mut libc::dl_phdr_info, _: usize, unchanged: *mut c_void) -> c_int {
    // SAFETY: the caller's promise.
    let (object, unchanged) = unsafe { (&*object, &mut *unchanged.cast::<Unchanged>()) };
    if object.dlpi_phdr.is_null() {
        return 0;
    }
    // SAFETY: the loader gives the address and the count of the object's headers.
    let segments = unsafe { slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
    let unchanged = unchanged
        .get_or_insert_with(|| unchanged_mappings(&fs::read_to_string("/proc/self/smaps").unwrap_or_default()));
    for segment in
        segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_W == 0)
    {
        let start = object.dlpi_addr.wrapping_add(segment.p_vaddr) as usize;
        let end = start + segment.p_memsz as usize;
        let first_page = start - start % super::os::page_size();
        let overlaps = unchanged.iter().map(|mapping| mapping.start.max(first_page)..mapping.end.min(end));
        for pages in overlaps.filter(|pages| !pages.is_empty()) {
            // SAFETY: the segment stays mapped, cannot be written, and has no page that differs from its file.
            unsafe { libc::madvise(ptr::with_exposed_provenance_mut(pages.start), pages.len(), libc::MADV_DONTNEED) };
        }
    }
    0
}

/// The read-only mappings of files in `smaps` that no relocation or debugger has written to.
fn unchanged_mappings(smaps: &str) -> Vec<Range<usize>> {
    let address = |digits| usize::from_str_radix(digits, 16).ok();
    let mut found = Vec::new();
    let mut mapping = None;
    for line in smaps.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [range, "r-xp" | "r--p", _, _, inode, ..] if inode != "0" => {
                mapping = range.split_once('-').and_then(|(start, end)| Some(address(start)?..address(end)?));
            }
            ["Anonymous:", changed, _] => found.extend(mapping.take().filter(|_| changed == "0")),
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use std::{io::Write, os::fd::AsRawFd};

    use super::*;

    /// The kibibytes that are resident in the mapping that holds `address`.
    fn resident(address: usize) -> u64 {
        let smaps = fs::read_to_string("/proc/self/smaps").unwrap();
        let mapping = unchanged_mappings(&smaps).into_iter().find(|mapping| mapping.contains(&address)).unwrap();
        let mut rows = smaps.lines().skip_while(|line| !line.starts_with(&format!("{:08x}-", mapping.start)));
        rows.find_map(|row| row.strip_prefix("Rss:")).unwrap().trim_end_matches("kB").trim().parse().unwrap()
    }

    /// Any thread may unmap a file of its own at any moment, and put something else there.
    #[test]
    fn a_mapping_that_the_loader_does_not_hold_is_left_alone() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[7; 4096]).unwrap();
        // SAFETY: a new mapping, at an address that the system chooses, of a file that is as long.
        let page =
            unsafe { libc::mmap(ptr::null_mut(), 4096, libc::PROT_READ, libc::MAP_PRIVATE, file.as_raw_fd(), 0) };
        assert_ne!(page, libc::MAP_FAILED);
        // SAFETY: the page is mapped.
        assert_eq!(unsafe { page.cast::<u8>().read_volatile() }, 7);
        shed_code();
        assert!(resident(page.addr()) > 0);
        // SAFETY: nothing refers to the page any more.
        unsafe { libc::munmap(page, 4096) };
    }

    #[test]
    fn the_programs_own_pages_are_given_back() {
        static CONSTANTS: [u8; 4 << 20] = [1; 4 << 20];
        let constants = std::hint::black_box(&CONSTANTS);
        assert!(constants.iter().step_by(4096).all(|&byte| byte == 1));
        let before = resident(constants.as_ptr().addr());
        shed_code();
        assert!(resident(constants.as_ptr().addr()) + 1024 < before);
    }
}
