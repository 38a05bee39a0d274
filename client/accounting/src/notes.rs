//! The problems that a job has met: the first of each kind.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{GpuId, Problem, ProblemKind};

const MOST_REPORTED: usize = 32;
/// Most may concern GPUs that never become the job's.
const MOST_KEPT: usize = 128;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Notes {
    problems: Vec<Problem>,
    /// The indexes of the GPUs that the job may have used unseen.
    pub doubted: BTreeSet<u32>,
}

impl Notes {
    pub fn add(&mut self, problem: Problem) {
        let is_same = |known: &Problem| {
            (known.kind, &known.gpu, &known.call) == (problem.kind, &problem.gpu, &problem.call)
        };
        if self.problems.len() < MOST_KEPT && !self.problems.iter().any(is_same) {
            self.problems.push(problem);
        }
    }

    /// For one that has cost a whole sample, whichever GPU was to blame.
    pub fn add_for_all(&mut self, problem: Problem) {
        self.doubted.extend(problem.gpu.as_ref().map(|gpu| gpu.index));
        self.add(problem);
    }

    /// Those of the whole node, and of the GPUs that are relevant or doubted.
    pub fn about(&self, is_relevant: impl Fn(&GpuId) -> bool) -> Vec<Problem> {
        let concerns_job = |problem: &&Problem| {
            problem
                .gpu
                .as_ref()
                .is_none_or(|gpu| is_relevant(gpu) || self.doubted.contains(&gpu.index))
        };
        self.problems.iter().filter(concerns_job).take(MOST_REPORTED).cloned().collect()
    }
}

pub fn unsampled() -> Problem {
    let why = "part of the job was not sampled: it was very short, the driver was slow, or the host was stopped";
    Problem::new(ProblemKind::Gap, why)
}

pub fn coarse(span: Duration) -> Problem {
    let why = format!(
        "samples were {} s apart, so shorter peaks and rests may be missing: the driver was slow, or the host was stopped",
        span.as_secs()
    );
    Problem::new(ProblemKind::Gap, why)
}

pub fn partly_metered() -> Problem {
    let why = "the energy is known for only part of the job's time, so no total is given";
    Problem::new(ProblemKind::Gap, why)
}

pub fn doubted() -> Problem {
    let why = "for part of the time the job was not seen running, and the scheduler has not said whether that time was the job's";
    Problem::new(ProblemKind::Gap, why)
}

pub fn short_window() -> Problem {
    let why = "the window is too short, or its edges were read too late, to tell its figures from those of the time around it";
    Problem::new(ProblemKind::Gap, why)
}
