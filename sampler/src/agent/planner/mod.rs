//! Everything that the agent decides: when to sample, to answer a poll, to re-arm and to leave.
//!
//! A pure state machine: every `now` is the caller's, on any monotonic clock.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use crate::process_id::ProcessId;

/// A sample this young answers a poll at once.
const FRESH: Duration = Duration::from_millis(500);
/// While a record has samples come this often, the latest always does.
const STEADY: Duration = Duration::from_secs(1);
/// How long a poll waits for a sample. It is less than the proxy waits for the agent.
const POLL_WAIT: Duration = Duration::from_millis(600);
/// However many steps begin, samples are this far apart.
const SHORTEST_GAP: Duration = Duration::from_millis(250);
const FIRST_REARM: Duration = Duration::from_secs(10);
const LONGEST_REARM: Duration = Duration::from_secs(600);
/// How long the driver is kept for a next step.
const LINGER: Duration = Duration::from_secs(5);
/// How long an attempt that nobody needs may go on. If it ends, it can name a bad GPU.
const LAST_ATTEMPT: Duration = Duration::from_secs(15);

/// What a caller needs for as long as it stays.
#[derive(Debug, Clone, Copy)]
pub struct Needs {
    /// The longest time between samples. `None` if its settings switch sampling off.
    pub period: Option<Duration>,
    pub meters: bool,
}

/// How long a poll would wait for a new sample.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Patience {
    None,
    Brief,
    /// Until an attempt has ended, even one that starts the driver.
    Full,
}

/// How an attempt ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    Sampled,
    Off,
    /// One GPU has ended the sampler, so the next attempt is likely to give the others.
    GpuFault,
    RetryIn(Duration),
    Disabled,
}

/// What the client is to forget before an attempt.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rearm {
    /// The driver gets another chance, and a GPU in quarantine stays there.
    Strikes,
    Everything,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Action {
    /// Answer this caller's poll with the figures as they are.
    Answer(ProcessId),
    /// Begin an attempt, and report it to [`Planner::attempted`].
    Sample { meters: bool, rearm: Option<Rearm> },
    /// End the attempt and the sampler, and report that to [`Planner::released`].
    Release,
    /// Nothing needs the agent, and it holds nothing.
    Rest,
    /// There is nothing to do before then, or before the next event.
    WaitUntil(Option<Duration>),
}

#[derive(Debug, Clone, Copy)]
struct Attempt {
    began: Duration,
    meters: bool,
}

#[derive(Debug, Clone, Copy)]
struct Ended {
    attempt: Attempt,
    at: Duration,
    outcome: Outcome,
}

#[derive(Debug, Clone, Copy, Default)]
enum Sampler {
    #[default]
    Ready,
    Busy(Attempt),
    Releasing,
    Released,
}

#[derive(Debug, Default)]
pub struct Planner {
    callers: BTreeMap<ProcessId, Needs>,
    /// The polls that have no answer yet, and when each gets one at the latest.
    waiting: BTreeMap<ProcessId, Duration>,
    sampler: Sampler,
    last: Option<Ended>,
    /// Somebody wants a sample sooner than the period would give one.
    is_hurried: bool,
    rearm_at: Option<(Duration, Rearm)>,
    /// How often the client has been re-armed in this spell of trouble, and when last.
    rearms: (u32, Duration),
    idle_since: Duration,
}

impl Planner {
    pub fn join(&mut self, id: ProcessId, needs: Needs) {
        self.callers.insert(id, needs);
        self.is_hurried = true;
    }

    pub fn leave(&mut self, id: ProcessId, now: Duration) {
        self.callers.remove(&id);
        self.waiting.remove(&id);
        self.idle_since = now;
    }

    pub fn poll(&mut self, id: ProcessId, meters: bool, patience: Patience, now: Duration) {
        let Some(needs) = self.callers.get_mut(&id) else { return };
        needs.meters |= meters;
        let is_off = needs.period.is_none();
        if is_off || self.is_fresh(meters, now) {
            self.waiting.insert(id, now);
            return;
        }
        self.is_hurried = true;
        let until = match (patience, self.sampler) {
            (Patience::Full, _) => Duration::MAX,
            (Patience::Brief, _) if !self.is_quick() => now,
            (Patience::Brief, Sampler::Busy(attempt)) => attempt.began + POLL_WAIT,
            (Patience::Brief, _) => now + POLL_WAIT,
            (Patience::None, _) => now,
        };
        self.waiting.insert(id, until);
    }

    /// An admin has switched sampling on.
    pub fn rearm(&mut self, now: Duration) {
        self.rearm_at = Some((now, Rearm::Everything));
        self.rearms = (0, now);
        self.is_hurried = true;
    }

    pub fn attempted(&mut self, outcome: Outcome, now: Duration) {
        let Sampler::Busy(attempt) = self.sampler else { return };
        (self.sampler, self.last) = (Sampler::Ready, Some(Ended { attempt, at: now, outcome }));
        // A poll that came during the attempt needs another only for meters that it lacked.
        self.is_hurried = self.wants_meters() && !attempt.meters;
        for (id, until) in &mut self.waiting {
            let lacks_meters = self.callers[id].meters && !attempt.meters;
            let awaits_others = *until == Duration::MAX && outcome == Outcome::GpuFault;
            if !awaits_others && (!lacks_meters || outcome != Outcome::Sampled) {
                *until = now;
            }
        }
        if outcome == Outcome::Disabled {
            self.rearm_later(now);
        }
    }

    /// A driver is disabled.
    pub fn rearm_later(&mut self, now: Duration) {
        if self.rearm_at.is_none() {
            let (count, last) = self.rearms;
            let count = if now.saturating_sub(last) > LONGEST_REARM { 0 } else { count };
            let wait = FIRST_REARM.saturating_mul(2_u32.saturating_pow(count)).min(LONGEST_REARM);
            self.rearm_at = Some((now + wait, Rearm::Strikes));
            self.rearms = (count + 1, now + wait);
        }
    }

    /// `is_clear` unless a sampler is left. Forgetting one that is stuck would let a successor add more.
    pub fn released(&mut self, is_clear: bool, now: Duration) {
        self.sampler = if is_clear { Sampler::Released } else { Sampler::Ready };
        (self.last, self.idle_since) = (None, now);
    }

    /// Call it after each event, until it says to wait or to rest.
    pub fn next(&mut self, now: Duration) -> Action {
        if let Some((&id, _)) = self.waiting.iter().find(|(_, until)| **until <= now) {
            self.waiting.remove(&id);
            return Action::Answer(id);
        }
        let (sample_at, release_at) = (self.sample_at(), self.release_at());
        if sample_at.is_some_and(|at| at <= now) {
            let meters = self.wants_meters();
            self.sampler = Sampler::Busy(Attempt { began: now, meters });
            let rearm = self.rearm_at.take_if(|(at, _)| *at <= now).map(|(_, rearm)| rearm);
            return Action::Sample { meters, rearm };
        }
        if release_at.is_some_and(|at| at <= now) {
            self.sampler = Sampler::Releasing;
            return Action::Release;
        }
        if self.callers.is_empty() && matches!(self.sampler, Sampler::Released) {
            return Action::Rest;
        }
        let answer_at = self.waiting.values().copied().filter(|at| *at != Duration::MAX).min();
        Action::WaitUntil([answer_at, sample_at, release_at].into_iter().flatten().min())
    }

    fn sample_at(&self) -> Option<Duration> {
        if matches!(self.sampler, Sampler::Busy(_) | Sampler::Releasing) {
            return None;
        }
        let period = self.period()?;
        let Some(last) = self.last else { return Some(Duration::ZERO) };
        let gap = if self.is_hurried { period.min(SHORTEST_GAP) } else { period };
        let mut at = last.attempt.began + gap;
        match last.outcome {
            Outcome::RetryIn(wait) => at = at.min(last.at + wait),
            Outcome::GpuFault => at = last.at,
            _ => {}
        }
        Some(self.rearm_at.map_or(at, |(rearm_at, _)| at.min(rearm_at)))
    }

    fn release_at(&self) -> Option<Duration> {
        let lingered = self.idle_since + LINGER;
        match self.sampler {
            _ if self.period().is_some() => None,
            Sampler::Ready => Some(lingered),
            Sampler::Busy(attempt) => Some(lingered.max(attempt.began + LAST_ATTEMPT)),
            Sampler::Releasing | Sampler::Released => None,
        }
    }

    fn period(&self) -> Option<Duration> {
        self.callers.values().filter_map(|needs| needs.period).min()
    }

    fn wants_meters(&self) -> bool {
        self.callers.values().any(|needs| needs.meters && needs.period.is_some())
    }

    fn is_fresh(&self, meters: bool, now: Duration) -> bool {
        let Some(last) = self.last else { return false };
        let steady =
            self.period().filter(|it| *it <= STEADY && self.wants_meters()).unwrap_or_default();
        now.saturating_sub(last.at) <= FRESH + steady && (last.attempt.meters || !meters)
    }

    /// Whether a poll that waits is likely to get anything for it.
    fn is_quick(&self) -> bool {
        self.last.is_none_or(|last| {
            matches!(last.outcome, Outcome::Sampled | Outcome::Off)
                && last.at - last.attempt.began < POLL_WAIT
        })
    }
}
