//! Keeps a function that crashes from costing a monitor the others. Pure: every `now` is the caller's.

use std::time::{Duration, Instant};

use gpu_sampler_protocol::relay::Call;

/// A monitor runs for weeks, so no fault is held against the driver for longer.
const PARDON_AFTER: Duration = Duration::from_secs(60);

/// The faults of the last minute.
#[derive(Default)]
pub struct RecentFaults {
    first: Option<Instant>,
    /// The calls that ended a sampler twice in a row. The same function may work on another GPU.
    barred: Vec<Call>,
}

impl RecentFaults {
    /// `culprit` is the call, if the fault was inside it.
    pub fn add(&mut self, now: Instant, culprit: Option<&Call>) {
        self.first.get_or_insert(now);
        self.barred.extend(culprit.cloned());
    }

    pub fn bars(&self, call: &Call) -> bool {
        self.barred.contains(call)
    }

    /// Forgets them all once the first is old enough, and says whether it has.
    pub fn expire(&mut self, now: Instant) -> bool {
        let is_due = self.first.is_some_and(|first| now >= first + PARDON_AFTER);
        if is_due {
            *self = Self::default();
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_tried_again_after_a_minute_however_often_others_fail() {
        let (mut faults, start) = (RecentFaults::default(), Instant::now());
        let [hot, other] =
            ["hot", "other"].map(|name| Call { function: name.into(), arguments: Vec::new() });
        faults.add(start, Some(&hot));
        faults.add(start + PARDON_AFTER / 2, None);
        assert!(
            !faults.expire(start + PARDON_AFTER / 2) && faults.bars(&hot) && !faults.bars(&other)
        );
        assert!(faults.expire(start + PARDON_AFTER) && !faults.bars(&hot));
    }
}
