//! Linux's memory limits on a group of processes, as set by containers, systemd and batch schedulers.

use std::{fs, path::Path};

/// Where one version of cgroups is mounted, and its names for the limits, the usage and the file cache.
struct Version {
    mount: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    cache: [&'static str; 2],
}

const V1: Version = Version {
    mount: "sys/fs/cgroup/memory",
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    cache: ["total_inactive_file", "total_active_file"],
};
const V2: Version = Version {
    mount: "sys/fs/cgroup",
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    cache: ["inactive_file", "active_file"],
};

/// The bytes left under the tightest limit on this process's groups and their parents. `None` where there is no
/// limit, and on other systems. `root` is `/` outside tests.
pub(super) fn free(root: &Path) -> Option<u64> {
    let groups = fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    let tightest = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let version = match controllers {
            "" => V2,
            _ if controllers.split(',').any(|name| name == "memory") => V1,
            _ => return None,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        groups.filter_map(|group| room(&root.join(version.mount).join(group), &version)).min()
    };
    groups.lines().filter_map(tightest).min()
}

fn room(group: &Path, version: &Version) -> Option<u64> {
    let number = |name: &str| fs::read_to_string(group.join(name)).ok()?.trim().parse::<u64>().ok();
    let stat = fs::read_to_string(group.join("memory.stat")).unwrap_or_default();
    let entry = |name: &str| stat.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
    // A container on version 1 cannot see the folders of its parents. Their limit shows only here.
    let inherited = entry("hierarchical_memory_limit");
    let limit = version.limits.iter().filter_map(|name| number(name)).chain(inherited).min()?;
    // The kernel gives up cached files before it kills anything.
    let cache: u64 = version.cache.into_iter().filter_map(entry).sum();
    Some(limit.saturating_sub(number(version.usage).unwrap_or(0).saturating_sub(cache)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn free_with(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, content) in files {
            fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            fs::write(root.path().join(name), content).unwrap();
        }
        free(root.path())
    }

    #[test]
    fn a_parents_limit_binds_and_cached_files_are_free() {
        let files = [
            ("proc/self/cgroup", "0::/jobs/one\n"),
            ("sys/fs/cgroup/jobs/one/memory.max", "max\n"),
            ("sys/fs/cgroup/jobs/memory.max", "1000\n"),
            ("sys/fs/cgroup/jobs/memory.current", "700\n"),
            ("sys/fs/cgroup/jobs/memory.stat", "anon 200\ninactive_file 400\nactive_file 100\n"),
        ];
        assert_eq!(free_with(&files), Some(800));
        assert_eq!(free_with(&files[..2]), None);
    }

    #[test]
    fn a_container_on_version_one_sees_its_group_at_the_root() {
        let files = [
            ("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "500\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "100\n"),
        ];
        assert_eq!(free_with(&files), Some(400));
    }

    #[test]
    fn a_container_on_version_one_inherits_the_limit_of_a_parent_that_it_cannot_see() {
        let stat = "cache 30\nhierarchical_memory_limit 300\nhierarchical_memsw_limit 200\ntotal_inactive_file 30\n";
        let files = [
            ("proc/self/cgroup", "4:memory:/ecs/task/container\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "100\n"),
            ("sys/fs/cgroup/memory/memory.stat", stat),
        ];
        assert_eq!(free_with(&files), Some(230));
    }

    #[test]
    fn the_soft_limit_of_version_two_binds_and_a_group_past_it_has_nothing_free() {
        let mut files = [
            ("proc/self/cgroup", "0::/\n"),
            ("sys/fs/cgroup/memory.max", "1000\n"),
            ("sys/fs/cgroup/memory.high", "600\n"),
            ("sys/fs/cgroup/memory.current", "100\n"),
        ];
        assert_eq!(free_with(&files), Some(500));
        files[3].1 = "700\n";
        assert_eq!(free_with(&files), Some(0));
    }
}
