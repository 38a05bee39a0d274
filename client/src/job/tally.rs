//! Peaks and time-weighted means, for a job or for one of its GPUs.

use serde::{Deserialize, Serialize};

use super::Usage;

/// What a job holds at one moment, on one GPU or summed over several.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    /// Whether the job has a process there.
    pub present: bool,
    /// The memory that is known, which is all of it if `memory_complete`.
    pub memory_bytes: u64,
    pub memory_complete: bool,
    pub sm_percent: Option<u32>,
}

impl Holding {
    pub const NOTHING: Self =
        Self { present: false, memory_bytes: 0, memory_complete: true, sm_percent: Some(0) };
    pub const UNKNOWN: Self = Self { memory_complete: false, sm_percent: None, ..Self::NOTHING };

    pub fn plus(self, other: Self) -> Self {
        Self {
            present: self.present || other.present,
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
            memory_complete: self.memory_complete && other.memory_complete,
            sm_percent: self.sm_percent.zip(other.sm_percent).map(|(a, b)| a.saturating_add(b)),
        }
    }
}

/// A value summed over the seconds for which it held.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Integral {
    pub sum: f64,
    pub seconds: f64,
}

impl Integral {
    pub fn add(&mut self, value: f64, seconds: f64) {
        self.sum += value * seconds;
        self.seconds += seconds;
    }

    pub fn mean(self) -> Option<f64> {
        (self.seconds > 0.0).then(|| self.sum / self.seconds)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub used: bool,
    covered_seconds: f64,
    peak: Option<u64>,
    memory: Integral,
    sm: Integral,
    idle_seconds: f64,
    /// Whether each figure was ever known while the job was present. If not, all that was measured
    /// is the zeros before and after, and those say nothing about the job.
    saw_memory: bool,
    saw_sm: bool,
    /// The last sample's holding and coverage, which stand until the next is due.
    pub last: Option<(Holding, f64)>,
}

impl Tally {
    /// Books `seconds` of `holding`. `share` is how many of the GPUs in question could be read.
    pub fn add(&mut self, holding: Holding, share: f64, seconds: f64) {
        self.last = Some((holding, share));
        self.used |= holding.present;
        self.covered_seconds += share * seconds;
        if holding.memory_complete || holding.memory_bytes > 0 {
            self.peak = self.peak.max(Some(holding.memory_bytes));
        }
        if holding.memory_complete {
            self.memory.add(holding.memory_bytes as f64, seconds);
            self.saw_memory |= holding.present;
        }
        if let Some(percent) = holding.sm_percent {
            self.sm.add(percent.into(), seconds);
            self.idle_seconds += if percent == 0 { seconds } else { 0.0 };
            self.saw_sm |= holding.present;
        }
    }

    /// Lets the last sample stand for `seconds` more.
    pub fn extend(&mut self, seconds: f64) {
        if let Some((holding, share)) = self.last {
            self.add(holding, share, seconds);
        }
    }

    /// `pending` is the time for which the last sample still stands.
    pub fn usage(&self, elapsed: f64, pending: f64, energy_joules: Option<f64>) -> Usage {
        let covered = self.covered_seconds + self.last.map_or(0.0, |(_, share)| share * pending);
        let memory_counts = self.saw_memory || !self.used;
        let sm_mean_percent = self.sm.mean().filter(|_| self.saw_sm || !self.used);
        // Summing seconds leaves rounding errors, which must not read as a gap.
        let coverage = if elapsed > 0.0 { (covered / elapsed * 1e6).round() / 1e6 } else { 0.0 };
        Usage {
            coverage: coverage.clamp(0.0, 1.0),
            memory_peak_bytes: self.peak.filter(|peak| memory_counts || *peak > 0),
            memory_mean_bytes: self
                .memory
                .mean()
                .filter(|_| memory_counts)
                .map(|mean| mean.round() as u64),
            sm_mean_percent,
            sm_seconds: sm_mean_percent.map(|_| self.sm.sum / 100.0),
            sm_measured_seconds: sm_mean_percent.map_or(0.0, |_| self.sm.seconds),
            idle_seconds: sm_mean_percent.map(|_| self.idle_seconds),
            energy_joules,
        }
    }
}
