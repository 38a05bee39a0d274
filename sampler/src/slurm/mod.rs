//! What the program knows of Slurm: its jobs and steps, their GPUs and cgroups, and its commands.

pub mod allocation;
pub mod cgroups;
pub mod commands;
pub mod daemons;
pub mod drain;
pub mod gpu_list;
mod gres_message;
pub mod host_meter;
pub mod job;
pub mod namespaces;
pub mod privacy;
mod slurmd_memory;
pub mod standing;

use std::fs;
use std::path::PathBuf;

use gpu_sampler_accounting::Linux;
use gpu_sampler_os::daemon::Daemon;
use gpu_sampler_protocol::{limits, text};
use serde::{Deserialize, Serialize};

/// This machine, on which a slurmstepd is never an orphan of another's step.
pub const NODE: Linux = Linux { is_shepherd: |pid| Daemon::of(pid).is_some() };

/// The step that one slurmstepd shepherds.
#[derive(Clone, Serialize, Deserialize)]
pub struct Step {
    /// The job's id and the step's.
    pub ids: Option<(String, String)>,
    /// Its folder under cgroup v2.
    pub cgroup: Option<PathBuf>,
}

impl Step {
    pub fn of(slurmstepd: u32) -> Self {
        let title = fs::read(format!("/proc/{slurmstepd}/cmdline")).unwrap_or_default();
        Self { ids: ids(&title), cgroup: cgroups::of_step(slurmstepd) }
    }

    /// Whether this detached process may be the step's. Its environment is its user's to choose, so it
    /// can clear a step, and never makes the process that of one.
    pub fn may_have_started(&self, pid: u32) -> bool {
        let Some((job, step)) = &self.ids else { return true };
        let variables = commands::environment(pid);
        // From 26.05 on, a title may have the job's SLUID.
        let names = ["SLURM_JOB_ID", "SLURM_JOB_SLUID"].map(|name| variables.get(name));
        let is_of_job = names[0].is_none() || names.iter().flatten().any(|it| *it == job.as_str());
        is_of_job && variables.get("SLURM_STEP_ID").is_none_or(|it| it == step.as_str())
    }
}

/// From a title such as `slurmstepd: [17.batch]`. They become part of a file's name.
fn ids(title: &[u8]) -> Option<(String, String)> {
    let title = text::printable(title.strip_prefix(b"slurmstepd: [")?, limits::NAME_BYTES);
    // The step that hosts a step manager has a remark after its id.
    let (job, step) = title.split([']', ' ']).next()?.split_once('.')?;
    (!job.contains('/') && !step.contains('/')).then(|| (job.into(), step.into()))
}
