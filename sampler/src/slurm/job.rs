//! A job on this node: what its Prolog was told, and which processes are its.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, fs, io};

use gpu_sampler_os::daemon::Daemon;
use gpu_sampler_os::procfs;
use gpu_sampler_os::settings_file::Variables;
use gpu_sampler_protocol::{limits, text};
use serde::{Deserialize, Serialize};

use super::commands::{self, Installation};
use super::gpu_list::{self, Device, GpuList};
use gpu_sampler_records::hostlist;

/// All of it comes from slurmd, and none from the job's owner.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Job {
    pub id: u32,
    /// From 26.05 on, its cgroup has this name.
    sluid: Option<String>,
    pub uid: Option<u32>,
    pub user: Option<String>,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub node: String,
    pub node_list: Option<String>,
    /// In seconds of Unix time. It is the same on all nodes, and new after a requeue.
    pub started: u64,
    pub restarts: u32,
    /// Its GPUs as the Prolog names them: their places in slurmd's list, and what each is.
    pub places: Vec<usize>,
    pub devices: Vec<Device>,
    /// slurmd's list as the Prolog ran, or why it could not be read. `None` without a slurmd.
    pub gpu_list: Option<Result<GpuList, String>>,
    /// When the Prolog ran, since this boot.
    pub began: Duration,
    pub boot: String,
    pub slurm: Installation,
    /// Our settings.
    pub variables: Variables,
}

pub fn id_in_environment() -> Option<u32> {
    variable("SLURM_JOB_ID")?.parse().ok()
}

fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    Some(text::printable(
        value.as_bytes(),
        if name.ends_with("LIST") { 1 << 16 } else { limits::TEXT_BYTES },
    ))
}

impl Job {
    /// `None` for a job without GPUs on this node.
    pub fn of_prolog(slurmd: Option<u32>, variables: Variables) -> Option<Self> {
        let number = |name| variable(name)?.parse::<u64>().ok();
        let names = variable("CUDA_VISIBLE_DEVICES").unwrap_or_default();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let places: Vec<usize> = variable("SLURM_JOB_GPUS")?
            .split(',')
            .map(|place| place.parse().ok())
            .collect::<Option<_>>()?;
        let began = procfs::since_boot();
        let gpu_list = slurmd.map(GpuList::of);
        let list = gpu_list.as_ref().and_then(|list| list.as_ref().ok());
        Some(Self {
            id: id_in_environment()?,
            devices: gpu_list::devices(&places, list, &names),
            places,
            gpu_list,
            sluid: variable("SLURM_JOB_SLUID"),
            uid: number("SLURM_JOB_UID").map(|uid| uid as u32),
            user: variable("SLURM_JOB_USER"),
            account: variable("SLURM_JOB_ACCOUNT"),
            partition: variable("SLURM_JOB_PARTITION"),
            node: text::printable(commands::node_name().as_bytes(), 64).replace('/', "_"),
            node_list: variable("SLURM_JOB_NODELIST"),
            started: number("SLURM_JOB_START_TIME").unwrap_or(now.as_secs()),
            restarts: number("SLURM_JOB_RESTART_COUNT").unwrap_or(0) as u32,
            began,
            boot: procfs::boot_id(),
            slurm: Installation::of(slurmd),
            variables,
        })
    }

    pub fn list(&self) -> Option<&GpuList> {
        self.gpu_list.as_ref()?.as_ref().ok()
    }

    /// The Prolog is told only of the GPUs of one type, and a list that is unknown may have several.
    pub fn may_hold_more(&self) -> bool {
        self.gpu_list.is_some() && self.list().is_none_or(|list| list.has_several_types)
    }

    /// Whether `tag`, from [`tag_of`], names this job.
    pub fn has_tag(&self, tag: &str) -> bool {
        tag.parse() == Ok(self.id) || self.sluid.as_deref() == Some(tag)
    }

    /// Asks the controller, about this job alone. For a list of jobs, `squeue` fetches them all.
    pub fn is_on_this_node(&self) -> io::Result<bool> {
        let id = format!("--jobs={}", self.id);
        match self.slurm.run("squeue", &["--local", "--noheader", &id, "--format=%A %N"]) {
            Ok(rows) => Ok(rows.lines().any(|row| names_job_and_node(row, self.id, &self.node))),
            // The controller forgets a job some minutes after its end.
            Err(error) if error.to_string().contains("Invalid job id") => Ok(false),
            Err(error) => Err(error),
        }
    }
}

/// The id of an array also brings the rows of its other tasks.
fn names_job_and_node(row: &str, id: u32, node: &str) -> bool {
    row.trim().split_once(' ').is_some_and(|(job, nodes)| {
        let nodes = hostlist::expand(nodes).unwrap_or_default();
        job.parse() == Ok(id) && nodes.iter().any(|name| name == node)
    })
}

/// The id or SLUID of the job of a process, which comes first in `lineage`. Its cgroup also covers
/// orphans, containers and adopted logins, and its slurmstepd covers a site without cgroups.
pub fn tag_of(lineage: &[(u32, u64)]) -> io::Result<Option<String>> {
    if let Some(id) = lineage.iter().rev().find_map(|(pid, _)| shepherded_by(*pid)) {
        return Ok(Some(id));
    }
    let (pid, _) = lineage.first().ok_or(io::ErrorKind::NotFound)?;
    let cgroups = fs::read(format!("/proc/{pid}/cgroup"))?;
    Ok(String::from_utf8_lossy(&cgroups).lines().find_map(tag_in_cgroup))
}

/// The jobs that have a step on this node.
pub fn with_steps() -> BTreeSet<String> {
    procfs::pids().filter_map(shepherded_by).collect()
}

/// The slurmstepd of the extern step of the job that `slurmstepd` has a step of.
pub fn extern_step_beside(slurmstepd: u32) -> Option<u32> {
    let wanted = (shepherded_by(slurmstepd)?, "extern".to_owned());
    let is_beside = |pid: &u32| procfs::namespace(pid, "pid") == procfs::namespace("self", "pid");
    procfs::pids().filter(|pid| step_of(*pid).as_ref() == Some(&wanted)).find(is_beside)
}

fn shepherded_by(pid: u32) -> Option<String> {
    step_of(pid).map(|(job, _)| job)
}

/// The ids of the job and of the step, if `pid` is a slurmstepd.
fn step_of(pid: u32) -> Option<(String, String)> {
    commands::daemon(pid).filter(|daemon| *daemon == Daemon::Slurmstepd)?;
    super::ids(&fs::read(format!("/proc/{pid}/cmdline")).ok()?)
}

/// A user can name the cgroups below their own service as they like, so those never count.
fn tag_in_cgroup(line: &str) -> Option<String> {
    let names: Vec<&str> = line.split('/').take_while(|name| !name.starts_with("user@")).collect();
    let job = names.windows(3).find_map(|three| match three {
        [_, scope, job] if scope.ends_with("slurmstepd.scope") => Some(job),
        [slurm, user, job] if slurm.starts_with("slurm") && user.starts_with("uid_") => Some(job),
        _ => None,
    })?;
    Some(job.trim_start_matches("job_").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_waits_again_or_runs_elsewhere_is_not_here() {
        let rows = ["7 n[1-3]", "7 ", "7 n[1,3]", "70 n2"];
        assert_eq!(rows.map(|row| names_job_and_node(row, 7, "n2")), [true, false, false, false]);
    }

    #[test]
    fn only_slurms_own_cgroups_name_a_job() {
        let lines = [
            "0::/system.slice/slurmstepd.scope/job_7/step_0/user/task_0/slurmstepd.scope/job_8",
            "0::/system.slice/n1_slurmstepd.scope/sDQ3XF1AB2C400/step_extern/user/task_special",
            "5:freezer:/slurm_n1/uid_1000/job_9/step_batch",
            "0::/user.slice/user-1000.slice/user@1000.service/slurmstepd.scope/job_7",
            "0::/job_7",
        ];
        let tags = lines.map(|line| tag_in_cgroup(line).unwrap_or_default());
        assert_eq!(tags, ["7", "sDQ3XF1AB2C400", "9", "", ""]);
    }
}
