//! How a driver remembers work: in slots of 200 ms, for 12 s, whether or not its process still lives.
//!
//! Times are milliseconds on any one clock.

use std::ops::Range;

const SLOT: u64 = 200;
const KEPT: u64 = 12_000;

/// One process keeps a GPU this busy for this time.
#[derive(Debug, Clone)]
pub struct Work {
    /// The process.
    pub pid: u32,
    /// When.
    pub time: Range<u64>,
    /// Its SM use.
    pub percent: u32,
}

impl Work {
    /// How much of it falls `within` that time, in percent times milliseconds.
    pub fn amount(&self, within: &Range<u64>) -> u64 {
        let overlap =
            self.time.end.min(within.end).saturating_sub(self.time.start.max(within.start));
        overlap * u64::from(self.percent)
    }
}

/// For each pid that worked in the slots that ended after `since`: its mean over all those slots,
/// and the end of its last one.
pub fn rows(work: &[Work], since: u64, now: u64) -> Vec<(u32, u32, u64)> {
    let slots = since.max(now.saturating_sub(KEPT)) / SLOT * SLOT..now / SLOT * SLOT;
    let mut sums = std::collections::BTreeMap::<u32, (u64, u64)>::new();
    for work in work.iter().filter(|work| work.amount(&slots) > 0) {
        let (sum, last) = sums.entry(work.pid).or_default();
        *sum += work.amount(&slots);
        *last = work.time.end.min(slots.end).next_multiple_of(SLOT).max(*last);
    }
    let row =
        |(pid, (sum, last)): (u32, (u64, u64))| (pid, mean(sum, slots.end - slots.start), last);
    sums.into_iter().map(row).filter(|(_, percent, _)| *percent > 0).collect()
}

/// The GPU's own utilisation. It is of the last 200 ms, and so can be ahead of the rows.
pub fn utilization(work: &[Work], now: u64) -> u32 {
    mean(work.iter().map(|work| work.amount(&(now.saturating_sub(SLOT)..now))).sum(), SLOT)
}

/// The energy counter in millijoules, for a GPU that draws `milliwatts` at rest and `more` on top
/// when fully busy. It moves every `step`.
pub fn energy(work: &[Work], [milliwatts, more]: [u32; 2], step: u64, now: u64) -> u64 {
    let now = now - now % step.max(1);
    let busy: u64 = work.iter().map(|work| work.amount(&(0..now))).sum();
    now.saturating_mul(milliwatts.into()) / 1000 + busy * u64::from(more) / 100_000
}

/// The power draw of the same GPU, which is a mean over the last second.
pub fn power(work: &[Work], [milliwatts, more]: [u32; 2], now: u64) -> u32 {
    let busy: u64 = work.iter().map(|work| work.amount(&(now.saturating_sub(1000)..now))).sum();
    milliwatts.saturating_add((busy * u64::from(more) / 100_000) as u32)
}

fn mean(amount: u64, milliseconds: u64) -> u32 {
    ((amount + milliseconds / 2) / milliseconds).min(100) as u32
}
