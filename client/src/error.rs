//! Why there is no sample.

use std::time::Duration;

use crate::{Fault, Problem, ProblemKind};

/// Why [`Client::sample`](crate::Client::sample) has no sample. It is always safe to ask again.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The sampler crashed, hung or sent nonsense during this call.
    #[error("{0}")]
    Fault(Box<Fault>),
    /// Sampling is paused, and resumes by itself.
    #[error("{cause}")]
    Unavailable {
        /// What paused it.
        cause: Problem,
        /// How long until a call tries again.
        retry_in: Duration,
    },
    /// The client has given up, until [`Client::rearm`](crate::Client::rearm).
    #[error("{0}")]
    Disabled(Problem),
    /// An admin has switched sampling off.
    #[error("{0}")]
    Off(Problem),
}

impl Error {
    /// The reason, in the form that samples use.
    pub fn problem(&self) -> Problem {
        match self {
            Self::Fault(fault) => fault.problem(),
            Self::Unavailable { cause, .. } | Self::Disabled(cause) | Self::Off(cause) => {
                cause.clone()
            }
        }
    }

    pub(crate) fn off(why: impl std::fmt::Display) -> Self {
        Self::Off(Problem::new(ProblemKind::Off, why))
    }
}
