//! A job's totals, as a pure fold over samples. Every time is the caller's, since the job began.

mod totals;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::census::Census;
use super::energy::Energy;
use super::holding::{Finding, Holding};
use super::incidents::IncidentLog;
use super::members::Claim;
use super::notes::{self, Notes};
use super::shares::Share;
use super::tally::{COARSE, Tally};
use super::timeline::Timeline;
use crate::{Gpu, GpuId, GpuStatus, Problem, ProblemKind, Sample};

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
    /// Its samples have power and energy only now and then, so those are left out.
    pub is_unmetered: bool,
    /// UUIDs of GPUs, and of slices whose parent has not been seen yet.
    given: BTreeSet<String>,
    given_is_all: bool,
    job: Tally,
    /// Every GPU seen, so that one which the job uses later has its idle start on record.
    gpus: BTreeMap<String, GpuLedger>,
    /// Whether some GPU was ever lost. A job that is never seen may have been meant for that one.
    saw_lost_gpu: bool,
    /// Energy has been split among jobs up to here.
    split: Duration,
    timeline: Timeline,
    notes: Notes,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct GpuLedger {
    index: u32,
    /// The UUIDs of its slices, as last seen.
    slices: Vec<String>,
    tally: Tally,
    energy: Energy,
    log: IncidentLog,
    shared: bool,
    has_only_device_use: bool,
    /// The UUID of the GPU that has the meters of its board, if that holds several.
    board: Option<String>,
    name: Option<String>,
    share: Share,
}

impl Ledger {
    pub fn give(&mut self, uuids: Vec<String>, is_all: bool) {
        (self.given, self.given_is_all) = (uuids.into_iter().take(MOST_GPUS).collect(), is_all);
        self.resolve_slices();
    }

    /// Books an attempt that gave no sample.
    pub fn miss(&mut self, now: Duration, why: Problem) {
        if self.ended.is_none() {
            self.tallies().for_each(Tally::skip);
            self.book(now, Duration::ZERO, None);
            self.notes.add_for_all(why);
        }
    }

    /// Books a sample for the time that leads up to it. The next is due after `pace`.
    pub fn add(&mut self, now: Duration, sample: &Sample, who: (&Census, &Claim), pace: Duration) {
        if self.sealed {
            return;
        }
        visible(sample).for_each(|gpu| self.meter(now, gpu, sample));
        if self.ended.is_some() {
            return self.revise_last(sample, who);
        }
        if let (None, Some(forbidden)) = (visible(sample).next(), sample.problems.first()) {
            return self.miss(now, forbidden.clone());
        }
        self.resolve_slices();
        for problem in &sample.problems {
            if problem
                .gpu
                .as_ref()
                .is_none_or(|id| visible(sample).any(|gpu| gpu.index == id.index))
            {
                self.notes.add(problem.clone());
            }
        }
        let span = now.saturating_sub(self.booked);
        let (holdings, seconds) = self.add_each_gpu(span, sample, who);
        if seconds < span {
            self.job.skip();
            self.notes.add(notes::unsampled());
        } else if span > COARSE {
            self.notes.add(notes::coarse(span));
        }
        self.saw_lost_gpu |= visible(sample).any(|gpu| gpu.status == GpuStatus::Lost);
        let (holding, share) = self.combine(sample, &holdings);
        self.job.add(holding, share, seconds.as_secs_f64());
        self.book(now, seconds, holding.sm_percent);
        self.stands = pace + JITTER;
    }

    /// The job is over. False if it had already ended.
    pub fn end(&mut self, now: Duration) -> bool {
        let was_running = self.ended.is_none();
        self.ended.get_or_insert(now.max(self.booked));
        was_running
    }

    /// Takes no more readings. The last sample stands up to the job's end.
    pub fn seal(&mut self) {
        if let (false, Some(end)) = (std::mem::replace(&mut self.sealed, true), self.ended) {
            let pending = self.pending(end);
            self.tallies().for_each(|tally| tally.extend(pending.as_secs_f64()));
            let sm_percent = self.job.last.and_then(|(holding, _)| holding.sm_percent);
            self.book(self.booked + pending, pending, sm_percent);
            self.book(end, Duration::ZERO, None);
        }
    }

    pub fn seal_if_ended(&mut self) {
        if self.ended.is_some() {
            self.seal();
        }
    }

    pub fn note(&mut self, problem: Problem) {
        self.notes.add(problem);
    }

    pub fn has_sample(&self) -> bool {
        self.job.last.is_some()
    }

    /// When the last attempt ended, if it gave a sample.
    pub fn sampled_at(&self) -> Option<Duration> {
        self.current().map(|_| self.booked)
    }

    /// What the job holds, and how long that stands, if the last attempt gave a sample.
    pub fn current(&self) -> Option<(Holding, Duration)> {
        self.job.last.filter(|_| !self.stands.is_zero()).map(|(holding, _)| (holding, self.stands))
    }

    /// The same for one GPU.
    pub fn current_on(&self, uuid: &str) -> Option<Holding> {
        self.current().and(self.gpus.get(uuid)?.tally.last).map(|(holding, _)| holding)
    }

    pub fn is_sealed(&self) -> bool {
        self.sealed
    }

    /// The job's own GPUs: those that it was given, and those that it has used.
    fn own(&self) -> BTreeSet<&String> {
        let used = self.gpus.iter().filter(|(_, ledger)| ledger.tally.used).map(|(uuid, _)| uuid);
        self.given.iter().chain(used).collect()
    }

    /// Returns what the job holds on each GPU where that can be told, and how much of `span` that
    /// speaks for.
    fn add_each_gpu<'a>(
        &mut self,
        span: Duration,
        sample: &'a Sample,
        who: (&Census, &Claim),
    ) -> (BTreeMap<&'a String, Holding>, Duration) {
        let (mut holdings, mut seconds) = (BTreeMap::new(), span);
        let has_gpus = !self.own().is_empty();
        for gpu in visible(sample) {
            let reach = if span <= self.reach(gpu) { span } else { window(gpu) };
            let Some((uuid, holding)) = gpu.uuid.as_ref().zip(self.find(gpu, sample, who)) else {
                continue;
            };
            let Some(ledger) = self.gpus.get_mut(uuid) else { continue };
            if reach < span {
                ledger.tally.skip();
            }
            ledger.tally.add(holding, 1.0, reach.as_secs_f64());
            holdings.insert(uuid, holding);
            // Another's GPU may have a driver with a shorter memory.
            if !has_gpus || ledger.tally.used || self.given.contains(uuid) {
                seconds = seconds.min(reach);
            }
        }
        for (_, ledger) in self.gpus.iter_mut().filter(|(uuid, _)| !holdings.contains_key(uuid)) {
            ledger.tally.add(Holding::UNKNOWN, 0.0, 0.0);
        }
        (holdings, seconds)
    }

    /// Takes a sample from after the job's end. That its processes are gone by then says nothing, but
    /// their rows show work that began after the sample before.
    fn revise_last(&mut self, sample: &Sample, who: (&Census, &Claim)) {
        let mut holdings = BTreeMap::new();
        for gpu in visible(sample) {
            let found = self.find(gpu, sample, who).filter(|found| found.sm_percent != Some(0));
            let Some(uuid) = &gpu.uuid else { continue };
            let Some(GpuLedger { tally, .. }) = self.gpus.get_mut(uuid) else { continue };
            let Some((mut last, 1.0)) = tally.last else { continue };
            if let (Some(found), Some(0)) = (found, last.sm_percent) {
                last.memory_complete &= last.present;
                (last.present, last.sm_percent) = (last.present || found.present, found.sm_percent);
                tally.add(last, 1.0, 0.0);
            }
            holdings.insert(uuid, last);
        }
        if self.job.last.is_some_and(|(last, _)| last.sm_percent == Some(0)) {
            let (holding, share) = self.combine(sample, &holdings);
            self.job.add(holding, share, 0.0);
        }
    }

    /// What the job holds on `gpu`, if that can be told.
    fn find(
        &mut self,
        gpu: &Gpu,
        sample: &Sample,
        (census, claim): (&Census, &Claim),
    ) -> Option<Holding> {
        let ledger = self.gpus.get_mut(gpu.uuid.as_ref()?)?;
        let is_about_it =
            |problem: &&Problem| problem.gpu.as_ref().is_some_and(|id| id.index == gpu.index);
        let mut problems = sample.problems.iter().filter(is_about_it).peekable();
        let is_explained = gpu.processes.is_none() && problems.peek().is_some();
        let has_stray_use = problems.any(|problem| problem.kind == ProblemKind::Unattributed);
        let was_present = ledger.tally.last.is_some_and(|(holding, _)| holding.present);

        let finding = Finding::of(gpu, census.crowd(gpu), claim, was_present, has_stray_use);
        ledger.shared |= finding.has_strangers && self.ended.is_none();
        if let (Some(doubt), false) = (finding.doubt, is_explained) {
            let message = format!("GPU {} {doubt}", gpu.index);
            self.notes.add(Problem::new(ProblemKind::Unattributed, message).on(gpu.id()));
        }
        finding.holding
    }

    /// How far back a sample of `gpu` can speak. Its window meets that of the sample before, however
    /// the time that samples take may vary.
    fn reach(&self, gpu: &Gpu) -> Duration {
        window(gpu) + if self.stands.is_zero() { JITTER } else { 4 * JITTER }
    }

    /// The job's holding over all its GPUs, and the share of those that could be read.
    fn combine(
        &mut self,
        sample: &Sample,
        holdings: &BTreeMap<&String, Holding>,
    ) -> (Holding, f64) {
        let own = self.own();
        // Unless we are told which GPUs are the job's, it may be working on any that we cannot read.
        // A lost one does no work.
        let is_doubtful = |gpu: &&Gpu| {
            let is_own = gpu.uuid.as_ref().is_some_and(|uuid| own.contains(uuid));
            // Once the job has GPUs, a brief process on another is taken for a neighbour's.
            let holding = gpu.uuid.as_ref().and_then(|uuid| holdings.get(uuid));
            let is_unknown = holding.is_none_or(|it| it.sm_percent.is_none() && own.is_empty());
            !self.given_is_all && !is_own && is_unknown && gpu.status != GpuStatus::Lost
        };
        let doubtful: Vec<u32> = visible(sample).filter(is_doubtful).map(|gpu| gpu.index).collect();

        let each = own.iter().map(|uuid| holdings.get(uuid).copied().unwrap_or(Holding::UNKNOWN));
        let sum = each.fold(Holding::NOTHING, Holding::plus);
        let read = own.iter().filter(|uuid| holdings.contains_key(*uuid)).count();
        let combined = match (own.len(), doubtful.len()) {
            (0, 0) => (sum, 1.0),
            (0, _) => (Holding::UNKNOWN, 0.0),
            (own, doubtful) => (sum, read as f64 / (own + doubtful) as f64),
        };

        let is_listed = |uuid: &String| visible(sample).any(|gpu| gpu.uuid.as_ref() == Some(uuid));
        let gone = |uuid: &String| {
            let id = |ledger: &GpuLedger| GpuId { index: ledger.index, uuid: Some(uuid.clone()) };
            Problem::new(ProblemKind::GpuLost, format!("the driver does not list {uuid}"))
                .on(self.gpus.get(uuid).map(id))
        };
        let gone: Vec<_> = own.into_iter().filter(|uuid| !is_listed(uuid)).map(gone).collect();
        gone.into_iter().for_each(|problem| self.notes.add(problem));
        self.notes.doubted.extend(doubtful);
        combined
    }

    /// Puts `gpu` on record, and reads its energy and health.
    fn meter(&mut self, now: Duration, gpu: &Gpu, sample: &Sample) {
        let reach = self.reach(gpu).min(COARSE).as_secs_f64();
        let has_room =
            |uuid: &&String| self.gpus.len() < MOST_GPUS || self.gpus.contains_key(*uuid);
        let Some(uuid) = gpu.uuid.as_ref().filter(has_room) else { return };
        let ledger = self.gpus.entry(uuid.clone()).or_default();
        ledger.index = gpu.index;
        if ledger.name.is_none() {
            ledger.name.clone_from(&gpu.name);
        }
        ledger.has_only_device_use |= gpu.has_only_device_use;
        let board = sample.gpus.iter().find(|other| Some(other.index) == gpu.board_index);
        if let Some(board) = board {
            ledger.board.clone_from(&board.uuid);
        }
        let meters = board.unwrap_or(gpu);
        if let Some(slices) = &gpu.mig {
            ledger.slices = slices.iter().map(|slice| slice.uuid.clone()).collect();
        }
        let span = self.ended.map_or(now, |end| end.min(now)).saturating_sub(self.booked);
        ledger.log.add(gpu, span.as_secs_f64().min(reach));
        let times = (now.as_secs_f64(), self.ended.map(|end| end.as_secs_f64()));
        let (counter, power) = if self.is_unmetered {
            (None, None)
        } else {
            (meters.energy_millijoules, meters.power_milliwatts)
        };
        if let Some(fault) = ledger.energy.add(times, reach, counter, power) {
            let message = format!("the energy counter of GPU {} {fault}", gpu.index);
            self.notes.add(Problem::new(ProblemKind::Implausible, message).on(gpu.id()));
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

    fn tallies(&mut self) -> impl Iterator<Item = &mut Tally> {
        self.gpus.values_mut().map(|ledger| &mut ledger.tally).chain([&mut self.job])
    }

    fn pending(&self, now: Duration) -> Duration {
        self.ended.unwrap_or(now).saturating_sub(self.booked).min(self.stands)
    }

    fn book(&mut self, now: Duration, measured: Duration, sm_percent: Option<u32>) {
        (self.booked, self.stands) = (now.max(self.booked), Duration::ZERO);
        self.timeline.add(self.booked.as_secs_f64(), measured.as_secs_f64(), sm_percent);
    }
}

/// A GPU that the sampler may not open is another job's.
fn visible(sample: &Sample) -> impl Iterator<Item = &Gpu> {
    sample.gpus.iter().filter(|gpu| gpu.status != GpuStatus::NoPermission)
}

fn window(gpu: &Gpu) -> Duration {
    Duration::from_millis(gpu.window_milliseconds.into())
}
