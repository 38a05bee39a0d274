//! What a job holds at one moment, and how that is read from a sample.

use serde::{Deserialize, Serialize};

use super::census::{Crowd, Fate};
use super::members::Claim;
use crate::unit::Unit;

/// Below this, a GPU without processes may only be driving a screen.
const BUSY_PERCENT: u8 = 10;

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

/// What one GPU of a sample says about a job.
pub struct Finding {
    /// `None` if it cannot be told which processes are the job's.
    pub holding: Option<Holding>,
    pub has_strangers: bool,
    /// Why something is unknown, as the end of a sentence about the GPU.
    pub doubt: Option<&'static str>,
}

impl Finding {
    /// `was_present` tells whether the job was on it at the sample before, and `has_stray_use`
    /// whether the sampler has found use that it cannot explain.
    pub fn of(
        unit: Unit,
        crowd: Crowd,
        claim: &Claim,
        was_present: bool,
        has_stray_use: bool,
    ) -> Self {
        let unknown = |doubt| Self { holding: None, has_strangers: false, doubt: Some(doubt) };
        let gpu = unit.gpu;
        if gpu.processes.is_none() {
            return unknown("does not list its processes");
        }
        if crowd.has_unknown || (claim.is_blind && unit.processes().next().is_some()) {
            return unknown(
                "lists a process that cannot be looked up, so the job's use of it is unknown. In a \
                 container, share the host's PID namespace",
            );
        }
        if claim.doubtful.iter().any(|pid| unit.with_pid(*pid).next().is_some()) {
            return unknown(
                "has a process that may be an orphan of the job. Make the job's root a subreaper, or \
                 attach its cgroup",
            );
        }

        let (mut holding, mut living) = (Holding::NOTHING, 0);
        for (&pid, &fate) in &claim.own {
            for process in unit.with_pid(pid) {
                let is_listed = process.kinds.names().next().is_some();
                living += usize::from(is_listed && fate == Fate::Living);
                let memory = match (fate, is_listed) {
                    (Fate::Living, _) | (Fate::JustExited, true) => process.memory_bytes,
                    _ => Some(0),
                };
                let has_left = fate == Fate::Exited && process.sm_percent.unwrap_or(0) == 0;
                if !has_left {
                    holding = holding.plus(Holding {
                        present: true,
                        memory_bytes: memory.unwrap_or(0),
                        memory_complete: memory.is_some(),
                        sm_percent: process.sm_percent.map(u32::from),
                    });
                }
            }
        }
        let has_strangers =
            crowd.living > living || (gpu.has_hidden_slices && unit.slice.is_none());
        if unit.has_only_device_use() {
            return Self::by_device(unit, holding, has_strangers, was_present);
        }
        let may_have_left_work =
            was_present && !holding.present && gpu.unlisted_processes.is_none();
        let doubt = if crowd.has_unknown_work || (has_stray_use && holding.sm_percent == Some(0)) {
            holding.sm_percent = None;
            Some("was used by a process that was never seen, and may have been the job's")
        } else if holding.sm_percent.is_none() || may_have_left_work {
            holding.sm_percent = None;
            Some("does not give the SM use of each of the job's processes")
        } else if !holding.memory_complete {
            Some("does not give the memory of each of the job's processes")
        } else {
            None
        };
        holding.sm_percent = holding.sm_percent.map(|sum| sum.min(100));
        Self { holding: Some(holding), has_strangers, doubt }
    }

    /// The GPU's own utilisation is the job's while nobody else is on it. It lags, so it may still be
    /// high just after the job has left.
    fn by_device(unit: Unit, mut holding: Holding, has_strangers: bool, was_present: bool) -> Self {
        let mut doubt = None;
        if holding.present {
            holding.sm_percent =
                unit.utilization_percent().filter(|_| !has_strangers).map(u32::from);
            if holding.sm_percent.is_none() {
                doubt = Some(
                    "is shared or partitioned, and its driver does not tell whose work it does",
                );
            }
        } else if !has_strangers && !was_present && unit.utilization_percent() >= Some(BUSY_PERCENT)
        {
            holding.sm_percent = None;
            doubt = Some("may have been used by a process of the job that it does not list");
        }
        if doubt.is_none() && !holding.memory_complete {
            doubt = Some("does not give the memory of each of the job's processes");
        }
        Self { holding: Some(holding), has_strangers, doubt }
    }
}
