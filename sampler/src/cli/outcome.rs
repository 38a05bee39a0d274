//! One attempt at a sample, as every format and the exit status see it.

use std::process::ExitCode;
use std::time::SystemTime;

use gpu_sampler_client::{GpuStatus, Problem, ProblemKind, Sample, Source, Status};
use serde_json::Value;

use super::people::People;
use crate::json;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Exit {
    Complete = 0,
    Partial = 1,
    Usage = 2,
    NothingToSample = 3,
    SamplerFailed = 4,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

pub struct Outcome {
    pub time: SystemTime,
    pub sample: Option<Sample>,
    /// Those of earlier tries, then the sample's own.
    pub problems: Vec<Problem>,
    pub status: Status,
}

impl Outcome {
    pub fn new(sample: Option<Sample>, mut problems: Vec<Problem>, status: Status) -> Self {
        problems.extend(sample.iter().flat_map(|sample| sample.problems.clone()));
        if sample.as_ref().is_some_and(|sample| sample.gpus.is_empty()) {
            let why =
                "the driver lists no GPU. In a job or a container, check that it was given one";
            problems.push(Problem::new(ProblemKind::NoGpus, why));
        }
        problems.dedup();
        Self { time: SystemTime::now(), sample, problems, status }
    }

    pub fn source(&self) -> Source {
        self.sample.as_ref().map_or(self.status.source, |sample| sample.source)
    }

    pub fn json(&self) -> Value {
        let mut document =
            json::attempt(self.time, self.sample.as_ref(), &self.problems, &self.status);
        let mut people = People::default();
        for gpu in document["gpus"].as_array_mut().into_iter().flatten() {
            for list in ["processes", "unlisted_processes"] {
                for process in gpu[list].as_array_mut().into_iter().flatten() {
                    let (user, job) = people.of(process["pid"].as_u64().unwrap_or(0) as u32);
                    (process["user"], process["job_id"]) = (user.into(), job.into());
                }
            }
        }
        document
    }

    pub fn exit(&self) -> Exit {
        use ProblemKind::*;
        let Some(sample) = &self.sample else {
            return match self.problems.last().map(|problem| problem.kind) {
                Some(Crash | Hang | BadFrame | Stuck | Disabled) => Exit::SamplerFailed,
                Some(BadScenario) => Exit::Usage,
                _ => Exit::NothingToSample,
            };
        };
        let answered = sample.gpus.iter().all(|gpu| gpu.status == GpuStatus::Ok);
        match answered && sample.problems.iter().all(|problem| problem.kind == Unattributed) {
            _ if sample.gpus.is_empty() => Exit::NothingToSample,
            true => Exit::Complete,
            false => Exit::Partial,
        }
    }
}
