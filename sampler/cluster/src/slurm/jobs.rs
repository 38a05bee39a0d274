//! What `squeue` and `sacct` say of jobs.

use std::io;
use std::ops::Range;
use std::time::Duration;

use gpu_sampler_records::{Record, slurm_length};
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Mark, Slurm};
use crate::ids::Label;

const BRIEF_WAIT: Duration = Duration::from_secs(3);
const LONG_WAIT: Duration = Duration::from_secs(30);
/// The database takes longer for each id, the more there are in one question.
const MOST_IDS: usize = 1000;

const OF_SQUEUE: [&str; 13] = [
    "JobID",
    "JobArrayID",
    "State",
    "UserName",
    "Account",
    "Partition",
    "QOS",
    "StartTime",
    "EndTime",
    "TimeUsed",
    "NodeList",
    "tres-alloc",
    "Name",
];
const OF_SACCT: &str = "--format=JobIDRaw,JobID,State,User,Account,Partition,QOS,Start,End,ElapsedRaw,NodeList,AllocTRES,JobName";

/// What no node is told of a job, and the history keeps.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub label: Option<Label>,
    pub name: Option<String>,
    pub qos: Option<String>,
    pub state: Option<String>,
}

/// One run of a job.
#[derive(Debug, Clone, Default)]
pub struct SlurmJob {
    /// The raw one.
    pub id: u32,
    pub facts: Facts,
    pub user: Option<String>,
    pub account: Option<String>,
    pub partition: Option<String>,
    /// In seconds of Unix time, if it has started, and if it has ended.
    pub started: Option<i64>,
    pub ended: Option<i64>,
    pub used_seconds: f64,
    pub node_list: String,
    /// Whole GPUs and slices. It is 0 also where Slurm does not account for GPUs.
    pub gpus: u32,
    pub has_shares: bool,
    pub memory_bytes: Option<u64>,
}

impl SlurmJob {
    pub fn is(&self, state: &str) -> bool {
        self.facts.state.as_deref() == Some(state)
    }

    /// It will not run again.
    pub fn is_over(&self) -> bool {
        self.ended.is_some() && !self.is("REQUEUED")
    }

    pub fn had_gpus(&self) -> bool {
        self.started.is_some() && (self.gpus > 0 || self.has_shares)
    }

    /// Whether `record` is of this run, and not of an earlier job with its id.
    pub fn has(&self, record: &Record) -> bool {
        record.job_id.parse() == Ok(self.id) && self.started == Some(record.started.as_second())
    }

    fn read(row: [&str; 13]) -> Option<Self> {
        let [id, label, state, user, account, partition, qos, start, end, used, nodes, tres, name] =
            row;
        let text = |text: &str| (!["", "(null)"].contains(&text)).then(|| text.to_owned());
        let state = state.split(' ').next()?;
        let waits = state == "PENDING" || state.starts_with("REQUEUE_") || state == "SPECIAL_EXIT";
        let goes_on = ["RUNNING", "SUSPENDED", "STOPPED", "CONFIGURING", "SIGNALING", "RESIZING"];
        let amount =
            |key: &str| tres.split(',').find_map(|it| it.strip_prefix(key)?.strip_prefix('='));
        let has_nodes = !["", "None assigned"].contains(&nodes);
        Some(Self {
            id: id.parse().ok()?,
            facts: Facts {
                label: Label::parse(label),
                name: text(name),
                qos: text(qos),
                state: text(state),
            },
            user: text(user),
            account: text(account),
            partition: text(partition),
            started: start.parse().ok().filter(|_| !waits && has_nodes),
            ended: end.parse().ok().filter(|_| !waits && !goes_on.contains(&state)),
            used_seconds: slurm_length(used).unwrap_or_default().as_secs_f64(),
            node_list: nodes.into(),
            gpus: amount("gres/gpu").and_then(|count| count.parse().ok()).unwrap_or(0),
            has_shares: amount("gres/shard").or(amount("gres/mps")).is_some(),
            memory_bytes: amount("mem").and_then(bytes),
        })
    }
}

/// What Slurm says of some ids.
#[derive(Default)]
pub struct Listing {
    pub jobs: Vec<SlurmJob>,
    /// Why the database did not answer. The controller forgets a task some minutes after its end.
    pub failure: Option<io::Error>,
}

/// The latest run of each, with every task or part of a leader. The controller is asked only if the database
/// fails, or has not heard of them yet.
pub fn by_ids(slurm: &dyn Slurm, ids: &[String]) -> io::Result<Listing> {
    let mut listing = Listing::default();
    for ids in ids.chunks(MOST_IDS) {
        let wait = if ids.len() > 10 { LONG_WAIT } else { BRIEF_WAIT };
        let list = format!("--jobs={}", ids.join(","));
        let failure = match sacct(slurm, &[&list], wait) {
            Ok(found) if !found.is_empty() => {
                listing.jobs.extend(found);
                continue;
            }
            of_database => of_database.err(),
        };
        match squeue(slurm, &[&list, "--states=all"], wait) {
            Ok(found) => listing.jobs.extend(found),
            Err(error) if failure.is_none() || error.to_string().contains("Invalid job id") => {}
            Err(error) => return Err(error),
        }
        listing.failure = failure.filter(|error| !has_no_database(error)).or(listing.failure);
    }
    Ok(listing)
}

fn has_no_database(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound || error.to_string().contains("storage is disabled")
}

/// Every run of the jobs with these raw ids.
pub fn runs_of(slurm: &dyn Slurm, ids: &[u32]) -> io::Result<Vec<SlurmJob>> {
    let ask = |ids: &[u32]| {
        sacct(slurm, &["--duplicates", &format!("--jobs={}", ids.iter().join(","))], LONG_WAIT)
    };
    ids.chunks(MOST_IDS).map(ask).flatten_ok().collect()
}

/// Every run that had time in `period`, of these `users` or of all.
pub fn in_period(
    slurm: &dyn Slurm,
    period: &Range<Timestamp>,
    users: &[String],
) -> io::Result<Vec<SlurmJob>> {
    let local =
        |time: Timestamp| time.to_zoned(jiff::tz::TimeZone::system()).strftime("%FT%T").to_string();
    let (start, end) = (
        format!("--starttime={}", local(period.start)),
        format!("--endtime={}", local(period.end)),
    );
    let of_users = format!("--user={}", users.join(","));
    let options =
        ["--duplicates", &start, &end, if users.is_empty() { "--allusers" } else { &of_users }];
    sacct(slurm, &options, LONG_WAIT)
}

/// Those that hold their nodes now, or just the one with this `label`.
pub fn running(slurm: &dyn Slurm, label: Option<Label>) -> io::Result<Vec<SlurmJob>> {
    let one = label.map(|label| format!("--jobs={label}"));
    let states = "--states=RUNNING,SUSPENDED,STOPPED,CONFIGURING";
    squeue(slurm, &[states, one.as_deref().unwrap_or("--all")], Duration::from_secs(10))
}

fn sacct(slurm: &dyn Slurm, options: &[&str], wait: Duration) -> io::Result<Vec<SlurmJob>> {
    let mark = Mark::new();
    let delimiter = format!("--delimiter={}", mark.0);
    let usual = [
        "--local",
        "--noheader",
        "--allocations",
        "--noconvert",
        "--parsable",
        &delimiter,
        OF_SACCT,
    ];
    let answer = slurm.ask("sacct", &[&usual, options].concat(), wait)?;
    Ok(mark.rows(&answer).into_iter().filter_map(SlurmJob::read).collect())
}

fn squeue(slurm: &dyn Slurm, options: &[&str], wait: Duration) -> io::Result<Vec<SlurmJob>> {
    let mark = Mark::new();
    let usual = ["--local", "--noheader", "--noconvert", &mark.format(&OF_SQUEUE)];
    let answer = slurm.ask("squeue", &[&usual, options].concat(), wait)?;
    Ok(mark.rows(&answer).into_iter().filter_map(SlurmJob::read).collect())
}

/// From a text such as `512M` or `1.50T`.
fn bytes(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = 10 * (1 + "KMGTP".find(if unit.is_empty() { "M" } else { unit })?);
    Some((number.parse::<f64>().ok()? * (1_u64 << shift) as f64) as u64)
}
