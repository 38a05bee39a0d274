//! What a monitor last found.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{Error, Sample, Status};

/// The outcome of a monitor's latest attempt, and the last good sample.
#[derive(Debug, Clone, Default)]
pub struct Reading {
    pub(super) number: u64,
    /// When the attempt ended.
    pub(crate) ended: Option<Instant>,
    pub(super) sample: Option<(Arc<Sample>, Instant)>,
    pub(super) error: Option<Error>,
    pub(super) status: Status,
}

impl Reading {
    /// Rises with each attempt; 0 before the first has ended.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The last good sample. It stays through faults, so look at its [`age`](Self::age).
    pub fn sample(&self) -> Option<&Sample> {
        self.sample.as_ref().map(|(sample, _)| &**sample)
    }

    /// How old that sample is now.
    pub fn age(&self) -> Option<Duration> {
        self.sample.as_ref().map(|(_, taken)| taken.elapsed())
    }

    /// Why the latest attempt gave no sample.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// The client's health after that attempt.
    pub fn status(&self) -> &Status {
        &self.status
    }
}
