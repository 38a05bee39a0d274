//! Which jobs `ON_END` is due for. Pure.

use gpu_sampler_records::State;
use serde::{Deserialize, Serialize};

use crate::job::Job;
use crate::slurm::SlurmJob;

/// After a job's end, its last records are waited for this long.
const PATIENCE_SECONDS: i64 = 15 * 60;
/// For so long a job may wait to run again, and a late record of one is known to be no new end.
pub const MEMORY_SECONDS: i64 = 30 * 86_400;

/// A job of which a record has ended or fallen silent. Times are seconds of Unix time.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct End {
    pub noticed: i64,
    pub tries: u32,
    /// When the action succeeded, or was given up.
    pub done_at: Option<i64>,
    /// Whether more records of the job may come.
    pub may_get_more: bool,
}

/// `of_slurm` is `None` if Slurm does not know it.
pub fn is_due(job: &Job, of_slurm: Option<&SlurmJob>, end: &End, now: i64) -> bool {
    if of_slurm.is_some_and(|it| !it.is_over())
        || (of_slurm.is_none() && job.record().state == State::Running)
    {
        return false;
    }
    is_complete(job, of_slurm)
        || now - of_slurm.and_then(|it| it.ended).unwrap_or(end.noticed) >= PATIENCE_SECONDS
}

pub fn is_complete(job: &Job, of_slurm: Option<&SlurmJob>) -> bool {
    let has_last_run = |it: &SlurmJob| {
        it.started.is_none() || job.parts[0].nodes.iter().any(|record| it.has(record))
    };
    job.is_final() && of_slurm.is_none_or(has_last_run)
}
