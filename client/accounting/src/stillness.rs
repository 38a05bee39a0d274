//! For how long a GPU is known to have done nothing for a job.

use serde::{Deserialize, Serialize};

use crate::holding::Holding;
use crate::unit::Unit;
use crate::{Claim, Process};

/// Memory that grows by more than this share of the GPU's is a model being loaded.
const LOADING: f64 = 0.01;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Stillness {
    /// `None` while its use is unknown.
    pub seconds: Option<f64>,
    /// The least memory that the job has held in that time.
    least_bytes: u64,
}

impl Stillness {
    /// Takes a sample that speaks for the last `seconds`. The job `is_active` if it shows work
    /// of any kind.
    pub fn add(&mut self, unit: Unit, holding: Holding, is_active: bool, seconds: f64) {
        let Some(percent) = holding.sm_percent.filter(|_| holding.memory_complete) else {
            return self.interrupt();
        };
        let growth = holding.memory_bytes.saturating_sub(self.least_bytes) as f64;
        let is_loading = growth > LOADING * unit.memory_total_bytes().unwrap_or(0) as f64;
        match &mut self.seconds {
            Some(still) if percent == 0 && !is_active && !is_loading => {
                *still += seconds;
                self.least_bytes = self.least_bytes.min(holding.memory_bytes);
            }
            _ => *self = Self { seconds: Some(0.0), least_bytes: holding.memory_bytes },
        }
    }

    pub fn interrupt(&mut self) {
        self.seconds = None;
    }
}

/// Video work and copies use no SM, and a little work rounds to none in a process's row. On a unit that
/// the job `has_alone`, all work is its own.
pub fn shows_work(unit: Unit, claim: &Claim, has_alone: bool) -> bool {
    let works = |process: &&Process| process.percents().iter().any(|percent| *percent > Some(0));
    let mut working = unit.processes().filter(works);
    working.any(|it| has_alone || claim.own.contains_key(&it.pid))
        || (has_alone && unit.utilization_percent() > Some(0))
}
