//! Reads a job's CPU time and host memory: from its cgroups where it has them, and otherwise from the
//! processes below its slurmstepds. Page cache is no use of memory, and shared memory is.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use gpu_sampler_os::procfs;

use super::cgroups;
use crate::deadline;
use crate::process_id::{self, ProcessId};

/// A bound on a walk that a job can make as long as it likes.
const MOST_PROCESSES: usize = 4096;
/// The kernel walks all of a process's pages to tell its share of them, which may take one part in so
/// many of the time.
const THRIFT: u32 = 100;
const WALK_WAIT: Duration = Duration::from_secs(1);
/// Without a limit, cgroup v1 shows a number above this.
const NO_LIMIT: u64 = 1 << 60;

/// What one look shows.
#[derive(Default)]
pub struct Reading {
    /// The CPU seconds of each cgroup or step, under a name that no later one has.
    pub counters: Vec<(String, f64)>,
    /// Whether that is one cgroup, which also counts the steps between two looks.
    pub counts_every_step: bool,
    /// The ids of the numbered steps.
    pub steps: BTreeSet<u32>,
    pub memory_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
}

#[derive(Default)]
pub struct HostMeter {
    cpu_cgroup: Option<PathBuf>,
    memory_cgroup: Option<PathBuf>,
    /// The process that those were last looked up for.
    looked_up: Option<u32>,
    next_walk: Duration,
    /// A walk that hangs keeps a copy of it, and no second one is started then.
    walk: Arc<()>,
}

impl HostMeter {
    /// Memory that cannot be above `peak_bytes` may be left unknown.
    pub fn read(&mut self, steps: &[(ProcessId, &str)], peak_bytes: Option<u64>) -> Reading {
        let mut tasks = steps.iter().flat_map(|(daemon, _)| process_id::children(daemon.pid));
        if self.cpu_cgroup.is_none()
            && let Some(task) = tasks.next().filter(|task| self.looked_up != Some(*task))
        {
            self.looked_up = Some(task);
            self.cpu_cgroup = cgroups::of_job(task, "cpuacct");
            self.memory_cgroup = cgroups::of_job(task, "memory");
        }
        let counter = self.cpu_cgroup.as_deref().and_then(cpu_of_cgroup);
        let mut reading = Reading {
            counts_every_step: counter.is_some(),
            counters: counter.into_iter().collect(),
            steps: steps.iter().filter_map(|(_, id)| id.parse().ok()).collect(),
            memory_bytes: self.memory_cgroup.as_deref().and_then(memory_of_cgroup),
            memory_limit_bytes: self.memory_cgroup.as_deref().and_then(limit_of_cgroup),
        };
        if reading.counts_every_step && reading.memory_bytes.is_some() {
            return reading;
        }
        let mut processes = Vec::new();
        for (daemon, _) in steps {
            let tree = tree(daemon.pid);
            if self.cpu_cgroup.is_none() {
                let seconds = tree.iter().filter_map(|pid| cpu_of_process(*pid)).sum();
                reading.counters.push((format!("{}-{}", daemon.pid, daemon.started), seconds));
            }
            processes.extend(&tree[1..]);
        }
        reading.memory_bytes =
            reading.memory_bytes.or_else(|| self.memory_of(processes, peak_bytes));
        reading
    }

    fn memory_of(&mut self, pids: Vec<u32>, peak_bytes: Option<u64>) -> Option<u64> {
        let resident = |pid: &u32| kibibytes(*pid, "status", ["RssAnon:", "RssShmem:"]);
        let most = pids.iter().filter_map(resident).reduce(|sum, bytes| sum + bytes)?;
        if pids.len() == 1 {
            return Some(most);
        }
        // That counts a page once for each process that shares it.
        let began = procfs::since_boot();
        if Some(most) <= peak_bytes || began < self.next_walk || Arc::strong_count(&self.walk) > 1 {
            return None;
        }
        let walk = self.walk.clone();
        let bytes = deadline::within(WALK_WAIT, move || {
            let _walk = walk;
            let share = |pid: &u32| kibibytes(*pid, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]);
            pids.iter().filter_map(share).reduce(|sum, bytes| sum + bytes)
        });
        self.next_walk = began + THRIFT * (procfs::since_boot() - began);
        bytes?
    }
}

/// `root` comes first.
fn tree(root: u32) -> Vec<u32> {
    let (mut pids, mut next) = (vec![root], 0);
    while let Some(pid) = pids.get(next).filter(|_| pids.len() < MOST_PROCESSES) {
        pids.extend(process_id::children(*pid));
        next += 1;
    }
    pids
}

/// With that of the children that it has waited for.
fn cpu_of_process(pid: u32) -> Option<f64> {
    let line = text(format!("/proc/{pid}/stat"))?;
    let times = line.rsplit(')').next()?.split_whitespace().skip(11).take(4);
    let ticks: Option<u64> = times.map(|field| field.parse::<u64>().ok()).sum();
    Some(procfs::time_of(ticks?).as_secs_f64())
}

fn cpu_of_cgroup(folder: &Path) -> Option<(String, f64)> {
    let of_v1 = || Some(text(folder.join("cpuacct.usage"))?.trim().parse::<f64>().ok()? / 1e9);
    let of_v2 = || Some(sum(&text(folder.join("cpu.stat"))?, ["usage_usec"])? as f64 / 1e6);
    // Slurm removes it with the job's last step, and makes a new one for the next.
    Some((fs::metadata(folder).ok()?.ino().to_string(), of_v1().or_else(of_v2)?))
}

fn memory_of_cgroup(folder: &Path) -> Option<u64> {
    let figures = text(folder.join("memory.stat"))?;
    sum(&figures, ["total_rss", "total_shmem"]).or_else(|| sum(&figures, ["anon", "shmem"]))
}

fn limit_of_cgroup(folder: &Path) -> Option<u64> {
    let limit =
        text(folder.join("memory.max")).or_else(|| text(folder.join("memory.limit_in_bytes")));
    limit?.trim().parse().ok().filter(|bytes| *bytes < NO_LIMIT)
}

fn kibibytes(pid: u32, file: &str, keys: [&str; 2]) -> Option<u64> {
    Some(1024 * sum(&text(format!("/proc/{pid}/{file}"))?, keys)?)
}

/// Of the numbers that follow these `keys`, each at the start of a line.
fn sum<const N: usize>(text: &str, keys: [&str; N]) -> Option<u64> {
    let value = |key: &str| {
        let mut lines = text.lines().map(str::split_whitespace);
        lines
            .find_map(|mut words| (words.next() == Some(key)).then(|| words.next()))??
            .parse::<u64>()
            .ok()
    };
    keys.into_iter().map(value).sum()
}

fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into())
}
