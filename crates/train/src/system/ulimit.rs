//! Linux's limits on one process's address space, as set by `ulimit -v`, `ulimit -d` and some batch schedulers.

use std::{fs, path::Path};

/// Each limit's row in `/proc/self/limits`, and the row of `/proc/self/status` that counts against it.
const LIMITS: [(&str, &str); 2] = [("Max address space", "VmSize:"), ("Max data size", "VmData:")];

/// The bytes that this process can still map. `None` where there is no limit, and on other systems. `root` is `/`
/// outside tests, and `reserved` is address space that is already mapped and can be used.
pub(super) fn free(root: &Path, reserved: u64) -> Option<u64> {
    let limits = fs::read_to_string(root.join("proc/self/limits")).ok()?;
    let status = fs::read_to_string(root.join("proc/self/status")).unwrap_or_default();
    let room = |(limit, usage): (&str, &str)| {
        let used = first_number(&status, usage).unwrap_or(0) * 1024;
        Some(first_number(&limits, limit)?.saturating_sub(used.saturating_sub(reserved)))
    };
    LIMITS.into_iter().filter_map(room).min()
}

fn first_number(table: &str, row: &str) -> Option<u64> {
    table.lines().find_map(|line| line.strip_prefix(row))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn free_under(address_space: &str, data: &str, reserved: u64) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        let process = root.path().join("proc/self");
        fs::create_dir_all(&process).unwrap();
        let limits =
            format!("Max data size  {data}  unlimited  bytes\nMax address space  {address_space}  9999999  bytes\n");
        fs::write(process.join("limits"), limits).unwrap();
        fs::write(process.join("status"), "VmPeak:\t 900 kB\nVmSize:\t 100 kB\nVmData:\t 10 kB\n").unwrap();
        free(root.path(), reserved)
    }

    #[test]
    fn the_tighter_soft_limit_binds_less_what_is_mapped() {
        assert_eq!(free_under("unlimited", "unlimited", 0), None);
        assert_eq!(free_under("1000000", "unlimited", 0), Some(1_000_000 - 102_400));
        assert_eq!(free_under("1000000", "500000", 0), Some(500_000 - 10_240));
        assert_eq!(free_under("1000000", "unlimited", 2400), Some(900_000));
        assert_eq!(free_under("1000", "unlimited", 0), Some(0));
    }
}
