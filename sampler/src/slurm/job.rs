//! A job on this node: what its Prolog was told, and which processes are its.

use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, fs, io};

use gpu_sampler_os::daemon::Daemon;
use gpu_sampler_os::procfs;
use gpu_sampler_os::settings_file::Variables;
use gpu_sampler_protocol::{limits, text};
use gpu_sampler_records::hostlist;
use serde::{Deserialize, Serialize};

use super::commands::{self, Installation};
use super::gpu_list::{self, Device, GpuList};

/// A job that seems to have started longer before its Prolog shows a wrong clock.
const LONGEST_LEAD: Duration = Duration::from_secs(24 * 60 * 60);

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
    pub cluster: Option<String>,
    pub node: String,
    pub node_list: Option<String>,
    /// In seconds of Unix time. It is the same on all nodes, and new after a requeue.
    pub started: u64,
    pub restarts: u32,
    /// On this node.
    pub cpus: Option<u32>,
    /// Its GPUs as the Prolog names them: their places in slurmd's list, and what each is.
    pub places: Vec<usize>,
    pub devices: Vec<Device>,
    /// Under MPS, how much of its GPU it has.
    pub mps_percent: Option<u8>,
    /// slurmd's list as the Prolog ran, or why it could not be read. `None` without a slurmd.
    pub gpu_list: Option<Result<GpuList, String>>,
    /// When the Prolog ran, since this boot.
    pub began: Duration,
    /// How long before that it started.
    #[serde(default)]
    pub lead: Duration,
    pub boot: String,
    pub slurm: Installation,
    /// Our settings.
    pub variables: Variables,
}

pub fn id_in_environment() -> Option<u32> {
    variable("SLURM_JOB_ID")?.parse().ok()
}

/// What an Epilog is told of its run of a job, in seconds of Unix time.
#[derive(Clone, Copy, Default)]
pub struct Ending {
    pub started: Option<u64>,
    pub ended: Option<u64>,
}

impl Ending {
    pub fn in_environment() -> Self {
        let second = |name| variable(name)?.parse().ok();
        Self { started: second("SLURM_JOB_START_TIME"), ended: second("SLURM_JOB_END_TIME") }
    }

    /// When `job` ended, since boot. `None` if this is a later run, whose Prolog we have missed.
    pub fn time_for(self, job: &Job, now: Duration) -> Option<Duration> {
        let ended = self.ended.filter(|second| *second >= job.started);
        let at = ended.map_or(now, |second| job.since_boot(second).min(now));
        (self.started <= Some(job.started)).then_some(at)
    }
}

fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    Some(text::printable(
        value.as_bytes(),
        if name.ends_with("LIST") || name.ends_with("PER_NODE") {
            1 << 16
        } else {
            limits::TEXT_BYTES
        },
    ))
}

/// `counts` has one for each node of the list, in a form such as `4(x2),2`.
fn cpus_on(node: &str, node_list: Option<&str>, counts: Option<String>) -> Option<u32> {
    let mut place =
        hostlist::expand(node_list.unwrap_or(node))?.iter().position(|it| it == node)?;
    for run in counts?.split(',') {
        let (count, times) = run.trim_end_matches(')').split_once("(x").unwrap_or((run, "1"));
        match place.checked_sub(times.parse().ok()?) {
            Some(rest) => place = rest,
            None => return count.parse().ok(),
        }
    }
    None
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
        let started = number("SLURM_JOB_START_TIME");
        let lead = started.and_then(|started| now.checked_sub(Duration::from_secs(started)));
        let percent =
            number("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE").filter(|it| (1..=100).contains(it));
        let gpu_list = slurmd.map(GpuList::of);
        let list = gpu_list.as_ref().and_then(|list| list.as_ref().ok());
        let node = text::printable(commands::node_name().as_bytes(), 64).replace('/', "_");
        let node_list = variable("SLURM_JOB_NODELIST");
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
            cpus: cpus_on(&node, node_list.as_deref(), variable("SLURM_JOB_CPUS_PER_NODE")),
            node,
            node_list,
            started: started.unwrap_or(now.as_secs()),
            lead: lead.filter(|lead| *lead < LONGEST_LEAD).unwrap_or_default(),
            mps_percent: percent.map(|percent| percent as u8),
            cluster: variable("SLURM_CLUSTER_NAME"),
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

    /// The time since it started, at `now` since boot.
    pub fn age(&self, now: Duration) -> Duration {
        (now + self.lead).saturating_sub(self.began)
    }

    /// A `second` on the controller's clock, as a time since boot. No later step of our clock moves it.
    pub fn since_boot(&self, second: u64) -> Duration {
        let age = Duration::from_secs(second.saturating_sub(self.started));
        self.began.saturating_add(age).saturating_sub(self.lead)
    }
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
pub fn step_of(pid: u32) -> Option<(String, String)> {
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
    fn each_node_finds_its_count_of_cpus() {
        let on = |node| cpus_on(node, Some("n[1-4]"), Some("4(x2),16".into()));
        assert_eq!(
            ["n1", "n2", "n3", "n4", "n5"].map(on),
            [Some(4), Some(4), Some(16), None, None]
        );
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
