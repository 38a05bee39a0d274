//! A job as its user thinks of it: one job, a whole array, or all the parts of a heterogeneous job.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gpu_sampler_accounting::json::rounded;
use gpu_sampler_records::{Record, State, Sums, hostlist};
use itertools::Itertools;
use jiff::Timestamp;

use crate::find::Found;
use crate::ids::{Label, Wanted};
use crate::merge;
use crate::slurm::{Facts, SlurmJob};

/// A record from longer before Slurm's job is of another one with its id, and not of an earlier run.
const LONGEST_REQUEUE_SECONDS: i64 = 30 * 86_400;

/// A job with a raw id of its own.
pub struct Part {
    pub record: Record,
    sums: Sums,
    /// The nodes' records of its last run.
    pub nodes: Vec<Record>,
    pub facts: Facts,
}

pub struct Job {
    /// The sum of its parts, if it has several.
    whole: Option<Record>,
    pub parts: Vec<Part>,
    pub facts: Facts,
    /// The tasks or parts that Slurm has started, and that have no record.
    pub unrecorded: usize,
    /// Whether Slurm has yet to start or end some of it.
    pub goes_on: bool,
}

impl Part {
    /// Of all its runs.
    fn of(
        mut nodes: Vec<Record>,
        of_slurm: Option<&SlurmJob>,
        kept: Option<&(i64, Facts)>,
    ) -> Option<Self> {
        nodes.iter_mut().for_each(|record| fill_in(record, of_slurm));
        let (record, sums) = merge::latest_job(&mut nodes)?;
        // The history may have only an earlier job with this id.
        let kept = kept.filter(|(started, _)| started / 1000 >= record.started.as_second());
        let kept = kept.map(|(_, facts)| facts);
        let facts = of_slurm.map(|it| &it.facts).or(kept).cloned().unwrap_or_default();
        Some(Self { record, sums, nodes, facts })
    }

    /// Of the one run that all `nodes` are of. There must be some.
    pub fn of_run(mut nodes: Vec<Record>, of_slurm: Option<&SlurmJob>) -> Self {
        nodes.iter_mut().for_each(|record| fill_in(record, of_slurm));
        let (mut record, sums) = merge::of_nodes(&nodes);
        record.set_sums(sums);
        Self { record, sums, nodes, facts: of_slurm.map(|it| it.facts.clone()).unwrap_or_default() }
    }

    /// As `squeue` shows it, if that is known.
    pub fn label(&self) -> String {
        self.facts.label.map_or(self.record.job_id.clone(), |label| label.to_string())
    }
}

/// Slurm's word on whose job it is beats a record's. It also knows the limit on a node without cgroups.
fn fill_in(record: &mut Record, of_slurm: Option<&SlurmJob>) {
    let Some(job) = of_slurm else { return };
    record.user.clone_from(&job.user);
    if job.has(record) {
        (record.account, record.partition) = (job.account.clone(), job.partition.clone());
        let nodes = hostlist::expand(&job.node_list).map_or(1, |nodes| nodes.len().max(1));
        record.host_memory_limit_bytes =
            record.host_memory_limit_bytes.or(job.memory_bytes.map(|it| it / nodes as u64));
    }
}

/// What to look for in the folder: the raw ids that Slurm has for `wanted`, or else `wanted` itself.
pub fn resolve(wanted: &Wanted, of_slurm: &[SlurmJob]) -> Vec<Wanted> {
    let own = of_slurm.iter().filter(|job| wanted.takes(job.id, job.facts.label));
    let mut raw: Vec<Wanted> = own.map(|job| Wanted::Raw(job.id)).collect();
    if raw.is_empty() {
        raw.push(wanted.clone());
    }
    raw
}

impl Job {
    /// `None` if nothing of it has a record.
    pub fn gather(wanted: &Wanted, of_slurm: &[SlurmJob], found: &Found) -> Option<Self> {
        let listed: BTreeMap<u32, &SlurmJob> = of_slurm
            .iter()
            .filter(|job| wanted.takes(job.id, job.facts.label))
            .map(|job| (job.id, job))
            .collect();
        let kept = |id: &u32| found.facts.get(id).map(|(_, facts)| facts);
        let is_wanted = |id: &&u32| {
            listed.contains_key(id) || wanted.takes(**id, kept(id).and_then(|it| it.label))
        };
        let mut parts = Vec::new();
        for (id, records) in found.records.iter().filter(|(id, _)| is_wanted(id)) {
            let is_same = |job: &&SlurmJob| records.iter().any(|record| may_be_of(record, job));
            let job = listed.get(id).copied().filter(is_same);
            if job.is_some() || listed.is_empty() {
                parts.extend(Part::of(records.clone(), job, found.facts.get(id)));
            }
        }
        if listed.is_empty() {
            keep_latest_job(&mut parts);
        }
        let is_of_listed = |record: &&Record| {
            listed
                .values()
                .all(|job| job.started <= Some(record.time.as_second() + LONGEST_REQUEUE_SECONDS))
        };
        let of_steps = found.of_steps.get(&wanted.leader()).filter(is_of_listed);
        if let (true, Some(record)) = (parts.is_empty(), of_steps) {
            let facts = listed.values().next().map(|job| job.facts.clone()).unwrap_or_default();
            parts.push(Part {
                record: record.clone(),
                sums: record.sums(),
                nodes: Vec::new(),
                facts,
            });
        }
        parts.sort_by_key(|part| part.facts.label);
        let recorded: BTreeSet<&str> =
            parts.iter().map(|part| part.record.job_id.as_str()).collect();
        // The tasks of an array are alike, so one that has started has had a GPU.
        let is_unrecorded = |job: &&&SlurmJob| {
            let had_gpus = job.had_gpus()
                || (job.started.is_some() && matches!(job.facts.label, Some(Label::Task(..))));
            had_gpus && !recorded.contains(job.id.to_string().as_str())
        };
        let unrecorded = listed.values().filter(is_unrecorded).count();
        let goes_on = listed.values().any(|job| !job.is_over());
        let is_several = listed.len() > 1 || parts.len() > 1;
        let mut job =
            Self { facts: parts.first()?.facts.clone(), whole: None, parts, unrecorded, goes_on };
        if is_several {
            let states =
                listed.values().map(|it| &it.facts).chain(job.parts.iter().map(|it| &it.facts));
            job.facts.state =
                states.filter_map(|it| it.state.clone()).min_by_key(|state| urgency(state));
            job.add_up();
        }
        Some(job)
    }

    /// Of parts that are known to belong together. There must be some.
    pub fn of_parts(parts: Vec<Part>) -> Self {
        let mut job = Self {
            facts: parts[0].facts.clone(),
            whole: None,
            parts,
            unrecorded: 0,
            goes_on: true,
        };
        if job.parts.len() > 1 {
            job.add_up();
        }
        job
    }

    pub fn record(&self) -> &Record {
        self.whole.as_ref().unwrap_or(&self.parts[0].record)
    }

    /// Adds to its problems.
    pub fn note(&mut self, message: String) {
        merge::note(self.whole.as_mut().unwrap_or(&mut self.parts[0].record), message);
    }

    pub fn is_array(&self) -> bool {
        self.whole.is_some() && matches!(self.facts.label, Some(Label::Task(..)))
    }

    pub fn has_parts(&self) -> bool {
        self.whole.is_some()
    }

    pub fn label(&self) -> String {
        self.whole.as_ref().map_or(self.parts[0].label(), |whole| whole.job_id.clone())
    }

    /// Whether each of its nodes has sent its last record.
    pub fn is_final(&self) -> bool {
        let is_whole =
            |part: &Part| part.record.state == State::Ended && part.sums.missing_seconds == 0.0;
        self.unrecorded == 0 && self.parts.iter().all(is_whole)
    }

    /// Of its oldest figures that are still to change.
    pub fn age_seconds(&self, now: Timestamp) -> Option<f64> {
        let running =
            self.parts.iter().flat_map(|part| &part.nodes).filter(|it| it.state != State::Ended);
        Some(rounded(now.duration_since(running.map(|it| it.time).min()?).as_secs_f64().max(0.0)))
    }

    /// The parts of a heterogeneous job run at once, so their peaks add up. An array has those of one task.
    fn add_up(&mut self) {
        let is_array = matches!(self.facts.label, Some(Label::Task(..)));
        let records = || self.parts.iter().map(|part| &part.record);
        let all = |figure: fn(&Record) -> Option<f64>| {
            records().map(figure).sum::<Option<f64>>().map(rounded)
        };
        let most =
            |figure: fn(&Record) -> Option<f64>| records().filter_map(figure).reduce(f64::max);
        let peak = |figure: fn(&Record) -> Option<u64>| match is_array {
            true => records().filter_map(figure).max(),
            false => records().try_fold(0_u64, |sum, record| sum.checked_add(figure(record)?)),
        };
        let first = &self.parts[0].record;
        let mut whole = Record {
            job_id: self
                .facts
                .label
                .map_or(first.job_id.clone(), |label| label.leader().to_string()),
            state: records().map(|it| it.state).max().unwrap_or_default(),
            nodes: records().flat_map(|it| &it.nodes).sorted().dedup().cloned().collect(),
            node_list: None,
            account: joined(records().map(|it| &it.account)),
            partition: joined(records().map(|it| &it.partition)),
            restarts: records().map(|it| it.restarts).max().unwrap_or(0),
            started: records().map(|it| it.started).min().unwrap_or_default(),
            time: records().map(|it| it.time).max().unwrap_or_default(),
            elapsed_seconds: most(|it| Some(it.elapsed_seconds)).unwrap_or(0.0),
            setup_seconds: most(|it| it.setup_seconds),
            suspended_seconds: most(|it| it.suspended_seconds),
            memory_peak_bytes: peak(|it| it.memory_peak_bytes),
            energy_joules: all(|it| it.energy_joules),
            energy_share_joules: all(|it| it.energy_share_joules),
            cpus: peak(|it| it.cpus.map(u64::from)).and_then(|count| count.try_into().ok()),
            cpu_seconds: all(|it| it.cpu_seconds).filter(|_| self.unrecorded == 0),
            host_memory_peak_bytes: peak(|it| it.host_memory_peak_bytes),
            host_memory_limit_bytes: peak(|it| it.host_memory_limit_bytes),
            gpus: records().flat_map(|it| it.gpus.iter().cloned()).collect(),
            problems: records().flat_map(|it| &it.problems).unique().cloned().collect(),
            timeline: Vec::new(),
            recent: None,
            ..first.clone()
        };
        let sums: Sums = self.parts.iter().map(|part| part.sums).sum();
        if self.unrecorded > 0 {
            let what = if is_array { "tasks" } else { "parts" };
            merge::note(
                &mut whole,
                format!(
                    "{} of its {what} have started and have no record, so they count as unmeasured",
                    self.unrecorded
                ),
            );
        }
        whole.set_sums(sums.beside_missing(self.parts.len(), self.parts.len() + self.unrecorded));
        self.facts.qos = joined(self.parts.iter().map(|part| &part.facts.qos));
        self.whole = Some(whole);
    }
}

/// Slurm uses an id again, so without its word, parts of an earlier job can be among these.
fn keep_latest_job(parts: &mut Vec<Part>) {
    parts.sort_by_key(|part| Reverse(part.record.started));
    let is_plain = |part: &Part| matches!(part.facts.label, Some(Label::Plain(_)));
    let belong_together = |(later, earlier): &(&Part, &Part)| {
        let pause = later.record.started.as_second() - earlier.record.time.as_second();
        later.record.uid == earlier.record.uid
            && pause < LONGEST_REQUEUE_SECONDS
            && !is_plain(later)
            && !is_plain(earlier)
    };
    parts.truncate(1 + parts.iter().tuple_windows().take_while(belong_together).count());
}

/// Each different name, with commas between them. It is unknown if one is.
fn joined<'a>(names: impl Iterator<Item = &'a Option<String>>) -> Option<String> {
    Some(names.map(Option::as_ref).collect::<Option<Vec<_>>>()?.into_iter().unique().join(","))
}

fn may_be_of(record: &Record, job: &SlurmJob) -> bool {
    let is_recent = |started| record.started.as_second() + LONGEST_REQUEUE_SECONDS > started;
    job.has(record) || (record.user == job.user && job.started.is_none_or(is_recent))
}

/// Of the states of an array's tasks, the lowest stands for all.
fn urgency(state: &str) -> u8 {
    match state {
        "RUNNING" => 0,
        "SUSPENDED" | "PENDING" => 1,
        "COMPLETED" => 3,
        _ => 2,
    }
}
