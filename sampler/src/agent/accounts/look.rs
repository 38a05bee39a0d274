//! Finds out whether jobs are still running. While a job has a step on the node it is, and only about
//! one without is the controller asked.

use super::life::Verdict;
use crate::running::Key;
use crate::slurm::job::{self, Job};

pub struct Subject {
    pub key: Key,
    pub job: Job,
    pub may_ask: bool,
}

/// It may wait for the controller, so it needs a thread of its own.
pub fn look(subjects: &[Subject], tell: impl Fn(Key, Verdict)) {
    let with_steps = job::with_steps();
    for Subject { key, job, may_ask } in subjects {
        let verdict = if with_steps.iter().any(|tag| job.has_tag(tag)) {
            Verdict::HasStep
        } else if *may_ask {
            match job.is_on_this_node() {
                Ok(true) => Verdict::Running,
                Ok(false) => Verdict::Over,
                Err(_) => Verdict::NoAnswer,
            }
        } else {
            Verdict::NotAsked
        };
        tell(*key, verdict);
    }
}
