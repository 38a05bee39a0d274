//! How much of a GPU's SMs and tensor cores a job kept active.

use serde::{Deserialize, Serialize};

use crate::tally::Integral;
use crate::{Extent, Gpu};

/// Each reading is the GPU's mean since the one before, so it counts only if all that time was the job's.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Activity {
    sm: Integral,
    tensor: Integral,
    /// For how long the job has had the GPU alone since the last reading. `None` after a break.
    open_seconds: Option<f64>,
}

impl Activity {
    /// The job had `gpu` alone for the last `seconds`.
    pub fn add(&mut self, gpu: &Gpu, seconds: f64) {
        self.open_seconds = self.open_seconds.map(|open| open + seconds);
        let Some(sm) = gpu.sm_active_percent else { return };
        let Some(seconds) = self.open_seconds.replace(0.0) else { return };
        self.sm.add(sm.into(), seconds);
        if let Some(tensor) = gpu.tensor_active_percent {
            self.tensor.add(tensor.into(), seconds);
        }
    }

    pub fn interrupt(&mut self) {
        self.open_seconds = None;
    }

    /// Of the SMs and of the tensor cores, in a job that has run for so many `seconds`.
    pub fn means(&self, seconds: f64) -> [Option<f64>; 2] {
        [self.sm, self.tensor].map(|it| Extent::of(it.seconds, seconds).mean(it.mean()))
    }
}
