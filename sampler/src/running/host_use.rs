//! A job's CPU time and host memory so far. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::slurm::host_meter::Reading;

/// The CPU time is unknown if more of the job's time than this, and this share, may be missing from it.
const MOST_UNSEEN_SECONDS: f64 = 5.0;
const MOST_UNSEEN_SHARE: f64 = 0.05;

#[derive(Default, Serialize, Deserialize)]
pub struct HostUse {
    pub memory_peak_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
    /// The last value of each counter that is still there, and the sum of those that have gone.
    counters: BTreeMap<String, f64>,
    ended_seconds: Option<f64>,
    /// A counter takes with it what it has gained since the last look.
    unseen_seconds: f64,
    last_step: Option<u32>,
    looked: Option<Duration>,
}

impl HostUse {
    pub fn add(&mut self, reading: Reading, now: Duration) {
        let since = now.saturating_sub(self.looked.replace(now).unwrap_or(now)).as_secs_f64();
        self.memory_peak_bytes = self.memory_peak_bytes.max(reading.memory_bytes);
        self.memory_limit_bytes = reading.memory_limit_bytes.or(self.memory_limit_bytes);
        let mut before = std::mem::take(&mut self.counters);
        let mut has_missed_steps = false;
        for step in reading.steps {
            has_missed_steps |= step > self.last_step.map_or(0, |last| last + 1);
            self.last_step = self.last_step.max(Some(step));
        }
        for (name, seconds) in reading.counters {
            let earlier = before.remove(&name);
            has_missed_steps &= !(reading.counts_every_step && earlier.is_some());
            // A process that is orphaned takes its time out of its step's sum.
            self.counters.insert(name, seconds.max(earlier.unwrap_or(0.0)));
            self.ended_seconds.get_or_insert(0.0);
        }
        self.ended_seconds = self.ended_seconds.map(|sum| sum + before.values().sum::<f64>());
        if has_missed_steps || !before.is_empty() {
            self.unseen_seconds += since;
        }
    }

    /// For a job that has run for `elapsed_seconds`, `until` that time.
    pub fn cpu_seconds(&self, elapsed_seconds: f64, until: Duration) -> Option<f64> {
        let unseen = self.unseen_seconds + until.saturating_sub(self.looked?).as_secs_f64();
        let is_whole = unseen <= MOST_UNSEEN_SECONDS + MOST_UNSEEN_SHARE * elapsed_seconds;
        is_whole.then_some(self.ended_seconds? + self.counters.values().sum::<f64>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A minute with one look a second, each of which shows one counter and one step.
    fn cpu_seconds(counts_every_step: bool, look: fn(u32) -> (u32, f64, u32)) -> Option<f64> {
        let mut host = HostUse::default();
        for second in 0..=60 {
            let (name, seconds, step) = look(second);
            let (counters, steps) = (vec![(name.to_string(), seconds)], [step].into());
            let reading = Reading { counters, counts_every_step, steps, ..Reading::default() };
            host.add(reading, Duration::from_secs(second.into()));
        }
        host.cpu_seconds(60.0, Duration::from_secs(60))
    }

    #[test]
    fn counters_that_come_and_go_add_up_unless_too_much_falls_between_the_looks() {
        let long_steps = |second| (second / 25, f64::from(second % 25), second / 25);
        assert_eq!(cpu_seconds(false, long_steps), Some(58.0));
        assert_eq!(cpu_seconds(false, |second| (second / 2, 1.0, second / 2)), None);
        let brief_steps = |second| (0, f64::from(second), 5 * second);
        assert_eq!([true, false].map(|it| cpu_seconds(it, brief_steps)), [Some(60.0), None]);
    }
}
