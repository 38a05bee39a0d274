//! What accounting reads of the machine's processes. Tests put a simulated machine in its place.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::procfs::{self, Stat};

/// A bound on a walk that a job can make as long as it likes.
const MOST_CGROUPS: usize = 4096;

/// A machine's processes. An error never means that something does not exist.
pub trait Host {
    /// As [`procfs::stat`].
    fn stat(&self, pid: u32) -> io::Result<Option<Stat>>;
    /// The text of `/proc/PID/cgroup`.
    fn cgroups_of(&self, pid: u32) -> io::Result<String>;
    /// The processes in a cgroup and its children.
    fn pids_in(&self, cgroup: &Path) -> io::Result<BTreeSet<u32>>;
    /// Now, on the clock of [`Stat::started`].
    fn ticks(&self) -> u64;
    /// Whether the driver's pids are the ones that we see.
    fn shares_pids(&self) -> bool;
    /// Whether `pid` shepherds a job of its own, and so is no orphan of another.
    fn is_shepherd(&self, pid: u32) -> bool;
}

/// This machine.
pub struct Linux {
    /// As [`Host::is_shepherd`].
    pub is_shepherd: fn(u32) -> bool,
}

impl Linux {
    /// For a host that knows of no scheduler.
    pub const PLAIN: Self = Self { is_shepherd: |_| false };
}

impl Host for Linux {
    fn stat(&self, pid: u32) -> io::Result<Option<Stat>> {
        procfs::stat(pid)
    }

    fn cgroups_of(&self, pid: u32) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/cgroup"))?).into())
    }

    fn pids_in(&self, cgroup: &Path) -> io::Result<BTreeSet<u32>> {
        let (mut pids, mut folders) = (BTreeSet::new(), vec![cgroup.to_owned()]);
        for _ in 0..=MOST_CGROUPS {
            let Some(folder) = folders.pop() else { return Ok(pids) };
            let mut read = || -> io::Result<()> {
                let text = fs::read_to_string(folder.join("cgroup.procs"))?;
                pids.extend(text.lines().filter_map(|line| line.parse::<u32>().ok()));
                for entry in fs::read_dir(&folder)? {
                    let entry = entry?;
                    if entry.file_type()?.is_dir() {
                        folders.push(entry.path());
                    }
                }
                Ok(())
            };
            // Removed meanwhile; or threaded, when its parent lists its processes.
            let empty = [libc::ENOENT, libc::ENODEV, libc::EOPNOTSUPP].map(Some);
            if let Err(error) = read()
                && !empty.contains(&error.raw_os_error())
            {
                return Err(error);
            }
        }
        Err(ErrorKind::QuotaExceeded.into())
    }

    fn ticks(&self) -> u64 {
        procfs::ticks_since_boot()
    }

    fn shares_pids(&self) -> bool {
        procfs::in_host_pid_namespace()
    }

    fn is_shepherd(&self, pid: u32) -> bool {
        (self.is_shepherd)(pid)
    }
}
