//! Books one sample.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{JITTER, Ledger, MOST_GPUS};
use crate::census::Census;
use crate::finding::{Circumstances, Finding, Tenure};
use crate::holding::Holding;
use crate::members::Claim;
use crate::scope::allowed;
use crate::tally::COARSE;
use crate::unit::Unit;
use crate::{Gpu, GpuId, GpuStatus, Problem, ProblemKind, Sample};
use crate::{notes, stillness};

/// A sample, and whose its processes are.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    /// The figures.
    pub sample: &'a Sample,
    /// Who its pids are.
    pub census: &'a Census,
    /// Which of them are the job's.
    pub claim: &'a Claim,
}

/// What the job holds on each GPU or slice where that can be told, by UUID.
type Holdings<'a> = BTreeMap<&'a String, Holding>;

impl Ledger {
    /// Books a sample that was complete `now`, for the time that leads up to it. The next is due after
    /// `pace`. The first sample from after the job's end makes its totals final.
    pub fn add(&mut self, now: Duration, evidence: Evidence, pace: Duration) {
        if self.sealed || self.is_paused() || now < self.began {
            return;
        }
        // A job that was over before its first sample is unmeasured, not idle.
        if evidence.claim.is_too_late && self.job.last.is_none() {
            return self.seal();
        }
        let (age, sample) = (self.age(now), evidence.sample);
        self.source = sample.source;
        if let Err(problem) = self.follow_scope(sample) {
            return self.miss(now, problem);
        }
        let units = self.units(evidence);
        units.iter().for_each(|unit| self.meter(age, *unit, sample));
        match (self.ended, allowed(sample).next(), sample.problems.first()) {
            (Some(end), ..) => {
                self.revise_last(&units, evidence);
                if age >= end {
                    self.seal();
                }
            }
            (None, None, Some(forbidden)) => self.miss(now, forbidden.clone()),
            _ if self.is_setting_up => {}
            _ => {
                self.add_use(age, &units, evidence);
                self.stands = pace + JITTER;
            }
        }
    }

    /// The GPUs and slices of the sample that the job may be charged for.
    fn units<'a>(&self, Evidence { sample, claim, .. }: Evidence<'a>) -> Vec<Unit<'a>> {
        let mut units = Vec::new();
        for gpu in allowed(sample) {
            let is_given = gpu.uuid.as_ref().is_some_and(|uuid| self.given.contains(uuid));
            if self.is_allotted && !is_given && Unit::slices_of(gpu).next().is_some() {
                units.extend(Unit::slices_of(gpu));
            } else {
                units.push(Unit::whole(gpu));
            }
        }
        if self.is_exclusive {
            let is_given = |uuid: &String| self.given.contains(uuid);
            let slices = |unit: &Unit<'a>| unit.gpu.mig.iter().flatten().map(|slice| &slice.uuid);
            units.retain(|unit| unit.uuid().into_iter().chain(slices(unit)).any(is_given));
        }
        if self.only_visits_others() {
            let own = self.own();
            units.retain(|it| it.uuid().is_some_and(|uuid| own.contains(uuid)) || claim.is_on(*it));
        }
        units
    }

    /// Puts `unit` on record, and reads its energy and health.
    fn meter(&mut self, age: Duration, unit: Unit, sample: &Sample) {
        let reach = self.reach(unit.gpu).min(COARSE).as_secs_f64();
        let has_room =
            |uuid: &&String| self.gpus.len() < MOST_GPUS || self.gpus.contains_key(*uuid);
        let Some(uuid) = unit.uuid().filter(has_room) else { return };
        // The driver's start, or a job's set-up, comes before the first reading. A visit has just begun.
        let is_visit = self.holds(uuid) == Some(false);
        let first_reach =
            if is_visit { age.saturating_sub(self.split).min(COARSE) } else { COARSE };
        let ledger = self.gpus.entry(uuid.clone()).or_default();
        let meters = ledger.label(unit, sample);
        let span = self.ended.map_or(age, |end| end.min(age)).saturating_sub(self.booked);
        let seconds = if self.is_setting_up { 0.0 } else { span.as_secs_f64().min(reach) };
        ledger.add_device_figures(unit.gpu, seconds);
        if self.is_unmetered {
            return;
        }
        let times = (age.as_secs_f64(), self.ended.map(|end| end.as_secs_f64()));
        let (counter, power) = (meters.energy_millijoules, meters.power_milliwatts);
        let reach =
            if ledger.energy.method().is_none() { first_reach.as_secs_f64() } else { reach };
        ledger.energy.prefers_counter = self.is_window;
        if self.is_window && (counter, power) != (None, None) {
            ledger.first_metered.get_or_insert(times.0.max(self.sample_seconds));
            ledger.last_sample_seconds = Some(self.sample_seconds);
        }
        if let Some(fault) = ledger.energy.add(times, reach, counter, power) {
            let message = format!("the energy counter of GPU {} {fault}", unit.gpu.index);
            self.notes.add(Problem::new(ProblemKind::Implausible, message).on(unit.gpu.id()));
        }
    }

    fn add_use(&mut self, age: Duration, units: &[Unit], evidence: Evidence) {
        let sample = evidence.sample;
        self.resolve_slices();
        let is_visible = |id: &GpuId| allowed(sample).any(|gpu| gpu.index == id.index);
        for problem in sample.problems.iter().filter(|it| it.gpu.as_ref().is_none_or(is_visible)) {
            self.notes.add(problem.clone());
        }
        let span = age.saturating_sub(self.booked);
        let (holdings, seconds) = self.add_each_unit(span, units, evidence);
        if seconds < span {
            self.job.skip();
            self.notes.add(notes::unsampled());
        } else if span > COARSE {
            self.notes.add(notes::coarse(span));
        }
        self.saw_lost_gpu |= allowed(sample).any(|gpu| gpu.status == GpuStatus::Lost);
        let (holding, share) = self.combine(units, &holdings);
        self.job.add(holding, share, seconds.as_secs_f64());
        self.book(age, seconds);
    }

    /// Also returns how much of `span` the holdings speak for.
    fn add_each_unit<'a>(
        &mut self,
        span: Duration,
        units: &[Unit<'a>],
        evidence: Evidence,
    ) -> (Holdings<'a>, Duration) {
        let (mut holdings, mut seconds) = (BTreeMap::new(), span);
        let has_gpus = !self.own().is_empty();
        for &unit in units {
            let reach = if span <= self.reach(unit.gpu) { span } else { window(unit.gpu) };
            let Some((uuid, holding)) = unit.uuid().zip(self.find(unit, evidence)) else {
                continue;
            };
            let is_own = self.parts.get(uuid).is_some_and(|part| *part >= 1.0);
            let is_away = self.holds(uuid) == Some(false) && !holding.present;
            let Some(ledger) = self.gpus.get_mut(uuid) else { continue };
            if reach < span {
                ledger.tally.skip();
                ledger.interrupt();
            }
            let is_active =
                stillness::shows_work(unit, evidence.claim, is_own && !ledger.has_strangers);
            ledger.stillness.add(unit, holding, is_active, reach.as_secs_f64());
            if ledger.has_strangers || !is_own {
                ledger.activity.interrupt();
            } else {
                ledger.activity.add(unit.gpu, reach.as_secs_f64());
            }
            ledger.tally.add(holding, 1.0, if is_away { 0.0 } else { reach.as_secs_f64() });
            holdings.insert(uuid, holding);
            // Another's GPU may have a driver with a shorter memory.
            if !has_gpus || ledger.tally.used || self.given.contains(uuid) {
                seconds = seconds.min(reach);
            }
        }
        for (_, ledger) in self.gpus.iter_mut().filter(|(uuid, _)| !holdings.contains_key(uuid)) {
            ledger.tally.add(Holding::UNKNOWN, 0.0, 0.0);
            ledger.interrupt();
        }
        (holdings, seconds)
    }

    /// Takes a sample from after the job's end. That its processes are gone by then says nothing, but
    /// their rows show work that began after the sample before.
    fn revise_last(&mut self, units: &[Unit], evidence: Evidence) {
        let mut holdings = BTreeMap::new();
        for &unit in units {
            let found = self.find(unit, evidence).filter(|found| found.sm_percent != Some(0));
            let Some(uuid) = unit.uuid() else { continue };
            let Some(tally) = self.gpus.get_mut(uuid).map(|gpu| &mut gpu.tally) else { continue };
            let Some((mut last, 1.0)) = tally.last else { continue };
            if let (Some(found), Some(0)) = (found, last.sm_percent) {
                last.memory_complete &= last.present;
                last.present |= found.present;
                last.sm_percent = found.sm_percent;
                tally.add(last, 1.0, 0.0);
            }
            holdings.insert(uuid, last);
        }
        if self.job.sm_percent() == Some(0) {
            let (holding, share) = self.combine(units, &holdings);
            self.job.add(holding, share, 0.0);
        }
    }

    /// What the job holds on `unit`, if that can be told.
    fn find(
        &mut self,
        unit: Unit,
        Evidence { sample, census, claim }: Evidence,
    ) -> Option<Holding> {
        let (gpu, uuid) = (unit.gpu, unit.uuid()?);
        let tenure = match self.holds(uuid).filter(|_| self.is_allotted) {
            Some(true) if self.parts.get(uuid).is_none_or(|part| *part >= 1.0) => Tenure::Alone,
            Some(false) => Tenure::None,
            _ if self.is_allotted => Tenure::Shared,
            _ => Tenure::None,
        };
        let ledger = self.gpus.get_mut(uuid)?;
        let is_about_it =
            |problem: &&Problem| problem.gpu.as_ref().is_some_and(|id| id.index == gpu.index);
        let mut problems = sample.problems.iter().filter(is_about_it).peekable();
        let is_explained = gpu.processes.is_none() && problems.peek().is_some();
        let has_stray_use = problems.any(|problem| problem.kind == ProblemKind::Unattributed);
        let was_present = ledger.tally.last.is_some_and(|(holding, _)| holding.present);

        let pids_match = self.job.used || !claim.own.is_empty();
        let crowd = census.crowd(unit);
        let finding = Finding::of(
            unit,
            claim,
            Circumstances { crowd, tenure, was_present, has_stray_use, pids_match },
        );
        ledger.has_only_device_use |= finding.is_of_device;
        ledger.has_strangers = finding.has_strangers;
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
    fn combine(&mut self, units: &[Unit], holdings: &Holdings) -> (Holding, f64) {
        let own = self.own();
        // Unless we are told which GPUs are the job's, it may be working on any that we cannot read.
        // A lost one does no work.
        let is_doubtful = |unit: &&Unit| {
            let is_own = unit.uuid().is_some_and(|uuid| own.contains(uuid));
            // Once the job has GPUs, a brief process on another is taken for a neighbour's.
            let holding = unit.uuid().and_then(|uuid| holdings.get(uuid));
            let is_unknown = holding.is_none_or(|it| it.sm_percent.is_none() && own.is_empty());
            !self.given_is_all && !is_own && is_unknown && unit.gpu.status != GpuStatus::Lost
        };
        let doubtful: Vec<u32> = units.iter().filter(is_doubtful).map(|it| it.gpu.index).collect();

        let each = own.iter().map(|uuid| holdings.get(uuid).copied().unwrap_or(Holding::UNKNOWN));
        let sum = each.fold(Holding::NOTHING, Holding::plus);
        let read = own.iter().filter(|uuid| holdings.contains_key(*uuid)).count();
        let combined = match (own.len(), doubtful.len()) {
            (0, 0) => (sum, 1.0),
            (0, _) => (Holding::UNKNOWN, 0.0),
            (own, doubtful) => (sum, read as f64 / (own + doubtful) as f64),
        };

        let is_listed = |uuid: &String| units.iter().any(|unit| unit.uuid() == Some(uuid));
        let gone: Vec<String> = own.into_iter().filter(|uuid| !is_listed(uuid)).cloned().collect();
        for uuid in gone {
            let problem =
                Problem::new(ProblemKind::GpuLost, format!("the driver does not list {uuid}"));
            let id = self.gpus.get(&uuid).map(|gpu| GpuId { index: gpu.index, uuid: Some(uuid) });
            self.notes.add(problem.on(id));
        }
        self.notes.doubted.extend(doubtful);
        combined
    }
}

fn window(gpu: &Gpu) -> Duration {
    Duration::from_millis(gpu.window_milliseconds.into())
}
