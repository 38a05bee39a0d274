//! The figures that add up over GPUs, nodes, runs and jobs. Every time is GPU time.

use std::iter::Sum;
use std::ops::AddAssign;

use gpu_sampler_accounting::Extent;
use gpu_sampler_accounting::json::rounded;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sums {
    pub gpu_seconds: f64,
    /// An estimate of the time that is not in `gpu_seconds`, because its records are missing.
    pub missing_seconds: f64,
    pub setup_seconds: f64,
    pub covered_seconds: f64,
    pub sm_seconds: f64,
    pub sm_measured_seconds: f64,
    /// Work beyond what a job holds of one GPU takes nothing off this.
    pub idle_seconds: f64,
    /// The share of energy that is known, and the time that it is of.
    pub energy_joules: Option<f64>,
    pub metered_seconds: f64,
}

impl Sums {
    /// `setup` is the share of the time that went into setting up.
    pub fn of_time(gpu_seconds: f64, coverage: f64, setup: f64) -> Self {
        let (covered_seconds, setup_seconds) = (coverage * gpu_seconds, setup * gpu_seconds);
        Self { gpu_seconds, covered_seconds, setup_seconds, ..Self::default() }
    }

    /// Only the record of a whole job states its `idle` time, and an older one does not.
    pub fn with_work(self, work: Option<f64>, measured: f64, idle: Option<f64>) -> Self {
        let sm_seconds = work.unwrap_or(0.0);
        let idle_seconds = idle.unwrap_or((measured - sm_seconds).max(0.0));
        Self { sm_seconds, sm_measured_seconds: measured, idle_seconds, ..self }
    }

    /// An older record has only a `total`, and no `measured` part or `coverage`.
    pub fn with_energy(
        self,
        total: Option<f64>,
        measured: Option<f64>,
        coverage: Option<f64>,
    ) -> Self {
        let energy_joules = measured.or(total);
        let metered_seconds =
            energy_joules.map_or(0.0, |_| coverage.unwrap_or(1.0) * self.gpu_seconds);
        Self { energy_joules, metered_seconds, ..self }
    }

    /// For one of the `found` parts of something that has `all`. The others are taken to be as large.
    pub fn beside_missing(self, found: usize, all: usize) -> Self {
        let more = all.saturating_sub(found) as f64 / found as f64;
        Self { missing_seconds: self.missing_seconds + more * self.span(), ..self }
    }

    pub fn coverage(&self) -> f64 {
        rounded_down(self.covered_seconds, self.span())
    }

    pub fn energy_coverage(&self) -> f64 {
        rounded_down(self.metered_seconds, self.span())
    }

    pub fn energy_extent(&self) -> Extent {
        Extent::of(self.metered_seconds, self.span())
    }

    pub fn work(&self) -> Option<f64> {
        (self.sm_measured_seconds > 0.0).then(|| rounded(self.sm_seconds))
    }

    pub fn idle(&self) -> Option<f64> {
        self.work().map(|_| rounded(self.idle_seconds))
    }

    /// Over the time that was measured, however little that is.
    pub fn measured_efficiency(&self) -> Option<f64> {
        share(self.sm_measured_seconds - self.idle_seconds, self.sm_measured_seconds)
    }

    pub fn efficiency(&self) -> Option<f64> {
        let after_setup = self.span() * (1.0 - self.setup_seconds / self.gpu_seconds);
        Extent::of(self.sm_measured_seconds, after_setup).mean(self.measured_efficiency())
    }

    fn span(&self) -> f64 {
        self.gpu_seconds + self.missing_seconds
    }
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        self.gpu_seconds += other.gpu_seconds;
        self.missing_seconds += other.missing_seconds;
        self.setup_seconds += other.setup_seconds;
        self.covered_seconds += other.covered_seconds;
        self.sm_seconds += other.sm_seconds;
        self.sm_measured_seconds += other.sm_measured_seconds;
        self.idle_seconds += other.idle_seconds;
        self.metered_seconds += other.metered_seconds;
        if let Some(joules) = other.energy_joules {
            *self.energy_joules.get_or_insert(0.0) += joules;
        }
    }
}

impl Sum for Sums {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut all = Self::default();
        parts.for_each(|part| all += part);
        all
    }
}

/// From 0 to 1.
pub fn share(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| rounded((part / whole).clamp(0.0, 1.0)))
}

/// A share of 1 then means all.
pub fn rounded_down(part: f64, whole: f64) -> f64 {
    if whole > 0.0 {
        ((part / whole).clamp(0.0, 1.0) * 1000.0 + 1e-6).floor() / 1000.0
    } else {
        0.0
    }
}
