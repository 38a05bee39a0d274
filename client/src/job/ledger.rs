//! A job's totals, as a pure fold over samples. Every time is the caller's, since the job began.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::energy::Energy;
use super::members::{Owner, Owners};
use super::tally::{Holding, Tally};
use super::timeline::Timeline;
use super::{GpuTotals, Totals};
use crate::{Gpu, GpuId, GpuStatus, Problem, ProblemKind, Sample};

const MOST_PROBLEMS: usize = 32;
const MOST_GPUS: usize = 256;
/// The sampler's clock and ours are read at slightly different moments.
const JITTER: Duration = Duration::from_millis(250);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// Time is booked, as measured or as a gap, up to here.
    booked: Duration,
    /// How long after `booked` the last sample stands, which is until the next is overdue.
    stands: Duration,
    pub ended: Option<Duration>,
    sealed: bool,
    /// UUIDs of GPUs, and of slices whose parent has not been seen yet.
    given: BTreeSet<String>,
    given_is_all: bool,
    job: Tally,
    /// Every GPU seen, so that one which the job uses later has its idle start on record.
    gpus: BTreeMap<String, GpuLedger>,
    timeline: Timeline,
    problems: Vec<Problem>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct GpuLedger {
    index: u32,
    /// The UUIDs of its slices, as last seen.
    slices: Vec<String>,
    tally: Tally,
    energy: Energy,
    shared: bool,
}

impl Ledger {
    pub fn give(&mut self, uuids: Vec<String>, is_all: bool) {
        if !self.sealed {
            (self.given, self.given_is_all) = (uuids.into_iter().take(MOST_GPUS).collect(), is_all);
            self.resolve_slices();
        }
    }

    /// Books an attempt that gave no sample.
    pub fn miss(&mut self, now: Duration, why: Problem) {
        if self.ended.is_none() {
            self.book(now, Duration::ZERO, None);
            self.note(why);
        }
    }

    /// Books a sample for the time that leads up to it. The next is due after `pace`.
    pub fn add(&mut self, now: Duration, sample: &Sample, owners: &Owners, pace: Duration) {
        if self.sealed {
            return;
        }
        let visible = || sample.gpus.iter().filter(|gpu| gpu.status != GpuStatus::NoPermission);
        visible().for_each(|gpu| self.meter(now, gpu));
        // That the job's processes are gone by now says nothing about its last moments.
        if self.ended.is_some() {
            return;
        }
        if let (None, Some(forbidden)) = (visible().next(), sample.problems.first()) {
            return self.miss(now, forbidden.clone());
        }
        self.resolve_slices();
        for problem in &sample.problems {
            if problem.gpu.as_ref().is_none_or(|id| visible().any(|gpu| gpu.index == id.index)) {
                self.note(problem.clone());
            }
        }
        let span = now.saturating_sub(self.booked);
        let mut seconds = span;
        let mut holdings = BTreeMap::new();
        self.gpus.values_mut().for_each(|ledger| ledger.tally.last = None);
        for gpu in visible() {
            let holding = self.holding(gpu, owners, &sample.problems);
            let reach = if span <= reach(gpu) { span } else { window(gpu) };
            let entry = gpu.uuid.as_ref().and_then(|uuid| Some((uuid, self.gpus.get_mut(uuid)?)));
            if let Some((holding, (uuid, ledger))) = holding.zip(entry) {
                ledger.tally.add(holding, 1.0, reach.as_secs_f64());
                holdings.insert(uuid, holding);
                seconds = seconds.min(reach);
            }
        }
        if seconds < span {
            self.note(unsampled());
        }
        let (holding, share) = self.combine(sample, &holdings);
        self.job.add(holding, share, seconds.as_secs_f64());
        self.book(now, seconds, holding.sm_percent);
        self.stands = pace + JITTER;
    }

    /// The job is over: its last sample stands up to `now`. False if it had already ended.
    pub fn end(&mut self, now: Duration) -> bool {
        if self.ended.is_some() {
            return false;
        }
        let (now, pending) = (now.max(self.booked), self.pending(now));
        let tallies = self.gpus.values_mut().map(|ledger| &mut ledger.tally).chain([&mut self.job]);
        tallies.for_each(|tally| tally.extend(pending.as_secs_f64()));
        self.book(
            self.booked + pending,
            pending,
            self.job.last.and_then(|(held, _)| held.sm_percent),
        );
        self.book(now, Duration::ZERO, None);
        self.ended = Some(now);
        true
    }

    /// Takes no more readings, not even of energy.
    pub fn seal(&mut self) {
        self.sealed = true;
    }

    pub fn has_sample(&self) -> bool {
        self.job.last.is_some()
    }

    /// What the job holds, and how long that stands, if the last attempt gave a sample.
    pub fn current(&self) -> Option<(Holding, Duration)> {
        self.job.last.filter(|_| !self.stands.is_zero()).map(|(holding, _)| (holding, self.stands))
    }

    pub fn is_sealed(&self) -> bool {
        self.sealed
    }

    pub fn totals(&self, now: Duration) -> Totals {
        let elapsed = self.ended.unwrap_or(now.max(self.booked)).as_secs_f64();
        let pending = self.pending(now).as_secs_f64();
        let of_gpu = |uuid: &String| {
            let unseen = GpuLedger::default();
            let GpuLedger { tally, energy, shared, .. } = self.gpus.get(uuid).unwrap_or(&unseen);
            let usage = tally.usage(elapsed, pending, energy.joules());
            GpuTotals {
                uuid: uuid.clone(),
                usage,
                energy_method: energy.method(),
                used: tally.used,
                shared: *shared,
            }
        };
        let gpus: Vec<_> = self.own().into_iter().map(of_gpu).collect();
        let energy = gpus.iter().try_fold(0.0, |sum, gpu| Some(sum + gpu.usage.energy_joules?));
        let mut usage = self.job.usage(elapsed, pending, energy);
        usage.energy_joules.take_if(|_| gpus.is_empty() && usage.memory_peak_bytes.is_none());

        let mut problems = self.problems.clone();
        if usage.coverage < 1.0 && problems.is_empty() {
            problems.push(unsampled());
        }
        Totals {
            source: Default::default(),
            elapsed_seconds: elapsed,
            usage,
            gpus,
            sm_timeline: self.timeline.means(),
            problems,
        }
    }

    /// The job's own GPUs: those that it was given, and those that it has used.
    fn own(&self) -> BTreeSet<&String> {
        let used = self.gpus.iter().filter(|(_, ledger)| ledger.tally.used).map(|(uuid, _)| uuid);
        self.given.iter().chain(used).collect()
    }

    /// The job's holding over all its GPUs, and the share of those that could be read.
    fn combine(
        &mut self,
        sample: &Sample,
        holdings: &BTreeMap<&String, Holding>,
    ) -> (Holding, f64) {
        let own = self.own();
        let visible = || sample.gpus.iter().filter(|gpu| gpu.status != GpuStatus::NoPermission);
        let is_other = |gpu: &&Gpu| gpu.uuid.as_ref().is_none_or(|uuid| !own.contains(uuid));
        let is_unread =
            |gpu: &&Gpu| gpu.uuid.as_ref().is_none_or(|uuid| !holdings.contains_key(uuid));
        // Unless we are told which GPUs are the job's, it may be on any that we cannot read.
        let doubtful =
            visible().filter(is_other).filter(is_unread).filter(|_| !self.given_is_all).count();

        let each = own.iter().map(|uuid| holdings.get(uuid).copied().unwrap_or(Holding::UNKNOWN));
        let sum = each.fold(Holding::NOTHING, Holding::plus);
        let (holding, read, wanted) =
            match own.iter().filter(|uuid| holdings.contains_key(*uuid)).count() {
                _ if own.is_empty() && doubtful > 0 => {
                    (Holding::UNKNOWN, holdings.len(), holdings.len() + doubtful)
                }
                _ if own.is_empty() => (sum, 1, 1),
                read => (sum, read, own.len() + doubtful),
            };
        let is_listed = |uuid: &String| visible().any(|gpu| gpu.uuid.as_ref() == Some(uuid));
        let gone = |uuid: &String| {
            let id = self
                .gpus
                .get(uuid)
                .map(|ledger| GpuId { index: ledger.index, uuid: Some(uuid.clone()) });
            Problem::new(ProblemKind::GpuLost, format!("the driver does not list {uuid}")).on(id)
        };
        let gone: Vec<_> = own.into_iter().filter(|uuid| !is_listed(uuid)).map(gone).collect();
        gone.into_iter().for_each(|problem| self.note(problem));
        (holding, read as f64 / wanted as f64)
    }

    /// What the job holds on `gpu`, if that can be told.
    fn holding(&mut self, gpu: &Gpu, owners: &Owners, problems: &[Problem]) -> Option<Holding> {
        let mut problems = problems.iter().filter(|problem| problem.gpu == Some(gpu.id()));
        if gpu.processes.is_none() && problems.clone().next().is_none() {
            self.unattributed(gpu, "does not list its processes");
        }
        let mut holding = Holding::NOTHING;
        // An MPS server's figures are those of all its clients, so they are nobody's.
        for process in gpu.processes.as_ref()?.iter().filter(|process| !process.kinds.mps_server) {
            match owners.get(&process.pid).unwrap_or(&Owner::Unknown) {
                Owner::Job => {
                    holding = holding.plus(Holding {
                        present: true,
                        memory_bytes: process.memory_bytes.unwrap_or(0),
                        memory_complete: process.memory_bytes.is_some(),
                        sm_percent: process.sm_percent.map(u32::from),
                    });
                }
                Owner::Stranger => self.gpus.get_mut(gpu.uuid.as_ref()?)?.shared = true,
                Owner::Nobody => {}
                Owner::Unknown => {
                    self.unattributed(
                        gpu,
                        "lists a process that cannot be looked up, so the job's \
                        use of it is unknown. In a container, share the host's PID namespace",
                    );
                    return None;
                }
            }
        }
        if !holding.memory_complete || holding.sm_percent.is_none() {
            let figure = if holding.memory_complete { "SM use" } else { "memory" };
            self.unattributed(
                gpu,
                &format!("does not give the {figure} of each of the job's processes"),
            );
        }
        // Use by a process that is in no list may be the job's.
        let has_stray_use = problems.any(|problem| problem.kind == ProblemKind::Unattributed);
        holding.sm_percent.take_if(|sum| *sum == 0 && has_stray_use);
        Some(Holding { sm_percent: holding.sm_percent.map(|sum| sum.min(100)), ..holding })
    }

    /// Puts `gpu` on record, and reads its energy.
    fn meter(&mut self, now: Duration, gpu: &Gpu) {
        let has_room =
            |uuid: &&String| self.gpus.len() < MOST_GPUS || self.gpus.contains_key(*uuid);
        let Some(uuid) = gpu.uuid.as_ref().filter(has_room) else { return };
        let ledger = self.gpus.entry(uuid.clone()).or_default();
        ledger.index = gpu.index;
        if let Some(slices) = &gpu.mig {
            ledger.slices = slices.iter().map(|slice| slice.uuid.clone()).collect();
        }
        let (now, reach) = (now.as_secs_f64(), reach(gpu).as_secs_f64());
        if ledger.energy.add(now, reach, gpu.energy_millijoules, gpu.power_milliwatts) {
            let message = format!("the energy counter of GPU {} was reset or jumped", gpu.index);
            self.note(Problem::new(ProblemKind::Implausible, message).on(gpu.id()));
        }
    }

    /// Replaces each given slice by its parent.
    fn resolve_slices(&mut self) {
        let given = &mut self.given;
        for (uuid, ledger) in &self.gpus {
            if ledger.slices.iter().filter(|slice| given.remove(*slice)).count() > 0 {
                given.insert(uuid.clone());
            }
        }
    }

    fn pending(&self, now: Duration) -> Duration {
        now.saturating_sub(self.booked).min(self.stands)
    }

    fn book(&mut self, now: Duration, measured: Duration, sm_percent: Option<u32>) {
        (self.booked, self.stands) = (now.max(self.booked), Duration::ZERO);
        self.timeline.add(self.booked.as_secs_f64(), measured.as_secs_f64(), sm_percent);
    }

    fn unattributed(&mut self, gpu: &Gpu, what: &str) {
        self.note(
            Problem::new(ProblemKind::Unattributed, format!("GPU {} {what}", gpu.index))
                .on(gpu.id()),
        );
    }

    fn note(&mut self, problem: Problem) {
        let is_same = |known: &Problem| {
            (known.kind, &known.gpu, &known.call) == (problem.kind, &problem.gpu, &problem.call)
        };
        if self.problems.len() < MOST_PROBLEMS && !self.problems.iter().any(is_same) {
            self.problems.push(problem);
        }
    }
}

fn window(gpu: &Gpu) -> Duration {
    Duration::from_millis(gpu.window_milliseconds.into())
}

/// How far back a sample of `gpu` can speak.
fn reach(gpu: &Gpu) -> Duration {
    window(gpu) + JITTER
}

pub fn unsampled() -> Problem {
    let why = "part of the job was not sampled: it was very short, the driver was slow, or the host was stopped";
    Problem::new(ProblemKind::Gap, why)
}
