//! Under cgroup v2 a sampler lives in its step's cgroup, and Slurm ends a step only when that is
//! empty. So a sampler that will not die is moved out.

use std::fs;
use std::path::{Path, PathBuf};

use gpu_sampler_client::{Client, State};

use crate::host;

pub const HIERARCHY: &str = "/sys/fs/cgroup";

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

fn evict(client: &Client) {
    let Some(session) =
        client.last_session().filter(|_| host::get().is_some_and(|host| host.is_slurmstepd))
    else {
        return;
    };
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if session_of(&process.path()) == Some(session)
            && let Some(refuge) = refuge(&process.path())
        {
            let _ = fs::write(refuge.join("cgroup.procs"), process.file_name().as_encoded_bytes());
        }
    }
}

/// The session of a process that root owns. A job's could take the number after a sampler has gone.
fn session_of(process: &Path) -> Option<u32> {
    let status = fs::read(process.join("status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field =
        |name| status.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next();
    field("NSsid:").filter(|_| field("Uid:") == Some("0"))?.parse().ok()
}

/// The `system` cgroup that Slurm keeps beside its jobs, or else the root.
pub fn refuge(process: &Path) -> Option<PathBuf> {
    let cgroups = fs::read_to_string(process.join("cgroup")).ok()?;
    let current = Path::new(HIERARCHY).join(cgroups.strip_prefix("0::/")?.trim_end());
    let mut above = current.ancestors().take_while(|folder| folder.starts_with(HIERARCHY));
    let scope = above.find(|folder| folder.join("system").is_dir());
    Some(scope.map_or_else(|| HIERARCHY.into(), |scope| scope.join("system")))
}
