//! The energy that one GPU used during a job.

use gpu_sampler_protocol::limits;
use serde::{Deserialize, Serialize};

use super::EnergyMethod;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Energy {
    joules: Option<f64>,
    /// The last counter in millijoules, and when it was read.
    counter: Option<(u64, f64)>,
    /// The last power draw in watts, and when it was read.
    power: Option<(f64, f64)>,
    /// The part of `joules` estimated from power since that counter, which the next one replaces.
    estimated: f64,
    /// Whether any estimate has become final.
    mixed: bool,
}

impl Energy {
    /// Takes the readings of `now`. A power draw stands for at most `reach` seconds.
    /// Returns whether the counter has jumped.
    pub fn add(
        &mut self,
        now: f64,
        reach: f64,
        counter: Option<u64>,
        milliwatts: Option<u32>,
    ) -> bool {
        let watts = milliwatts.map(|milliwatts| f64::from(milliwatts) / 1000.0);
        let estimate = watts
            .zip(self.power)
            .map(|(watts, (before, then))| (watts + before) / 2.0 * (now - then).clamp(0.0, reach));
        self.power = watts.map(|watts| (watts, now)).or(self.power);

        let pair = counter.zip(self.counter);
        let counted = pair.and_then(|(counter, (before, then))| {
            // After a reset the counter holds what was used since. A mere dip is no reset.
            let after_reset = (counter < before / 2).then_some(counter);
            let joules = counter.checked_sub(before).or(after_reset)? as f64 / 1000.0;
            let most = f64::from(limits::POWER_MILLIWATTS) / 1000.0 * (now - then + 1.0);
            (joules <= most).then_some(joules)
        });
        let gain = match counted {
            Some(joules) => Some((joules - std::mem::take(&mut self.estimated)).max(0.0)),
            None => estimate.inspect(|joules| self.estimated += joules),
        };
        self.joules = gain.map(|gain| self.joules.unwrap_or(0.0) + gain).or(self.joules);
        if let Some(counter) = counter {
            self.mixed |= std::mem::take(&mut self.estimated) > 0.0;
            self.counter = Some((counter, now));
        }
        pair.is_some_and(|(counter, (before, _))| counter < before || counted.is_none())
    }

    /// Unknown until there have been two readings.
    pub fn joules(&self) -> Option<f64> {
        self.joules
    }

    pub fn method(&self) -> Option<EnergyMethod> {
        let estimated = self.mixed || self.estimated > 0.0 || self.counter.is_none();
        self.joules.map(|_| if estimated { EnergyMethod::Power } else { EnergyMethod::Counter })
    }
}
