//! What the driver, `/proc`, the hooks and the controller show of a day at one moment.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::time::Duration;

use gpu_sampler_accounting::Host;
use gpu_sampler_client::{Gpu, Problem, ProblemKind, Process, Sample, Slice};
use gpu_sampler_os::procfs::Stat;
use jiff::Timestamp;
use serde_json::json;

use super::world::{
    Day, Doing, Fault, Grant, Phase, Run, SHARDED, SHARDS, SLICE_SIZES, SLICED, joules, overlap,
};
use crate::agent::accounts::life::Presence;
use crate::agent::accounts::open_jobs::Sight;
use crate::running::Moment;
use crate::slurm::allocation;
use crate::slurm::gpu_list::Device;
use crate::slurm::job::Job;
use crate::slurm::standing::Standing;

/// The day begins at this second of Unix time.
pub const EPOCH: u64 = 1_700_000_000;
pub const MEMORY: u64 = 1 << 30;
const WINDOW: u64 = 1000;
/// Slurm's default `MinJobAge`.
const FORGOTTEN_AFTER: u64 = 300_000;
/// By their places in slurmd's list.
const UUIDS: [&str; 5] = ["GPU-0", "GPU-1", "GPU-2", "MIG-0", "MIG-1"];

pub struct Node<'a> {
    pub day: &'a Day,
    /// The runs that are on it, or have just ended.
    pub runs: Vec<&'a Run>,
    pub now: u64,
    pub booted: u64,
    /// Each GPU's energy counter.
    pub joules: [f64; 4],
}

impl Node<'_> {
    pub fn advance(&mut self, now: u64) {
        let time = self.now..now;
        self.runs.retain(|run| run.time.end + WINDOW > time.start);
        self.runs.extend(self.day.runs.iter().filter(|run| time.contains(&run.time.start)));
        for (gpu, counter) in self.joules.iter_mut().enumerate() {
            *counter += joules(self.runs.iter().copied(), gpu, &time);
        }
        self.now = now;
    }

    pub fn moment(&self) -> Moment {
        let time = Timestamp::from_millisecond((1000 * EPOCH + self.now) as i64).unwrap();
        Moment { since_boot: self.since_boot(self.now), time }
    }

    /// What the Prolog hook leaves.
    pub fn notice(&self, run: &Run) -> Job {
        let places = match run.grant {
            Grant::Gpus(count) => 0..count,
            Grant::Shards(_) => SHARDED..SHARDED + 1,
            Grant::Slice(slice) => SLICED + slice..SLICED + slice + 1,
        };
        let (began, started) = (run.prolog.unwrap(), run.time.start / 1000);
        let list = json!({
            "places": UUIDS.map(|uuid| [Device::Uuid(uuid.into())]),
            "has_several_types": false,
            "shares": [0, 0, SHARDS],
        });
        let job = json!({
            "id": run.id,
            "node": "n1",
            "started": EPOCH + started,
            "restarts": run.restarts,
            "places": Vec::from_iter(places),
            "devices": [],
            "gpu_list": { "Ok": list },
            "began": self.since_boot(began),
            "lead": Duration::from_millis(began - 1000 * started),
            "boot": "",
            "slurm": {},
            "variables": {},
        });
        serde_json::from_value(job).unwrap()
    }

    pub fn sight(&self, run: &Run) -> Sight {
        let is_still_to_stop =
            run.doing(self.now.saturating_sub(run.stop_delay)) != run.doing(self.now);
        let presence = match run.doing(self.now) {
            None | Some(Doing::NoStep | Doing::SuspendedWithoutStep) => Presence::Absent,
            Some(Doing::Suspended) if is_still_to_stop => Presence::Running,
            Some(Doing::Suspended | Doing::StoppedByUser) => Presence::Stopped,
            Some(Doing::Work(_) | Doing::Escaped(_)) => Presence::Running,
        };
        let phases = run.phases.iter().filter(|phase| phase.time.start <= self.now);
        let step = phases.rev().take_while(|it| it.doing.has_step()).last();
        Sight {
            presence,
            host: Default::default(),
            has_prolog: self.now + 100 < run.phases[0].time.start,
            step_began: step
                .filter(|_| presence != Presence::Absent)
                .map(|it| self.since_boot(it.time.start)),
        }
    }

    pub fn standing(&self, run: &Run) -> Option<Standing> {
        let used = Duration::from_secs(run.used(self.now));
        let is_requeued = |next: &Run| next.id == run.id && next.restarts > run.restarts;
        let standing = if run.doing(self.now).is_some_and(Doing::is_suspended) {
            Standing::Suspended { used }
        } else if self.now < run.time.end {
            let age = Duration::from_secs(self.now / 1000 - run.time.start / 1000);
            Standing::Running { suspended: age - used }
        } else if self.now > run.time.end + FORGOTTEN_AFTER || self.day.runs.iter().any(is_requeued)
        {
            Standing::Forgotten
        } else {
            Standing::Ended { at: EPOCH + run.time.end / 1000, used }
        };
        (!self.day.has(Fault::ControllerDown, self.now)).then_some(standing)
    }

    /// Only a job with shards is asked about.
    pub fn grants(&self, run: &Run) -> Result<Vec<allocation::Grant>, String> {
        if self.day.has(Fault::ControllerDown, self.now) {
            return Err("scontrol does not answer".into());
        }
        let device = Device::Uuid(UUIDS[SHARDED].into());
        Ok(vec![allocation::Grant { device, part: run.held(), is_exact: true, gpu_type: None }])
    }

    pub fn tag_of(&self, pid: u32) -> Option<String> {
        let (run, phase) = self.living(pid)?;
        (!matches!(phase.doing, Doing::Escaped(_))).then(|| run.id.to_string())
    }

    pub fn sample(&self) -> Sample {
        let mut sample = Sample::default();
        sample.driver.library = Some("simulated".into());
        for index in 0..=SLICED {
            let mut gpu = self.gpu(index);
            let lists_fail = self.day.has(Fault::ListsFail, self.now);
            let rows_fail = self.day.has(Fault::RowsFail, self.now);
            if rows_fail || index == SLICED {
                gpu.processes.iter_mut().flatten().for_each(|it| it.sm_percent = None);
                gpu.unlisted_processes = None;
            }
            gpu.processes.take_if(|_| lists_fail);
            if lists_fail || rows_fail {
                sample.problems.push(Problem::new(ProblemKind::QueryFailed, "fault").on(gpu.id()));
            }
            sample.gpus.push(gpu);
        }
        sample
    }

    fn gpu(&self, index: usize) -> Gpu {
        let mut gpu = Gpu::default();
        (gpu.index, gpu.uuid) = (index as u32, Some(format!("GPU-{index}")));
        (gpu.window_milliseconds, gpu.memory_total_bytes) = (WINDOW as u32, Some(16 * MEMORY));
        let watts = 1000.0 * joules(self.runs.iter().copied(), index, &(self.now..self.now + 1));
        gpu.power_milliwatts = Some((1000.0 * watts) as u32);
        gpu.energy_millijoules = Some((1000.0 * self.joules[index]) as u64);
        let slice = |(place, size): (usize, f64)| {
            let mut slice = Slice::default();
            (slice.uuid, slice.utilization_percent) = (UUIDS[SLICED + place].into(), Some(0));
            slice.memory_total_bytes = Some((size * 16.0) as u64 * MEMORY);
            slice
        };
        let mut slices: Vec<_> = SLICE_SIZES.into_iter().enumerate().map(slice).collect();
        let (mut listed, mut unlisted, mut busy) = (Vec::new(), Vec::new(), 0);
        for (run, phase) in self.processes().filter(|(run, _)| run.gpu() == index) {
            let seen = overlap(&phase.time, &(self.now.saturating_sub(WINDOW)..self.now));
            let percent = (u64::from(phase.percent()) * seen / WINDOW) as u8;
            let mut process = Process::default();
            (process.pid, process.sm_percent) = (phase.pid, Some(percent));
            busy += percent;
            if let Grant::Slice(place) = run.grant {
                process.mig_uuid = Some(slices[place].uuid.clone());
                *slices[place].utilization_percent.get_or_insert(0) += percent;
            }
            if phase.time.contains(&self.now) {
                (process.memory_bytes, process.kinds.compute) = (Some(MEMORY), true);
                listed.push(process);
            } else if percent > 0 {
                unlisted.push(process);
            }
        }
        [&mut listed, &mut unlisted].into_iter().for_each(|list| list.sort_by_key(|it| it.pid));
        (gpu.processes, gpu.unlisted_processes) = (Some(listed), Some(unlisted));
        gpu.utilization_percent = (index != SLICED).then_some(busy);
        gpu.mig = Some(if index == SLICED { slices } else { Vec::new() });
        gpu
    }

    fn processes(&self) -> impl Iterator<Item = (&Run, &Phase)> {
        let phases = self.runs.iter().flat_map(|run| run.phases.iter().map(move |it| (*run, it)));
        phases.filter(|(_, phase)| phase.doing.has_step())
    }

    fn living(&self, pid: u32) -> Option<(&Run, &Phase)> {
        self.processes().find(|(_, phase)| phase.pid == pid && phase.time.contains(&self.now))
    }

    fn since_boot(&self, time: u64) -> Duration {
        Duration::from_millis(time - self.booted)
    }
}

impl Host for Node<'_> {
    fn stat(&self, pid: u32) -> io::Result<Option<Stat>> {
        let stat = |parent: u32, started: u64| Stat {
            is_stopped: false,
            has_exited: false,
            parent,
            session: pid,
            started: (started - self.booted) / 10,
        };
        let process = self.living(pid).map(|(_, phase)| stat(1, phase.time.start));
        Ok(process.or((pid == 1).then(|| stat(0, self.booted))))
    }

    fn cgroups_of(&self, _: u32) -> io::Result<String> {
        Ok("0::/".into())
    }

    fn pids_in(&self, _: &Path) -> io::Result<BTreeSet<u32>> {
        Ok(BTreeSet::new())
    }

    fn ticks(&self) -> u64 {
        (self.now - self.booted) / 10 + 1
    }

    fn shares_pids(&self) -> bool {
        true
    }

    fn is_shepherd(&self, _: u32) -> bool {
        false
    }
}
