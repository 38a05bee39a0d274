//! What the sampler finds out about the driver itself, for `doctor`.
//!
//! The order of fields and variants is the wire format.

use serde::{Deserialize, Serialize};

/// A driver's library, loaded but not initialised.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Library {
    /// The file that was loaded, with links resolved.
    pub path: Option<String>,
    /// The driver version that it belongs to.
    pub version: Option<String>,
}

/// What one function that lists processes did on one GPU.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Listing {
    /// The library does not export it.
    Missing,
    /// It answers that it is not supported.
    Unsupported,
    /// It failed for this reason.
    Failed(String),
    /// It wrote records that cannot be read, for this reason.
    Undecodable(String),
    /// It wrote records of this size.
    Answered(RecordSize),
}

/// The size of a process record in bytes. A later variant says more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RecordSize {
    /// There was no process.
    Unknown,
    /// This much was written for a single process.
    AtLeast(u16),
    /// Records lie this far apart.
    Exactly(u16),
}

/// The longest that one function has taken.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    /// Its name.
    pub call: String,
    /// How long.
    pub microseconds: u64,
}
