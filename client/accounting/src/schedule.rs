//! When to sample, so that the totals keep their error bounds. Pure: every `now` is the caller's.

use std::time::{Duration, Instant};

use gpu_sampler_protocol::limits;

/// Faster polling holds the driver's lock long enough to stall the job.
pub const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// The longest time between samples: well inside the longest that one of them can speak for.
pub const LONGEST_PERIOD: Duration =
    Duration::from_millis(limits::WINDOW_MILLISECONDS as u64 * 2 / 3);
/// While there is a job, samples are at most this far apart, whatever the interval.
pub const ACCOUNTING_PERIOD: Duration = Duration::from_secs(1);

/// So many samples a second may come without that pause, for the edges of windows.
const EDGES_A_SECOND: u32 = 8;

/// The times of one monitor's samples.
pub struct Schedule {
    interval: Duration,
    skew: f64,
    /// The interval is this many periods.
    steps: u32,
    period: Duration,
    /// The time between the last sample and the next: shorter than `period` after a hurry.
    pub pace: Duration,
    last_start: Option<Instant>,
    last_published: Option<Instant>,
    is_due_at_once: bool,
    /// When the last second with edges began, and how many it has had.
    edges: Option<(Instant, u32)>,
}

impl Schedule {
    /// `skew`, from 0 to 1, shortens the period by up to 1%. Monitors that start together on one
    /// node then drift apart, instead of queueing for the driver's lock for ever.
    pub fn new(interval: Duration, skew: f64) -> Self {
        let mut schedule = Self {
            interval,
            skew,
            steps: 1,
            period: interval,
            pace: interval,
            last_start: None,
            last_published: None,
            is_due_at_once: false,
            edges: None,
        };
        schedule.serve_jobs(false);
        schedule
    }

    /// A job's totals must not depend on the interval, so jobs get samples between the readings.
    pub fn serve_jobs(&mut self, has_jobs: bool) {
        let longest = if has_jobs { ACCOUNTING_PERIOD } else { LONGEST_PERIOD };
        self.steps = self.interval.as_nanos().div_ceil(longest.as_nanos()).max(1) as u32;
        let period =
            (self.interval / self.steps).mul_f64(1.0 - self.skew / 100.0).max(SHORTEST_INTERVAL);
        let is_hurried = self.pace < self.period;
        self.pace = if is_hurried { self.pace.min(period) } else { period };
        self.period = period;
    }

    /// `None` means at once.
    pub fn due(&self) -> Option<Instant> {
        self.last_start.filter(|_| !self.is_due_at_once).map(|start| start + self.pace)
    }

    /// Samples as soon as allowed, then slows down by doubling, so that short jobs are seen.
    pub fn hurry(&mut self) {
        self.pace = SHORTEST_INTERVAL;
    }

    /// A hurry whose first sample is at once, unless edges come too thick for that.
    pub fn read_edge(&mut self, now: Instant) {
        self.hurry();
        let current = self.edges.filter(|(began, _)| now < *began + Duration::from_secs(1));
        let (began, count) = current.unwrap_or((now, 0));
        self.edges = Some((began, count.saturating_add(1)));
        self.is_due_at_once |= count < EDGES_A_SECOND;
    }

    /// A sample begins. Returns whether it ends an interval, and so is to be published.
    pub fn begin(&mut self, now: Instant) -> bool {
        // Keep to the grid unless we have fallen behind it.
        let due = self.due().filter(|due| *due <= now && now - *due < SHORTEST_INTERVAL / 2);
        let hurried = self.pace < self.period;
        self.is_due_at_once = false;
        self.last_start = Some(due.unwrap_or(now));
        self.pace = self.period.min(self.pace.saturating_mul(2));
        let nearly_an_interval = self.period * self.steps - self.period / 2;
        let publish = hurried
            || self.steps == 1
            || self.last_published.is_none_or(|published| now - published >= nearly_an_interval);
        if publish {
            self.last_published = Some(now);
        }
        publish
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds at which samples are taken, and whether each is published.
    fn first(count: usize, schedule: &mut Schedule) -> Vec<(u128, bool)> {
        let start = schedule.last_start.unwrap_or_else(Instant::now);
        let step = |_| {
            let now = schedule.due().unwrap_or(start);
            ((now - start).as_millis(), schedule.begin(now))
        };
        (0..count).map(step).collect()
    }

    #[test]
    fn a_long_interval_is_sampled_within_the_drivers_history() {
        let samples = first(6, &mut Schedule::new(Duration::from_secs(30), 0.0));
        let expected = [
            (0, true),
            (7500, false),
            (15000, false),
            (22500, false),
            (30000, true),
            (37500, false),
        ];
        assert_eq!(samples, expected);
    }

    #[test]
    fn jobs_get_a_sample_each_second_and_readings_keep_to_the_interval() {
        let mut schedule = Schedule::new(Duration::from_secs(3), 0.0);
        schedule.serve_jobs(true);
        assert_eq!(
            first(4, &mut schedule),
            [(0, true), (1000, false), (2000, false), (3000, true)]
        );
    }

    #[test]
    fn monitors_that_start_together_drift_apart() {
        let fiftieth = |skew| first(51, &mut Schedule::new(Duration::from_secs(1), skew))[50].0;
        assert_eq!([fiftieth(0.0), fiftieth(1.0)], [50_000, 49_500]);
    }

    #[test]
    fn only_a_few_edges_a_second_are_read_at_once() {
        let (mut schedule, start) = (Schedule::new(Duration::from_secs(1), 0.0), Instant::now());
        let at_once = (0..200).map(|step| start + Duration::from_millis(10 * step)).filter(|now| {
            schedule.read_edge(*now);
            let is_due = schedule.due().is_none();
            schedule.begin(*now);
            is_due
        });
        assert_eq!(at_once.count(), 2 * EDGES_A_SECOND as usize);
    }

    #[test]
    fn a_hurry_doubles_back_to_the_interval() {
        let mut schedule = Schedule::new(Duration::from_secs(1), 0.0);
        first(1, &mut schedule);
        schedule.hurry();
        let times: Vec<_> = first(6, &mut schedule).into_iter().map(|(time, _)| time).collect();
        assert_eq!(times, [100, 300, 700, 1500, 2500, 3500]);
    }
}
