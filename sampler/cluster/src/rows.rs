//! Adds the records of a folder up. It holds one small folder's names and the rows, and no record.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use gpu_sampler_records::stored::{self, Stored};
use gpu_sampler_records::{State, Sums, folder, hostlist, share};

const MOST_NAMED: usize = 20;
/// How far the clocks of a node and of the file server may differ.
const SKEW: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Grouping {
    Job,
    User,
    Account,
    Partition,
    Node,
}

/// The part of a record that a report needs.
#[derive(Deserialize)]
struct Summary {
    schema: u32,
    source: String,
    job_id: String,
    user: Option<String>,
    account: Option<String>,
    partition: Option<String>,
    nodes: [String; 1],
    started: Timestamp,
    restarts: u32,
    state: State,
    time: Timestamp,
    node_list: Option<String>,
    elapsed_seconds: f64,
    setup_seconds: Option<f64>,
    coverage: f64,
    gpu_seconds: f64,
    sm_seconds: Option<f64>,
    sm_measured_seconds: f64,
    idle_gpu_seconds: Option<f64>,
    energy_share_joules: Option<f64>,
    energy_measured_joules: Option<f64>,
    energy_coverage: Option<f64>,
}

impl Stored for Summary {
    fn schema(&self) -> u32 {
        self.schema
    }
}

impl Summary {
    /// For a run with `all` nodes, of which `found` have a record.
    fn sums(&self, found: usize, all: usize) -> Sums {
        let setup = share(self.setup_seconds.unwrap_or(0.0), self.elapsed_seconds);
        Sums::of_time(self.gpu_seconds, self.coverage, setup.unwrap_or(0.0))
            .with_work(self.sm_seconds, self.sm_measured_seconds, self.idle_gpu_seconds)
            .with_energy(
                self.energy_share_joules,
                self.energy_measured_joules,
                self.energy_coverage,
            )
            .beside_missing(found, all)
    }

    fn run(&self) -> (Timestamp, u32) {
        (self.started, self.restarts)
    }

    fn is_running(&self) -> bool {
        self.state.after_silence_since(self.time) == State::Running
    }
}

#[derive(Default)]
pub struct Row {
    pub name: Option<String>,
    /// For a job.
    pub user: Option<String>,
    pub jobs: u64,
    pub sums: Sums,
    last_job: u64,
}

#[derive(Default)]
pub struct Report {
    /// The most idle first.
    pub rows: Vec<Row>,
    pub is_simulated: bool,
    pub skipped: usize,
    pub has_running_jobs: bool,
}

/// A record counts as a whole, at the time when its figures end. A job that is still running has
/// not ended before any given end, so periods that follow one another count it once.
pub fn add_up(
    report_dir: &Path,
    by: Grouping,
    period: &Range<Timestamp>,
    complain: fn(String),
) -> io::Result<Report> {
    let mut report = Report::default();
    let mut rows = HashMap::new();
    let mut job = 0;
    let mut buffer = Vec::new();
    let mut remarks = 0;
    let mut read = |path: &Path| {
        let (record, remark) = stored::read::<Summary>(path, &mut buffer)?;
        if let Some(remark) = remark.filter(|_| remarks < MOST_NAMED) {
            remarks += 1;
            complain(remark);
        }
        io::Result::Ok(record)
    };
    let mut skip = |path: &Path, error: io::Error| {
        // With private records, those of other users are none of the reader's business.
        report.skipped += 1;
        if report.skipped <= MOST_NAMED && error.kind() != io::ErrorKind::PermissionDenied {
            complain(format!("{path:?} is skipped: {error}"));
        }
    };
    let jobs = report_dir.join(folder::JOBS);
    for (_, place) in if jobs.try_exists()? { folder::files(&jobs, "")? } else { Vec::new() } {
        let changed = place
            .metadata()
            .and_then(|it| it.modified())
            .ok()
            .and_then(|it| Timestamp::try_from(it).ok());
        if changed.is_some_and(|changed| period.start.duration_since(changed) > SKEW) {
            continue;
        }
        let files =
            folder::files(&place, "").map_err(|error| skip(&place, error)).unwrap_or_default();
        for of_one_id in files.chunk_by(|a, b| a.0.split('.').next() == b.0.split('.').next()) {
            let mut records: Vec<Summary> = Vec::new();
            for (name, path) in of_one_id {
                match read(path) {
                    Ok(it)
                        if *name
                            != folder::name_of(
                                &it.job_id,
                                &it.nodes[0],
                                it.started,
                                it.restarts,
                            ) =>
                    {
                        skip(path, io::Error::other("it has been renamed, and may be a copy"))
                    }
                    Ok(record) => records.push(record),
                    Err(error) => skip(path, error),
                }
            }
            records.sort_by_key(Summary::run);
            let mut last_restarts = None;
            for run in records.chunk_by(|a, b| a.run() == b.run()) {
                // A requeue raises the count of restarts. Any other new start is a new job with this id.
                let restarts = run[0].restarts;
                job +=
                    u64::from(last_restarts.replace(restarts).is_none_or(|last| last >= restarts));
                let nodes =
                    run[0].node_list.as_deref().and_then(hostlist::expand).unwrap_or_default();
                let counts = |it: &&Summary| {
                    period.contains(&it.time) && !(it.is_running() && period.end < Timestamp::MAX)
                };
                for record in run.iter().filter(counts) {
                    report.is_simulated |= record.source == "simulated";
                    report.has_running_jobs |= record.is_running();
                    row_of(&mut rows, record, by, job).sums += record.sums(run.len(), nodes.len());
                }
            }
        }
    }
    report.rows = rows.into_values().collect();
    report.rows.sort_by(|a, b| {
        b.sums.idle_seconds.total_cmp(&a.sums.idle_seconds).then_with(|| a.name.cmp(&b.name))
    });
    Ok(report)
}

/// The row of a record of the `job` with this number, which it counts among its jobs.
fn row_of<'a>(
    rows: &'a mut HashMap<(Option<String>, u64), Row>,
    record: &Summary,
    by: Grouping,
    job: u64,
) -> &'a mut Row {
    let name = match by {
        Grouping::Job => Some(record.job_id.clone()),
        Grouping::User => record.user.clone(),
        Grouping::Account => record.account.clone(),
        Grouping::Partition => record.partition.clone(),
        Grouping::Node => Some(record.nodes[0].clone()),
    };
    let is_of_job = by == Grouping::Job;
    let row = rows.entry((name, if is_of_job { job } else { 0 })).or_insert_with_key(|key| Row {
        name: key.0.clone(),
        user: record.user.clone().filter(|_| is_of_job),
        ..Row::default()
    });
    row.jobs += u64::from(std::mem::replace(&mut row.last_job, job) != job);
    row
}
