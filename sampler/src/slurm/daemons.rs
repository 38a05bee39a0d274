//! Slurm's daemons on this node, followed from look to look.

use std::collections::BTreeMap;

use gpu_sampler_os::procfs;

use super::commands;
use super::job::{self, Job};
use crate::process_id::{self, ProcessId};

#[derive(Default)]
pub struct Daemons {
    /// A slurmstepd comes with the ids of its job and step.
    found: Vec<(ProcessId, Option<(String, String)>)>,
    /// The pids of other processes, and whether each was there at the look before too. Only such a one is
    /// not looked at again, since a new slurmstepd has the name of a thread of slurmd's for a moment.
    others: BTreeMap<u32, bool>,
}

impl Daemons {
    pub fn refresh(&mut self) {
        let is_daemon =
            |pid: &u32| self.others.get(pid) != Some(&true) && commands::daemon(*pid).is_some();
        let (daemons, others): (Vec<u32>, Vec<u32>) = procfs::pids().partition(is_daemon);
        let others = others.into_iter().map(|pid| (pid, self.others.contains_key(&pid))).collect();
        let with_step = |pid| Some((ProcessId::of(pid)?, job::step_of(pid)));
        *self = Self { found: daemons.into_iter().filter_map(with_step).collect(), others };
    }

    /// The slurmstepd and the id of each of its steps, the oldest first.
    pub fn steps_of(&self, job: &Job) -> Vec<(ProcessId, &str)> {
        let all = self.found.iter().filter_map(|(daemon, ids)| Some((*daemon, ids.as_ref()?)));
        let own = all.filter(|(_, (id, _))| job.has_tag(id));
        let mut steps: Vec<_> = own.map(|(daemon, (_, step))| (daemon, step.as_str())).collect();
        // A child of a slurmstepd has its title until it runs the task.
        steps.sort_by_key(|(daemon, step)| (*step, daemon.started, daemon.pid));
        steps.dedup_by_key(|(_, step)| *step);
        steps.sort_by_key(|(daemon, _)| daemon.started);
        steps
    }

    /// slurmd runs the scripts of a Prolog, or under `PrologFlags=RunInJob` the extern step does.
    pub fn run_prolog_of(&self, job: &Job) -> bool {
        let is_script = |pid: u32| {
            let variables = commands::environment(pid);
            let has = |name: &str, value: &str| variables.get(name).is_some_and(|it| it == value);
            has("SLURM_SCRIPT_CONTEXT", "prolog_slurmd") && has("SLURM_JOB_ID", &job.id.to_string())
        };
        let runners =
            self.found.iter().filter(|(_, ids)| ids.as_ref().is_none_or(|it| it.1 == "extern"));
        let mut children = runners.flat_map(|(daemon, _)| process_id::children(daemon.pid));
        children.any(|pid| {
            procfs::ProcessStatus::of(pid).is_some_and(|it| it.is_trusted()) && is_script(pid)
        })
    }
}
