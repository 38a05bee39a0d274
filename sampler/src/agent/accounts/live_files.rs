//! Renews the node's [live files](gpu_sampler_records::live).

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gpu_sampler_accounting::json::SCHEMA;
use gpu_sampler_records::State;
use gpu_sampler_records::live::{self, Live};

use crate::agent::caller::Caller;
use crate::outbox::Contents;
use crate::running::{JobState, Key, Moment};

/// After a job has begun or ended, the pause doubles from this, so that a short job is seen too.
const FIRST_PAUSE: Duration = Duration::from_secs(4);

/// A file's report folder, and its only reader.
type Place = (Option<PathBuf>, Option<u32>);

#[derive(Default)]
pub struct LiveFiles {
    jobs: Vec<Key>,
    due: Duration,
    pause: Duration,
    /// Each that has been written, with its node and the settings of one of its jobs.
    written: BTreeMap<Place, (String, Arc<Caller>)>,
}

impl LiveFiles {
    pub fn renew(&mut self, running: &[(Key, &JobState, &Arc<Caller>)], now: Moment) {
        let jobs: Vec<Key> = running.iter().map(|(key, ..)| *key).collect();
        if jobs != self.jobs {
            // The agent exits soon after its last job.
            let wait = if jobs.is_empty() { Duration::ZERO } else { FIRST_PAUSE };
            let at = now.since_boot + wait;
            self.due = if self.jobs.is_empty() { at } else { self.due.min(at) };
            (self.jobs, self.pause) = (jobs, FIRST_PAUSE);
        }
        if now.since_boot < self.due {
            return;
        }
        self.pause = live::PERIOD.min(2 * self.pause);
        self.due = now.since_boot + self.pause;
        let place_of = |state: &JobState, caller: &Caller| {
            (caller.site.report_dir.clone(), caller.only_reader(state.job.uid))
        };
        for (_, state, caller) in running {
            self.written
                .insert(place_of(state, caller), (state.job.node.clone(), Arc::clone(caller)));
        }
        self.written.retain(|place, (node, caller)| {
            let own = running.iter().filter(|(_, state, it)| place_of(state, it) == *place);
            let mut jobs: Vec<_> =
                own.map(|(_, state, _)| state.record(State::Running, now)).collect();
            for gpu in jobs.iter_mut().flat_map(|job| &mut job.gpus) {
                (gpu.timeline, gpu.days) = (Vec::new(), None);
            }
            let has_jobs = !jobs.is_empty();
            let live = Live { schema: SCHEMA, node: node.clone(), time: now.time, jobs };
            // Readers see that a file is old.
            let _ = caller.post(place.1, Contents::Live(live));
            has_jobs
        });
    }
}
