//! Power for `acct_gather_energy/gpu`, which forgets a GPU's whole energy after an error or 0 W.

use std::time::{Duration, Instant};

/// The last good reading stands in for three of Slurm's.
const HOLD: Duration = Duration::from_secs(100);
/// After that, the least that keeps Slurm's total.
const LEAST_MILLIWATTS: u32 = 1000;

#[derive(Default)]
pub struct Meter {
    last: Option<(u32, Instant)>,
}

impl Meter {
    /// A GPU that has never had a reading, such as a board's second die, draws nothing of its own.
    pub fn microwatts(&mut self, milliwatts: Option<u32>, now: Instant) -> u64 {
        if let Some(milliwatts) = milliwatts {
            self.last = Some((milliwatts.max(LEAST_MILLIWATTS), now));
        }
        let milliwatts = match self.last {
            Some((milliwatts, read)) if now - read <= HOLD => milliwatts,
            Some(_) => LEAST_MILLIWATTS,
            None => 0,
        };
        u64::from(milliwatts) * 1000
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_that_has_drawn_power_never_reads_zero_and_an_old_reading_does_not_stand_for_ever() {
        let (mut meter, start) = (Meter::default(), Instant::now());
        let readings = [(0, None), (30, Some(300_000)), (60, None), (150, None), (180, Some(200))];
        let watts = readings.map(|(second, milliwatts)| {
            meter.microwatts(milliwatts, start + Duration::from_secs(second)) / 1_000_000
        });
        assert_eq!(watts, [0, 300, 300, 1, 1]);
    }
}
