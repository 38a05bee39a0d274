//! A job's figures at each midnight, from which those of each calendar day follow. Pure.

use std::collections::BTreeMap;

use gpu_sampler_accounting::json::rounded;
use gpu_sampler_records::{Day, GpuRecord};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

/// The days of a job that runs longer, or whose node's clock leaps by years, are joined to its last.
const MOST_DAYS: usize = 1000;

/// What each GPU had come to by then, by its UUID.
#[derive(Default, Serialize, Deserialize)]
pub struct Midnights(Vec<(Timestamp, BTreeMap<String, Day>)>);

impl Midnights {
    /// The first that is not on record yet, for a job that `started` then.
    pub fn next(&self, started: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let last = self.0.last().map_or(started, |(time, _)| *time).to_zoned(zone.clone());
        let next = last.tomorrow().and_then(|day| day.start_of_day()).ok()?;
        (self.0.len() < MOST_DAYS).then(|| next.timestamp())
    }

    pub fn add(&mut self, midnight: Timestamp, gpus: &[GpuRecord]) {
        self.0.push((midnight, gpus.iter().map(|it| (it.uuid.clone(), so_far(it))).collect()));
    }

    /// For a `gpu` whose figures are of the time from `started` until `time`.
    pub fn days(&self, gpu: &GpuRecord, started: Timestamp, time: Timestamp) -> Vec<Day> {
        let (mut days, mut later) = (Vec::new(), Day { time, ..so_far(gpu) });
        let inside = self.0.iter().rev().filter(|(midnight, _)| *midnight < time);
        let ends = inside.map(|(midnight, gpus)| (*midnight, gpus.get(&gpu.uuid)));
        for (start, before) in ends.chain([(started, None)]) {
            // Slurm may have taken time back since.
            let before = before.cloned().unwrap_or_default();
            let least =
                |earlier: Option<f64>, now: Option<f64>| Some(now?.min(earlier.unwrap_or(0.0)));
            let earlier = Day {
                started,
                time: start,
                gpu_seconds: before.gpu_seconds.min(later.gpu_seconds),
                sm_seconds: least(before.sm_seconds, later.sm_seconds),
                sm_measured_seconds: before.sm_measured_seconds.min(later.sm_measured_seconds),
                energy_measured_joules: least(
                    before.energy_measured_joules,
                    later.energy_measured_joules,
                ),
            };
            days.push(between(&earlier, &later));
            later = earlier;
        }
        days.reverse();
        days
    }
}

fn so_far(gpu: &GpuRecord) -> Day {
    Day {
        gpu_seconds: gpu.gpu_seconds,
        sm_seconds: gpu.sm_seconds,
        sm_measured_seconds: gpu.sm_measured_seconds,
        energy_measured_joules: gpu.energy_measured_joules,
        ..Day::default()
    }
}

fn between(earlier: &Day, later: &Day) -> Day {
    let gain = |figure: fn(&Day) -> Option<f64>| Some(rounded(figure(later)? - figure(earlier)?));
    Day {
        started: earlier.time,
        time: later.time.max(earlier.time),
        gpu_seconds: rounded(later.gpu_seconds - earlier.gpu_seconds),
        sm_seconds: gain(|it| it.sm_seconds),
        sm_measured_seconds: rounded(later.sm_measured_seconds - earlier.sm_measured_seconds),
        energy_measured_joules: gain(|it| it.energy_measured_joules),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_stays_in_its_day_across_a_change_of_the_clocks() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let started: Timestamp = "2026-10-24T20:00Z".parse().unwrap();
        let until = |time: Timestamp| GpuRecord {
            gpu_seconds: time.duration_since(started).as_secs_f64(),
            sm_seconds: Some(3600.0),
            ..GpuRecord::default()
        };
        let (mut midnights, time) = (Midnights::default(), "2026-10-26T02:00Z".parse().unwrap());
        // The third is after the end, of which the node has heard late.
        for _ in 0..3 {
            let midnight = midnights.next(started, &zone).unwrap();
            midnights.add(midnight, &[until(midnight)]);
        }
        let days = midnights.days(&until(time), started, time);
        let hours = |day: &Day| [day.gpu_seconds / 3600.0, day.sm_seconds.unwrap() / 3600.0];
        assert_eq!(
            days.iter().map(hours).collect::<Vec<_>>(),
            [[2.0, 1.0], [25.0, 0.0], [3.0, 0.0]]
        );
    }
}
