//! What is known of the node's running jobs and steps. The agent keeps it in the run folder, where
//! its successor and the commands read it.

mod caller;
mod files;
mod host_use;
mod job;
mod midnights;
pub mod migration;
mod spare_room;

use std::time::Duration;

use gpu_sampler_accounting::{Ledger, Problem, ProblemKind};
use gpu_sampler_os::procfs;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use caller::{CallerState, Identity};
pub use files::{Files, Key};
pub use job::JobState;

/// A moment on both clocks.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Moment {
    pub since_boot: Duration,
    pub time: Timestamp,
}

impl Moment {
    pub fn now() -> Self {
        Self { since_boot: procfs::since_boot(), time: Timestamp::now() }
    }

    /// An earlier one of the same boot.
    pub fn back_to(self, since_boot: Duration) -> Self {
        Self { since_boot, time: self.time - self.since_boot.saturating_sub(since_boot) }
    }
}

/// For a new ledger that stands in for one in a damaged file.
pub fn note_damage(ledger: &mut Ledger) {
    // The counters' earlier readings are gone, so the energy would be that of only the time from now on.
    ledger.ignore_meters();
    let why = "the agent's file of these figures was damaged, so the energy and the earlier use are unknown";
    ledger.note(Problem::new(ProblemKind::Gap, why));
}
