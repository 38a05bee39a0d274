//! The node's jobs, each with its state and its [`Life`]. Pure: notices, samples, Slurm's answers and the
//! time go in, and tasks come out.

use std::collections::BTreeMap;
use std::time::Duration;

use gpu_sampler_accounting::{Census, Evidence, Problem, ProblemKind, split_energy};
use gpu_sampler_client::Sample;

use super::life::{Ending, Fact, Life, Task};
use super::owners::Owners;
use crate::running::{JobState, Key, Moment};

/// Samples are a second apart, and one may take another.
const PACE: Duration = Duration::from_secs(2);

pub struct OpenJob {
    pub state: JobState,
    life: Life,
}

#[derive(Default)]
pub struct OpenJobs(pub BTreeMap<Key, OpenJob>);

impl OpenJobs {
    pub fn open(&mut self, key: Key, state: JobState, now: Duration) {
        let job = &state.job;
        let may_share = job.list().is_some_and(|list| list.is_shared);
        for other in self.0.values_mut().filter(|_| !may_share) {
            if other.state.job.places.iter().any(|place| job.places.contains(place)) {
                other.life.learn(Fact::Rival, now);
            }
        }
        let life = Life::new(state.awaits_devices(), now);
        self.0.insert(key, OpenJob { state, life });
    }

    pub fn tell(&mut self, key: Key, fact: Fact, now: Moment) {
        let Some(OpenJob { state, life }) = self.0.get_mut(&key) else { return };
        if let (Fact::Epilog(at), false) = (fact, life.is_closing()) {
            state.end(now.back_to(at));
        }
        life.learn(fact, now.since_boot);
    }

    /// Books an attempt that gave no sample.
    pub fn miss(&mut self, why: &Problem, now: Duration) {
        self.0.values_mut().for_each(|open| open.state.ledger.miss(now, why.clone()));
    }

    pub fn charge(&mut self, sample: &Sample, census: &Census, owners: &Owners, now: Duration) {
        let mut charged = Vec::new();
        for OpenJob { state, life } in self.0.values_mut().filter(|it| !it.life.is_closing()) {
            let claim = &owners.claim(&state.job);
            if !claim.own.is_empty() {
                life.learn(Fact::Working, now);
            }
            if life.is_doubted() {
                let why =
                    "the job had no step, and squeue could not say whether it was still running";
                state.ledger.miss(now, Problem::new(ProblemKind::Gap, why));
            } else if !state.ledger.is_sealed() {
                state.tie_devices(sample);
                state.ledger.add(now, Evidence { sample, census, claim }, PACE);
                charged.push(&mut state.ledger);
            }
        }
        split_energy(&mut charged, now);
    }

    /// The job's next task that takes I/O. After [`Task::Forget`], remove the job.
    pub fn next_task(&mut self, key: Key, now: Moment) -> Option<Task> {
        let OpenJob { state, life } = self.0.get_mut(&key)?;
        if state.ledger.is_sealed() {
            life.learn(Fact::LastReading, now.since_boot);
        }
        loop {
            match life.next(now.since_boot)? {
                Task::Confirm => state.confirm(now),
                task @ Task::Close { ending, .. } => {
                    if ending == Ending::Unseen {
                        state.end_as_confirmed();
                    }
                    state.ledger.seal();
                    return Some(task);
                }
                task => return Some(task),
            }
        }
    }
}
