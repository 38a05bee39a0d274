//! Joins the samples of one interval, so that a reading's use covers all of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use gpu_sampler_protocol::limits;

use crate::{Gpu, Process, Sample};

/// The samples since the last reading, by GPU.
#[derive(Default)]
pub struct Blend {
    gpus: BTreeMap<Option<String>, Sums>,
    last: Option<Instant>,
}

#[derive(Default)]
struct Sums {
    milliseconds: u64,
    /// Each of a pid's percentages times its milliseconds, unless it was ever unknown.
    uses: BTreeMap<u32, [Option<u64>; 4]>,
}

impl Blend {
    /// Takes a sample that was complete `now`, and gives it the means since the first one.
    pub fn add(&mut self, sample: &mut Sample, now: Instant) {
        // The windows of samples that come quickly overlap.
        let since_last =
            self.last.replace(now).map_or(u64::MAX, |last| (now - last).as_millis() as u64);
        let mut earlier = std::mem::take(&mut self.gpus);
        for gpu in sample.gpus.iter_mut().filter(|gpu| gpu.processes.is_some()) {
            let mut sums = earlier.remove(&gpu.uuid).unwrap_or_default();
            let window = u64::from(gpu.window_milliseconds);
            let span = if sums.milliseconds == 0 { window } else { window.min(since_last) };
            sums.milliseconds += span;
            keep_departed(gpu, &sums);
            let mut uses = BTreeMap::new();
            for process in
                [&mut gpu.processes, &mut gpu.unlisted_processes].into_iter().flatten().flatten()
            {
                let mut own = sums.uses.get(&process.pid).copied().unwrap_or([Some(0); 4]);
                for (sum, percent) in own.iter_mut().zip(process.percents()) {
                    *sum = sum.zip(percent).map(|(sum, percent)| sum + u64::from(percent) * span);
                }
                let mean = |sum: Option<u64>| {
                    (sum? + sums.milliseconds / 2).checked_div(sums.milliseconds)
                };
                process.set_percents(own.map(|sum| mean(sum).map(|mean| mean as u8)));
                uses.insert(process.pid, own);
            }
            gpu.window_milliseconds = sums.milliseconds.try_into().unwrap_or(u32::MAX);
            self.gpus.insert(gpu.uuid.clone(), Sums { uses, ..sums });
        }
    }
}

/// The work of a process that has gone stays in the window.
fn keep_departed(gpu: &mut Gpu, sums: &Sums) {
    let (Some(listed), Some(unlisted)) = (&gpu.processes, &mut gpu.unlisted_processes) else {
        return;
    };
    let present: BTreeSet<u32> =
        listed.iter().chain(&*unlisted).map(|process| process.pid).collect();
    let has_worked = |sums: &[Option<u64>; 4]| sums.iter().any(|sum| *sum > Some(0));
    let departed =
        sums.uses.iter().filter(|(pid, sums)| !present.contains(pid) && has_worked(sums));
    for (&pid, _) in departed.take(limits::PROCESSES.saturating_sub(unlisted.len())) {
        let mut process = Process::default();
        process.pid = pid;
        process.set_percents([Some(0); 4]);
        unlisted.push(process);
    }
    unlisted.sort_by_key(|process| process.pid);
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn sample(window_milliseconds: u32, uses: &[(u32, Option<u8>)]) -> Sample {
        let process = |&(pid, sm_percent): &(u32, Option<u8>)| {
            let mut process = Process::default();
            (process.pid, process.sm_percent) = (pid, sm_percent);
            process
        };
        let (mut sample, mut gpu) = (Sample::default(), Gpu::default());
        (gpu.window_milliseconds, gpu.processes) =
            (window_milliseconds, Some(uses.iter().map(process).collect()));
        sample.gpus.push(gpu);
        sample
    }

    #[test]
    fn a_process_that_has_gone_keeps_its_part_of_the_window() {
        let (mut blend, start) = (Blend::default(), Instant::now());
        let mut later = sample(3000, &[]);
        later.gpus[0].unlisted_processes = Some(Vec::new());
        blend.add(&mut sample(1000, &[(7, Some(100))]), start);
        blend.add(&mut later, start + Duration::from_secs(3));
        assert_eq!(
            later.gpus[0].unlisted_processes,
            sample(0, &[(7, Some(25))]).gpus.remove(0).processes
        );
    }

    #[test]
    fn the_mean_is_exact_over_many_samples_and_unknown_stays_unknown() {
        let (mut blend, start, mut last) = (Blend::default(), Instant::now(), Sample::default());
        for second in 0..300 {
            let busy = Some(if second < 70 { 100 } else { 0 });
            let uses = [(1, busy), (2, (second != 5).then_some(10)), (3, Some(40))];
            last = sample(1000, &uses[..if second < 225 { 2 } else { 3 }]);
            blend.add(&mut last, start + Duration::from_secs(second));
        }
        assert_eq!(last, sample(300_000, &[(1, Some(23)), (2, None), (3, Some(10))]));
    }
}
