//! What is held against one GPU.

use std::time::Duration;

use crate::{GpuId, Problem, ProblemKind};

/// The first quarantine, and how long a GPU must behave before its faults are forgotten.
const PROBATION: Duration = Duration::from_secs(300);
const LONGEST_QUARANTINE: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Debug)]
pub struct Blame {
    pub gpu: GpuId,
    pub cause: Problem,
    /// It has hung or been quarantined, and has not answered since.
    pub is_suspect: bool,
    excusable: bool,
    faults: u32,
    /// Faults that are strikes until another GPU answers.
    unsettled: u32,
    /// The last fault, or the end of the last quarantine.
    last_trouble: Duration,
    quarantines: u32,
    next_probe: Option<Duration>,
}

impl Blame {
    pub fn new(gpu: GpuId, cause: Problem, excusable: bool) -> Self {
        let last_trouble = Duration::ZERO;
        Self {
            gpu,
            cause,
            is_suspect: false,
            excusable,
            faults: 0,
            unsettled: 0,
            last_trouble,
            quarantines: 0,
            next_probe: None,
        }
    }

    pub fn is_excusable(&self) -> bool {
        self.excusable
    }

    /// Another GPU has answered since this one's last fault.
    pub fn is_settled(&self) -> bool {
        self.unsettled == 0
    }

    pub fn is_quarantined(&self) -> bool {
        self.next_probe.is_some()
    }

    pub fn is_due(&self, now: Duration) -> bool {
        self.next_probe.is_none_or(|probe| probe <= now)
    }

    pub fn probe_now(&mut self) {
        self.next_probe = self.next_probe.map(|_| Duration::ZERO);
        self.is_suspect = false;
    }

    pub fn fault(&mut self, now: Duration, cause: Problem) {
        self.gpu = cause.gpu.clone().filter(|gpu| gpu.uuid.is_some()).unwrap_or(self.gpu.clone());
        self.is_suspect |= cause.kind == ProblemKind::Hang;
        (self.cause, self.last_trouble) = (cause, now);
        self.faults = self.faults.saturating_add(1);
        self.unsettled = self.unsettled.saturating_add(1);
    }

    /// Another GPU has answered, so a repeated fault means quarantine. Returns the strikes to
    /// take back.
    pub fn settle(&mut self, now: Duration) -> u32 {
        let unsettled = std::mem::take(&mut self.unsettled);
        // A failed probe is never a strike: probes are rare, and we chose to make them.
        let excused = self.excusable || self.is_quarantined();
        if unsettled > 0 && self.faults > 1 {
            let length = PROBATION.saturating_mul(2_u32.saturating_pow(self.quarantines));
            self.next_probe = Some(now.saturating_add(length.min(LONGEST_QUARANTINE)));
            self.is_suspect = true;
            self.quarantines = self.quarantines.saturating_add(1);
        }
        if excused { unsettled } else { 0 }
    }

    /// It was asked and did no harm. Returns whether to go on holding anything against it.
    pub fn survived(&mut self, now: Duration) -> bool {
        self.is_suspect = false;
        if self.next_probe.take().is_some() {
            self.last_trouble = now;
        }
        now.saturating_sub(self.last_trouble) < PROBATION
    }
}
