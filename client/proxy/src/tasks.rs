//! Whether the step that this slurmstepd shepherds is ending.
//!
//! Once the tasks have exited, Slurm kills what is left of the step, our sampler included. That is
//! no fault, and the sampler must not be replaced: Slurm would wait for the new one too, or find it
//! in a cgroup that should be empty and say so in the job's output.

use std::sync::{Mutex, OnceLock};

use gpu_sampler_node::procfs;
use rustix::process::{Pid, WaitId, WaitIdOptions, getpid, waitid};

use crate::lock;

/// slurmstepd, and the last children that it was seen to have.
static TASKS: OnceLock<(Pid, Mutex<Vec<Pid>>)> = OnceLock::new();

/// Call it as a poll begins. Slurm polls before it releases the tasks, and as each one exits.
pub fn note() {
    TASKS.get_or_init(|| (getpid(), Mutex::default()));
    let Some(mut tasks) = known().map(lock) else { return };
    if !tasks.iter().any(is_live_child) {
        let children =
            procfs::pids().filter_map(|pid| Pid::from_raw(pid as i32)).filter(is_live_child);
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

/// A user's task is no sampler of ours, whatever it runs.
fn is_ours(pid: Pid) -> bool {
    let status = procfs::ProcessStatus::of(pid.as_raw_pid() as u32);
    status.is_some_and(|status| status.is_trusted() && status.looks_like_sampler())
}

/// Reaps nothing, and does not wait.
fn is_live_child(pid: &Pid) -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    matches!(waitid(WaitId::Pid(*pid), peek), Ok(None))
}
