//! The energy that one GPU used during a job.
//!
//! The counter gives it, one stretch of about a second at a time. The power draw gives the ends of
//! the job, and any stretch in which the counter is missing or cannot be right. Times are seconds
//! since the job began.

use serde::{Deserialize, Serialize};

use super::EnergyMethod;

const STRETCH_SECONDS: f64 = 1.0;
/// A counter moves in steps, so it can be this far behind.
const STEP_SECONDS: f64 = 0.3;
/// A counter that implies more has jumped.
const MOST_WATTS: f64 = 3000.0;
/// A counter that shows less than this share of the power draw has stalled.
const LEAST_SHARE: f64 = 0.1;

/// An amount of energy, and how much of the job's time it leaves out.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Metered {
    pub joules: f64,
    pub missing_seconds: f64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Energy {
    /// It never falls, even where the counter corrects an estimate.
    joules: Option<f64>,
    /// The last reading of either kind.
    read_at: f64,
    /// The last power draw, and when it was read.
    power: Option<(f64, f64)>,
    /// The energy and the missing time before the open stretch.
    settled_joules: f64,
    settled_missing: f64,
    stretch: Stretch,
    /// The same stretches by the counter and by the power draw, and the highest draw.
    compared: [f64; 2],
    most_watts: f64,
    has_counted: bool,
    /// Whether a whole stretch has come from the power draw.
    has_estimated: bool,
    /// Whether a stretch ends at each step of the counter, since the power draw lags behind an edge.
    #[serde(skip)]
    pub prefers_counter: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Stretch {
    /// The counter in millijoules, and when it was read. `None` before its first reading.
    start: Option<(u64, f64)>,
    /// The energy by the power draw, and the time that this leaves out.
    estimate: f64,
    missing: f64,
    has_stalled: bool,
}

impl Energy {
    /// Takes the readings of `now`, for a job that may have `ended` before. A power draw stands for at
    /// most `reach` seconds. Returns what is wrong with the counter.
    pub fn add(
        &mut self,
        (now, ended): (f64, Option<f64>),
        reach: f64,
        counter: Option<u64>,
        milliwatts: Option<u32>,
    ) -> Option<&'static str> {
        let span = now - self.read_at;
        if (counter, milliwatts) == (None, None) || span < 0.0 {
            return None;
        }
        let (before, missing_before) = (self.joules.unwrap_or(0.0), self.missing());
        let watts = milliwatts.map(|milliwatts| f64::from(milliwatts) / 1000.0);
        let earlier = self.power.filter(|(_, then)| now - then <= reach).map(|(watts, _)| watts);
        let mean = watts.or(earlier).map(|watts| (watts + earlier.unwrap_or(watts)) / 2.0);
        let estimated_span = mean.map_or(0.0, |_| span.min(reach));
        self.stretch.estimate += mean.unwrap_or(0.0) * estimated_span;
        self.stretch.missing += span - estimated_span;
        self.power = watts.map(|watts| (watts, now)).or(self.power);
        let fault = counter.and_then(|counter| self.count(now, counter, mean));

        // Of a reading after the job's end, only the part up to that end is the job's.
        let share =
            ended.filter(|end| *end < now).map_or(1.0, |end| (end - self.read_at).max(0.0) / span);
        let gain = (self.settled_joules + self.stretch.estimate - before).max(0.0);
        if mean.is_some() || self.has_counted {
            self.joules = Some(before + gain * share.min(1.0));
        }
        if share < 1.0 {
            self.settled_missing -= (self.missing() - missing_before).max(0.0) * (1.0 - share);
        }
        self.read_at = now;
        fault
    }

    /// Up to `now`. The last power draw stands for at most `reach` seconds, and is counted once
    /// the job `is_over`.
    pub fn until(&self, now: f64, reach: f64, is_over: bool) -> Option<Metered> {
        let unread = (now - self.read_at).max(0.0);
        let watts =
            self.power.filter(|(_, then)| self.read_at - then <= reach).map(|(watts, _)| watts);
        let stands = if watts.is_some() || !is_over { unread.min(reach) } else { 0.0 };
        let tail = if is_over { watts.unwrap_or(0.0) * stands } else { 0.0 };
        Some(Metered {
            joules: self.joules? + tail,
            missing_seconds: self.missing() + unread - stands,
        })
    }

    /// The job's time stops `now`, and what the counter gains until its next reading is not the job's.
    pub fn interrupt(&mut self, now: f64) {
        let Some(metered) = self.until(now, STRETCH_SECONDS + STEP_SECONDS, true) else { return };
        self.joules = Some(metered.joules);
        self.settled_joules = metered.joules;
        self.settled_missing = metered.missing_seconds;
        self.stretch = Stretch::default();
        self.power = None;
        self.read_at = now.max(self.read_at);
    }

    /// Up to the last reading.
    pub fn so_far(&self) -> f64 {
        self.joules.unwrap_or(0.0)
    }

    pub fn read_at(&self) -> f64 {
        self.read_at
    }

    pub fn method(&self) -> Option<EnergyMethod> {
        let is_open_too_long = self
            .stretch
            .start
            .is_some_and(|(_, began)| self.read_at - began > 2.0 * STRETCH_SECONDS);
        let is_counted = self.has_counted && !self.has_estimated && !is_open_too_long;
        self.joules.map(|_| if is_counted { EnergyMethod::Counter } else { EnergyMethod::Power })
    }

    fn missing(&self) -> f64 {
        self.settled_missing + self.stretch.missing
    }

    /// Ends the stretch if the counter knows it better than the power draw does.
    fn count(&mut self, now: f64, counter: u64, watts: Option<f64>) -> Option<&'static str> {
        let Stretch { estimate, missing, has_stalled, .. } = self.stretch;
        let Some((start, began)) = self.stretch.start else {
            self.has_estimated |= now - missing > 2.0 * STRETCH_SECONDS;
            self.settle(estimate, missing, (counter, now));
            return None;
        };
        let is_long = now - began >= STRETCH_SECONDS;
        // After a reset the counter holds what was used since. A mere dip is no reset.
        let after_reset = (counter < start / 2).then_some(counter);
        let counted = counter.checked_sub(start).or(after_reset).map(|used| used as f64 / 1000.0);
        let Some(counted) =
            counted.filter(|joules| *joules <= MOST_WATTS * (now - began + STEP_SECONDS))
        else {
            self.has_estimated = true;
            self.settle(estimate, missing, (counter, now));
            return Some("jumped");
        };
        if counted <= estimate * LEAST_SHARE && after_reset.is_none() && watts != Some(0.0) {
            // It may yet catch up, so the stretch stays open.
            self.stretch.has_stalled |= is_long;
            self.has_estimated |= is_long && estimate > 0.0;
            return is_long.then_some("stands still");
        }
        self.has_counted = true;
        let is_within_a_step =
            watts.is_some_and(|it| (counted - estimate).abs() <= it * STEP_SECONDS);
        if has_stalled || after_reset.is_some() {
            self.has_estimated |= estimate > counted;
            self.settle(counted.max(estimate), missing, (counter, now));
        } else if is_long || self.prefers_counter || missing > 0.0 || !is_within_a_step {
            self.settle(counted, 0.0, (counter, now));
            if let (Some(watts), 0.0) = (watts, missing) {
                return self
                    .disagrees(counted, estimate, watts)
                    .then_some("disagrees with its power draw");
            }
        }
        after_reset.map(|_| "was reset")
    }

    /// The power draw lags by up to a second, which evens out only in the sums.
    fn disagrees(&mut self, counted: f64, estimate: f64, watts: f64) -> bool {
        let [by_counter, by_power] = self.compared;
        let (by_counter, by_power) = (by_counter + counted, by_power + estimate);
        (self.compared, self.most_watts) = ([by_counter, by_power], self.most_watts.max(watts));
        let lag = 4.0 * STRETCH_SECONDS * self.most_watts;
        by_power > 0.0 && by_counter.max(by_power) > 2.0 * by_counter.min(by_power) + lag
    }

    fn settle(&mut self, joules: f64, missing: f64, start: (u64, f64)) {
        self.settled_joules += joules;
        self.settled_missing += missing;
        self.stretch = Stretch { start: Some(start), ..Stretch::default() };
    }
}
