//! What a ledger adds up to.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{GpuLedger, JITTER, Ledger};
use crate::tally::{Span, Tally};
use crate::timeline::Timeline;
use crate::{Extent, GpuId, GpuTotals, SmMethod, Totals, Usage, notes};

impl Ledger {
    /// The totals so far. Once the next sample is overdue, the time up to `now` is a gap.
    pub fn totals(&self, now: Duration) -> Totals {
        let age = self.ended.unwrap_or(self.age(now).max(self.booked));
        let (own, unseen) = (self.own(), GpuLedger::default());
        let of_gpu =
            |uuid: &&String| self.gpu_totals(uuid, self.gpus.get(*uuid).unwrap_or(&unseen), age);
        let gpus: Vec<GpuTotals> = own.iter().map(of_gpu).collect();
        let mut usage = self.usage(&self.job, age);
        // With no GPU, the energy is 0 only for a job that is known to have been given none.
        if !own.is_empty() || self.given_is_all {
            add_up_energy(&gpus, &mut usage);
        }
        let may_be_on_lost_gpu = own.is_empty() && !self.given_is_all && self.saw_lost_gpu;
        if may_be_on_lost_gpu {
            usage = Usage::default();
        }

        let is_own = |uuid: &String| gpus.iter().any(|it| it.uuid == *uuid || it.board() == uuid);
        let is_relevant = |gpu: &GpuId| may_be_on_lost_gpu || gpu.uuid.as_ref().is_some_and(is_own);
        let mut problems = self.notes.about(is_relevant);
        let lacks_energy = usage.energy_share_joules.is_none() && usage.energy_coverage > 0.0;
        let is_blurred = |gpu: &GpuLedger| gpu.first_metered.is_some() && self.is_blurred(gpu, age);
        if self.is_too_short(age) || own.iter().filter_map(|it| self.gpus.get(*it)).any(is_blurred)
        {
            problems.push(notes::short_window());
        }
        if problems.is_empty() && !self.is_setting_up {
            if self.doubted > 0.0 {
                problems.push(notes::doubted());
            } else if usage.coverage < 1.0 || usage.memory_peak_bytes.is_none() {
                problems.push(notes::unsampled());
            } else if lacks_energy {
                problems.push(notes::partly_metered());
            }
        }
        let (device_sm_mean_percent, device_memory_peak_bytes) = self.of_visible_devices(age);
        let mut totals = Totals {
            source: self.source,
            elapsed_seconds: self.elapsed(age),
            setup_seconds: (self.lead + self.setup).as_secs_f64().min(self.elapsed(age)),
            sm_timeline: self.means(&self.timeline, age, &usage),
            sm_recent: self.recent.means(),
            device_sm_mean_percent,
            device_memory_peak_bytes,
            usage,
            gpus,
            problems,
        };
        self.scope.iter().for_each(|scope| scope.qualify(&mut totals));
        totals
    }

    /// For how long the job is known to have done no work on every GPU that its totals leave out.
    pub fn seconds_off_other_gpus(&self, now: Duration) -> Option<f64> {
        let (own, age) = (self.own(), self.ended.unwrap_or(self.age(now)));
        let others = self.gpus.iter().filter(|(uuid, _)| !own.contains(uuid));
        others.map(|(_, gpu)| self.usage(&gpu.tally, age).sm_measured_seconds).reduce(f64::min)
    }

    fn gpu_totals(&self, uuid: &str, gpu: &GpuLedger, age: Duration) -> GpuTotals {
        let mut usage = self.usage(&gpu.tally, age);
        self.add_energy(uuid, gpu, age, &mut usage);
        let method = if gpu.has_only_device_use { SmMethod::Device } else { SmMethod::Process };
        let shares_board = |other: &GpuLedger| other.shared && other.board == gpu.board;
        let after_setup = self.elapsed(age) - (self.lead + self.setup).as_secs_f64();
        let [sm_active_mean_percent, tensor_active_mean_percent] = gpu.activity.means(after_setup);
        let is_current = self.ended.is_none() && age < self.booked + self.stands;
        GpuTotals {
            sm_active_mean_percent,
            tensor_active_mean_percent,
            idle_for_seconds: gpu.stillness.seconds.filter(|_| is_current),
            uuid: uuid.into(),
            index: self.gpus.contains_key(uuid).then_some(gpu.index),
            parent_uuid: gpu.board.clone(),
            name: gpu.name.clone(),
            memory_total_bytes: gpu.memory_total_bytes,
            held: self.holds(uuid),
            held_share: self.held_share(uuid),
            size: gpu.size,
            sm_timeline: self.means(&gpu.timeline, age, &usage),
            usage,
            energy_method: gpu.energy.method(),
            used: gpu.tally.used,
            shared: gpu.shared || (gpu.board.is_some() && self.gpus.values().any(shares_board)),
            incidents: gpu.log.incidents.clone(),
            sm_method: usage.sm_mean_percent.map(|_| method),
        }
    }

    fn add_energy(&self, uuid: &str, gpu: &GpuLedger, age: Duration, usage: &mut Usage) {
        if self.is_blurred(gpu, age) {
            return;
        }
        let reach = self.stands.max(Duration::from_secs(1) + JITTER).as_secs_f64();
        let Some(metered) = gpu.energy.until(age.as_secs_f64(), reach, self.sealed) else { return };
        let (mut drawn, mut share) = (metered.joules, gpu.share.of(metered.joules));
        let elapsed = self.elapsed(age);
        let mut measured = (age.as_secs_f64() - metered.missing_seconds).max(0.0);
        if self.holds(uuid) == Some(false) {
            // Another's GPU counts only while the job is seen on it.
            (drawn, measured) = (gpu.share.held_joules, elapsed);
        } else {
            let others = gpu.away.excused.plus(gpu.away.open.over(self.doubted));
            drawn = (drawn - others.joules).max(0.0);
            share = share.map(|joules| (joules - others.share_joules).max(0.0));
            measured -= others.seconds + gpu.away.unknown_seconds;
        }
        let split = (measured - gpu.unsplit_seconds).max(0.0);
        usage.energy_joules = Extent::of(measured, elapsed).total(Some(drawn));
        usage.energy_share_joules = Extent::of(split, elapsed).total(share);
        usage.energy_measured_joules = share;
        usage.energy_coverage = share.map_or(0.0, |_| crate::tally::ratio(split, elapsed));
    }

    fn usage(&self, tally: &Tally, age: Duration) -> Usage {
        let span = Span {
            seconds: (self.elapsed(age) - (self.lead + self.setup).as_secs_f64()).max(0.0),
            pending: self.pending(age).as_secs_f64(),
            excused: self.excused.max(0.0) + self.doubted,
        };
        let mut usage = tally.usage(span);
        if span.seconds == 0.0 && !(self.lead + self.setup).is_zero() {
            usage.coverage = 1.0;
        }
        if let Some((last, _)) = tally.last.filter(|_| age < self.booked + self.stands) {
            usage.memory_bytes = last.memory_complete.then_some(last.memory_bytes);
            usage.sm_percent = last.sm_percent;
        }
        self.withhold_use(age, &mut usage);
        usage
    }

    /// They span the whole job after its set-up, also if its last part was not sampled.
    fn means(&self, timeline: &Timeline, age: Duration, usage: &Usage) -> Vec<Option<f64>> {
        let mut timeline = timeline.clone();
        if age > self.booked + self.stands {
            timeline.add(age.saturating_sub(self.setup).as_secs_f64(), 0.0, None);
        }
        timeline.means().into_iter().map(|mean| usage.sm_mean_percent.and(mean)).collect()
    }

    /// The utilisation and the peaks of the GPUs that the job was given, or else of all, each added up.
    fn of_visible_devices(&self, age: Duration) -> (Option<f64>, Option<u64>) {
        let is_visible = |uuid: &String| self.given.contains(uuid) || !self.given_is_all;
        let visible = self.gpus.iter().filter(|(uuid, _)| is_visible(uuid)).map(|(_, gpu)| gpu);
        if visible.clone().next().is_none() || self.is_too_short(age) {
            return (None, None);
        }
        let mean = |gpu: &GpuLedger| {
            let measured = gpu.device_sm.seconds + self.pending(age).as_secs_f64();
            Extent::of(measured, self.elapsed(age)).mean(gpu.device_sm.mean())
        };
        (visible.clone().map(mean).sum(), visible.map(|gpu| gpu.device_memory_peak).sum())
    }
}

fn add_up_energy(gpus: &[GpuTotals], job: &mut Usage) {
    let usages = || gpus.iter().map(|gpu| gpu.usage);
    // The GPUs of one board each have all of its energy.
    let mut boards = BTreeSet::new();
    let of_boards = gpus.iter().filter(|gpu| boards.insert(gpu.board()));
    let sum = |sum: f64, joules: Option<f64>| Some(sum + joules?);
    job.energy_joules = of_boards.map(|gpu| gpu.usage.energy_joules).try_fold(0.0, sum);
    job.energy_share_joules = usages().map(|it| it.energy_share_joules).try_fold(0.0, sum);
    let measured = usages().filter_map(|it| it.energy_measured_joules).reduce(|sum, one| sum + one);
    job.energy_measured_joules = measured.or(job.energy_share_joules);
    let covered: f64 = usages().map(|it| it.energy_coverage).sum();
    job.energy_coverage = if gpus.is_empty() { 1.0 } else { covered / gpus.len() as f64 };
}
