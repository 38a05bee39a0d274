//! What a ledger adds up to.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{GpuLedger, JITTER, Ledger};
use crate::energy::Metered;
use crate::tally::Tally;
use crate::timeline::Timeline;
use crate::{GpuId, GpuTotals, SmMethod, Totals, Usage, notes};

impl Ledger {
    /// The totals so far. Once the next sample is overdue, the time up to `now` is a gap.
    pub fn totals(&self, now: Duration) -> Totals {
        let age = self.ended.unwrap_or(self.age(now).max(self.booked));
        let (own, unseen) = (self.own(), GpuLedger::default());

        // With no GPU, it is 0 only for a job that is known to have been given none.
        let mut energy = (!own.is_empty() || self.given_is_all).then(Metered::default);
        let mut gpus = Vec::new();
        let mut boards = BTreeSet::new();
        for &uuid in &own {
            let gpu = self.gpus.get(uuid).unwrap_or(&unseen);
            if boards.insert(gpu.board.as_ref().unwrap_or(uuid)) {
                energy = energy.zip(self.metered(gpu, age)).map(|(sum, one)| Metered {
                    joules: sum.joules + one.joules,
                    missing_seconds: sum.missing_seconds.max(one.missing_seconds),
                });
            }
            gpus.push(self.gpu_totals(uuid, gpu, age));
        }
        let mut usage = self.usage(&self.job, age, energy);
        let shares = gpus.iter().map(|gpu| gpu.usage.energy_share_joules);
        usage.energy_share_joules = usage.energy_joules.and(shares.sum::<Option<f64>>());
        let may_be_on_lost_gpu = own.is_empty() && !self.given_is_all && self.saw_lost_gpu;
        if may_be_on_lost_gpu {
            usage = Usage::default();
        }

        let is_own = |uuid: &String| own.contains(uuid) || boards.contains(uuid);
        let is_relevant = |gpu: &GpuId| may_be_on_lost_gpu || gpu.uuid.as_ref().is_some_and(is_own);
        let mut problems = self.notes.about(is_relevant);
        if (usage.coverage < 1.0 || usage.memory_peak_bytes.is_none()) && problems.is_empty() {
            problems.push(notes::unsampled());
        }
        Totals {
            source: self.source,
            elapsed_seconds: age.as_secs_f64(),
            sm_timeline: self.means(&self.timeline, age, &usage),
            usage,
            gpus,
            problems,
        }
    }

    /// For how long the job is known to have done no work on every GPU that its totals leave out.
    pub fn seconds_off_other_gpus(&self, now: Duration) -> Option<f64> {
        let own = self.own();
        let others = self.gpus.iter().filter(|(uuid, _)| !own.contains(uuid));
        let measured = others.map(|(_, gpu)| self.usage(&gpu.tally, self.age(now), None));
        measured.map(|usage| usage.sm_measured_seconds).reduce(f64::min)
    }

    fn gpu_totals(&self, uuid: &str, gpu: &GpuLedger, age: Duration) -> GpuTotals {
        let mut usage = self.usage(&gpu.tally, age, self.metered(gpu, age));
        usage.energy_share_joules = usage.energy_joules.and_then(|drawn| gpu.share.of(drawn));
        let held = self.holds(uuid);
        if held == Some(false) {
            usage.energy_joules = gpu.energy.method().map(|_| gpu.share.held_joules);
            usage.energy_share_joules = usage.energy_joules.and(gpu.share.of(gpu.energy.so_far()));
        }
        let method = if gpu.has_only_device_use { SmMethod::Device } else { SmMethod::Process };
        let shares_board = |other: &GpuLedger| other.shared && other.board == gpu.board;
        GpuTotals {
            uuid: uuid.into(),
            index: self.gpus.contains_key(uuid).then_some(gpu.index),
            parent_uuid: gpu.board.clone(),
            name: gpu.name.clone(),
            memory_total_bytes: gpu.memory_total_bytes,
            held,
            sm_timeline: self.means(&gpu.timeline, age, &usage),
            usage,
            energy_method: gpu.energy.method(),
            used: gpu.tally.used,
            shared: gpu.shared || (gpu.board.is_some() && self.gpus.values().any(shares_board)),
            incidents: gpu.log.incidents.clone(),
            sm_method: usage.sm_mean_percent.map(|_| method),
        }
    }

    fn metered(&self, gpu: &GpuLedger, age: Duration) -> Option<Metered> {
        let reach = self.stands.max(Duration::from_secs(1) + JITTER);
        gpu.energy.until(age.as_secs_f64(), reach.as_secs_f64(), self.sealed)
    }

    fn usage(&self, tally: &Tally, age: Duration, energy: Option<Metered>) -> Usage {
        let mut usage = tally.usage(age.as_secs_f64(), self.pending(age).as_secs_f64(), energy);
        if let Some((last, _)) = tally.last.filter(|_| age < self.booked + self.stands) {
            usage.memory_bytes = last.memory_complete.then_some(last.memory_bytes);
            usage.sm_percent = last.sm_percent;
        }
        usage
    }

    /// They span the whole job, also if its last part was not sampled.
    fn means(&self, timeline: &Timeline, age: Duration, usage: &Usage) -> Vec<Option<f64>> {
        let mut timeline = timeline.clone();
        if age > self.booked + self.stands {
            timeline.add(age.as_secs_f64(), 0.0, None);
        }
        timeline.means().into_iter().map(|mean| usage.sm_mean_percent.and(mean)).collect()
    }
}
