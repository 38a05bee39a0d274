//! What this node's processes show of each job. It follows one step of each, and goes through all
//! processes only while a job has none.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use gpu_sampler_os::procfs;

use super::life::Presence;
use super::open_jobs::Sight;
use crate::process_id::ProcessId;
use crate::running::Key;
use crate::slurm::cgroups;
use crate::slurm::job::{self, Daemons, Job};

/// How soon a new step is seen, unless the job is being set up or the step is on a GPU.
const SEARCH_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Lookout {
    watched: BTreeMap<Key, Watched>,
    searched: Duration,
}

/// A job to look at, and whether a step of it is likely to have begun.
pub struct Subject<'a> {
    pub key: Key,
    pub job: &'a Job,
    pub expects_step: bool,
}

/// One step of a job. Slurm suspends all its steps at once.
struct Watched {
    slurmstepd: ProcessId,
    /// An extern step is there from the Prolog on, and runs nothing of the user's.
    is_extern: bool,
    /// One of its processes, and the file that tells whether that is frozen.
    task: Option<(ProcessId, Option<PathBuf>)>,
}

impl Lookout {
    pub fn look(&mut self, subjects: &[Subject], now: Duration) -> Vec<Sight> {
        let followed = self.watched.len();
        let is_open = |key: &Key| subjects.iter().any(|it| it.key == *key);
        self.watched.retain(|key, step| is_open(key) && !step.slurmstepd.has_ended());
        let lacks_step =
            |it: &&Subject| self.watched.get(&it.key).is_none_or(|step| step.is_extern);
        let is_due = self.watched.len() < followed || now >= self.searched + SEARCH_PAUSE;
        let is_to_search = subjects.iter().filter(lacks_step).any(|it| is_due || it.expects_step);
        let daemons = is_to_search.then(Daemons::find).unwrap_or_default();
        if is_to_search {
            self.searched = now;
        }
        subjects.iter().map(|subject| self.look_at(subject, &daemons)).collect()
    }

    fn look_at(
        &mut self,
        Subject { key, job, expects_step }: &Subject,
        daemons: &Daemons,
    ) -> Sight {
        if let Some((slurmstepd, is_extern)) = daemons.first_step_of(job)
            && self.watched.get(key).is_none_or(|step| step.is_extern && !is_extern)
        {
            self.watched.insert(*key, Watched { slurmstepd, is_extern, task: None });
        }
        let step = self.watched.get_mut(key);
        Sight {
            has_prolog: *expects_step && daemons.run_prolog_of(job),
            step_began: step.as_ref().filter(|it| !it.is_extern).map(|it| it.slurmstepd.began()),
            presence: step.map_or(Presence::Absent, Watched::presence),
        }
    }
}

impl Watched {
    fn presence(&mut self) -> Presence {
        if self.task.as_ref().is_none_or(|(task, _)| task.has_ended()) {
            let task = job::children(self.slurmstepd.pid).into_iter().find_map(ProcessId::of);
            self.task = task.map(|task| (task, cgroups::freezer_of(task.pid)));
        }
        let Some((task, freezer)) = &self.task else {
            // Nothing would show a suspension of an extern step without a process.
            return if self.is_extern { Presence::Absent } else { Presence::Running };
        };
        let state =
            freezer.as_ref().and_then(|file| fs::read_to_string(file).ok()).unwrap_or_default();
        let is_frozen = state.lines().any(|line| ["frozen 1", "FROZEN"].contains(&line));
        let is_stopped = matches!(procfs::stat(task.pid), Ok(Some(stat)) if stat.is_stopped);
        if is_frozen || is_stopped { Presence::Stopped } else { Presence::Running }
    }
}
