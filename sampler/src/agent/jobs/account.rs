//! One job on this node, from its Prolog to its Epilog.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use gpu_sampler_accounting::shares::{BoardHold, BoardPart, Hold, Share};
use gpu_sampler_accounting::{self as accounting, Census, Claim, Timeline};
use gpu_sampler_client::{GpuTotals, Members, Problem, ProblemKind, Sample, Source};
use gpu_sampler_os::procfs;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::units::Label;
use crate::job_record::{self, GpuRecord, IncidentRecord, Record, State};
use crate::json::{self, rounded};
use crate::slurm::NODE;
use crate::slurm::gpu_list::Device;
use crate::slurm::job::Job;

/// Samples are a second apart, and one may take another.
const PACE: Duration = Duration::from_secs(2);

pub struct Account {
    pub job: Job,
    pub progress: Progress,
    totals: accounting::Account,
    began: Instant,
    ended: Option<Instant>,
}

/// What a successor needs to go on.
#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    /// The job's, as far as they are known by now.
    devices: Vec<Device>,
    /// Whether Slurm has said all that it can of them, and if not, why.
    is_identified: bool,
    failure: Option<String>,
    source: Source,
    labels: BTreeMap<String, Label>,
    units: BTreeMap<String, Unit>,
    /// Since the job began.
    sampled: Duration,
    ledger: Vec<u8>,
    /// The record at the last moment at which the job is known to have been running.
    pub confirmed: Option<Record>,
    /// A copy of the Prolog's, so that no one damaged file loses the job.
    pub notice: Option<Job>,
}

#[derive(Default, Serialize, Deserialize)]
struct Unit {
    timeline: Timeline,
    sm_percent: Option<u32>,
    share: Share,
    has_other_holder: bool,
    /// For a GPU that is not the job's: the time in which the job was on it, the part of that in
    /// which its SM use was known, and what the GPU drew.
    visit: Visit,
}

#[derive(Default, Clone, Copy, Serialize, Deserialize)]
struct Visit {
    seconds: f64,
    sm_measured_seconds: f64,
    joules: f64,
}

impl Account {
    pub fn open(job: Job, saved: Option<Progress>) -> io::Result<Self> {
        let began = instant_of(job.began);
        let totals = accounting::Account::open(Members::Pids(Vec::new()), began, &NODE)?;
        let mut progress = saved.unwrap_or_else(|| Progress {
            devices: job.devices.clone(),
            is_identified: !job.may_hold_more(),
            ..Progress::default()
        });
        progress.notice = Some(job.clone());
        totals.resume(&progress.ledger);
        let mut account = Self { job, progress, totals, began, ended: None };
        account.give();
        Ok(account)
    }

    /// Whether Slurm has yet to say which GPUs the job has.
    pub fn awaits_devices(&self) -> bool {
        !self.progress.is_identified
    }

    pub fn take_devices(&mut self, devices: Result<Vec<Device>, String>) {
        match devices {
            Ok(devices) => {
                (self.progress.devices, self.progress.is_identified, self.progress.failure) =
                    (devices, true, None)
            }
            Err(why) => self.progress.failure = Some(why),
        }
        self.give();
    }

    /// `at` counts from boot.
    pub fn end(&mut self, at: Duration) {
        self.totals.end(*self.ended.get_or_insert(instant_of(at)));
    }

    pub fn is_sealed(&self) -> bool {
        self.totals.is_sealed()
    }

    pub fn seal(&self) {
        self.totals.seal();
    }

    pub fn miss(&self, now: Instant, why: Problem) {
        self.totals.miss(now, why);
    }

    /// The counters' earlier readings are gone, so the energy would be that of only the rest of the job.
    pub fn note_lost_progress(&self, now: Instant) {
        let why = "the agent's file of the job was damaged, so its energy and its earlier use are unknown";
        self.totals.ignore_meters();
        self.miss(now, Problem::new(ProblemKind::Gap, why));
    }

    pub fn charge(
        &mut self,
        claim: &Claim,
        (sample, census, labels): (&Sample, &Census, &BTreeMap<String, Label>),
        now: Instant,
    ) -> Vec<BoardHold> {
        if now < self.began || self.is_sealed() {
            return Vec::new();
        }
        self.progress.source = sample.source;
        for (uuid, label) in labels {
            if label.memory_total_bytes.is_some() || !self.progress.labels.contains_key(uuid) {
                self.progress.labels.insert(uuid.clone(), label.clone());
            }
        }
        self.give();
        self.totals.charge_for(claim, (sample, census), now, PACE);

        let until =
            self.ended.map_or(now, |ended| ended.min(now)).saturating_duration_since(self.began);
        let since = std::mem::replace(&mut self.progress.sampled, until).min(until);
        // Counted back from the sample, so that all jobs agree on when it and the one before were.
        let before_now =
            |time: Duration| -now.saturating_duration_since(self.began + time).as_secs_f64();
        let time = before_now(since)..before_now(until);
        let mut holds = Vec::new();
        for GpuTotals { uuid, usage, .. } in self.totals.totals(now).gpus {
            let is_visitor = self.holds(&uuid) == Some(false);
            let (memory_bytes, current_sm) = self.totals.current_on(&uuid);
            let unit = self.progress.units.entry(uuid.clone()).or_default();
            // The last sample of a job stands until its end.
            if self.ended.is_none() {
                unit.sm_percent = current_sm;
            }
            let sm_percent = unit.sm_percent;
            unit.timeline.add(
                until.as_secs_f64(),
                (until - since).min(PACE).as_secs_f64(),
                sm_percent,
            );
            if is_visitor {
                let seconds = (until - since).as_secs_f64();
                let drawn = usage.energy_joules.unwrap_or(unit.share.split_joules());
                if unit.visit.seconds == 0.0 {
                    // Its energy so far is that since the job began, and only the last of it counts.
                    unit.share
                        .add(0.0, drawn * since.as_secs_f64() / until.as_secs_f64().max(1e-9));
                }
                if memory_bytes <= Some(0) && current_sm <= Some(0) {
                    unit.share.add(0.0, drawn);
                    continue;
                }
                unit.visit.seconds += seconds;
                unit.visit.sm_measured_seconds += current_sm.map_or(0.0, |_| seconds);
                unit.visit.joules += drawn - unit.share.split_joules();
            }
            let label = self.progress.labels.get(&uuid).cloned().unwrap_or_default();
            // Only the ratio between the slices of one board matters.
            let size =
                label.parent_uuid.as_ref().and(label.memory_total_bytes).unwrap_or(1).max(1) as f64;
            let board = label.parent_uuid.unwrap_or(uuid.clone());
            holds.push(BoardHold {
                board,
                uuid,
                hold: Hold { time: time.clone(), size, sm_percent },
            });
        }
        holds
    }

    pub fn take_parts(&mut self, parts: &[BoardPart], now: Instant) {
        let totals = self.totals.totals(now);
        for BoardPart { uuid, part, has_other_holder } in parts {
            let unit = self.progress.units.entry(uuid.clone()).or_default();
            let drawn = totals
                .gpus
                .iter()
                .find(|gpu| gpu.uuid == *uuid)
                .and_then(|gpu| gpu.usage.energy_joules);
            unit.share.add(*part, drawn.unwrap_or(unit.share.split_joules()));
            unit.has_other_holder |= has_other_holder;
        }
    }

    pub fn checkpoint(&mut self) -> &Progress {
        self.progress.ledger = self.totals.checkpoint();
        &self.progress
    }

    pub fn record(&self, now: Instant) -> Record {
        let totals = self.totals.totals(now);
        let mut gpus: Vec<_> =
            totals.gpus.iter().map(|gpu| self.gpu_record(gpu, totals.elapsed_seconds)).collect();
        gpus.sort_by_key(|gpu| gpu.index);
        let age = self.ended.map_or(Duration::ZERO, |ended| ended.elapsed());
        let mut record = Record {
            state: if self.is_sealed() { State::Ended } else { State::Running },
            time: (Timestamp::now() - age).round(jiff::Unit::Millisecond).unwrap_or_default(),
            elapsed_seconds: rounded(totals.elapsed_seconds),
            memory_peak_bytes: totals.usage.memory_peak_bytes,
            gpus,
            problems: self.doubt().iter().chain(&totals.problems).map(json::problem).collect(),
            timeline: whole(totals.sm_timeline),
            ..self.blank_record()
        };
        record.add_up_gpus(record.elapsed_seconds * self.progress.devices.len() as f64);
        self.count_unlisted_gpus(&mut record, now);
        record
    }

    /// A GPU that is not tied to a UUID is listed only if the job has used it. An efficiency from
    /// the listed ones would then flatter the job.
    fn count_unlisted_gpus(&self, record: &mut Record, now: Instant) {
        let Progress { devices, is_identified, .. } = &self.progress;
        let unlisted = devices.len().saturating_sub(record.gpus.len());
        // One with a minor number is not listed because it does not answer, and so is not idle.
        let unnamed = devices.iter().filter(|it| matches!(it, Device::Place(_))).count();
        let idle = unlisted.min(unnamed);
        // Whichever GPUs they are, they are among those on which the job has done nothing.
        let idle_seconds = self.totals.seconds_off_other_gpus(now).unwrap_or(0.0);
        if !is_identified || (idle > 0 && idle_seconds == 0.0) {
            record.set_work(0.0, 0.0);
        } else if idle > 0 {
            let measured = record.sm_measured_seconds + idle as f64 * idle_seconds;
            record.set_work(record.sm_seconds.unwrap_or(0.0), measured);
        }
    }

    /// As at the job's start.
    pub fn blank_record(&self) -> Record {
        let job = &self.job;
        let started = Timestamp::from_second(job.started as i64).unwrap_or_default();
        Record {
            schema: json::SCHEMA,
            source: self.progress.source.name().into(),
            job_id: job.id.to_string(),
            user: job.user.clone(),
            uid: job.uid,
            account: job.account.clone(),
            partition: job.partition.clone(),
            nodes: vec![job.node.clone()],
            node_list: job.node_list.clone(),
            restarts: job.restarts,
            started,
            time: started,
            ..Record::default()
        }
    }

    fn gpu_record(&self, gpu: &GpuTotals, elapsed: f64) -> GpuRecord {
        let GpuTotals { uuid, usage, used, shared, .. } = gpu;
        let (label, unit) = (self.progress.labels.get(uuid), self.progress.units.get(uuid));
        let (memory_bytes, sm_percent) = self.totals.current_on(uuid);
        let share = |unit: &Unit| unit.share.of(usage.energy_joules?);
        let mut record = GpuRecord {
            node: self.job.node.clone(),
            index: label.map(|label| label.index),
            uuid: uuid.clone(),
            parent_uuid: label.and_then(|label| label.parent_uuid.clone()),
            name: label.and_then(|label| label.name.clone()),
            held: self.holds(uuid),
            used: *used,
            shared: *shared || unit.is_some_and(|unit| unit.has_other_holder),
            gpu_seconds: rounded(elapsed),
            coverage: rounded(usage.coverage),
            sm_mean_percent: usage.sm_mean_percent.map(rounded),
            sm_seconds: usage.sm_seconds.map(rounded),
            sm_measured_seconds: rounded(usage.sm_measured_seconds),
            sm_method: gpu.sm_method.map(|method| method.name().into()),
            memory_peak_bytes: usage.memory_peak_bytes,
            memory_total_bytes: label.and_then(|label| label.memory_total_bytes),
            energy_joules: usage.energy_joules.map(rounded),
            energy_share_joules: unit.and_then(share).map(rounded),
            sm_percent,
            memory_bytes,
            incidents: IncidentRecord::of(&gpu.incidents),
            timeline: unit.map_or(Vec::new(), |unit| self.timeline_of(unit, elapsed)),
        };
        if let (Some(false), Some(Unit { visit, .. })) = (record.held, unit) {
            record.gpu_seconds = rounded(visit.seconds);
            record.sm_measured_seconds = rounded(visit.sm_measured_seconds);
            record.sm_mean_percent = record
                .sm_seconds
                .and_then(|work| job_record::share(work, visit.sm_measured_seconds))
                .map(|it| 100.0 * it);
            record.energy_joules = record.energy_joules.map(|_| rounded(visit.joules));
        }
        record
    }

    /// It spans the whole job, also if the last part was not sampled.
    fn timeline_of(&self, unit: &Unit, elapsed: f64) -> Vec<Option<u32>> {
        let mut timeline = unit.timeline.clone();
        if elapsed > (self.progress.sampled + PACE).as_secs_f64() {
            timeline.add(elapsed, 0.0, None);
        }
        whole(timeline.means())
    }

    /// Tells the ledger the UUIDs that are known by now.
    fn give(&mut self) {
        let Progress { devices, labels, .. } = &mut self.progress;
        let mut uuids = Vec::new();
        for device in devices.iter_mut() {
            let mut matches = labels
                .iter()
                .filter(|(_, label)| label.minor.map(Device::Minor).as_ref() == Some(device));
            if let (Some((uuid, _)), None) = (matches.next(), matches.next()) {
                *device = Device::Uuid(uuid.clone());
            }
            if let Device::Uuid(uuid) = device {
                uuids.push(uuid.clone());
            }
        }
        let is_all = uuids.len() == devices.len() && self.progress.is_identified;
        self.totals.give(uuids, is_all);
    }

    fn doubt(&self) -> Option<Problem> {
        let Progress { devices, is_identified, failure, .. } = &self.progress;
        let untied = devices.iter().find(|device| !matches!(device, Device::Uuid(_)));
        let why = match (failure, untied) {
            (Some(why), _) => why,
            (None, _) if !is_identified => "the controller has not yet said which it holds",
            (None, None) => return None,
            (None, Some(Device::Minor(minor))) => {
                &format!("no GPU has answered with the minor number {minor}")
            }
            (None, Some(_)) => match &self.job.gpu_list {
                Some(Ok(_)) => "gres.conf names a slice by its files, or a file that is no GPU's",
                Some(Err(why)) => why,
                None => "the Prolog has not found slurmd",
            },
        };
        let message = format!("some of the job's GPUs cannot be tied to a UUID: {why}");
        Some(Problem::new(ProblemKind::Unattributed, message))
    }

    /// Whether Slurm gave the job this GPU or slice, if that is known.
    fn holds(&self, uuid: &str) -> Option<bool> {
        let is_held =
            self.progress.devices.iter().any(|it| matches!(it, Device::Uuid(own) if own == uuid));
        (is_held || (self.progress.is_identified && self.doubt().is_none())).then_some(is_held)
    }
}

fn instant_of(since_boot: Duration) -> Instant {
    let now = Instant::now();
    now.checked_sub(procfs::since_boot().saturating_sub(since_boot)).unwrap_or(now)
}

/// Rounded up, so that some use never reads as none.
fn whole(percents: Vec<Option<f64>>) -> Vec<Option<u32>> {
    percents.into_iter().map(|percent| Some((percent? - 0.001).ceil() as u32)).collect()
}
