//! The running jobs, from the nodes' live files, and whether each is proven to be idle.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::Path;

use gpu_sampler_records::live::{self, Live};
use gpu_sampler_records::{Record, hostlist, stored};
use jiff::Timestamp;

use crate::pinned::Pinned;
use crate::slurm::SlurmJob;
use crate::{Listener, parallel};

/// Over NFS, most of the time is spent waiting.
const THREADS: usize = 16;
/// A node's time for a job and Slurm's differ by less, unless a suspension or a jump of a clock lies between.
const AGREEMENT_SECONDS: f64 = 10.0;

/// The records of each run, by its job's id and the second of its start.
pub type Runs = BTreeMap<(u32, i64), Vec<Record>>;

pub fn read(report_dir: &Path, listener: &dyn Listener) -> io::Result<Runs> {
    read_some(report_dir, listener, |_| true)
}

/// Only the files of the nodes of these `jobs`.
pub fn read_for(report_dir: &Path, jobs: &[SlurmJob], listener: &dyn Listener) -> io::Result<Runs> {
    let nodes: BTreeSet<String> =
        jobs.iter().filter_map(|job| hostlist::expand(&job.node_list)).flatten().collect();
    read_some(report_dir, listener, |name| {
        name.match_indices('.').any(|(at, _)| nodes.contains(&name[..at]))
    })
}

fn read_some(
    report_dir: &Path,
    listener: &dyn Listener,
    is_wanted: impl Fn(&String) -> bool,
) -> io::Result<Runs> {
    let Some(folder) = Pinned::report_dir(report_dir)?.folder(live::FOLDER)? else {
        return Ok(Runs::new());
    };
    let names: Vec<String> = folder.names()?.into_iter().filter(is_wanted).collect();
    let mut readers = vec![(Vec::new(), Vec::new()); THREADS.min(names.len())];
    parallel::share(&names, &mut readers, |(records, buffer), name, _| {
        match stored::read::<Live>(&folder.path(name), buffer) {
            Ok((live, _)) => records
                .extend(live.jobs.into_iter().filter(|job| job.nodes == [live.node.as_str()])),
            Err(error)
                if [ErrorKind::NotFound, ErrorKind::PermissionDenied].contains(&error.kind()) => {}
            Err(error) => listener.complain(format!("skipped {}", folder.about(name, error))),
        }
        Ok(())
    })?;
    Ok(runs(readers.into_iter().flat_map(|(records, _)| records)))
}

/// Of two records of one node and run, the later stays.
pub fn runs(records: impl IntoIterator<Item = Record>) -> Runs {
    let mut runs = Runs::new();
    for record in records {
        if let Ok(id) = record.job_id.parse() {
            runs.entry((id, record.started.as_second())).or_default().push(record);
        }
    }
    for records in runs.values_mut() {
        records.sort_by(|a, b| (&a.nodes, b.time).cmp(&(&b.nodes, a.time)));
        records.dedup_by(|a, b| a.nodes == b.nodes);
    }
    runs
}

/// A time in which every GPU of a job is known to have done nothing.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Idle {
    /// In seconds of Unix time.
    pub since: f64,
    pub until: f64,
}

impl Idle {
    pub fn seconds(self) -> f64 {
        (self.until - self.since).max(0.0)
    }

    pub fn and(self, other: Self) -> Self {
        Self { since: self.since.max(other.since), until: self.until.min(other.until) }
    }
}

/// `None` unless each node of the run has a fresh record that knows the use of each of its GPUs.
pub fn idle(nodes: &[Record], of_slurm: Option<&SlurmJob>, now: Timestamp) -> Option<Idle> {
    let held =
        nodes.iter().flat_map(|node| &node.gpus).filter(|gpu| gpu.held == Some(true)).count();
    let node_list =
        of_slurm.map_or(nodes.first()?.node_list.as_deref(), |job| Some(&job.node_list));
    let expected = node_list.map_or(Some(Vec::new()), hostlist::expand)?;
    let heard: BTreeSet<_> = nodes.iter().flat_map(|node| &node.nodes).collect();
    let has_all = match of_slurm.map(|job| job.gpus as usize) {
        // A node on which it has no GPU has no record.
        Some(gpus @ 1..) => held >= gpus,
        _ => expected.iter().all(|name| heard.contains(name)),
    };
    let is_elsewhere = !expected.is_empty()
        && heard.len() > expected.iter().filter(|it| heard.contains(it)).count();
    if !has_all
        || is_elsewhere
        || of_slurm.is_some_and(|job| !job.is("RUNNING") && !job.is("STOPPED"))
    {
        return None;
    }
    let each: Option<Vec<Idle>> = nodes.iter().map(|node| idle_on(node, of_slurm, now)).collect();
    each?.into_iter().reduce(Idle::and)
}

fn idle_on(node: &Record, of_slurm: Option<&SlurmJob>, now: Timestamp) -> Option<Idle> {
    let by_now = node.elapsed_seconds + now.duration_since(node.time).as_secs_f64();
    let agrees = of_slurm.is_none_or(|job| (job.used_seconds - by_now).abs() <= AGREEMENT_SECONDS);
    let listed: f64 = node.gpus.iter().map(|gpu| gpu.gpu_seconds).sum();
    let lists_all = node.gpu_seconds <= listed + 0.1 && node.coverage > 0.0;
    let each: Option<Vec<f64>> =
        node.gpus.iter().map(|gpu| gpu.held.and(gpu.idle_for_seconds)).collect();
    let seconds = each?.into_iter().reduce(f64::min)?.min(node.elapsed_seconds);
    let until = node.time.as_millisecond() as f64 / 1000.0;
    (live::is_fresh(node.time, now) && agrees && lists_all)
        .then_some(Idle { since: until - seconds, until })
}
