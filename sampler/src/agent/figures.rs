//! The last good figures of each GPU, and which step's each process is.

use std::collections::BTreeMap;
use std::time::Duration;

use gpu_sampler_accounting::{Census, Fate};
use gpu_sampler_client::{Gpu, GpuStatus, Process, Sample};
use gpu_sampler_protocol::agent::PolledProcess;

use crate::process_id::ProcessId;

/// For this long, a GPU's last good figures stand in for ones that cannot be had. That is only for
/// steps, since Slurm cannot be told that a figure is unknown.
const HOLD: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Figures {
    /// `None` until there has been a sample.
    pub gpus: Option<Vec<Held>>,
    /// What the driver would have returned for the last attempt, if that failed.
    pub failure: Option<u32>,
}

pub struct Held {
    pub gpu: Gpu,
    /// When it last answered, and when it last listed its processes.
    taken: Duration,
    listed: Duration,
    pub has_answered: bool,
    /// The time that the last sample of it adds. It is 0 if it did not answer then.
    pub new_milliseconds: u64,
    /// The step and the task that each pid descends from.
    owners: BTreeMap<u32, (ProcessId, u32)>,
    /// As Slurm is to see them: each step's tasks, and under `None` the processes of no step.
    by_step: BTreeMap<Option<ProcessId>, Vec<PolledProcess>>,
}

impl Figures {
    /// Takes a sample that was complete `now`.
    pub fn add(&mut self, sample: &Sample, census: &Census, steps: &[ProcessId], now: Duration) {
        let mut owners = BTreeMap::new();
        for &step in steps {
            for &pid in census.descendants((step.pid, step.started)) {
                let Some((_, lineage)) = census.find(pid).filter(|it| it.0 != Fate::Replaced)
                else {
                    continue;
                };
                let below = lineage.ids.iter().take_while(|id| id.0 != step.pid);
                owners.insert(pid, (step, below.last().map_or(pid, |task| task.0)));
            }
        }
        let mut earlier = self.gpus.take().unwrap_or_default();
        let hold = |gpu: &Gpu| {
            let place =
                earlier.iter().position(|held| gpu.uuid.is_some() && held.gpu.uuid == gpu.uuid);
            match place.map(|place| earlier.swap_remove(place)) {
                Some(mut held) if gpu.status != GpuStatus::Ok && held.is_valid(now) => {
                    (held.gpu.index, held.new_milliseconds, held.has_answered) =
                        (gpu.index, 0, false);
                    held
                }
                held => Held::new(gpu.clone(), held, &owners, census, now),
            }
        };
        (self.gpus, self.failure) = (Some(sample.gpus.iter().map(hold).collect()), None);
    }
}

impl Held {
    fn new(
        mut gpu: Gpu,
        earlier: Option<Self>,
        known_owners: &BTreeMap<u32, (ProcessId, u32)>,
        census: &Census,
        now: Duration,
    ) -> Self {
        let (mut listed, mut owners) = (now, BTreeMap::new());
        let mut new_milliseconds = u64::from(gpu.window_milliseconds);
        if let Some(earlier) = earlier {
            // The windows of samples that come quickly overlap.
            new_milliseconds = new_milliseconds.min((now - earlier.taken).as_millis() as u64);
            if gpu.processes.is_none() && now - earlier.listed <= HOLD {
                (listed, owners, gpu.processes) =
                    (earlier.listed, earlier.owners, earlier.gpu.processes);
                give_rows_to_old_list(&mut gpu);
            }
        }
        let mut by_step = BTreeMap::<Option<ProcessId>, BTreeMap<u32, PolledProcess>>::new();
        for process in processes(&gpu) {
            owners.extend(known_owners.get(&process.pid).map(|owner| (process.pid, *owner)));
            let (step, task) = owners.get(&process.pid).copied().unzip();
            let (pid, mut polled) = (task.unwrap_or(process.pid), polled(process));
            if step.is_some() && census.find(process.pid).is_some_and(|it| it.0 == Fate::Exited) {
                polled.memory_bytes = None;
            }
            let blank = || PolledProcess { pid, ..PolledProcess::default() };
            merge(by_step.entry(step).or_default().entry(pid).or_insert_with(blank), &polled);
        }
        // A Radeon tells nothing of a process's use, so a step that has it alone gets that of the device.
        if let (true, 1) = (gpu.has_only_device_use, by_step.len()) {
            let mut tasks: Vec<_> = by_step.values_mut().flat_map(BTreeMap::values_mut).collect();
            if tasks.iter().all(|task| task.percents.is_none()) {
                tasks[0].percents = gpu.utilization_percent.map(|busy| [busy, 0, 0, 0]);
            }
        }
        let by_step =
            by_step.into_iter().map(|(step, tasks)| (step, tasks.into_values().collect()));
        Self {
            gpu,
            taken: now,
            listed,
            has_answered: true,
            new_milliseconds,
            owners,
            by_step: by_step.collect(),
        }
    }

    pub fn is_valid(&self, now: Duration) -> bool {
        now.saturating_sub(self.taken) <= HOLD
    }

    /// Whether its processes are those of an earlier sample.
    pub fn has_old_list(&self) -> bool {
        self.listed != self.taken
    }

    /// What `step`, or any other caller, is to see, and whether each is one of the step's tasks.
    pub fn seen_by(&self, step: Option<ProcessId>) -> Vec<(PolledProcess, bool)> {
        if step.is_none() {
            return processes(&self.gpu).map(|process| (polled(process), false)).collect();
        }
        let of = |owner: Option<ProcessId>| {
            self.by_step
                .get(&owner)
                .into_iter()
                .flatten()
                .map(move |it| (it.clone(), owner.is_some()))
        };
        of(step).chain(of(None)).collect()
    }
}

fn processes(gpu: &Gpu) -> impl Iterator<Item = &Process> {
    [&gpu.processes, &gpu.unlisted_processes].into_iter().flatten().flatten()
}

/// With its list missing, all of a GPU's rows have come as those of unlisted processes.
fn give_rows_to_old_list(gpu: &mut Gpu) {
    for process in gpu.processes.iter_mut().flatten() {
        let mut percents = [None; 4];
        if let Some(rows) = &mut gpu.unlisted_processes {
            let place = rows.iter().position(|row| row.pid == process.pid);
            let idle = [(!process.kinds.mps).then_some(0); 4];
            percents = place.map_or(idle, |place| rows.remove(place).percents());
        }
        process.set_percents(percents);
    }
}

fn polled(process: &Process) -> PolledProcess {
    // An MPS server's use is that of its clients, and no job's.
    let is_known = process.sm_percent.is_some() && !process.kinds.mps_server;
    PolledProcess {
        pid: process.pid,
        is_listed: process.kinds.names().next().is_some(),
        memory_bytes: process.memory_bytes,
        percents: is_known
            .then(|| process.percents().map(Option::unwrap_or_default))
            .or(process.occupancy_percent.map(|percent| [percent, 0, 0, 0])),
        computes: process.kinds.compute || process.kinds.mps,
        mps: process.kinds.mps,
        slice: process.mig_uuid.clone(),
    }
}

/// Slurm cannot be told that a part is unknown, so it gets the parts that are known.
fn merge(sum: &mut PolledProcess, part: &PolledProcess) {
    if let Some(bytes) = part.memory_bytes {
        let total = sum.memory_bytes.unwrap_or(0) + bytes;
        sum.memory_bytes = Some(total.min(gpu_sampler_protocol::limits::MEMORY_BYTES));
    }
    if let Some(percents) = part.percents {
        for (sum, percent) in sum.percents.get_or_insert_default().iter_mut().zip(percents) {
            *sum = (*sum + percent).min(100);
        }
    }
    sum.is_listed |= part.is_listed;
    sum.computes |= part.computes;
}
