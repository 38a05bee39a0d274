//! Finds the jobs whose Epilog never came. While a job has a step on the node it is running, and
//! only about one without is Slurm asked.

use std::collections::BTreeMap;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;

use super::Work;
use super::files::Key;
use crate::slurm::job::{self, Job};

const LOOK_PAUSE: Duration = Duration::from_secs(20);
const URGENT_PAUSE: Duration = Duration::from_secs(1);
/// An allocation can go without a step for hours, and each question loads the controller.
const ASK_PAUSE: Duration = Duration::from_secs(300);

/// When Slurm was asked about each job that has had no step since.
type Asked = BTreeMap<Key, Instant>;

#[derive(Default)]
pub struct Watch {
    looked: Option<Instant>,
    look: Option<JoinHandle<Asked>>,
    urgent: Vec<Key>,
}

impl Watch {
    /// A new job has a GPU of these, so they are either sharing it or over.
    pub fn hurry(&mut self, keys: impl Iterator<Item = Key>) {
        self.urgent.extend(keys);
    }

    /// Now and then, has a thread send a verdict on each of these jobs that it can judge.
    pub(super) fn tick<'a>(
        &mut self,
        jobs: impl Iterator<Item = (Key, &'a Job)>,
        work: &Sender<Work>,
    ) {
        let is_looking = self.look.as_ref().is_some_and(|look| !look.is_finished());
        let since = self.looked.get_or_insert_with(Instant::now).elapsed();
        let is_routine = since >= LOOK_PAUSE;
        if is_looking || !(is_routine || (since >= URGENT_PAUSE && !self.urgent.is_empty())) {
            return;
        }
        let urgent = std::mem::take(&mut self.urgent);
        let jobs = jobs.filter(|(key, _)| is_routine || urgent.contains(key));
        let (jobs, work): (Vec<_>, _) =
            (jobs.map(|(key, job)| (key, job.clone())).collect(), work.clone());
        let mut earlier = self.look.take().and_then(|look| look.join().ok()).unwrap_or_default();
        earlier.retain(|key, when| when.elapsed() < ASK_PAUSE && !urgent.contains(key));
        self.looked = Some(Instant::now());
        if !jobs.is_empty() {
            self.look = thread::Builder::new().spawn(move || look(&jobs, earlier, &work)).ok();
        }
    }
}

fn look(jobs: &[(Key, Job)], mut asked: Asked, work: &Sender<Work>) -> Asked {
    let with_steps = job::with_steps();
    for (key, job) in jobs {
        if with_steps.iter().any(|tag| job.has_tag(tag)) {
            asked.remove(key);
            let _ = work.send(Work::Verdict(*key, Some(true)));
        } else if !asked.contains_key(key) {
            let is_running = job.is_in_queue().ok();
            // After a failure it is asked again at the next look, since its time is a gap until then.
            asked.extend(is_running.map(|_| (*key, Instant::now())));
            let _ = work.send(Work::Verdict(*key, is_running));
        }
    }
    asked
}
