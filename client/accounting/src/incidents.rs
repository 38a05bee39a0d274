//! What happened to one GPU while a job was attached: throttling, Xid errors and memory errors.

use serde::{Deserialize, Serialize};

use crate::{Gpu, ThrottleReasons};

const MOST_XIDS: usize = 16;

/// What happened to a GPU during a job, whoever caused it. `None` means that the GPU does not say.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Incidents {
    /// The measured time in which anything held its clocks down.
    pub throttled_seconds: Option<f64>,
    /// That time for each reason that occurred. Reasons can overlap.
    pub throttle_seconds_by_reason: Vec<(String, f64)>,
    /// Each kind of Xid error, in the order of their first occurrences. At most 16.
    pub xids: Option<Vec<u32>>,
    /// Memory errors that could not be corrected.
    pub ecc_uncorrected_errors: Option<u64>,
}

/// Folds samples into [`Incidents`].
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct IncidentLog {
    pub incidents: Incidents,
    /// The counters at the sample before. What they showed at the first is from before the job.
    xid_errors: Option<u64>,
    ecc_errors: Option<u64>,
}

impl IncidentLog {
    /// The sample speaks for this many `seconds` of the job.
    pub fn add(&mut self, gpu: &Gpu, seconds: f64) {
        if let Some(reasons) = gpu.throttle_reasons {
            self.incidents.add_throttling(reasons, seconds);
        }
        if let Some(count) = gpu.xid_errors {
            let has_changed = self.xid_errors.replace(count).is_some_and(|before| before != count);
            self.incidents.add_xids(gpu.last_xid.filter(|_| has_changed));
        }
        if let Some(count) = gpu.ecc_uncorrected_errors {
            let before = self.ecc_errors.replace(count).unwrap_or(count);
            // After a reset, it counts from zero.
            let new = count.checked_sub(before).unwrap_or(count);
            let sum = self.incidents.ecc_uncorrected_errors.get_or_insert(0);
            *sum = sum.saturating_add(new);
        }
    }
}

impl Incidents {
    fn add_throttling(&mut self, reasons: ThrottleReasons, seconds: f64) {
        *self.throttled_seconds.get_or_insert(0.0) +=
            if reasons.is_empty() { 0.0 } else { seconds };
        for name in reasons.names().filter(|_| seconds > 0.0) {
            match self.throttle_seconds_by_reason.iter_mut().find(|(known, _)| known == name) {
                Some((_, sum)) => *sum += seconds,
                None => self.throttle_seconds_by_reason.push((name.into(), seconds)),
            }
        }
    }

    fn add_xids(&mut self, new: Option<u32>) {
        let xids = self.xids.get_or_insert_default();
        if let Some(xid) = new.filter(|xid| !xids.contains(xid) && xids.len() < MOST_XIDS) {
            xids.push(xid);
        }
    }
}
