//! How one process is told from a later one with its pid.

use std::fs;
use std::time::Duration;

use gpu_sampler_os::procfs;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: u32,
    /// In clock ticks after boot.
    pub started: u64,
}

impl ProcessId {
    /// Among the agent's callers, this stands for all the node's jobs, which are no process.
    pub const JOBS: Self = Self { pid: 0, started: 0 };

    pub fn of(pid: u32) -> Option<Self> {
        let stat = procfs::stat(pid).ok()?.filter(|stat| !stat.has_exited)?;
        Some(Self { pid, started: stat.started })
    }

    /// Since boot.
    pub fn began(self) -> Duration {
        procfs::time_of(self.started)
    }

    pub fn has_ended(self) -> bool {
        procfs::has_ended(self.pid, self.started)
    }
}

pub fn children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String =
        threads.flat_map(|it| fs::read_to_string(it.path().join("children"))).collect();
    lists.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}
