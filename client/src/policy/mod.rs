//! When to start a sampler, which GPUs to ask, and when to give up.
//!
//! A pure state machine: every `now` is the caller's, on any monotonic clock.

mod blame;
#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::{Error, GpuId, Problem, ProblemKind};
use blame::Blame;

const STRIKES: u32 = 3;
/// Healthy sampling for this long forgives one strike.
const FORGIVENESS: Duration = Duration::from_secs(300);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Stuck ones included.
const SAMPLERS: u32 = 2;
/// When faults come from more GPUs than this, the driver is to blame and they are strikes.
const EXCUSED_GPUS: usize = 3;

/// The restart policy of one client.
#[derive(Debug, Default)]
pub struct Policy {
    strikes: u32,
    healthy_since: Option<Duration>,
    /// Failures since the last sample.
    setbacks: u32,
    hold: Option<Hold>,
    blamed: Vec<Blame>,
    gpu_count: Option<usize>,
}

#[derive(Debug)]
struct Hold {
    cause: Problem,
    /// `None` is for good.
    until: Option<Duration>,
}

impl Policy {
    /// Whether a sampler may be used or started now, given how many are `stuck`.
    pub fn permit(&self, now: Duration, stuck: u32) -> Result<(), Error> {
        match &self.hold {
            Some(Hold { cause, until: None }) => Err(Error::Disabled(cause.clone())),
            Some(Hold { cause, until: Some(until) }) if *until > now => {
                Err(Error::Unavailable { cause: cause.clone(), retry_in: *until - now })
            }
            _ if stuck >= SAMPLERS => {
                let why = "two samplers are stuck in the kernel, so no other is started until \
                           one ends. Reset the GPU, or reboot";
                let cause = Problem::new(ProblemKind::Stuck, why);
                Err(Error::Unavailable { cause, retry_in: Duration::from_secs(1) })
            }
            _ => Ok(()),
        }
    }

    /// The GPUs to leave out of a sample's first request.
    pub fn avoided(&self) -> Vec<GpuId> {
        self.blamed.iter().map(|blame| blame.gpu.clone()).collect()
    }

    /// Whether to ask an avoided GPU after the others. With a sampler already stuck, another
    /// hang would use up the last one and cost the GPUs that do answer.
    pub fn may_retry(&self, gpu: &GpuId, now: Duration, stuck: u32) -> bool {
        self.blame(gpu).is_none_or(|blame| blame.is_due(now) && (stuck == 0 || !blame.is_settled()))
    }

    /// Whether asking `gpu` is likely to hang or to end the sampler, so that it needs one of its own.
    pub fn is_suspect(&self, gpu: &GpuId) -> bool {
        self.blame(gpu).is_some_and(|blame| blame.is_suspect)
    }

    /// What keeps `gpu` from being asked.
    pub fn cause_of_quarantine(&self, gpu: &GpuId) -> Option<&Problem> {
        self.blame(gpu).map(|blame| &blame.cause)
    }

    /// The GPUs in quarantine.
    pub fn quarantined(&self) -> Vec<GpuId> {
        self.blamed.iter().filter(|b| b.is_quarantined()).map(|b| b.gpu.clone()).collect()
    }

    /// Faults that count against the driver.
    pub fn strikes(&self) -> u32 {
        self.strikes
    }

    /// A sampler crashed, hung or sent a bad frame. `another_answered` tells whether some GPU had
    /// answered before, in the same sample.
    pub fn fault(&mut self, now: Duration, cause: Problem, another_answered: bool) {
        let before = self.strikes;
        self.strikes += 1;
        if let Some(gpu) = &cause.gpu {
            let excusable = self.blamed.iter().filter(|b| b.is_excusable()).count() < EXCUSED_GPUS;
            if self.blame(gpu).is_none() {
                self.blamed.push(Blame::new(gpu.clone(), cause.clone(), excusable));
            }
            if let Some(blame) = self.blamed.iter_mut().find(|blame| blame.gpu.matches(gpu)) {
                blame.fault(now, cause.clone());
                if another_answered {
                    self.strikes = self.strikes.saturating_sub(blame.settle(now));
                }
            }
        }
        self.healthy_since = self.healthy_since.filter(|_| self.strikes <= before);
        if self.strikes < STRIKES {
            // The first respawn is at once, so that a single crash costs a single sample.
            let wait = self.setbacks.checked_sub(1).map_or(Duration::ZERO, backoff);
            return self.pause(now, cause, wait);
        }
        let message = format!("sampling is disabled after {STRIKES} faults; the last: {cause}");
        let last = Problem::new(ProblemKind::Disabled, message)
            .on(cause.gpu)
            .in_call(cause.call.as_deref());
        self.hold = Some(Hold { cause: last, until: None });
    }

    /// There is no sampler or no driver to use. That is never a strike.
    pub fn unavailable(&mut self, now: Duration, cause: Problem) -> Error {
        use ProblemKind::*;
        match cause.kind {
            NoLibrary | NoSampler | BadScenario => {
                self.hold = Some(Hold { cause: cause.clone(), until: None });
                Error::Disabled(cause)
            }
            DriverNotLoaded | VersionMismatch => {
                self.pause(now, cause.clone(), LONGEST_WAIT);
                Error::Unavailable { cause, retry_in: LONGEST_WAIT }
            }
            _ => self.interrupted(now, cause),
        }
    }

    /// Something that passes has cost a sampler, and the driver is not to blame.
    pub fn interrupted(&mut self, now: Duration, cause: Problem) -> Error {
        let retry_in = backoff(self.setbacks);
        self.pause(now, cause.clone(), retry_in);
        Error::Unavailable { cause, retry_in }
    }

    /// The driver lists these GPUs, and no others.
    pub fn listed(&mut self, gpus: &[GpuId]) {
        self.blamed.retain(|blame| gpus.iter().any(|gpu| blame.gpu.matches(gpu)));
        // The index that is being avoided may now be a healthy GPU's.
        if self.gpu_count.replace(gpus.len()).is_some_and(|count| count != gpus.len()) {
            self.blamed.iter_mut().for_each(Blame::probe_now);
        }
    }

    /// `gpu` gave its figures, which shows that other GPUs' faults were their own.
    pub fn answered(&mut self, now: Duration, gpu: &GpuId) {
        for blame in self.blamed.iter_mut().filter(|blame| !blame.gpu.matches(gpu)) {
            self.strikes = self.strikes.saturating_sub(blame.settle(now));
        }
    }

    /// The avoided `gpu` was asked again, and the sampler survived.
    pub fn survived(&mut self, now: Duration, gpu: &GpuId) {
        self.blamed.retain_mut(|blame| !blame.gpu.matches(gpu) || blame.survived(now));
    }

    /// Starts afresh, except with the GPUs that are in quarantine.
    pub fn forgive_strikes(&mut self) {
        let mut blamed = std::mem::take(&mut self.blamed);
        blamed.retain(Blame::is_quarantined);
        *self = Self { blamed, gpu_count: self.gpu_count, ..Self::default() };
    }

    /// The host got a sample.
    pub fn sampled(&mut self, now: Duration) {
        self.setbacks = 0;
        self.hold.take_if(|hold| hold.until.is_some());
        let since = self.healthy_since.get_or_insert(now);
        if self.hold.is_none() && now.saturating_sub(*since) >= FORGIVENESS {
            (*since, self.strikes) = (now, self.strikes.saturating_sub(1));
        }
    }

    fn pause(&mut self, now: Duration, cause: Problem, wait: Duration) {
        self.setbacks = self.setbacks.saturating_add(1);
        self.hold = Some(Hold { cause, until: Some(now.saturating_add(wait)) });
    }

    fn blame(&self, gpu: &GpuId) -> Option<&Blame> {
        self.blamed.iter().find(|blame| blame.gpu.matches(gpu))
    }
}

fn backoff(setbacks: u32) -> Duration {
    FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(setbacks)).min(LONGEST_WAIT)
}
