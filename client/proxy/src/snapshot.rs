//! The GPUs as one poll sees them, shaped so that Slurm's arithmetic comes out right.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use gpu_sampler_client::internals::blend;
use gpu_sampler_client::{Gpu, Process, Sample};
use gpu_sampler_protocol::relay::Device;

/// For this long, a GPU's last good figures stand in for ones that cannot be had.
const HOLD: Duration = Duration::from_secs(15);

/// The last good figures of each GPU that the driver lists.
#[derive(Default)]
pub struct Latest(Vec<Held>);

struct Held {
    gpu: Gpu,
    taken: Instant,
    /// Until a poll has seen it, the next sample adds to it.
    polled: bool,
}

impl Latest {
    pub fn absorb(&mut self, sample: Sample, now: Instant) {
        let mut earlier = std::mem::take(&mut self.0);
        for mut gpu in sample.gpus {
            let held = earlier
                .extract_if(.., |held| gpu.uuid.is_some() && held.gpu.uuid == gpu.uuid)
                .next();
            self.0.push(match held.filter(|held| now - held.taken <= HOLD) {
                Some(mut held) if gpu.processes.is_none() => {
                    held.gpu.index = gpu.index;
                    held
                }
                held => {
                    if let Some(unseen) = held.filter(|held| !held.polled) {
                        blend(&unseen.gpu, &mut gpu);
                    }
                    Held { gpu, taken: now, polled: false }
                }
            });
        }
    }

    pub fn snapshot(&mut self, now: Instant) -> Snapshot {
        let gpus = self.0.iter_mut().map(|held| {
            held.polled = true;
            let mut expired = Gpu::default();
            (expired.index, expired.uuid) = (held.gpu.index, held.gpu.uuid.clone());
            if now - held.taken <= HOLD { held.gpu.clone() } else { expired }
        });
        let microseconds =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        Snapshot { gpus: gpus.collect(), microseconds }
    }
}

#[derive(Default)]
pub struct Snapshot {
    pub gpus: Vec<Gpu>,
    /// When it was made, in Unix time.
    pub microseconds: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum List {
    Compute,
    Graphics,
    Mps,
}

impl Snapshot {
    pub fn gpu(&self, device: &Device) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.id().matches(&device.gpu))
    }

    /// Pids and their memory. Slurm adds the compute and graphics lists up, reads no other, and
    /// stops at a pid's first record; so a pid is in one of the two, once, with all its memory.
    pub fn list(&self, device: &Device, list: List) -> Vec<(u32, u64)> {
        let mut merged: Vec<(u32, u64, bool, bool)> = Vec::new();
        for process in self.processes(device) {
            let (memory, kinds) = (process.memory_bytes.unwrap_or(0), process.kinds);
            let computes = kinds.compute || kinds.mps;
            match merged.last_mut().filter(|last| last.0 == process.pid) {
                Some(last) => {
                    *last = (last.0, last.1 + memory, last.2 || computes, last.3 || kinds.mps)
                }
                None => merged.push((process.pid, memory, computes, kinds.mps)),
            }
        }
        let is_listed = |computes: bool, mps: bool| match list {
            List::Compute => computes,
            List::Graphics => !computes,
            List::Mps => mps,
        };
        merged
            .into_iter()
            .filter(|&(.., computes, mps)| is_listed(computes, mps))
            .map(|(pid, memory, ..)| (pid, memory))
            .collect()
    }

    /// Busy pids and their SM use. An MPS server's is that of its clients, and no job's.
    pub fn busy(&self, device: &Device) -> Vec<(u32, u8)> {
        let charged = self.processes(device).filter(|process| !process.kinds.mps_server);
        charged
            .filter_map(|process| Some((process.pid, process.sm_percent.filter(|sm| *sm > 0)?)))
            .collect()
    }

    fn processes<'a>(&'a self, device: &'a Device) -> impl Iterator<Item = &'a Process> {
        let all = self.gpu(device).into_iter().flat_map(|gpu| gpu.processes.iter().flatten());
        all.filter(|process| {
            device.slice.as_ref().is_none_or(|slice| slice.uuid == process.mig_uuid)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(sm_percent: Option<u8>) -> Sample {
        let (mut sample, mut gpu) = (Sample::default(), Gpu::default());
        (gpu.uuid, gpu.window_milliseconds) = (Some("GPU".into()), 8000);
        gpu.processes = sm_percent.map(|sm| {
            let mut process = Process::default();
            (process.pid, process.sm_percent) = (7, Some(sm));
            vec![process]
        });
        sample.gpus.push(gpu);
        sample
    }

    fn busy(latest: &mut Latest, now: Instant) -> Vec<(u32, u8)> {
        latest.snapshot(now).busy(&Device { gpu: sample(None).gpus[0].id(), slice: None })
    }

    #[test]
    fn use_covers_the_time_since_the_previous_poll() {
        let (mut latest, now) = (Latest::default(), Instant::now());
        [100, 60, 0, 0].into_iter().for_each(|sm| latest.absorb(sample(Some(sm)), now));
        assert_eq!(busy(&mut latest, now), [(7, 40)]);
        latest.absorb(sample(Some(10)), now);
        assert_eq!(busy(&mut latest, now), [(7, 10)]);
    }

    #[test]
    fn the_last_good_figures_stand_in_for_a_short_time() {
        let (mut latest, now) = (Latest::default(), Instant::now());
        latest.absorb(sample(Some(50)), now);
        latest.absorb(sample(None), now + HOLD / 2);
        assert_eq!(busy(&mut latest, now + HOLD), [(7, 50)]);
        assert_eq!(busy(&mut latest, now + HOLD * 2), []);
        assert_eq!(latest.snapshot(now + HOLD * 2).gpus.len(), 1);
    }
}
