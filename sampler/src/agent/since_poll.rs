//! What has happened since one caller's previous poll, from which its next is answered.
//!
//! Every caller gets the mean use over that time. A step also gets each task's memory at its peak.
//! Slurm asks only about pids that still exist, and adds them up for each task, so a task is
//! credited with all that its descendants did.

use std::collections::BTreeMap;
use std::time::Duration;

use gpu_sampler_nvml_abi::NVML_ERROR_UNKNOWN;
use gpu_sampler_protocol::Vendor;
use gpu_sampler_protocol::agent::{Library, PolledGpu, PolledProcess, Reply, Snapshot};

use super::figures::{Figures, Held};
use crate::process_id::ProcessId;

type Uuid = Option<String>;

pub struct SincePoll {
    /// The one that its caller has asked for last.
    pub library: Library,
    /// The GPUs that the real library would hide from its caller.
    pub denied_minors: Vec<u32>,
    step: Option<ProcessId>,
    /// When the caller came. A window can begin earlier.
    joined: Duration,
    /// The time that samples of each GPU have covered.
    milliseconds: BTreeMap<Uuid, u64>,
    credits: BTreeMap<u32, Credit>,
}

#[derive(Default)]
struct Credit {
    is_task: bool,
    uses: BTreeMap<Uuid, Use>,
    /// What it held on each GPU when their sum was highest.
    peak: BTreeMap<Uuid, u64>,
}

#[derive(Default)]
struct Use {
    percent_milliseconds: [u64; 4],
    unknown_milliseconds: u64,
}

impl SincePoll {
    pub fn new(step: Option<ProcessId>, joined: Duration) -> Self {
        Self {
            library: Library::Nvml,
            denied_minors: Vec::new(),
            step,
            joined,
            milliseconds: BTreeMap::new(),
            credits: BTreeMap::new(),
        }
    }

    /// Call it once after each sample.
    pub fn add(&mut self, figures: &Figures, now: Duration) {
        let present = now.saturating_sub(self.joined).as_millis() as u64;
        let mut memory = BTreeMap::<u32, BTreeMap<Uuid, u64>>::new();
        for held in figures.gpus.iter().flatten() {
            let (uuid, span) = (&held.gpu.uuid, held.new_milliseconds.min(present));
            let has_rows = held.gpu.unlisted_processes.is_some() || held.gpu.has_only_device_use;
            let seen = held.seen_by(self.step);
            // Time in which the driver's rows could not be had or trusted is not measured.
            let span =
                if has_rows || seen.iter().any(|it| it.0.percents.is_some()) { span } else { 0 };
            *self.milliseconds.entry(uuid.clone()).or_default() += span;
            for (process, is_task) in seen {
                let credit = self.credits.entry(process.pid).or_default();
                credit.is_task |= is_task;
                let used = credit.uses.entry(uuid.clone()).or_default();
                used.unknown_milliseconds += if process.percents.is_none() { span } else { 0 };
                for (sum, percent) in
                    used.percent_milliseconds.iter_mut().zip(process.percents.unwrap_or_default())
                {
                    *sum += u64::from(percent) * span;
                }
                memory
                    .entry(process.pid)
                    .or_default()
                    .extend(process.memory_bytes.map(|it| (uuid.clone(), it)));
            }
        }
        self.credits.retain(|pid, credit| credit.is_task || memory.contains_key(pid));
        for (pid, held) in memory.into_iter().filter(|_| self.step.is_some()) {
            let peak = &mut self.credits.entry(pid).or_default().peak;
            if held.values().sum::<u64>() >= peak.values().sum() {
                *peak = held;
            }
        }
    }

    /// Answers a poll, and starts afresh.
    pub fn reply(&mut self, figures: &Figures, now: Duration) -> Reply {
        let Some(gpus) = &figures.gpus else {
            return Reply::Failed(figures.failure.unwrap_or(NVML_ERROR_UNKNOWN));
        };
        let wants_amd = self.library == Library::RocmSmi;
        let own = gpus.iter().filter(|held| (held.gpu.vendor == Some(Vendor::Amd)) == wants_amd);
        let mut hidden = 0;
        let mut gpus = Vec::new();
        for held in own {
            if held.gpu.minor.is_some_and(|minor| self.denied_minors.contains(&minor)) {
                hidden += 1;
                continue;
            }
            let mut gpu = self.polled(held, figures, now);
            gpu.id.index = gpu.id.index.saturating_sub(hidden);
            gpus.push(gpu);
        }
        self.milliseconds.clear();
        self.credits.clear();
        Reply::Snapshot(Snapshot { is_current: figures.failure.is_none(), gpus })
    }

    fn polled(&self, held: &Held, figures: &Figures, now: Duration) -> PolledGpu {
        let (gpu, is_step) = (&held.gpu, self.step.is_some());
        let is_valid = if is_step {
            held.is_valid(now)
        } else {
            held.has_answered && figures.failure.is_none()
        };
        let has_list = is_valid && (is_step || !held.has_old_list());
        let seen = if has_list { held.seen_by(self.step) } else { Vec::new() };
        let mut processes: Vec<_> = seen.into_iter().map(|(process, _)| process).collect();
        for (&pid, credit) in self.credits.iter().filter(|(_, credit)| credit.is_task) {
            if credit.uses.contains_key(&gpu.uuid) && !processes.iter().any(|it| it.pid == pid) {
                processes.push(PolledProcess { pid, computes: true, ..PolledProcess::default() });
            }
        }
        for process in &mut processes {
            let Some(credit) = self.credits.get(&process.pid) else { continue };
            process.percents = self.mean(credit, &gpu.uuid).or(process.percents);
            if self.step.is_some() {
                process.memory_bytes = credit.peak.get(&gpu.uuid).copied();
                process.is_listed |= process.memory_bytes.is_some();
            }
        }
        processes.sort_by_key(|process| process.pid);
        processes.truncate(gpu_sampler_protocol::limits::PROCESSES);
        let knows_use = gpu.unlisted_processes.is_some() && !processes.iter().any(|it| it.mps);
        PolledGpu {
            id: gpu.id(),
            power_milliwatts: gpu.power_milliwatts.filter(|_| is_valid),
            energy_millijoules: gpu.energy_millijoules.filter(|_| is_valid),
            has_list: has_list && gpu.processes.is_some(),
            has_rows: has_list && knows_use && processes.iter().all(|it| it.percents.is_some()),
            processes,
        }
    }

    /// `None` if no sample since the previous poll has measured it.
    fn mean(&self, credit: &Credit, uuid: &Uuid) -> Option<[u8; 4]> {
        let used = credit.uses.get(uuid)?;
        let measured = self.milliseconds.get(uuid)?.checked_sub(used.unknown_milliseconds)?;
        (measured > 0).then(|| {
            used.percent_milliseconds.map(|sum| ((sum + measured / 2) / measured).min(100) as u8)
        })
    }
}

#[cfg(test)]
mod tests {
    use gpu_sampler_accounting::Census;
    use gpu_sampler_client::{Gpu, Process, Sample};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Without a figure, the GPU gives neither its list nor its rows.
    fn add(figures: &mut Figures, sm_percent: Option<u8>, now: Duration) {
        let (mut sample, mut gpu) = (Sample::default(), Gpu::default());
        (gpu.uuid, gpu.window_milliseconds) = (Some("GPU".into()), 1000);
        gpu.power_milliwatts = Some(now.as_secs() as u32);
        gpu.processes = sm_percent.map(|sm| {
            let mut process = Process::default();
            (process.pid, process.sm_percent) = (7, Some(sm));
            vec![process]
        });
        sample.gpus.push(gpu);
        figures.add(&sample, &Census::default(), &[], now);
    }

    fn poll(caller: &mut SincePoll, figures: &Figures, now: Duration) -> PolledGpu {
        let Reply::Snapshot(mut snapshot) = caller.reply(figures, now) else { panic!() };
        snapshot.gpus.remove(0)
    }

    #[test]
    fn each_caller_gets_the_mean_since_its_own_previous_poll() {
        // Ten samples a second: 7 s of full load, then 23 s of rest.
        let (mut figures, mut callers) =
            (Figures::default(), [(); 4].map(|()| SincePoll::new(None, Duration::ZERO)));
        for tenth in 0..=300 {
            let now = SECOND * tenth / 10;
            add(&mut figures, Some(if (1..=70).contains(&tenth) { 100 } else { 0 }), now);
            for (caller, polls_at) in callers.iter_mut().zip([0, 50, 70, 300]) {
                caller.add(&figures, now);
                if tenth == polls_at {
                    poll(caller, &figures, now);
                }
            }
        }
        let busy =
            |mut caller| poll(&mut caller, &figures, 30 * SECOND).processes[0].percents.unwrap()[0];
        assert_eq!(callers.map(busy), [23, 8, 0, 0]);
    }

    #[test]
    fn the_part_of_a_window_before_the_caller_came_does_not_count() {
        let (mut figures, mut caller) = (Figures::default(), SincePoll::new(None, SECOND));
        for (now, sm) in [(SECOND, 0), (2 * SECOND, 100)] {
            add(&mut figures, Some(sm), now);
            caller.add(&figures, now);
        }
        assert_eq!(poll(&mut caller, &figures, 2 * SECOND).processes[0].percents.unwrap()[0], 100);
    }

    #[test]
    fn for_a_step_the_last_good_list_stands_in_for_a_short_time_and_the_meters_go_on() {
        let (mut figures, mut caller) =
            (Figures::default(), SincePoll::new(Some(ProcessId::JOBS), Duration::ZERO));
        add(&mut figures, Some(50), Duration::ZERO);
        for (seconds, has_list) in [(10, true), (20, false)] {
            add(&mut figures, None, seconds * SECOND);
            let gpu = poll(&mut caller, &figures, seconds * SECOND);
            assert_eq!(
                (gpu.has_list, gpu.has_rows, gpu.power_milliwatts),
                (has_list, false, Some(seconds))
            );
            assert!(
                !poll(&mut SincePoll::new(None, Duration::ZERO), &figures, seconds * SECOND)
                    .has_list
            );
        }
        assert_eq!(poll(&mut caller, &figures, 40 * SECOND).power_milliwatts, None);
    }
}
