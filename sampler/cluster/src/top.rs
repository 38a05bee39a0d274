//! What the cluster's GPUs are doing now. Pure.

use std::collections::BTreeMap;

use gpu_sampler_accounting::json::{SCHEMA, rounded};
use gpu_sampler_records::{GpuRecord, Record, State, hostlist, live};
use jiff::Timestamp;
use serde::Serialize;

use crate::job::{Job, Part};
use crate::present::{self, Runs};
use crate::slurm::{Node, SlurmJob};
use crate::{Filter, merge};

/// A GPU that has worked within this time is busy.
pub const BUSY_SECONDS: f64 = 30.0;

/// The others add up to the first. The first three take Slurm's answer.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub installed: Option<f64>,
    pub down: Option<f64>,
    pub free: Option<f64>,
    pub idle: f64,
    pub busy: f64,
    pub suspended: f64,
    pub unmeasured: f64,
}

pub struct Line {
    pub job: Job,
    /// How many GPUs it holds.
    pub gpus: f64,
    pub idle_seconds: Option<f64>,
}

pub struct Top {
    pub all: Counts,
    /// A type is empty where Slurm has none.
    pub by_type: BTreeMap<String, Counts>,
    /// The most idle first.
    pub lines: Vec<Line>,
}

/// `jobs` and `nodes` are `None` where Slurm has not answered.
pub fn survey(
    mut runs: Runs,
    jobs: Option<&[SlurmJob]>,
    nodes: Option<&BTreeMap<String, Node>>,
    now: Timestamp,
) -> Top {
    let mut running: Vec<(Vec<Record>, Option<&SlurmJob>)> = Vec::new();
    for job in jobs.into_iter().flatten() {
        let records = job.started.and_then(|started| runs.remove(&(job.id, started)));
        running.extend(
            (records.is_some() || job.had_gpus()).then(|| (records.unwrap_or_default(), Some(job))),
        );
    }
    if jobs.is_none() {
        running.extend(
            runs.into_values().filter(|it| !it.iter().all(Record::is_silent)).map(|it| (it, None)),
        );
    }
    let mut measured = BTreeMap::<(String, String), Counts>::new();
    let mut lines = Vec::new();
    for (mut records, job) in running {
        let idle_seconds = present::idle(&records, job, now).map(|idle| rounded(idle.seconds()));
        for record in &mut records {
            if !live::is_fresh(record.time, now) {
                forget_present(record);
            }
            for gpu in record.gpus.iter().filter(|gpu| gpu.held != Some(false)) {
                let kind = kind_of(gpu, nodes.and_then(|nodes| nodes.get(&gpu.node)));
                measured.entry((gpu.node.clone(), kind)).or_default().count(gpu, job);
            }
        }
        let listed = records
            .iter()
            .flat_map(|it| &it.gpus)
            .filter(|gpu| gpu.held != Some(false))
            .map(units)
            .sum();
        records.extend(job.filter(|_| records.is_empty()).map(|job| unmeasured(job, now)));
        let gpus = f64::max(listed, job.map_or(0.0, |job| job.gpus.into()));
        lines.push(Line {
            job: Job::of_parts(vec![Part::of_run(records, job)]),
            gpus,
            idle_seconds,
        });
    }
    let waste = |line: &Line| {
        (
            line.gpus * line.idle_seconds.filter(|it| *it >= BUSY_SECONDS).unwrap_or(0.0),
            line.job.record().idle_gpu_seconds.unwrap_or(-1.0),
        )
    };
    lines.sort_by(|a, b| waste(b).0.total_cmp(&waste(a).0).then(waste(b).1.total_cmp(&waste(a).1)));

    let mut top = Top { all: Counts::default(), by_type: BTreeMap::new(), lines };
    for (name, node) in nodes.into_iter().flatten() {
        for (kind, (installed, held)) in &node.gpus {
            let known = measured.remove(&(name.clone(), kind.clone())).unwrap_or_default();
            top.add(kind, known.within(*installed, *held, node.is_in_service));
        }
    }
    for ((_, kind), counts) in measured.into_iter().filter(|_| nodes.is_none()) {
        top.add(&kind, counts);
    }
    if nodes.is_some_and(BTreeMap::is_empty) {
        top.all = top.all.within(0.0, 0.0, true);
    }
    top
}

impl Top {
    /// Keeps the jobs that pass `filter`, and that have been idle for so many seconds if any are given.
    pub fn keep(&mut self, filter: &Filter, idle_seconds: Option<f64>) {
        self.lines.retain(|line| {
            let Record { user, account, partition, .. } = line.job.record();
            filter.takes([user, account, partition].map(|it| it.as_deref().map(str::as_bytes)))
                && line.idle_seconds >= idle_seconds
        });
    }

    fn add(&mut self, kind: &str, more: Counts) {
        for counts in [self.by_type.entry(kind.into()).or_default(), &mut self.all] {
            let sum = |sum: Option<f64>, more: Option<f64>| Some(exact(sum.unwrap_or(0.0) + more?));
            *counts = Counts {
                installed: sum(counts.installed, more.installed),
                down: sum(counts.down, more.down),
                free: sum(counts.free, more.free),
                idle: exact(counts.idle + more.idle),
                busy: exact(counts.busy + more.busy),
                suspended: exact(counts.suspended + more.suspended),
                unmeasured: exact(counts.unmeasured + more.unmeasured),
            };
        }
    }
}

impl Counts {
    fn count(&mut self, gpu: &GpuRecord, job: Option<&SlurmJob>) {
        *match gpu.idle_for_seconds {
            _ if job.is_some_and(|job| job.is("SUSPENDED")) => &mut self.suspended,
            None => &mut self.unmeasured,
            Some(..BUSY_SECONDS) if gpu.sm_seconds > Some(0.0) || gpu.sm_percent > Some(0) => {
                &mut self.busy
            }
            Some(_) => &mut self.idle,
        } += units(gpu);
    }

    /// Slurm's two answers are from different moments, and a suspended job's GPU may be another's too.
    fn within(self, installed: f64, held: f64, is_in_service: bool) -> Self {
        let mut left = installed;
        let mut take = |wanted: f64| {
            let taken = wanted.clamp(0.0, left.max(0.0));
            left -= taken;
            taken
        };
        let [busy, idle, suspended] = [self.busy, self.idle, self.suspended].map(&mut take);
        let unmeasured = take(self.unmeasured.max(held - busy - idle - suspended));
        let (free, down) = if is_in_service { (left, 0.0) } else { (0.0, left) };
        Self {
            installed: Some(installed),
            down: Some(down),
            free: Some(free),
            idle,
            busy,
            suspended,
            unmeasured,
        }
    }
}

/// Without the noise of adding thirds.
fn exact(count: f64) -> f64 {
    (count * 1e6).round() / 1e6
}

/// As Slurm counts: a slice is one.
fn units(gpu: &GpuRecord) -> f64 {
    gpu.held_share.filter(|_| !gpu.is_slice()).unwrap_or(1.0)
}

/// One of the types that Slurm has for the GPU's `node`.
fn kind_of(gpu: &GpuRecord, node: Option<&Node>) -> String {
    let own = gpu.type_or_name().unwrap_or_default();
    let kinds = || node.into_iter().flat_map(|node| node.gpus.keys());
    kinds()
        .find(|kind| own.eq_ignore_ascii_case(kind))
        .or(kinds().next())
        .map_or(own.into(), String::clone)
}

/// For a node that has gone silent.
fn forget_present(record: &mut Record) {
    record.recent = None;
    for gpu in &mut record.gpus {
        (gpu.idle_for_seconds, gpu.sm_percent, gpu.memory_bytes) = (None, None, None);
    }
    merge::note(record, format!("the node has been silent since {:.0}", record.time));
}

/// Stands in for the records of a job of which no node has told.
fn unmeasured(job: &SlurmJob, now: Timestamp) -> Record {
    let mut record = Record {
        schema: SCHEMA,
        source: "unknown".into(),
        job_id: job.id.to_string(),
        state: State::Running,
        nodes: hostlist::expand(&job.node_list).unwrap_or_default().into_iter().take(1).collect(),
        node_list: Some(job.node_list.clone()),
        started: Timestamp::from_second(job.started.unwrap_or(0)).unwrap_or_default(),
        time: now,
        elapsed_seconds: job.used_seconds,
        gpu_seconds: job.used_seconds * f64::from(job.gpus),
        ..Record::default()
    };
    merge::note(&mut record, "the node has not told of this job, or you may not read it".into());
    record
}
