//! Adds the records of a folder up. It holds one small folder's names and the rows, and no record.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use gpu_sampler_records::stored::{self, Stored};
use gpu_sampler_records::{State, folder};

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
    coverage: f64,
    gpu_seconds: f64,
    sm_seconds: Option<f64>,
    sm_measured_seconds: f64,
    energy_share_joules: Option<f64>,
}

impl Stored for Summary {
    fn schema(&self) -> u32 {
        self.schema
    }
}

impl Summary {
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
    pub gpu_seconds: f64,
    pub covered_seconds: f64,
    pub sm_seconds: f64,
    pub sm_measured_seconds: f64,
    pub energy_share_joules: f64,
    /// The GPU time of the records that have an energy.
    pub metered_seconds: f64,
    last_job: u64,
}

impl Row {
    /// Time that was not measured is no part of it.
    pub fn idle_seconds(&self) -> f64 {
        (self.sm_measured_seconds - self.sm_seconds).max(0.0)
    }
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
                    Ok(record) if record.is_running() && period.end < Timestamp::MAX => {}
                    Ok(record) => records.extend(period.contains(&record.time).then_some(record)),
                    Err(error) => skip(path, error),
                }
            }
            records.sort_by_key(|record| (record.started, record.restarts));
            let mut last_run = None;
            for record in records {
                // A requeue raises the count of restarts. Any other new start is a new job with this id.
                let run = (record.started, record.restarts);
                job += u64::from(
                    last_run.replace(run).is_none_or(|last| last != run && last.1 >= run.1),
                );
                report.is_simulated |= record.source == "simulated";
                report.has_running_jobs |= record.is_running();
                add(&mut rows, record, by, job);
            }
        }
    }
    report.rows = rows.into_values().collect();
    report.rows.sort_by(|a, b| {
        b.idle_seconds().total_cmp(&a.idle_seconds()).then_with(|| a.name.cmp(&b.name))
    });
    Ok(report)
}

fn add(rows: &mut HashMap<(Option<String>, u64), Row>, record: Summary, by: Grouping, job: u64) {
    let Summary { job_id, user, account, partition, nodes: [node], gpu_seconds, .. } = record;
    let (name, user) = match by {
        Grouping::Job => (Some(job_id), user),
        Grouping::User => (user, None),
        Grouping::Account => (account, None),
        Grouping::Partition => (partition, None),
        Grouping::Node => (Some(node), None),
    };
    let key = (name, if by == Grouping::Job { job } else { 0 });
    let row = rows.entry(key).or_insert_with_key(|key| Row {
        name: key.0.clone(),
        user,
        ..Row::default()
    });
    row.jobs += u64::from(std::mem::replace(&mut row.last_job, job) != job);
    row.gpu_seconds += gpu_seconds;
    row.covered_seconds += record.coverage * gpu_seconds;
    row.sm_seconds += record.sm_seconds.unwrap_or(0.0);
    row.sm_measured_seconds += record.sm_measured_seconds;
    if let Some(joules) = record.energy_share_joules {
        row.energy_share_joules += joules;
        row.metered_seconds += gpu_seconds;
    }
}
