//! Which time is a job's, where a scheduler has a say: its set-up, its suspensions and its true end.

use std::collections::VecDeque;
use std::time::Duration;

use super::away::Draw;
use super::{JITTER, Ledger};
use crate::tally::COARSE;

/// The most of its set-up that a job's first reading of the power can speak for.
const MOST_METERED_LEAD: Duration = Duration::from_secs(2);
/// A job's processes stop a few seconds after its clock, and one correction may be for several suspensions.
const MOST_UNSEEN_STOP: Duration = Duration::from_secs(10);
/// Of a [`History`]: how far back it goes, and how many copies it has for each doubling of their age.
const MEMORY: Duration = Duration::from_secs(600);
const DETAIL: u32 = 8;
const SECOND: Duration = Duration::from_secs(1);

impl Ledger {
    /// For a job that was started `lead` before we heard of it `at` that time, and is being set up.
    pub fn setting_up(at: Duration, lead: Duration) -> Self {
        let mut ledger = Self::new(at.saturating_sub(lead.min(MOST_METERED_LEAD)));
        ledger.lead = lead - (at - ledger.began);
        ledger.is_setting_up = true;
        ledger.extend_setup(at);
        ledger
    }

    /// The job could not start before `at`. That time is billed, but is neither idle nor unmeasured.
    pub fn extend_setup(&mut self, at: Duration) {
        if self.is_setting_up {
            self.setup = self.age(at).max(self.setup);
            self.booked = self.booked.max(self.setup);
        }
    }

    /// From here on its use is booked.
    pub fn finish_setup(&mut self) {
        self.is_setting_up = false;
    }

    /// Until when its set-up is known to have lasted, if it may still go on.
    pub fn setting_up_since(&self) -> Option<Duration> {
        self.is_setting_up.then(|| self.began + self.setup)
    }

    /// The time that the job has had by `now`.
    pub fn clock(&self, now: Duration) -> f64 {
        self.elapsed(self.ended.unwrap_or(self.age(now)))
    }

    /// The scheduler says that the job has had this many `seconds` by `now`. Time that it turns out
    /// not to have had is taken from its idle time, and any that it has had unseen is a gap.
    pub fn correct_clock(&mut self, now: Duration, seconds: f64) -> Vec<Refund> {
        let refunds = self.excuse(self.clock(now) - seconds, MOST_UNSEEN_STOP);
        self.gpus.values_mut().for_each(|gpu| gpu.away.has_gap = false);
        self.presume_own();
        refunds
    }

    /// Its GPUs are not idle since before now, because some of that time may not have been the job's.
    pub fn restart_idleness(&mut self) {
        self.gpus.values_mut().for_each(|gpu| gpu.stillness.interrupt());
    }

    /// A later correction is to go by the time that it is away from now on, and not by any before.
    pub fn presume_own(&mut self) {
        self.gpus.values_mut().for_each(|gpu| gpu.away.open = Draw::default());
    }

    /// Tells whether the job `is_away` from now on, which is when it is not seen running. Of its idle time
    /// so far, the `doubted` part may not be its own, and counts as unmeasured.
    pub fn set_away(&mut self, is_away: bool, doubted: Duration) {
        (self.is_away, self.doubted) = (is_away, doubted.as_secs_f64());
    }

    fn excuse(&mut self, seconds: f64, most_unseen: Duration) -> Vec<Refund> {
        // Time that was never booked goes first.
        let booked = (self.excused + seconds).max(0.0) - self.excused.max(0.0);
        self.excused += seconds;
        let mut refunds = Vec::new();
        for (uuid, gpu) in &mut self.gpus {
            if seconds != 0.0 {
                gpu.interrupt();
            }
            let usual = gpu.draw(self.split.as_secs_f64());
            let joules = gpu
                .away
                .excuse(booked.max(0.0), usual, most_unseen.as_secs_f64())
                .joules_beside_others;
            refunds.push(Refund { board: gpu.board.as_ref().unwrap_or(uuid).clone(), joules });
        }
        refunds
    }

    /// Stops its clock `at` that time. It then books nothing, and has no part in any energy.
    pub fn pause(&mut self, at: Duration) {
        if !self.is_paused() && self.ended.is_none() {
            let age = self.age(at).max(self.booked);
            self.book_standing(age);
            self.split = age;
            self.paused_at = Some(age);
            for gpu in self.gpus.values_mut() {
                gpu.energy.interrupt(age.as_secs_f64());
                gpu.interrupt();
            }
        }
    }

    /// Its clock goes on from `at`.
    pub fn resume(&mut self, at: Duration) {
        if let Some(age) = self.paused_at.take() {
            self.began = self.began.max(at.saturating_sub(age));
        }
    }

    /// Whether its clock is stopped.
    pub fn is_paused(&self) -> bool {
        self.paused_at.is_some()
    }

    pub(super) fn elapsed(&self, age: Duration) -> f64 {
        ((self.lead + age).as_secs_f64() - self.excused).max(0.0)
    }
}

/// Copies of a ledger from its last ten minutes, which thin out with their age. A scheduler tells only
/// afterwards that a job has ended or was suspended.
#[derive(Default)]
pub struct History(VecDeque<Ledger>);

/// Energy that a job had been charged in time that was not its own, beside other jobs.
pub struct Refund {
    pub(super) board: String,
    pub(super) joules: f64,
}

impl History {
    /// Call it after each sample.
    pub fn remember(&mut self, ledger: &Ledger) {
        let mut last_kept: Option<Duration> = None;
        let next_times: Vec<Duration> = self.0.iter().skip(1).map(|it| it.booked).collect();
        let mut next_times = next_times.into_iter();
        self.0.retain(|copy| {
            let (age, next) = (ledger.booked.saturating_sub(copy.booked), next_times.next());
            let gap_without = last_kept.zip(next).map(|(last, next)| next.saturating_sub(last));
            let is_kept =
                age < MEMORY && gap_without.is_none_or(|gap| gap > SECOND.max(age / DETAIL));
            last_kept = if is_kept { Some(copy.booked) } else { last_kept };
            is_kept
        });
        if !ledger.is_paused() {
            self.0.push_back(ledger.clone());
        }
    }

    /// Call it when the scheduler has told the job's time, so that nothing goes back to before that.
    pub fn restart(&mut self, ledger: &Ledger) {
        self.0 = VecDeque::from([ledger.clone()]);
    }

    /// Takes out of `ledger` what it has booked after `at`. Where no copy is that close, the rest is
    /// taken from its idle time.
    pub fn rewind(&mut self, ledger: &mut Ledger, at: Duration) -> Vec<Refund> {
        let age = ledger.age(at);
        if ledger.booked <= age {
            return Vec::new();
        }
        let first_from = |age: Duration| self.0.iter().find(|copy| copy.booked >= age);
        let just_before =
            self.0.iter().rfind(|it| it.booked <= age && age < it.booked + SECOND + JITTER);
        let copy = just_before.or(first_from(age)).unwrap_or(ledger).clone();
        // A scheduler rounds its times down, and a job's last second may hold its peak or its error.
        let later = first_from(age + SECOND).unwrap_or(ledger).clone();
        self.0.retain(|it| it.booked <= copy.booked);
        // The time from the copy up to `at` stays the job's.
        let undone = ledger.booked.saturating_sub(copy.booked).max(ledger.booked - age);
        let part = (ledger.booked - age).div_duration_f64(undone);
        let mut refunds = ledger.go_back_to(copy, &later);
        refunds.iter_mut().for_each(|refund| refund.joules *= part);
        ledger.setup = ledger.setup.min(age);
        if ledger.booked > age {
            refunds.extend(ledger.excuse((ledger.booked - age).as_secs_f64(), COARSE));
        }
        refunds
    }
}

impl Ledger {
    fn go_back_to(&mut self, mut copy: Self, later: &Self) -> Vec<Refund> {
        let mut refunds = Vec::new();
        copy.job.keep_peak_of(&later.job);
        for (uuid, gpu) in &mut copy.gpus {
            let (Some(latest), Some(later)) = (self.gpus.get(uuid), later.gpus.get(uuid)) else {
                continue;
            };
            gpu.tally.keep_peak_of(&later.tally);
            gpu.log = later.log.clone();
            let joules = latest.share.joules_beside_others - gpu.share.joules_beside_others;
            refunds.push(Refund { board: gpu.board.as_ref().unwrap_or(uuid).clone(), joules });
        }
        self.booked = copy.booked;
        self.stands = copy.stands;
        self.split = copy.split;
        self.job = copy.job;
        self.gpus = copy.gpus;
        self.timeline = copy.timeline;
        self.recent = copy.recent;
        self.notes = copy.notes;
        refunds
    }
}
