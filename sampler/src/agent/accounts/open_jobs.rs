//! The node's jobs, each with its state and its [`Life`]. Pure: notices, samples, Slurm's answers and the
//! time go in, and tasks come out.

use std::collections::BTreeMap;
use std::time::Duration;

use gpu_sampler_accounting::{
    Census, Evidence, History, Problem, ProblemKind, Refund, pass_on, split_energy,
};
use gpu_sampler_client::Sample;

use super::life::{Ending, Fact, Life, Presence, Task, Verdict};
use super::owners::Owners;
use crate::running::{JobState, Key, Moment};
use crate::slurm::allocation::Grant;
use crate::slurm::host_meter::Reading;
use crate::slurm::standing::Standing;

/// Samples are a second apart, and one may take another.
const PACE: Duration = Duration::from_secs(2);
/// Slurm launches a job's first step within this time of the last look that saw its Prolog.
const LAUNCH: Duration = Duration::from_secs(3);
/// Slurm stops a job's processes this long after it has stopped its clock.
const STOP_DELAY: Duration = Duration::from_secs(2);
/// By then the stop has been seen, and the controller has answered.
const SUSPENDING: Duration = Duration::from_secs(5);
/// Slurm counts in whole seconds, so a job's clock is left alone while it is this close to Slurm's.
const TOLERANCE_SECONDS: f64 = 1.5;

/// What a look at the node's processes shows of a job.
pub struct Sight {
    pub presence: Presence,
    /// Whether some script of its Prolog is running.
    pub has_prolog: bool,
    /// When its oldest step began, other than the extern one.
    pub step_began: Option<Duration>,
    pub host: Reading,
}

pub struct OpenJob {
    pub state: JobState,
    life: Life,
    history: History,
    /// The last look, and what it showed.
    looked: (Duration, Presence),
}

#[derive(Default)]
pub struct OpenJobs(pub BTreeMap<Key, OpenJob>);

impl OpenJobs {
    pub fn open(&mut self, key: Key, mut state: JobState, now: Duration) {
        let job = &state.job;
        let holds_alone = |place: &usize| {
            job.places.contains(place) && job.list().is_none_or(|list| list.shares_at(*place) == 0)
        };
        for other in self.0.values_mut() {
            if other.state.job.places.iter().any(holds_alone) {
                other.life.learn(Fact::Rival, now);
            }
        }
        let mut history = History::default();
        let mut last_seen = job.began;
        if let Some((at, ledger)) = &state.confirmed {
            history.remember(ledger);
            last_seen = at.since_boot;
        }
        // It may have been resumed while no agent was looking.
        state.ledger.resume(last_seen);
        let life = Life::new(state.awaits_grants(), state.is_unvouched, last_seen, now);
        self.0
            .insert(key, OpenJob { state, life, history, looked: (last_seen, Presence::Running) });
    }

    pub fn tell(&mut self, key: Key, fact: Fact, now: Moment) {
        let Some(open) = self.0.get_mut(&key) else { return };
        let refunds = match fact {
            Fact::Epilog(at) if !open.life.is_closing() => open.end(at, now),
            _ => Vec::new(),
        };
        open.life.learn(fact, now.since_boot);
        self.pass_on(&refunds, key);
    }

    pub fn see(&mut self, key: Key, sight: Sight, now: Duration) {
        let Some(open) = self.0.get_mut(&key) else { return };
        let is_setting_up = open.follow_setup(&sight, now);
        open.state.host.add(sight.host, now);
        let presence = if is_setting_up { Presence::Running } else { sight.presence };
        let (then, before) = std::mem::replace(&mut open.looked, (now, presence));
        let since = now.saturating_sub(then).min(PACE);
        let JobState { ledger, doubts, .. } = &mut open.state;
        // A step cannot end while it is suspended.
        if presence == Presence::Running
            || (before, presence) == (Presence::Stopped, Presence::Absent)
        {
            ledger.resume(now - since / 2);
        }
        let booked = if ledger.sampled_at().is_some() { since } else { Duration::ZERO };
        if before == Presence::Stopped && presence != before {
            ledger.restart_idleness();
        }
        // A stop is a likelier suspension than an earlier time without a step.
        if presence == Presence::Stopped && doubts.stopped.is_zero() {
            ledger.presume_own();
        }
        match presence {
            Presence::Running if is_setting_up => {}
            Presence::Running => doubts.stepless = Some(Duration::ZERO),
            Presence::Stopped if before == Presence::Running => {
                doubts.stopped += booked + STOP_DELAY
            }
            Presence::Stopped => doubts.stopped += booked,
            Presence::Absent => doubts.stepless = doubts.stepless.map(|time| time + booked),
        }
        open.tell_doubts();
        open.life.learn(Fact::Seen(presence), now);
    }

    /// Takes the controller's answer to [`Task::Ask`], if there was one.
    pub fn hear(&mut self, key: Key, standing: Option<Standing>, now: Moment) {
        let Some(open) = self.0.get_mut(&key).filter(|it| !it.life.is_closing()) else { return };
        let (verdict, refunds) = match standing {
            None => (Verdict::NoAnswer, Vec::new()),
            Some(Standing::Forgotten) => (Verdict::Over, Vec::new()),
            Some(Standing::Ended { at, used }) => {
                let at = open.state.job.since_boot(at).min(now.since_boot);
                let mut refunds = open.end(at, now);
                refunds.extend(open.set_clock(used, now.since_boot));
                // It counts as an Epilog, so the verdict does not close the job as unseen.
                open.life.learn(Fact::Epilog(at), now.since_boot);
                (Verdict::Over, refunds)
            }
            Some(_) if open.state.has_ended() => (Verdict::Lives, Vec::new()),
            Some(Standing::Suspended { used }) => {
                (Verdict::Lives, open.suspend(used, now.since_boot))
            }
            Some(Standing::Running { suspended }) => {
                open.state.ledger.resume(now.since_boot);
                let used = open.state.job.age(now.since_boot).saturating_sub(suspended);
                (Verdict::Lives, open.set_clock(used, now.since_boot))
            }
        };
        open.life.learn(Fact::Answered(verdict), now.since_boot);
        self.pass_on(&refunds, key);
    }

    /// Takes the controller's answer to [`Task::AskForDevices`].
    pub fn take_grants(&mut self, key: Key, grants: Result<Vec<Grant>, String>, now: Duration) {
        if let Some(open) = self.0.get_mut(&key) {
            open.life.learn(Fact::Devices { are_known: grants.is_ok() }, now);
            open.state.take_grants(grants);
        }
    }

    /// Books an attempt that gave no sample.
    pub fn miss(&mut self, why: &Problem, now: Duration) {
        for OpenJob { state, history, .. } in self.0.values_mut() {
            state.ledger.miss(now, why.clone());
            history.remember(&state.ledger);
        }
    }

    pub fn charge(&mut self, sample: &Sample, census: &Census, owners: &Owners, now: Duration) {
        let mut charged = Vec::new();
        for OpenJob { state, life, .. } in self.0.values_mut().filter(|it| !it.life.is_closing()) {
            if life.is_doubted() && !state.has_ended() {
                let why = "the job had no running step, and squeue could not say whether it was suspended or over";
                state.ledger.miss(now, Problem::new(ProblemKind::Gap, why));
            } else if !state.ledger.is_sealed() {
                let claim = &owners.claim(&state.job);
                state.tie_devices(sample);
                state.ledger.add(now, Evidence { sample, census, claim }, PACE);
                charged.push(&mut state.ledger);
            }
        }
        split_energy(&mut charged, &[], now);
        self.0.values_mut().for_each(|open| open.history.remember(&open.state.ledger));
    }

    /// The job's next task that takes I/O. After [`Task::Forget`], remove the job.
    pub fn next_task(&mut self, key: Key, now: Moment) -> Option<Task> {
        let OpenJob { state, life, history, .. } = self.0.get_mut(&key)?;
        if state.ledger.is_sealed() {
            life.learn(Fact::LastReading, now.since_boot);
        }
        state.is_unvouched = life.is_unvouched(now.since_boot);
        loop {
            match life.next(now.since_boot)? {
                Task::Confirm => state.confirm(now),
                task @ Task::Close { ending, .. } => {
                    let mut refunds = Vec::new();
                    if let (Ending::Unseen, Some((at, _))) = (ending, &state.confirmed) {
                        // The confirmed ledger replaces this one, which is rewound only for the refunds.
                        refunds = history.rewind(&mut state.ledger, at.since_boot);
                        state.end_as_confirmed();
                    }
                    state.ledger.seal();
                    self.pass_on(&refunds, key);
                    return Some(task);
                }
                task => return Some(task),
            }
        }
    }

    fn pass_on(&mut self, refunds: &[Refund], from: Key) {
        let others = self.0.iter_mut().filter(|(key, _)| **key != from);
        let mut others: Vec<_> = others.map(|(_, open)| &mut open.state.ledger).collect();
        refunds.iter().for_each(|refund| pass_on(refund, &mut others));
    }
}

impl OpenJob {
    /// Returns whether its set-up may still go on.
    fn follow_setup(&mut self, sight: &Sight, now: Duration) -> bool {
        let ledger = &mut self.state.ledger;
        let Some(since) = ledger.setting_up_since() else { return false };
        if sight.has_prolog && sight.step_began.is_none() {
            ledger.extend_setup(now);
        } else if sight.step_began.is_some() || now >= since + LAUNCH {
            ledger.extend_setup(sight.step_began.unwrap_or(now).min(since + LAUNCH));
            ledger.finish_setup();
        }
        ledger.setting_up_since().is_some()
    }

    fn tell_doubts(&mut self) {
        let JobState { ledger, doubts, .. } = &mut self.state;
        let doubted = doubts.stopped + doubts.stepless.unwrap_or_default();
        ledger.set_away(self.looked.1 != Presence::Running, doubted);
    }

    /// Slurm ended it `at` that time, which may be long ago.
    fn end(&mut self, at: Duration, now: Moment) -> Vec<Refund> {
        if self.state.has_ended() {
            return Vec::new();
        }
        let is_overrun = self.state.ledger.sampled_at().is_some_and(|sampled| sampled > at);
        let refunds = self.history.rewind(&mut self.state.ledger, at);
        self.state.ledger.extend_setup(self.looked.0.min(at));
        self.state.end(now.back_to(at));
        self.state.doubts.stepless = None;
        self.tell_doubts();
        // No sample from now on can speak for its last moments, or say who shared their energy.
        if is_overrun || now.since_boot > at + PACE || self.state.ledger.is_paused() {
            self.state.ledger.seal();
        }
        refunds
    }

    fn suspend(&mut self, used: Duration, now: Duration) -> Vec<Refund> {
        let ledger = &mut self.state.ledger;
        let ahead =
            Duration::try_from_secs_f64(ledger.clock(now) - used.as_secs_f64()).unwrap_or_default();
        // If its clock is further ahead, it was suspended earlier too, and nobody knows when.
        let at = if ahead <= SUSPENDING { now.saturating_sub(ahead) } else { now };
        let mut refunds = self.history.rewind(ledger, at);
        ledger.pause(at);
        refunds.extend(self.set_clock(used, now));
        refunds
    }

    /// Slurm says that it has had this much time by `now`, which ends all doubt.
    fn set_clock(&mut self, used: Duration, now: Duration) -> Vec<Refund> {
        let doubts = &mut self.state.doubts;
        (doubts.stopped, doubts.stepless) =
            (Duration::ZERO, doubts.stepless.and(Some(Duration::ZERO)));
        self.tell_doubts();
        let (own, used) = (self.state.ledger.clock(now), used.as_secs_f64());
        let is_close = (own - used).abs() <= TOLERANCE_SECONDS;
        let refunds = self.state.ledger.correct_clock(now, if is_close { own } else { used });
        self.history.restart(&self.state.ledger);
        refunds
    }
}
