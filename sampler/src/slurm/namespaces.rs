//! Steps that Slurm has put into namespaces of their job. The agent must be outside those, and such
//! a step must get the pids that it knows.

use std::fs::File;
use std::os::fd::AsFd;

use gpu_sampler_os::daemon::Daemon;
use gpu_sampler_os::procfs::{self, ProcessStatus};
use gpu_sampler_protocol::agent::Snapshot;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{commands, job};

/// Moves this process, which must have one thread, out of the mounts of the step that started it.
/// False if it is in a PID or user namespace of the job's, which no process can leave.
pub fn leave_job() -> bool {
    // The first process of a job's PID namespace is Slurm's.
    if commands::daemon(1) == Some(Daemon::Slurmstepd) {
        return false;
    }
    // Slurm keeps a job's extern step outside, and has one wherever it makes namespaces.
    let Some(outside) = commands::parent_daemon().and_then(job::extern_step_beside) else {
        return true;
    };
    let enter = |mounts: File| {
        move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount)).is_ok()
    };
    procfs::namespace(outside, "mnt") == procfs::namespace("self", "mnt")
        || File::open(format!("/proc/{outside}/ns/mnt")).is_ok_and(enter)
}

/// That of a caller, whose pids differ from ours and the driver's.
pub struct PidNamespace(u64);

impl PidNamespace {
    /// `None` for a process that shares ours.
    pub fn below_ours(pid: u32) -> Option<Self> {
        let namespace = procfs::namespace(pid, "pid")?;
        (Some(namespace) != procfs::namespace("self", "pid")).then_some(Self(namespace))
    }

    /// A process outside is left out, since its pid may be that of another inside.
    pub fn translate(&self, snapshot: &mut Snapshot) {
        for gpu in &mut snapshot.gpus {
            gpu.processes.retain_mut(|process| match self.pid_inside(process.pid) {
                Some(pid) => {
                    process.pid = pid;
                    true
                }
                None => false,
            });
            gpu.processes.sort_by_key(|process| process.pid);
        }
    }

    fn pid_inside(&self, pid: u32) -> Option<u32> {
        if procfs::namespace(pid, "pid")? != self.0 {
            return None;
        }
        ProcessStatus::of(pid)?.inner_pid()
    }
}
