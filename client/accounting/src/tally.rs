//! Peaks and time-weighted means, for a job or for one of its GPUs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::holding::Holding;
use super::idle::Idle;
use super::{Extent, Usage};

/// The driver remembers SM use, and not memory or power. A reading of those speaks for this long.
pub const COARSE: Duration = Duration::from_secs(3);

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

/// The time that a tally is to speak for, in seconds.
#[derive(Clone, Copy)]
pub struct Span {
    pub seconds: f64,
    /// For how long the last sample still stands.
    pub pending: f64,
    /// How much of what is booked has turned out not to be the job's time.
    pub excused: f64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Tally {
    pub used: bool,
    /// The time in which the job's processes could be listed.
    listed_seconds: f64,
    peak: Option<u64>,
    memory: Integral,
    sm: Integral,
    idle: Idle,
    /// Whether each figure was ever known while the job was present. If not, all that was measured
    /// is the zeros before and after, and those say nothing about the job.
    saw_memory: bool,
    saw_sm: bool,
    /// Whether its memory was ever unknown while it was present.
    lacked_memory: bool,
    /// The time in which the job was present and its SM use unknown.
    obscure_seconds: f64,
    /// The last sample's holding and coverage, which stand until the next is due.
    pub last: Option<(Holding, f64)>,
}

impl Tally {
    /// Books `seconds` of `holding`. `share` is how many of the GPUs in question could be read.
    pub fn add(&mut self, holding: Holding, share: f64, seconds: f64) {
        self.last = Some((holding, share));
        self.used |= holding.present;
        self.listed_seconds += share * seconds;
        if holding.memory_complete || holding.memory_bytes > 0 {
            self.peak = self.peak.max(Some(holding.memory_bytes));
        }
        if holding.memory_complete {
            self.memory.add(holding.memory_bytes as f64, seconds.min(COARSE.as_secs_f64()));
            self.saw_memory |= holding.memory_bytes > 0 || (holding.present && !self.lacked_memory);
        } else {
            self.lacked_memory |= holding.present;
        }
        self.idle.add(holding.sm_percent, seconds);
        if let Some(percent) = holding.sm_percent {
            self.sm.add(percent.into(), seconds);
            self.saw_sm |= holding.present;
        } else if holding.present {
            self.obscure_seconds += seconds;
        }
    }

    /// At the last sample.
    pub fn sm_percent(&self) -> Option<u32> {
        self.last?.0.sm_percent
    }

    /// Lets the last sample stand for `seconds` more.
    pub fn extend(&mut self, seconds: f64) {
        if let Some((holding, share)) = self.last {
            self.add(holding, share, seconds);
        }
    }

    /// Time passes that no sample speaks for.
    pub fn skip(&mut self) {
        self.idle.add(None, 0.0);
    }

    /// For a tally that has been taken back to before this `later` one.
    pub fn keep_peak_of(&mut self, later: &Self) {
        self.peak = later.peak;
        self.used = later.used;
        self.saw_memory = later.saw_memory;
        self.saw_sm = later.saw_sm;
    }

    /// All but the energy.
    pub fn usage(&self, span: Span) -> Usage {
        // The job did no work in the time that is excused. If that was not booked as idle, it was a gap.
        let excused = span.excused.min(self.idle.seconds).max(self.sm.seconds - span.seconds);
        let excused = excused.min(span.excused);
        let sm = Integral { sum: self.sm.sum, seconds: self.sm.seconds - excused };

        let memory_counts = self.saw_memory || !self.used;
        // Where a driver hides work, the pauses between are all that is measured.
        let is_only_pauses = sm.sum == 0.0 && self.obscure_seconds > sm.seconds / 10.0;
        let sm_counts = (self.saw_sm || !self.used) && !is_only_pauses;
        let sm_mean_percent = sm.mean().filter(|_| sm_counts);
        let seen_peak = self.peak.filter(|peak| memory_counts || *peak > 0);

        // Coverage holds for the SM use and the memory, where they are given.
        let (last, share) = self.last.unwrap_or((Holding::UNKNOWN, 0.0));
        let with_pending =
            |seconds: f64, is_known: bool| seconds + if is_known { span.pending } else { 0.0 };
        let sm_known =
            sm_mean_percent.map(|_| with_pending(self.sm.seconds, last.sm_percent.is_some()));
        let memory_known =
            seen_peak.map(|_| with_pending(self.memory.seconds, last.memory_complete));
        let listed = self.listed_seconds + share * span.pending;
        let covered = [sm_known, memory_known].into_iter().flatten().fold(listed, f64::min);

        // That nothing was seen in a sliver of the time says nothing about the job.
        let extent = Extent::of(memory_known.unwrap_or(0.0), span.seconds);
        let memory_peak_bytes =
            seen_peak.filter(|peak| *peak > 0 || self.used || extent > Extent::Sliver);
        let memory_mean = memory_peak_bytes.and(self.memory.mean()).filter(|_| memory_counts);
        Usage {
            coverage: ratio(covered - excused, span.seconds),
            memory_peak_bytes,
            memory_mean_bytes: memory_mean.map(|mean| mean.round() as u64),
            sm_mean_percent,
            sm_seconds: sm_mean_percent.map(|_| sm.sum / 100.0),
            sm_measured_seconds: sm_mean_percent.map_or(0.0, |_| sm.seconds),
            idle_seconds: sm_mean_percent.map(|_| (self.idle.seconds - excused).max(0.0)),
            ..Usage::default()
        }
    }
}

/// From 0 to 1. Summing seconds leaves rounding errors, which must not read as a gap.
pub fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { ((part / whole * 1e6).round() / 1e6).clamp(0.0, 1.0) } else { 0.0 }
}
