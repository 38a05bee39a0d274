//! A job's samples, one by one, in bounded memory.

use std::time::SystemTime;

use crate::{GpuTotals, Sample, Totals};

const MOST_POINTS: usize = 100_000;

/// One of a job's GPUs at one sample. `None` means unknown.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Point {
    /// When the sample was taken.
    pub time: SystemTime,
    /// The job's age then.
    pub elapsed_seconds: f64,
    /// Which GPU, as the driver counts them.
    pub index: u32,
    /// Its identity.
    pub uuid: String,
    /// The memory that the job held.
    pub memory_bytes: Option<u64>,
    /// The job's SM use.
    pub sm_percent: Option<u32>,
    /// The memory that anybody held.
    pub memory_used_bytes: Option<u64>,
    /// Anybody's use.
    pub utilization_percent: Option<u8>,
    /// The power draw of its board.
    pub power_milliwatts: Option<u32>,
    /// The temperature of its die.
    pub temperature_celsius: Option<u8>,
}

/// When it is full, every second sample is dropped, and so it goes on spanning the whole job evenly.
#[derive(Debug, Clone, Default)]
pub struct Series {
    /// Each with the number of its sample.
    points: Vec<(u64, Point)>,
    samples: u64,
    halvings: u32,
}

impl Series {
    /// Takes a `sample`, and the `totals` of the job just after it was booked.
    pub fn add(&mut self, time: SystemTime, sample: &Sample, totals: &Totals) {
        let point = |own: &GpuTotals| {
            let gpu = sample.gpus.iter().find(|gpu| gpu.uuid.as_ref() == Some(&own.uuid))?;
            Some(Point {
                time,
                elapsed_seconds: totals.elapsed_seconds,
                index: gpu.index,
                uuid: own.uuid.clone(),
                memory_bytes: own.usage.memory_bytes,
                sm_percent: own.usage.sm_percent,
                memory_used_bytes: gpu.memory_used_bytes,
                utilization_percent: gpu.utilization_percent,
                power_milliwatts: gpu.power_milliwatts,
                temperature_celsius: gpu.temperature_celsius,
            })
        };
        let number = self.samples;
        self.samples += 1;
        if number.trailing_zeros() >= self.halvings {
            self.points.extend(totals.gpus.iter().filter_map(point).map(|point| (number, point)));
        }
        if self.points.len() > MOST_POINTS {
            self.halvings += 1;
            self.points.retain(|(number, _)| number.trailing_zeros() >= self.halvings);
        }
    }

    /// The oldest first.
    pub fn points(&self) -> impl Iterator<Item = &Point> {
        self.points.iter().map(|(_, point)| point)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_job_keeps_evenly_spaced_samples_from_its_start_to_its_end() {
        let (mut sample, mut gpu, mut series) =
            (Sample::default(), crate::Gpu::default(), Series::default());
        gpu.uuid = Some(String::new());
        sample.gpus.push(gpu);
        let mut totals = Totals { gpus: vec![GpuTotals::default()], ..Totals::default() };
        for second in 0..250_000 {
            totals.elapsed_seconds = second.into();
            series.add(SystemTime::UNIX_EPOCH, &sample, &totals);
        }
        assert!(series.points().map(|it| it.elapsed_seconds as u32).eq((0..250_000).step_by(4)));
    }
}
