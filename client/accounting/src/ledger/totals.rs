//! What a ledger adds up to.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{GpuLedger, JITTER, Ledger};
use crate::energy::Metered;
use crate::notes;
use crate::shares::{BoardHold, Hold};
use crate::{GpuId, GpuTotals, SmMethod, Totals, Usage};

impl Ledger {
    pub fn totals(&self, now: Duration) -> Totals {
        let elapsed = self.ended.unwrap_or(now.max(self.booked)).as_secs_f64();
        let pending = self.pending(now).as_secs_f64();
        let reach = self.stands.max(Duration::from_secs(1) + JITTER).as_secs_f64();
        let (own, unseen) = (self.own(), GpuLedger::default());

        // With no GPU, it is 0 only for a job that is known to have been given none.
        let mut job_energy = (!own.is_empty() || self.given_is_all).then(Metered::default);
        let mut gpus = Vec::new();
        let mut boards = BTreeSet::new();
        for &uuid in &own {
            let gpu = self.gpus.get(uuid).unwrap_or(&unseen);
            let metered = gpu.energy.until(elapsed, reach, self.sealed);
            if boards.insert(gpu.board.as_ref().unwrap_or(uuid)) {
                job_energy = job_energy.zip(metered).map(|(sum, one)| Metered {
                    joules: sum.joules + one.joules,
                    missing_seconds: sum.missing_seconds.max(one.missing_seconds),
                });
            }
            let mut usage = gpu.tally.usage(elapsed, pending, metered);
            usage.energy_share_joules = usage.energy_joules.and_then(|drawn| gpu.share.of(drawn));
            let method = if gpu.has_only_device_use { SmMethod::Device } else { SmMethod::Process };
            let shares_board = |other: &GpuLedger| other.shared && other.board == gpu.board;
            gpus.push(GpuTotals {
                uuid: uuid.clone(),
                name: gpu.name.clone(),
                usage,
                energy_method: gpu.energy.method(),
                used: gpu.tally.used,
                shared: gpu.shared || (gpu.board.is_some() && self.gpus.values().any(shares_board)),
                incidents: gpu.log.incidents.clone(),
                sm_method: usage.sm_mean_percent.map(|_| method),
            });
        }
        let mut usage = self.job.usage(elapsed, pending, job_energy);
        let shares = gpus.iter().map(|gpu| gpu.usage.energy_share_joules);
        usage.energy_share_joules = usage.energy_joules.and(shares.sum::<Option<f64>>());
        let may_be_on_lost_gpu = own.is_empty() && !self.given_is_all && self.saw_lost_gpu;
        if may_be_on_lost_gpu {
            usage = Usage::default();
        }

        let is_relevant = |gpu: &GpuId| {
            may_be_on_lost_gpu || gpu.uuid.as_ref().is_some_and(|uuid| own.contains(uuid))
        };
        let mut problems = self.notes.about(is_relevant);
        if (usage.coverage < 1.0 || usage.memory_peak_bytes.is_none()) && problems.is_empty() {
            problems.push(notes::unsampled());
        }
        let sm_timeline =
            self.timeline.means().into_iter().map(|mean| usage.sm_mean_percent.and(mean));
        Totals {
            source: Default::default(),
            elapsed_seconds: elapsed,
            usage,
            gpus,
            sm_timeline: sm_timeline.collect(),
            problems,
        }
    }

    /// For how long the job is known to have done no work on every GPU that is not its own.
    pub fn seconds_off_other_gpus(&self, now: Duration) -> Option<f64> {
        let elapsed = self.ended.unwrap_or(now.max(self.booked)).as_secs_f64();
        let pending = self.pending(now).as_secs_f64();
        let own = self.own();
        let others = self.gpus.iter().filter(|(uuid, _)| !own.contains(uuid));
        let measured = others.map(|(_, gpu)| gpu.tally.usage(elapsed, pending, None));
        measured.map(|usage| usage.sm_measured_seconds).reduce(f64::min)
    }

    /// The job's hold on each of its GPUs since the last call. Times
    /// count back from `now`, so that all jobs agree on them.
    pub fn holds(&mut self, now: Duration) -> Vec<BoardHold> {
        let until = self.ended.map_or(now, |end| end.min(now));
        let since = std::mem::replace(&mut self.split, until).min(until);
        let time = -(now - since).as_secs_f64()..-(now - until).as_secs_f64();
        let mut holds = Vec::new();
        for (uuid, gpu) in &mut self.gpus {
            if gpu.tally.used || self.given.contains(uuid) {
                let sm_percent = gpu.tally.last.and_then(|(holding, _)| holding.sm_percent);
                let board = gpu.board.as_ref().unwrap_or(uuid).clone();
                let hold = Hold { time: time.clone(), size: 1.0, sm_percent };
                holds.push(BoardHold { board, uuid: uuid.clone(), hold });
            } else {
                gpu.share.add(0.0, gpu.energy.so_far());
            }
        }
        holds
    }

    /// Jobs are resumed one by one, so the first would otherwise seem to have been alone all through the gap.
    pub fn keep_parts_over_gap(&mut self) {
        self.gpus.values_mut().for_each(|gpu| gpu.share.is_across_gap = true);
    }

    /// Gives the job this `part` of what the board of a GPU has drawn since the last split.
    pub fn take_part(&mut self, uuid: &str, part: f64) {
        if let Some(gpu) = self.gpus.get_mut(uuid) {
            gpu.share.add(part, gpu.energy.so_far());
        }
    }
}
