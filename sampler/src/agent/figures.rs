//! The last good figures of each GPU, from which every poll is answered.
//!
//! Each caller wants SM use since its own previous poll. So SM use is kept as running sums, and a
//! caller's mean is the difference between the figures of two polls.

use std::collections::BTreeMap;
use std::time::Duration;

use gpu_sampler_client::{Error, Gpu, Process, Sample};
use gpu_sampler_protocol::agent::{PolledGpu, PolledProcess, Reply, Snapshot};

use super::relay::code_of;

/// For this long, a GPU's last good figures stand in for ones that cannot be had.
const HOLD: Duration = Duration::from_secs(15);

#[derive(Default, Clone)]
pub struct Figures {
    /// `None` until there has been a sample.
    gpus: Option<Vec<Held>>,
    /// What the driver would have returned for the last attempt, if that failed.
    failure: Option<u32>,
}

#[derive(Clone)]
struct Held {
    gpu: Gpu,
    taken: Duration,
    /// All the time that samples of it have covered.
    milliseconds: u64,
    sums: BTreeMap<u32, Sum>,
}

/// Of one process, since it was first listed.
#[derive(Clone, Copy, Default)]
struct Sum {
    listed_at: Duration,
    percent_milliseconds: u64,
    unknown_milliseconds: u64,
}

impl Figures {
    /// The figures after an attempt that has ended `now`.
    pub fn after(&self, outcome: &Result<Sample, Error>, now: Duration) -> Self {
        let sample = match outcome {
            Ok(sample) => sample,
            Err(error) => return Self { failure: Some(code_of(&error.problem())), ..self.clone() },
        };
        let hold = |gpu: &Gpu| match self.find(gpu) {
            Some(earlier) if gpu.processes.is_none() && now - earlier.taken <= HOLD => {
                let mut held = earlier.clone();
                held.gpu.index = gpu.index;
                held
            }
            earlier => Held::new(gpu, earlier, now),
        };
        Self { gpus: Some(sample.gpus.iter().map(hold).collect()), failure: None }
    }

    /// The answer to a poll, for a caller whose last was made from `previous`.
    pub fn reply(&self, previous: &Self, now: Duration) -> Reply {
        let Some(gpus) = &self.gpus else {
            return Reply::Failed(self.failure.unwrap_or(gpu_sampler_nvml_abi::NVML_ERROR_UNKNOWN));
        };
        let gpus = gpus.iter().map(|held| held.polled(previous.find(&held.gpu), now)).collect();
        Reply::Snapshot(Snapshot { is_current: self.failure.is_none(), gpus })
    }

    fn find(&self, gpu: &Gpu) -> Option<&Held> {
        self.gpus.iter().flatten().find(|held| gpu.uuid.is_some() && held.gpu.uuid == gpu.uuid)
    }
}

impl Held {
    fn new(gpu: &Gpu, earlier: Option<&Self>, now: Duration) -> Self {
        // The windows of samples that come quickly overlap.
        let mut span = u64::from(gpu.window_milliseconds);
        if let Some(earlier) = earlier {
            span = span.min((now - earlier.taken).as_millis() as u64);
        }
        let mut sums = BTreeMap::new();
        for process in gpu.processes.iter().flatten() {
            let known = earlier.and_then(|earlier| earlier.sums.get(&process.pid)).copied();
            let mut sum = known.unwrap_or(Sum { listed_at: now, ..Sum::default() });
            match process.sm_percent {
                Some(percent) => sum.percent_milliseconds += u64::from(percent) * span,
                None => sum.unknown_milliseconds += span,
            }
            sums.insert(process.pid, sum);
        }
        let milliseconds = earlier.map_or(0, |earlier| earlier.milliseconds) + span;
        Self { gpu: gpu.clone(), taken: now, milliseconds, sums }
    }

    fn polled(&self, previous: Option<&Self>, now: Duration) -> PolledGpu {
        let expired = Gpu::default();
        let gpu = if now.saturating_sub(self.taken) <= HOLD { &self.gpu } else { &expired };
        let polled = |process: &Process| {
            let mean = previous.and_then(|previous| self.mean_since(previous, process.pid));
            // An MPS server's SM use is that of its clients, and no job's.
            let sm_percent = mean.or(process.sm_percent).filter(|_| !process.kinds.mps_server);
            PolledProcess {
                pid: process.pid,
                memory_bytes: process.memory_bytes.unwrap_or(0),
                sm_percent: sm_percent.unwrap_or(0),
                computes: process.kinds.compute || process.kinds.mps,
                mps: process.kinds.mps,
                slice: process.mig_uuid.clone(),
            }
        };
        PolledGpu {
            id: self.gpu.id(),
            power_milliwatts: gpu.power_milliwatts,
            energy_millijoules: gpu.energy_millijoules,
            processes: gpu.processes.iter().flatten().map(polled).collect(),
        }
    }

    /// `None` if no sample since then has measured it.
    fn mean_since(&self, previous: &Self, pid: u32) -> Option<u8> {
        let sum = self.sums.get(&pid)?;
        let before = previous.sums.get(&pid).filter(|before| before.listed_at == sum.listed_at);
        let before = before.copied().unwrap_or_default();
        let unknown = sum.unknown_milliseconds - before.unknown_milliseconds;
        let measured = self.milliseconds.checked_sub(previous.milliseconds + unknown)?;
        let used = sum.percent_milliseconds - before.percent_milliseconds;
        Some((used + measured / 2).checked_div(measured)?.min(100) as u8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Without a figure, the GPU does not list its processes.
    fn sample(sm_percent: Option<u8>) -> Result<Sample, Error> {
        let (mut sample, mut gpu) = (Sample::default(), Gpu::default());
        (gpu.uuid, gpu.window_milliseconds) = (Some("GPU".into()), 1000);
        gpu.processes = sm_percent.map(|sm| {
            let mut process = Process::default();
            (process.pid, process.sm_percent) = (7, Some(sm));
            vec![process]
        });
        sample.gpus.push(gpu);
        Ok(sample)
    }

    fn busy(figures: &Figures, previous: &Figures, now: Duration) -> Vec<u8> {
        let Reply::Snapshot(snapshot) = figures.reply(previous, now) else { panic!() };
        snapshot.gpus[0].processes.iter().map(|process| process.sm_percent).collect()
    }

    #[test]
    fn each_caller_gets_the_mean_since_its_own_previous_poll() {
        // Ten samples a second: 7 s of full load, then 23 s of rest.
        let mut history = vec![Figures::default().after(&sample(Some(0)), Duration::ZERO)];
        for tenth in 1..=300 {
            let sample = sample(Some(if tenth <= 70 { 100 } else { 0 }));
            history.push(history[tenth - 1].after(&sample, SECOND * tenth as u32 / 10));
        }
        let since = |tenth: usize| busy(&history[300], &history[tenth], 30 * SECOND);
        assert_eq!([since(0), since(50), since(70), since(300)], [[23], [8], [0], [0]]);
        assert_eq!(busy(&history[10], &history[10], SECOND), [100]);
    }

    #[test]
    fn the_last_good_figures_stand_in_for_a_short_time() {
        let none = Figures::default();
        let figures = none.after(&sample(Some(50)), Duration::ZERO).after(&sample(None), HOLD / 2);
        assert_eq!(busy(&figures, &none, HOLD), [50]);
        assert!(busy(&figures, &none, HOLD + SECOND).is_empty());
    }
}
