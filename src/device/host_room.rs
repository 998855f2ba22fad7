//! How much memory the host can still give. The system would promise any amount, and kill the process when
//! it is touched.

use std::fs::read_to_string;
use std::path::Path;

/// Where one version of control groups keeps a group's figures for memory.
struct Hierarchy {
    controller: &'static str,
    root: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// In `memory.stat`: the part of the usage that is only a cache of files.
    caches: [&'static str; 2],
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        controller: "",
        root: "sys/fs/cgroup",
        limit: "memory.max",
        usage: "memory.current",
        caches: ["active_file", "inactive_file"],
    },
    Hierarchy {
        controller: "memory",
        root: "sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        caches: ["total_active_file", "total_inactive_file"],
    },
];

/// What the kernel could give without killing anything, in the machine and in the process's container, if
/// it says.
pub(crate) fn available() -> Option<usize> {
    available_under(Path::new("/"))
}

fn available_under(root: &Path) -> Option<usize> {
    let machine = read_to_string(root.join("proc/meminfo")).unwrap_or_default();
    let in_machine = figure(&machine, "MemAvailable:").zip(figure(&machine, "SwapFree:"));
    let groups = read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let in_groups = HIERARCHIES.iter().filter_map(|hierarchy| hierarchy.room(root, &groups));
    in_groups.chain(in_machine.map(|(memory, swap)| (memory + swap) << 10)).min()
}

impl Hierarchy {
    /// The least that the process's group and those above it leave. A container sees only some of them.
    fn room(&self, root: &Path, groups: &str) -> Option<usize> {
        let own = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers.split(',').any(|name| name == self.controller).then_some(path)
        })?;
        let room_in = |group: &Path| {
            let read = |name| read_to_string(root.join(self.root).join(group).join(name)).ok();
            let number = |name| read(name)?.trim().parse::<usize>().ok();
            let (limit, usage, details) = (number(self.limit)?, number(self.usage)?, read("memory.stat")?);
            let cached: usize = self.caches.iter().filter_map(|key| figure(&details, key)).sum();
            Some(limit.saturating_sub(usage.saturating_sub(cached)))
        };
        Path::new(own).ancestors().filter_map(room_in).min()
    }
}

fn figure(report: &str, key: &str) -> Option<usize> {
    let mut lines = report.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next() == Some(key)).then(|| words.next()?.parse().ok()))?
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_tightest_of_the_machine_and_the_groups_counts() {
        let root = std::env::temp_dir().join(format!("aclalloc-room-{}", std::process::id()));
        let after = |files: &[(&str, &str)]| {
            for (name, text) in files {
                fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
                fs::write(root.join(name), text).unwrap();
            }
            available_under(&root)
        };
        assert_eq!(after(&[]), None);
        assert_eq!(after(&[("proc/meminfo", "MemAvailable:  9 kB\nSwapFree: 1 kB\n")]), Some(10 << 10));
        let unified = [
            ("proc/self/cgroup", "4:cpu,memory:/hidden\n0::/pod/job\n"),
            ("sys/fs/cgroup/pod/job/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "5000\n"),
            ("sys/fs/cgroup/pod/memory.current", "4000\n"),
            ("sys/fs/cgroup/pod/memory.stat", "anon 3700\ninactive_file 200\nactive_file 100\n"),
        ];
        assert_eq!(after(&unified), Some(1300));
        let of_a_container = [
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "900\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "800\n"),
            ("sys/fs/cgroup/memory/memory.stat", "total_inactive_file 50\n"),
        ];
        assert_eq!(after(&of_a_container), Some(150));
        fs::remove_dir_all(root).unwrap();
    }
}
