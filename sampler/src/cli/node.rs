//! The processes of this node, as `/proc` shows them.

use std::sync::mpsc;
use std::time::Duration;
use std::{fmt, fs, io, thread};

use gpu_sampler_protocol::text;

const MEMORY_WAIT: Duration = Duration::from_secs(2);

pub struct Process {
    pub pid: u32,
    pub name: String,
    pub parent: u32,
    /// SIGKILL has been sent and has not ended it.
    is_doomed: bool,
    is_in_kernel: bool,
}

/// Every process that has not exited.
pub fn processes() -> impl Iterator<Item = Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Process::of(entry.file_name().to_str()?.parse().ok()?))
}

/// Every keeper and worker, whoever started it.
pub fn samplers() -> Vec<Process> {
    let is_sampler = |process: &Process| match process.read_memory("cmdline") {
        Ok(words) if !words.is_empty() => words == b"gpu-sampler\0serve\0",
        // A process gives up its command line before it closes the GPU.
        _ => process.name == "gpu-sampler" && Process::of(process.pid).is_some(),
    };
    processes().filter(is_sampler).collect()
}

impl Process {
    pub fn of(pid: u32) -> Option<Self> {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name| Some(status.lines().find_map(|line| line.strip_prefix(name))?.trim());
        let has_kill = |name| {
            let pending = field(name).and_then(|mask| u64::from_str_radix(mask, 16).ok());
            pending.is_some_and(|mask| mask & 1 << (libc::SIGKILL - 1) != 0)
        };
        let state = field("State:")?;
        // A leader is a zombie as soon as it exits, while another thread may still be in the driver.
        let is_zombie = state.starts_with(['Z', 'X']);
        if is_zombie && field("Threads:").is_none_or(|threads| threads == "1") {
            return None;
        }
        Some(Self {
            pid,
            name: text::printable(field("Name:")?.as_bytes(), 32),
            parent: field("PPid:")?.parse().ok()?,
            is_doomed: has_kill("ShdPnd:") || has_kill("SigPnd:"),
            is_in_kernel: state.starts_with('D') || is_zombie,
        })
    }

    pub fn is_stuck(&self) -> bool {
        self.is_doomed && self.is_in_kernel
    }

    /// A file that takes the lock on its memory map, which it may hold while stuck in a driver.
    pub fn read_memory(&self, name: &str) -> io::Result<Vec<u8>> {
        let (path, (sender, receiver)) = (format!("/proc/{}/{name}", self.pid), mpsc::channel());
        thread::Builder::new().spawn(move || sender.send(fs::read(path)))?;
        receiver.recv_timeout(MEMORY_WAIT).unwrap_or(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} (pid {})", self.name, self.pid)
    }
}
