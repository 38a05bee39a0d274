//! What a job holds at one moment.

use serde::{Deserialize, Serialize};

/// On one GPU, or summed over several.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    /// Whether the job has a process there, or has had one since the sample before.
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
