//! Finds the jobs whose Epilog never came. While a job has a step on the node it is running, and
//! only about one without is the controller asked, as often as its [`Schedule`] allows.

use std::collections::BTreeMap;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;

use super::Work;
use super::files::Key;
use super::schedule::Schedule;
use crate::slurm::job::{self, Job};

const LOOK_PAUSE: Duration = Duration::from_secs(20);
const URGENT_PAUSE: Duration = Duration::from_secs(1);

/// What a look has found out about one job.
#[derive(Clone, Copy)]
pub enum Verdict {
    HasStep,
    /// The controller has answered.
    Running,
    Over,
    /// The controller has not answered.
    Unknown,
}

#[derive(Default)]
pub struct Watch {
    schedules: BTreeMap<Key, Schedule>,
    looked: Option<Instant>,
    look: Option<JoinHandle<()>>,
    is_urgent: bool,
}

impl Watch {
    pub fn add(&mut self, key: Key) {
        self.schedules.insert(key, Schedule::new(Instant::now()));
    }

    pub fn remove(&mut self, key: Key) {
        self.schedules.remove(&key);
    }

    /// A new job has been given this one's GPU, which they cannot share.
    pub fn suspect(&mut self, key: Key) {
        if let Some(schedule) = self.schedules.get_mut(&key) {
            schedule.hurry();
            self.is_urgent = true;
        }
    }

    pub fn note(&mut self, key: Key, verdict: Verdict) {
        match (self.schedules.get_mut(&key), verdict) {
            (Some(schedule), Verdict::HasStep) => schedule.saw_processes(),
            (Some(schedule), _) => schedule.asked(Instant::now()),
            (None, _) => {}
        }
    }

    /// Now and then, has a thread send a verdict on each of these jobs that it can judge.
    pub(super) fn tick<'a>(
        &mut self,
        jobs: impl Iterator<Item = (Key, &'a Job)>,
        work: &Sender<Work>,
    ) {
        let now = Instant::now();
        let pause = if self.is_urgent { URGENT_PAUSE } else { LOOK_PAUSE };
        // The verdicts of the last look must be noted first, or its questions would be repeated.
        let is_busy =
            self.look.as_ref().is_some_and(|look| !look.is_finished()) || !work.is_empty();
        if is_busy || now - *self.looked.get_or_insert(now) < pause {
            return;
        }
        self.looked = Some(now);
        self.is_urgent = false;
        let subject = |(key, job): (Key, &Job)| {
            let may_ask = self.schedules.get(&key).is_some_and(|schedule| schedule.is_due(now));
            Subject { key, job: job.clone(), may_ask }
        };
        let subjects: Vec<_> = jobs.map(subject).collect();
        if !subjects.is_empty() {
            let work = work.clone();
            self.look = thread::Builder::new().spawn(move || look(&subjects, &work)).ok();
        }
    }
}

struct Subject {
    key: Key,
    job: Job,
    may_ask: bool,
}

fn look(subjects: &[Subject], work: &Sender<Work>) {
    let with_steps = job::with_steps();
    for Subject { key, job, may_ask } in subjects {
        let verdict = if with_steps.iter().any(|tag| job.has_tag(tag)) {
            Verdict::HasStep
        } else if *may_ask {
            match job.is_on_this_node() {
                Ok(true) => Verdict::Running,
                Ok(false) => Verdict::Over,
                Err(_) => Verdict::Unknown,
            }
        } else {
            continue;
        };
        let _ = work.send(Work::Verdict(*key, verdict));
    }
}
