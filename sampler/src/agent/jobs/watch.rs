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
/// An allocation can go without a step for hours, and each question loads the controller.
const ASK_PAUSE: Duration = Duration::from_secs(300);

/// When Slurm was asked about each job that has had no step since.
type Asked = BTreeMap<Key, Instant>;

#[derive(Default)]
pub struct Watch {
    looked: Option<Instant>,
    look: Option<JoinHandle<Asked>>,
}

impl Watch {
    /// Now and then, has a thread send a verdict on each of these jobs that it can judge.
    pub(super) fn tick<'a>(
        &mut self,
        jobs: impl Iterator<Item = (Key, &'a Job)>,
        work: &Sender<Work>,
    ) {
        let is_looking = self.look.as_ref().is_some_and(|look| !look.is_finished());
        if is_looking || self.looked.get_or_insert_with(Instant::now).elapsed() < LOOK_PAUSE {
            return;
        }
        let (jobs, work): (Vec<_>, _) =
            (jobs.map(|(key, job)| (key, job.clone())).collect(), work.clone());
        let earlier = self.look.take().and_then(|look| look.join().ok()).unwrap_or_default();
        self.looked = Some(Instant::now());
        if !jobs.is_empty() {
            self.look = thread::Builder::new().spawn(move || look(&jobs, &earlier, &work)).ok();
        }
    }
}

fn look(jobs: &[(Key, Job)], earlier: &Asked, work: &Sender<Work>) -> Asked {
    let (with_steps, mut asked) = (job::with_steps(), Asked::new());
    for (key, job) in jobs {
        let is_running = match earlier.get(key) {
            _ if with_steps.iter().any(|tag| job.has_tag(tag)) => Some(true),
            Some(when) if when.elapsed() < ASK_PAUSE => {
                asked.insert(*key, *when);
                None
            }
            _ => {
                asked.insert(*key, Instant::now());
                job.is_in_queue().ok()
            }
        };
        if let Some(is_running) = is_running {
            let _ = work.send(Work::Verdict(*key, is_running));
        }
    }
    asked
}
