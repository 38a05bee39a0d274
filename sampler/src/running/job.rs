//! One job on this node, from its Prolog to its Epilog, and the record that it comes to. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use gpu_sampler_accounting::json::{self, rounded};
use gpu_sampler_accounting::{GpuTotals, Ledger, Problem, ProblemKind};
use gpu_sampler_client::Sample;
use gpu_sampler_records::{GpuRecord, Record, State, Sums, whole_percents};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::Moment;
use super::host_use::HostUse;
use super::midnights::Midnights;
use crate::slurm::allocation::{self, Grant};
use crate::slurm::gpu_list::Device;
use crate::slurm::job::Job;

/// No slice has less of its GPU's memory.
const SMALLEST_SLICE: f64 = 0.11;

#[derive(Serialize, Deserialize)]
pub struct JobState {
    /// A copy of the Prolog's notice, so that no one damaged file loses the job.
    pub job: Job,
    pub ledger: Ledger,
    /// The job's, as far as they are known by now.
    grants: Vec<Grant>,
    /// Whether Slurm has said all that it can of them, and if not, why.
    is_identified: bool,
    failure: Option<String>,
    /// The ledger at the last moment at which the job is known to have been running.
    pub confirmed: Option<(Moment, Ledger)>,
    /// Whether Slurm has yet to say if it was suspended while it was not seen running.
    #[serde(default)]
    pub is_unvouched: bool,
    #[serde(default)]
    pub doubts: Doubts,
    #[serde(default)]
    pub host: HostUse,
    #[serde(default)]
    midnights: Midnights,
    ended: Option<Moment>,
    #[serde(default)]
    has_missed_epilog: bool,
}

/// Time that is booked as idle, and that Slurm has not yet said to be the job's.
#[derive(Default, Serialize, Deserialize)]
pub struct Doubts {
    /// Its processes were stopped, so it may have been suspended.
    pub stopped: Duration,
    /// Its last step has ended, so it may be over. `None` until it has had one.
    pub stepless: Option<Duration>,
}

impl JobState {
    pub fn new(job: Job, now: Moment) -> Self {
        let grants = allocation::of_prolog(&job);
        let mut state = Self {
            ledger: Ledger::setting_up(job.began, job.lead),
            is_identified: !job.may_hold_more() && grants.iter().all(|grant| grant.is_exact),
            grants,
            is_unvouched: false,
            doubts: Doubts::default(),
            host: HostUse::default(),
            midnights: Midnights::default(),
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

    /// Whether Slurm has yet to say which GPUs the job has, or how much of them.
    pub fn awaits_grants(&self) -> bool {
        !self.is_identified
    }

    pub fn take_grants(&mut self, grants: Result<Vec<Grant>, String>) {
        self.is_identified = grants.is_ok();
        self.failure = grants.map(|grants| self.grants = grants).err();
        self.allot();
    }

    /// Learns the UUID of each device that is known only by its minor number.
    pub fn tie_devices(&mut self, sample: &Sample) {
        for Grant { device, .. } in &mut self.grants {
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

    /// Call it before anything from after a midnight is booked.
    pub fn pass_midnights(&mut self, now: Moment, zone: &TimeZone) {
        while let Some(midnight) =
            self.midnights.next(self.started(), zone).filter(|it| *it <= now.time)
        {
            let ago = now.time.duration_since(midnight).unsigned_abs();
            let then = now.back_to(now.since_boot.saturating_sub(ago));
            self.midnights.add(midnight, &self.record(State::Running, then).gpus);
        }
    }

    fn started(&self) -> Timestamp {
        Timestamp::from_second(self.job.started as i64).unwrap_or_default()
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    pub fn end(&mut self, at: Moment) {
        let at = self.ended.get_or_insert(at).since_boot;
        self.ledger.end(at);
        // It may have been cancelled before our Prolog ran.
        let age = self.job.age(at).as_secs_f64();
        if age < self.ledger.clock(at) {
            self.ledger.correct_clock(at, age);
        }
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
        let time = until.time.round(jiff::Unit::Millisecond).unwrap_or_default();
        for gpu in &mut gpus {
            let grant = self.grants.iter().find(|it| it.device.uuid().as_ref() == Some(&gpu.uuid));
            gpu.gpu_type = grant.and_then(|it| it.gpu_type.clone()).or(gpu.gpu_type.take());
            gpu.days = Some(self.midnights.days(gpu, self.started(), time));
        }
        let mut record = Record {
            schema: json::SCHEMA,
            source: totals.source.name().into(),
            job_id: job.id.to_string(),
            user: job.user.clone(),
            uid: job.uid,
            account: job.account.clone(),
            partition: job.partition.clone(),
            cluster: job.cluster.clone(),
            state,
            nodes: vec![job.node.clone()],
            node_list: job.node_list.clone(),
            restarts: job.restarts,
            started: self.started(),
            time,
            cpus: job.cpus,
            cpu_seconds: self.host.cpu_seconds(elapsed_seconds, until.since_boot).map(rounded),
            host_memory_peak_bytes: self.host.memory_peak_bytes,
            host_memory_limit_bytes: self.host.memory_limit_bytes,
            recent: (state == State::Running).then(|| whole_percents(&totals.sm_recent)),
            elapsed_seconds,
            setup_seconds: Some(rounded(totals.setup_seconds)),
            suspended_seconds: Some(rounded(
                (job.age(until.since_boot).as_secs_f64() - totals.elapsed_seconds).max(0.0),
            )),
            memory_peak_bytes: totals.usage.memory_peak_bytes,
            gpus,
            problems: self.problems().iter().chain(&totals.problems).map(json::problem).collect(),
            timeline: whole_percents(&totals.sm_timeline),
            ..Record::default()
        };
        let mut sums: Sums = record.gpus.iter().map(GpuRecord::sums).sum();
        let listed_seconds = sums.gpu_seconds;
        let (least, most) = self.gpus_held(&totals.gpus);
        sums.gpu_seconds = listed_seconds.min(most * elapsed_seconds).max(least * elapsed_seconds);
        sums.setup_seconds =
            sums.gpu_seconds * totals.setup_seconds / totals.elapsed_seconds.max(0.001);
        if self.is_identified && record.gpus.len() >= self.device_count() {
            record.energy_joules = totals.usage.energy_joules.map(rounded);
            record.energy_share_joules = totals.usage.energy_share_joules.map(rounded);
        }
        self.count_unlisted_gpus(&mut sums, record.gpus.len(), until);
        if self.grants.iter().any(|grant| !grant.is_exact) {
            record.gpus.iter_mut().for_each(|gpu| gpu.held_share = None);
            sums.covered_seconds = 0.0;
        }
        record.set_sums(sums);
        record
    }

    /// How many whole GPUs its grants come to, at least and at most. Those differ only if the size of a
    /// slice is unknown.
    fn gpus_held(&self, listed: &[GpuTotals]) -> (f64, f64) {
        let (mut least, mut most) = (0.0, 0.0);
        for Grant { device, part, .. } in &self.grants {
            let gpu = listed.iter().find(|gpu| device.uuid().as_ref() == Some(&gpu.uuid));
            let size = match gpu {
                Some(gpu) => gpu.held_share.map(|_| gpu.size),
                None => (!matches!(device, Device::SliceAt(_))).then_some(1.0),
            };
            least += part * size.unwrap_or(SMALLEST_SLICE);
            most += part * size.unwrap_or(1.0);
        }
        (least, most)
    }

    /// A GPU that is not tied to a UUID is listed only if the job has used it. An efficiency from
    /// the `listed` ones would then flatter the job.
    fn count_unlisted_gpus(&self, sums: &mut Sums, listed: usize, now: Moment) {
        // One with a minor number is not listed because it does not answer, and so is not idle.
        let is_unnamed = |it: &&Grant| matches!(it.device, Device::Place(_) | Device::SliceAt(_));
        let unlisted = self.device_count().saturating_sub(listed);
        let idle = unlisted.min(self.grants.iter().filter(is_unnamed).count()) as f64;
        // Whichever GPUs they are, they are among those on which the job has done nothing.
        let seconds = self.ledger.seconds_off_other_gpus(now.since_boot).unwrap_or(0.0);
        if !self.is_identified || (idle > 0.0 && seconds == 0.0) {
            *sums = sums.with_work(None, 0.0, None);
        } else if idle > 0.0 {
            let mean_share =
                sums.gpu_seconds / self.device_count() as f64 / self.ledger.clock(now.since_boot);
            sums.sm_measured_seconds += idle * mean_share * seconds;
            sums.idle_seconds += idle * mean_share * seconds;
        }
    }

    /// Its part of each GPU or slice whose UUID is known.
    fn parts(&self) -> BTreeMap<String, f64> {
        let mut parts = BTreeMap::new();
        for (uuid, part) in self.grants.iter().filter_map(|it| Some((it.device.uuid()?, it.part))) {
            *parts.entry(uuid).or_default() += part;
        }
        parts
    }

    fn untied(&self) -> impl Iterator<Item = &Device> {
        self.grants.iter().map(|grant| &grant.device).filter(|device| device.uuid().is_none())
    }

    fn device_count(&self) -> usize {
        self.parts().len() + self.untied().count()
    }

    /// Tells the ledger what is known by now.
    fn allot(&mut self) {
        let is_all =
            self.untied().next().is_none() && (self.is_identified || !self.job.may_hold_more());
        self.ledger.allot(self.parts(), is_all);
    }

    /// Those that the ledger does not know of.
    fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        if self.has_missed_epilog {
            let why = "the Epilog did not report the job's end, so the figures end when it was last known to run";
            problems.push(Problem::new(ProblemKind::Gap, why));
        }
        if !self.is_identified {
            let why = self.failure.as_deref().unwrap_or("the controller has not said yet");
            let message =
                format!("the job may hold more of the GPUs than its GPU time says: {why}");
            problems.push(Problem::new(ProblemKind::Unattributed, message));
        }
        if let Some(why) = self.why_untied() {
            let message = format!("some of the job's GPUs cannot be tied to a UUID: {why}");
            problems.push(Problem::new(ProblemKind::Unattributed, message));
        }
        problems
    }

    fn why_untied(&self) -> Option<String> {
        Some(match (self.untied().next()?, &self.job.gpu_list) {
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
