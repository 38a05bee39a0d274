//! A job step's figures, as they are handed to another process.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Totals, notes};
use crate::procfs;

/// A scheduler's job step, at its last attempt to sample.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// The job's id and the step's.
    pub ids: Option<(String, String)>,
    /// The memory that it holds.
    pub memory_bytes: Option<u64>,
    /// Its SM use.
    pub sm_percent: Option<u32>,
    /// What it has used so far.
    pub totals: Totals,
    /// When that was, since boot.
    pub(super) taken: Duration,
    /// How long until the next sample is overdue. Zero if the attempt failed.
    pub(super) stands: Duration,
    pub(super) has_ended: bool,
}

impl Step {
    /// Counts the time since the last attempt, which a hung or disabled client cannot report.
    pub fn update(&mut self) {
        if !self.has_ended {
            self.age_by(procfs::since_boot().saturating_sub(self.taken));
        }
    }

    /// It ended at its last attempt, and no later time counts.
    pub fn end(&mut self) {
        self.has_ended = true;
    }

    fn age_by(&mut self, age: Duration) {
        let Totals { elapsed_seconds, usage, gpus, problems, .. } = &mut self.totals;
        *elapsed_seconds += age.as_secs_f64();
        self.taken += age;
        let overdue = age.saturating_sub(self.stands);
        self.stands = self.stands.saturating_sub(age);
        if overdue.is_zero() {
            return;
        }
        (self.memory_bytes, self.sm_percent) = (None, None);
        for usage in gpus.iter_mut().map(|gpu| &mut gpu.usage).chain([usage]) {
            usage.coverage *= 1.0 - overdue.as_secs_f64() / *elapsed_seconds;
        }
        if problems.is_empty() {
            problems.push(notes::unsampled());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_is_a_gap_once_the_next_sample_is_overdue() {
        let mut step =
            Step { memory_bytes: Some(7), stands: Duration::from_secs(2), ..Step::default() };
        (step.totals.elapsed_seconds, step.totals.usage.coverage) = (8.0, 1.0);
        let seen = |step: &Step| {
            let totals = &step.totals;
            (
                totals.elapsed_seconds,
                totals.usage.coverage,
                step.memory_bytes,
                totals.problems.len(),
            )
        };
        step.age_by(Duration::from_secs(1));
        assert_eq!(seen(&step), (9.0, 1.0, Some(7), 0));
        step.age_by(Duration::from_secs(11));
        assert_eq!(seen(&step), (20.0, 0.5, None, 1));
    }
}
