//! A part of a job, whose figures are read at its edges. They are given only if it is long enough for that.

use std::time::Duration;

use super::{GpuLedger, Ledger};
use crate::{EnergyMethod, Usage};

/// The driver's figures of use are means over this long.
const SHORTEST: Duration = Duration::from_secs(1);
/// How far behind the counter and the power draw can be.
const COUNTER_LAG_SECONDS: f64 = 0.1;
const POWER_LAG_SECONDS: f64 = 1.0;
/// The most of a window's time that lags and late readings may put on the wrong side of its edges.
const MOST_BLUR: f64 = 0.15;

impl Ledger {
    /// A ledger for the part of this job that begins `now`, with the same GPUs.
    pub fn window(&self, now: Duration) -> Self {
        Self {
            is_window: true,
            scope: self.scope.clone(),
            given: self.given.clone(),
            is_exclusive: self.is_exclusive,
            given_is_all: self.given_is_all,
            ..Self::new(now)
        }
    }

    /// Tells how long the sample that is added next took, which blurs a window's edges.
    pub fn set_sample_time(&mut self, took: Duration) {
        self.sample_seconds = took.as_secs_f64();
    }

    /// For a window: whether it is long enough by `now` to need a reading at its end.
    pub fn needs_edge_reading(&self, now: Duration) -> Option<bool> {
        self.is_window.then(|| self.ended.unwrap_or(self.age(now)) >= SHORTEST)
    }

    pub(super) fn is_too_short(&self, age: Duration) -> bool {
        self.is_window && age < SHORTEST
    }

    /// Use that was measured in so short a time is mostly that of the time before.
    pub(super) fn withhold_use(&self, age: Duration, usage: &mut Usage) {
        if self.is_too_short(age) {
            *usage = Usage { memory_peak_bytes: usage.memory_peak_bytes, ..Usage::default() };
        }
    }

    /// Whether it is a window whose energy on this GPU cannot be told from that of the time around it.
    pub(super) fn is_blurred(&self, gpu: &GpuLedger, age: Duration) -> bool {
        let is_counted = gpu.energy.method() == Some(EnergyMethod::Counter);
        let lag = if is_counted { COUNTER_LAG_SECONDS } else { POWER_LAG_SECONDS };
        let seconds = age.as_secs_f64();
        let last = (gpu.energy.read_at() - seconds).abs() + gpu.last_sample_seconds.unwrap_or(0.0);
        let edges = gpu.first_metered.unwrap_or(seconds) + last;
        self.is_window && (age < SHORTEST || lag + edges > MOST_BLUR * seconds)
    }
}
