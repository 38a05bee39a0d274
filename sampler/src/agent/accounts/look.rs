//! What this node's processes show of each job.

use std::fs;
use std::path::PathBuf;

use gpu_sampler_os::procfs;

use super::life::Presence;
use super::open_jobs::Sight;
use crate::process_id::{self, ProcessId};
use crate::running::JobState;
use crate::slurm::cgroups;
use crate::slurm::daemons::Daemons;
use crate::slurm::host_meter::HostMeter;

/// What is kept of one job from look to look.
#[derive(Default)]
pub struct Lookout {
    /// One process of its oldest step, and the file that tells whether that is frozen. Slurm suspends all
    /// of a job's steps at once.
    task: Option<(ProcessId, Option<PathBuf>)>,
    /// That step's slurmstepd.
    step: Option<ProcessId>,
    meter: HostMeter,
}

impl Lookout {
    pub fn look(&mut self, state: &JobState, daemons: &Daemons) -> Sight {
        let steps = daemons.steps_of(&state.job);
        // An extern step is there from the Prolog on, and runs nothing of the user's.
        let own = steps.iter().find(|(_, id)| *id != "extern").map(|(daemon, _)| *daemon);
        let any = own.or(steps.first().map(|(daemon, _)| *daemon));
        let is_setting_up = state.ledger.setting_up_since().is_some();
        Sight {
            presence: any.map_or(Presence::Absent, |step| self.presence(step, own.is_none())),
            has_prolog: is_setting_up && daemons.run_prolog_of(&state.job),
            step_began: own.map(ProcessId::began),
            host: self.meter.read(&steps, state.host.memory_peak_bytes),
        }
    }

    fn presence(&mut self, step: ProcessId, is_extern: bool) -> Presence {
        let is_new = self.step.replace(step) != Some(step);
        if is_new || self.task.as_ref().is_none_or(|(task, _)| task.has_ended()) {
            let task = process_id::children(step.pid).into_iter().find_map(ProcessId::of);
            self.task = task.map(|task| (task, cgroups::freezer_of(task.pid)));
        }
        let Some((task, freezer)) = &self.task else {
            // Nothing would show a suspension of an extern step without a process.
            return if is_extern { Presence::Absent } else { Presence::Running };
        };
        let state =
            freezer.as_ref().and_then(|file| fs::read_to_string(file).ok()).unwrap_or_default();
        let is_frozen = state.lines().any(|line| ["frozen 1", "FROZEN"].contains(&line));
        let is_stopped = matches!(procfs::stat(task.pid), Ok(Some(stat)) if stat.is_stopped);
        if is_frozen || is_stopped { Presence::Stopped } else { Presence::Running }
    }
}
