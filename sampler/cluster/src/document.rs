//! A job as JSON.

use gpu_sampler_records::Record;
use jiff::Timestamp;
use serde::Serialize;

use crate::advice::{self, Advice};
use crate::ids::Label;
use crate::job::Job;

/// What `job --json` prints.
#[derive(Serialize)]
pub struct Document<'a> {
    #[serde(flatten)]
    record: &'a Record,
    name: &'a Option<String>,
    qos: &'a Option<String>,
    slurm_state: &'a Option<String>,
    array_job_id: Option<String>,
    array_task_id: Option<u32>,
    tasks: Option<usize>,
    age_seconds: Option<f64>,
    hosts: Vec<Host<'a>>,
    advice: Vec<Advice>,
}

#[derive(Serialize)]
struct Host<'a> {
    node: Option<&'a String>,
    cpus: Option<u32>,
    cpu_seconds: Option<f64>,
    host_memory_peak_bytes: Option<u64>,
    host_memory_limit_bytes: Option<u64>,
}

impl<'a> Document<'a> {
    pub fn of(job: &'a Job, now: Timestamp) -> Self {
        let task = if let Some(Label::Task(array, task)) = job.facts.label {
            Some((array, task))
        } else {
            None
        };
        Self {
            record: job.record(),
            name: &job.facts.name,
            qos: &job.facts.qos,
            slurm_state: &job.facts.state,
            array_job_id: task.map(|(array, _)| array.to_string()),
            array_task_id: task.filter(|_| !job.has_parts()).map(|(_, task)| task),
            tasks: job.has_parts().then_some(job.parts.len()),
            age_seconds: job.age_seconds(now),
            hosts: job.parts.iter().flat_map(|part| &part.nodes).map(host).collect(),
            advice: advice::of(job),
        }
    }
}

fn host(record: &Record) -> Host<'_> {
    Host {
        node: record.nodes.first(),
        cpus: record.cpus,
        cpu_seconds: record.cpu_seconds,
        host_memory_peak_bytes: record.host_memory_peak_bytes,
        host_memory_limit_bytes: record.host_memory_limit_bytes,
    }
}
