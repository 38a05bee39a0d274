//! One job on this node, from its Prolog to its Epilog, and the record that it comes to. Pure.

use gpu_sampler_accounting::json::{self, rounded};
use gpu_sampler_accounting::{Ledger, Problem, ProblemKind};
use gpu_sampler_client::Sample;
use gpu_sampler_records::{GpuRecord, Record, State, whole_percents};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Moment;
use crate::slurm::gpu_list::Device;
use crate::slurm::job::Job;

#[derive(Serialize, Deserialize)]
pub struct JobState {
    /// A copy of the Prolog's notice, so that no one damaged file loses the job.
    pub job: Job,
    pub ledger: Ledger,
    /// The job's, as far as they are known by now.
    devices: Vec<Device>,
    /// Whether Slurm has said all that it can of them, and if not, why.
    is_identified: bool,
    failure: Option<String>,
    /// The ledger at the last moment at which the job is known to have been running.
    confirmed: Option<(Moment, Ledger)>,
    ended: Option<Moment>,
    #[serde(default)]
    has_missed_epilog: bool,
}

impl JobState {
    pub fn new(job: Job, now: Moment) -> Self {
        let mut state = Self {
            ledger: Ledger::new(job.began),
            devices: job.devices.clone(),
            is_identified: !job.may_hold_more(),
            failure: None,
            confirmed: None,
            ended: None,
            has_missed_epilog: false,
            job,
        };
        state.allot();
        state.confirm(now.back_to(state.job.began));
        state
    }

    /// Whether Slurm has yet to say which GPUs the job has.
    pub fn awaits_devices(&self) -> bool {
        !self.is_identified
    }

    pub fn take_devices(&mut self, devices: Result<Vec<Device>, String>) {
        self.is_identified = devices.is_ok();
        self.failure = devices.map(|devices| self.devices = devices).err();
        self.allot();
    }

    /// Learns the UUID of each device that is known only by its minor number.
    pub fn tie_devices(&mut self, sample: &Sample) {
        for device in &mut self.devices {
            let mut gpus = sample
                .gpus
                .iter()
                .filter(|gpu| gpu.minor.map(Device::Minor).as_ref() == Some(device));
            if let (Some(gpu), None) = (gpus.next(), gpus.next())
                && let Some(uuid) = &gpu.uuid
            {
                *device = Device::Uuid(uuid.clone());
            }
        }
        self.allot();
    }

    pub fn confirm(&mut self, now: Moment) {
        self.confirmed = Some((now, self.ledger.clone()));
    }

    pub fn end(&mut self, at: Moment) {
        self.ledger.end(self.ended.get_or_insert(at).since_boot);
    }

    /// Its Epilog has not run, so its figures end when it was last known to be running.
    pub fn end_as_confirmed(&mut self) {
        if let Some((at, ledger)) = self.confirmed.take() {
            self.ledger = ledger;
            self.has_missed_epilog = true;
            self.allot();
            self.end(at);
        }
    }

    pub fn record(&self, state: State, now: Moment) -> Record {
        let (job, until) = (&self.job, self.ended.unwrap_or(now));
        let totals = self.ledger.totals(until.since_boot);
        let elapsed_seconds = rounded(totals.elapsed_seconds);
        let mut gpus: Vec<_> =
            totals.gpus.iter().map(|gpu| GpuRecord::of(gpu, &job.node, elapsed_seconds)).collect();
        gpus.sort_by_key(|gpu| gpu.index);
        let mut record = Record {
            schema: json::SCHEMA,
            source: totals.source.name().into(),
            job_id: job.id.to_string(),
            user: job.user.clone(),
            uid: job.uid,
            account: job.account.clone(),
            partition: job.partition.clone(),
            state,
            nodes: vec![job.node.clone()],
            node_list: job.node_list.clone(),
            restarts: job.restarts,
            started: Timestamp::from_second(job.started as i64).unwrap_or_default(),
            time: until.time.round(jiff::Unit::Millisecond).unwrap_or_default(),
            elapsed_seconds,
            memory_peak_bytes: totals.usage.memory_peak_bytes,
            gpus,
            problems: self.problems().iter().chain(&totals.problems).map(json::problem).collect(),
            timeline: whole_percents(&totals.sm_timeline),
            ..Record::default()
        };
        record.add_up_gpus(elapsed_seconds * self.devices.len() as f64);
        self.count_unlisted_gpus(&mut record, until);
        record
    }

    /// A GPU that is not tied to a UUID is listed only if the job has used it. An efficiency from
    /// the listed ones would then flatter the job.
    fn count_unlisted_gpus(&self, record: &mut Record, now: Moment) {
        let unlisted = self.devices.len().saturating_sub(record.gpus.len());
        // One with a minor number is not listed because it does not answer, and so is not idle.
        let unnamed = self.devices.iter().filter(|it| matches!(it, Device::Place(_))).count();
        let idle = unlisted.min(unnamed);
        // Whichever GPUs they are, they are among those on which the job has done nothing.
        let idle_seconds = self.ledger.seconds_off_other_gpus(now.since_boot).unwrap_or(0.0);
        if !self.is_identified || (idle > 0 && idle_seconds == 0.0) {
            record.set_work(0.0, 0.0);
        } else if idle > 0 {
            let measured = record.sm_measured_seconds + idle as f64 * idle_seconds;
            record.set_work(record.sm_seconds.unwrap_or(0.0), measured);
        }
    }

    /// Tells the ledger the UUIDs that are known by now.
    fn allot(&mut self) {
        let uuids: Vec<String> = self.devices.iter().filter_map(Device::uuid).collect();
        let is_all = uuids.len() == self.devices.len() && self.is_identified;
        self.ledger.allot(uuids, is_all);
    }

    /// Those that the ledger does not know of.
    fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        if self.has_missed_epilog {
            let why = "the Epilog did not report the job's end, so the figures end when it was last known to run";
            problems.push(Problem::new(ProblemKind::Gap, why));
        }
        if let Some(why) = self.why_untied() {
            let message = format!("some of the job's GPUs cannot be tied to a UUID: {why}");
            problems.push(Problem::new(ProblemKind::Unattributed, message));
        }
        problems
    }

    fn why_untied(&self) -> Option<String> {
        if !self.is_identified {
            let why = self.failure.as_deref();
            return Some(why.unwrap_or("the controller has not yet said which it holds").into());
        }
        Some(match (self.devices.iter().find(|it| it.uuid().is_none())?, &self.job.gpu_list) {
            (Device::Minor(minor), _) => {
                format!("no GPU has answered with the minor number {minor}")
            }
            (_, Some(Ok(_))) => {
                "gres.conf names a slice by its files, or a file that is no GPU's".into()
            }
            (_, Some(Err(why))) => why.clone(),
            (_, None) => "the Prolog has not found slurmd".into(),
        })
    }
}
