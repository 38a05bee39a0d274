//! Under cgroup v2 a sampler lives in its step's cgroup, and Slurm ends a step only when that is
//! empty. So a sampler that will not die is moved out.

use std::fs;
use std::path::{Path, PathBuf};

use gpu_sampler_client::{Client, State};
use gpu_sampler_node::procfs;

use crate::host;

/// Call it after each request. It acts if that ended a sampler, which may have left something:
/// a keeper that was killed, as at the end of a step, cannot say whether its worker died.
pub fn check(client: &Client) {
    let status = client.status();
    if status.state != State::Running && (status.stuck > 0 || status.last_fault.is_some()) {
        evict(client);
    }
}

/// Ends the sampler, if there is one. Slurm may have killed its keeper unnoticed.
pub fn release(client: &mut Client) {
    let was_running = client.status().state == State::Running;
    client.release();
    if was_running {
        evict(client);
    }
}

/// Moves out whatever is left of a sampler that has just been ended.
pub fn evict(client: &Client) {
    let Some(session) =
        client.last_session().filter(|_| host::get().is_some_and(|host| host.is_slurmstepd))
    else {
        return;
    };
    // A job's process could take the session's number after a sampler has gone.
    let is_sampler = |status: procfs::ProcessStatus| {
        status.is_trusted() && status.field("NSsid") == Some(&session.to_string())
    };
    for pid in procfs::pids().filter(|pid| procfs::ProcessStatus::of(*pid).is_some_and(is_sampler))
    {
        if let Some(cgroup) = procfs::cgroup(pid) {
            let _ = fs::write(refuge(&cgroup).join("cgroup.procs"), pid.to_string());
        }
    }
}

/// The `system` cgroup that Slurm keeps beside the job with this `cgroup`, or else the root.
pub fn refuge(cgroup: &Path) -> PathBuf {
    let above = cgroup.ancestors().take_while(|folder| folder.starts_with(procfs::CGROUPS));
    let system = above.map(|folder| folder.join("system")).find(|system| system.is_dir());
    system.unwrap_or_else(|| procfs::CGROUPS.into())
}
