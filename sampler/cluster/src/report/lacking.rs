//! The GPU time that Slurm knows of and the records lack, such as a dead node's.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::{Query, Report};
use crate::slurm::SlurmJob;
use gpu_sampler_accounting::json::rounded;

/// Slurm's list for a longer period would take minutes, and much memory.
pub const LONGEST_PERIOD: SignedDuration = SignedDuration::from_hours(35 * 24);
/// A record agrees with Slurm within the first, and one of a running job may be as old as the second.
const ROUNDING_SECONDS: f64 = 5.0;
const AGE_SECONDS: f64 = 150.0;
const MOST_NAMED: usize = 100;

#[derive(Debug, Default, Serialize)]
pub struct Lacking {
    /// Slurm counts a slice as a whole GPU, and shards and MPS as none.
    pub gpu_seconds: f64,
    pub jobs: usize,
    /// Those that lack the most.
    pub job_ids: Vec<String>,
}

/// What the records have of one run, inside the period.
#[derive(Debug, Default, Clone, Copy)]
pub struct Recorded {
    pub gpu_seconds: f64,
    /// Slurm counts a slice as a whole GPU, so its GPU time cannot be compared.
    pub has_slice: bool,
    /// The second of Unix time at which they end.
    pub until: i64,
}

impl Recorded {
    pub fn add(&mut self, more: Self) {
        self.gpu_seconds += more.gpu_seconds;
        self.has_slice |= more.has_slice;
        self.until = self.until.max(more.until);
    }
}

pub fn compare(report: &Report, query: &Query, of_slurm: &[SlurmJob], now: Timestamp) -> Lacking {
    let mut found = Vec::new();
    for job in of_slurm.iter().filter(|job| job.had_gpus()) {
        let names =
            [&job.user, &job.account, &job.partition].map(|it| it.as_deref().map(str::as_bytes));
        let Some(start) = job.started.filter(|_| query.filter.takes(names)) else { continue };
        let end = job.ended.unwrap_or(now.as_second());
        let until = end.min(query.period.end.as_second());
        // Nobody knows on which side of an edge it was suspended, so all of that is taken to be inside.
        let suspended = ((end - start) as f64 - job.used_seconds).max(0.0);
        let seconds = (until - start.max(query.period.start.as_second())) as f64 - suspended;
        let gpus = f64::from(job.gpus);
        let slack = if job.ended.is_some() { ROUNDING_SECONDS } else { AGE_SECONDS };
        let (lack, is_lacking) = match report.of_runs.get(&(job.id, start)) {
            None => (gpus * seconds, seconds > if job.ended.is_some() { 0.0 } else { slack }),
            Some(ours) if ours.has_slice || job.gpus == 0 => {
                let unrecorded = (until - ours.until) as f64 - suspended;
                (gpus * unrecorded, unrecorded > slack)
            }
            Some(ours) => {
                let lack = gpus * seconds - ours.gpu_seconds;
                (lack, lack > gpus * slack)
            }
        };
        if is_lacking {
            found.push((lack, job.facts.label.map_or(job.id.to_string(), |it| it.to_string())));
        }
    }
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    Lacking {
        gpu_seconds: rounded(found.iter().fold(0.0, |sum, it| sum + it.0)),
        jobs: found.len(),
        job_ids: found.into_iter().take(MOST_NAMED).map(|it| it.1).collect(),
    }
}
