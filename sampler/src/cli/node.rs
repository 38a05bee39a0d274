//! The processes of this node, as `/proc` shows them.

use std::time::Duration;
use std::{fmt, fs, io};

use gpu_sampler_os::procfs::{self, ProcessStatus};
use gpu_sampler_protocol::text;

use crate::deadline;

const MEMORY_WAIT: Duration = Duration::from_secs(2);

pub struct Process {
    pub pid: u32,
    pub name: String,
    pub parent: u32,
    pub status: ProcessStatus,
}

/// Every process that has not exited.
pub fn processes() -> impl Iterator<Item = Process> {
    procfs::pids().filter_map(Process::of)
}

/// Every keeper and worker, whoever started it.
pub fn samplers() -> Vec<Process> {
    let is_sampler = |process: &Process| match process.read_memory("cmdline") {
        Ok(words) if !words.is_empty() => words == procfs::SAMPLER_COMMAND,
        // A process gives up its command line before it closes the GPU. Kernel threads have none.
        _ => process.name == "gpu-sampler" && Process::of(process.pid).is_some(),
    };
    processes().filter(|process| process.status.looks_like_sampler()).filter(is_sampler).collect()
}

impl Process {
    pub fn of(pid: u32) -> Option<Self> {
        let status = ProcessStatus::of(pid)?;
        // A leader is a zombie as soon as it exits, while another thread may still be in the driver.
        if status.field("State")?.starts_with(['Z', 'X']) && status.field("Threads")? == "1" {
            return None;
        }
        let name = text::printable(status.field("Name")?.as_bytes(), 32);
        Some(Self { pid, name, parent: status.field("PPid")?.parse().ok()?, status })
    }

    /// A file that takes the lock on its memory map, which it may hold while stuck in a driver.
    pub fn read_memory(&self, name: &str) -> io::Result<Vec<u8>> {
        let path = format!("/proc/{}/{name}", self.pid);
        deadline::within(MEMORY_WAIT, move || fs::read(path))
            .unwrap_or(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} (pid {})", self.name, self.pid)
    }
}
