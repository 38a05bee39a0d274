//! What `/proc` says about a process.

use std::os::unix::fs::MetadataExt;
use std::{fs, time::Duration};

use rustix::time::{ClockId, clock_gettime};

/// Some fields of `/proc/PID/stat`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stat {
    pub is_stopped: bool,
    pub has_exited: bool,
    pub parent: u32,
    /// Clock ticks after boot. With the pid, it tells a process from a later one.
    pub started: u64,
}

pub fn stat(pid: u32) -> Option<Stat> {
    let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before it can hold any byte, parentheses included.
    let after_name = line.rsplit(|byte| *byte == b')').next()?;
    let mut fields = std::str::from_utf8(after_name).ok()?.split_ascii_whitespace();
    let state = fields.next()?;
    Some(Stat {
        is_stopped: state == "T",
        has_exited: state == "Z",
        parent: fields.next()?.parse().ok()?,
        started: fields.nth(17)?.parse().ok()?,
    })
}

/// Now, on a clock that all processes share.
pub fn since_boot() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default()
}

/// Now, on the clock of [`Stat::started`].
pub fn ticks_since_boot() -> u64 {
    (since_boot().as_millis() as u64).saturating_mul(rustix::param::clock_ticks_per_second()) / 1000
        + 1
}

/// Whether this process sees every process of the machine, under the pid that the kernel uses.
pub fn in_host_pid_namespace() -> bool {
    /// `PROC_PID_INIT_INO`, which the kernel's ABI fixes.
    const FIRST_NAMESPACE: u64 = 0xefff_fffc;
    fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() == FIRST_NAMESPACE)
}
