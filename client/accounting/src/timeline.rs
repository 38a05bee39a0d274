//! A job's SM use over time, in bounded space: when the steps run out, they double in length.

use serde::{Deserialize, Serialize};

use super::tally::Integral;

const STEPS: usize = 64;

/// At most 64 equal steps.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Timeline {
    step_seconds: f64,
    steps: Vec<Integral>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { step_seconds: 0.125, steps: Vec::new() }
    }
}

impl Timeline {
    /// Books `percent` for the `seconds` up to `end`. Time that is never booked stays unknown.
    pub fn add(&mut self, end: f64, seconds: f64, percent: Option<u32>) {
        while end > self.step_seconds * STEPS as f64 {
            let join = |pair: &[Integral]| Integral {
                sum: pair.iter().map(|step| step.sum).sum(),
                seconds: pair.iter().map(|step| step.seconds).sum(),
            };
            self.steps = self.steps.chunks(2).map(join).collect();
            self.step_seconds *= 2.0;
        }
        let count = (end / self.step_seconds).ceil() as usize;
        self.steps.resize(count.max(self.steps.len()), Integral::default());
        let Some(percent) = percent else { return };
        for (index, step) in self.steps.iter_mut().enumerate() {
            let start = index as f64 * self.step_seconds;
            let overlap = end.min(start + self.step_seconds) - (end - seconds).max(start);
            if overlap > 1e-9 {
                step.add(percent.into(), overlap);
            }
        }
    }

    /// The SM use in each step.
    pub fn means(&self) -> Vec<Option<f64>> {
        self.steps.iter().map(|step| step.mean()).collect()
    }
}

/// The last eight minutes of a job's SM use.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Recent {
    /// The number of the last step since the job's start.
    last: u64,
    steps: Vec<Integral>,
}

impl Recent {
    const STEPS: usize = 16;
    const STEP_SECONDS: f64 = 30.0;

    /// As for a [`Timeline`].
    pub fn add(&mut self, end: f64, seconds: f64, percent: Option<u32>) {
        let last = (end / Self::STEP_SECONDS) as u64;
        let new = last.saturating_sub(self.last).min(Self::STEPS as u64) as usize;
        self.steps.resize(self.steps.len().max(1) + new, Integral::default());
        self.steps.drain(..self.steps.len().saturating_sub(Self::STEPS));
        self.last = self.last.max(last);
        if let (Some(step), Some(percent)) = (self.steps.last_mut(), percent) {
            step.add(percent.into(), seconds);
        }
    }

    pub fn means(&self) -> Vec<Option<f64>> {
        self.steps.iter().map(|step| step.mean()).collect()
    }
}
