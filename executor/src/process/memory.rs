//! How many hosts this machine's memory has room for.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::Instant;

/// About what a bundled runtime and its supervisor take with a small function loaded.
const PER_HOST: u64 = 64 << 20;
/// Assumed where the system doesn't say.
const UNKNOWN_TOTAL: u64 = 8 << 30;
const FRESH_FOR: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Memory {
    total: u64,
    available: u64,
}

#[derive(Debug, Default)]
pub(super) struct Gauge {
    last: Option<(Instant, usize)>,
}

impl Gauge {
    pub(super) fn capacity(&mut self, running: impl FnOnce() -> usize) -> usize {
        let now = Instant::now();
        self.last.take_if(|(at, _)| now - *at >= FRESH_FOR);
        self.last.get_or_insert_with(|| (now, capacity(read(Path::new("/")), running()))).1
    }
}

/// Three quarters of all memory, or less if functions or other programs have used it up.
fn capacity(memory: Memory, running: usize) -> usize {
    let by_total = memory.total / 4 * 3 / PER_HOST;
    let by_available = running as u64 + memory.available.saturating_sub(memory.total / 16) / PER_HOST;
    by_total.min(by_available).max(1) as usize
}

fn read(root: &Path) -> Memory {
    let meminfo = std::fs::read_to_string(root.join("proc/meminfo")).unwrap_or_default();
    let total = field(&meminfo, "MemTotal:").map_or(UNKNOWN_TOTAL, |kib| kib << 10);
    let mut memory =
        Memory { total, available: field(&meminfo, "MemAvailable:").map_or(total, |kib| kib << 10) };
    for (folder, [limit, usage, reclaimable]) in cgroups(root) {
        let text = |file| std::fs::read_to_string(folder.join(file)).unwrap_or_default();
        let Some(limit) = text(limit).trim().parse::<u64>().ok().filter(|limit| *limit < total) else {
            continue;
        };
        let usage = text(usage).trim().parse::<u64>().unwrap_or(0);
        let used = usage.saturating_sub(field(&text("memory.stat"), reclaimable).unwrap_or(0));
        memory.total = memory.total.min(limit);
        memory.available = memory.available.min(limit.saturating_sub(used));
    }
    memory
}

/// This process's memory cgroups and their ancestors, with the names that each version uses.
fn cgroups(root: &Path) -> Vec<(PathBuf, [&'static str; 3])> {
    const V1: [&str; 3] = ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"];
    const V2: [&str; 3] = ["memory.max", "memory.current", "inactive_file"];
    let mut found = Vec::new();
    for line in std::fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        let (mount, names, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => ("sys/fs/cgroup", V2, path),
            [_, controllers, path] if controllers.split(',').any(|it| it == "memory") => {
                ("sys/fs/cgroup/memory", V1, path)
            }
            _ => continue,
        };
        let ancestors = Path::new(path.trim_start_matches('/')).ancestors();
        found.extend(ancestors.map(|group| (root.join(mount).join(group), names)));
    }
    found
}

fn field(text: &str, name: &str) -> Option<u64> {
    let mut rows = text.lines().map(str::split_whitespace);
    rows.find_map(|mut words| words.next().filter(|word| *word == name).and(words.next())?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::{Memory, capacity, read};

    const GIB: u64 = 1 << 30;

    fn machine(files: &[(&str, &str)]) -> Memory {
        let root = tempfile::tempdir().unwrap();
        let meminfo = ("proc/meminfo", "MemTotal: 16777216 kB\nMemAvailable: 8388608 kB\n");
        for (path, text) in files.iter().chain([&meminfo]) {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        read(root.path())
    }

    #[test]
    fn the_tightest_cgroup_sets_the_limit() {
        assert_eq!(machine(&[]), Memory { total: 16 * GIB, available: 8 * GIB });
        let v2 = machine(&[
            ("proc/self/cgroup", "0::/a/b\n"),
            ("sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("sys/fs/cgroup/a/memory.max", "4294967296\n"),
            ("sys/fs/cgroup/a/memory.current", "3221225472\n"),
            ("sys/fs/cgroup/a/memory.stat", "anon 5\ninactive_file 1073741824\n"),
        ]);
        assert_eq!(v2, Memory { total: 4 * GIB, available: 2 * GIB });
        let v1 = machine(&[
            ("proc/self/cgroup", "5:cpu:/\n4:memory:/hidden\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1073741824\n"),
        ]);
        assert_eq!(v1, Memory { total: GIB, available: GIB });
    }

    #[test]
    fn nothing_more_starts_when_memory_is_short() {
        assert_eq!(capacity(Memory { total: 4 * GIB, available: 4 * GIB }, 0), 48);
        assert_eq!(capacity(Memory { total: 4 * GIB, available: GIB / 8 }, 5), 5);
        assert_eq!(capacity(Memory { total: 4 * GIB, available: 0 }, 0), 1);
    }
}
