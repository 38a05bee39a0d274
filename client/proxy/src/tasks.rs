//! Whether the step that this slurmstepd shepherds is ending.
//!
//! Once the tasks have exited, Slurm kills what is left of the step, our sampler included. That is
//! no fault, and the sampler must not be replaced: Slurm would wait for the new one too, or find it
//! in a cgroup that should be empty and say so in the job's output.

use std::fs;
use std::sync::{Mutex, OnceLock};

use rustix::process::{Pid, WaitId, WaitIdOptions, getpid, waitid};

use crate::lock;

/// slurmstepd, and the last children that it was seen to have.
static TASKS: OnceLock<(Pid, Mutex<Vec<Pid>>)> = OnceLock::new();

/// Call it as a poll begins. Slurm polls before it releases the tasks, and as each one exits.
pub fn note() {
    TASKS.get_or_init(|| (getpid(), Mutex::default()));
    let Some(mut tasks) = known().map(lock) else { return };
    if !tasks.iter().any(is_live_child) {
        let everyone = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = everyone.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let children = pids.filter_map(Pid::from_raw).filter(is_live_child);
        let found: Vec<_> = children.filter(|pid| !is_ours(*pid)).collect();
        if !found.is_empty() {
            *tasks = found;
        }
    }
}

/// False until a task has been seen.
pub fn have_ended() -> bool {
    known().map(lock).is_some_and(|tasks| !tasks.is_empty() && !tasks.iter().any(is_live_child))
}

/// `None` in a forked child, where a thread that it lacks may hold the lock.
fn known() -> Option<&'static Mutex<Vec<Pid>>> {
    TASKS.get().filter(|(parent, _)| *parent == getpid()).map(|(_, tasks)| tasks)
}

/// A task that runs `gpu-sampler` takes this name only after the first poll.
fn is_ours(pid: Pid) -> bool {
    let name = fs::read(format!("/proc/{}/comm", pid.as_raw_pid()));
    name.is_ok_and(|name| name == b"gpu-sampler\n")
}

/// Reaps nothing, and does not wait.
fn is_live_child(pid: &Pid) -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    matches!(waitid(WaitId::Pid(*pid), peek), Ok(None))
}
