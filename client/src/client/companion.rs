//! A node's second driver. It has a client of its own, and so its own sampler, strikes and deadlines:
//! nothing that one driver does costs the other a figure.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use gpu_sampler_protocol::message::DriverChoice;

use super::{Client, Order};
use crate::guarded::Guarded;
use crate::{
    Error, Gpu, GpuStatus, Problem, ProblemKind, Sample, Source, State, Status, os, sampler,
};

/// Meters that have waited longer for the other driver would be booked at the wrong time.
const OLDEST_METERS: Duration = Duration::from_secs(2);

type Outcome = Result<Sample, Error>;
/// A thread, and where it leaves its outcome and the time of that.
type Sampling = (JoinHandle<()>, Receiver<(Outcome, Instant)>);

pub struct Companion {
    /// Its thread has it for the length of a sample, and that ends before `Client::sample` returns.
    client: Arc<Guarded<Client>>,
    sampling: Option<io::Result<Sampling>>,
    /// After its last sample.
    pub status: Status,
    /// As in [`Client`].
    listed: Vec<Gpu>,
}

impl Companion {
    pub fn new(first: &Client, driver: DriverChoice) -> Self {
        let mut client = Client::unlisted(first.settings.for_only(driver));
        client.cancel = first.cancel.clone();
        let status = client.status();
        Self { client: Arc::new(Guarded::new(client)), sampling: None, status, listed: Vec::new() }
    }

    /// The state is the better of the two, and the counts are their sums.
    pub fn joined_status(&self, mut first: Status) -> Status {
        let second = &self.status;
        let states = [State::Off, State::Running, State::Idle, State::Waiting];
        let is_either = |state: &State| first.state == *state || second.state == *state;
        first.state = states.into_iter().find(is_either).unwrap_or(first.state);
        first.source = joined_source(first.source, second.source);
        first.starts += second.starts;
        first.faults += second.faults;
        first.stuck += second.stuck;
        first.strikes = first.strikes.max(second.strikes);
        first.quarantined.extend(second.quarantined.iter().cloned());
        first.confined = first.confined.or(second.confined);
        first.last_fault = first.last_fault.or(second.last_fault.clone());
        first
    }

    fn begin(&mut self, (command, patience): Order, start_timeout: Duration) {
        let (shared, (sender, outcome)) = (self.client.clone(), crossbeam_channel::bounded(1));
        let thread = os::spawn_thread(move || {
            if let Some(mut client) = shared.lock() {
                client.settings.start_timeout = start_timeout;
                let _ = sender.send((client.sample_with(command, patience), Instant::now()));
            }
        });
        self.sampling = Some(thread.map(|thread| (thread, outcome)));
    }

    /// Waits no longer than the deadlines of its client.
    fn finish(&mut self) -> Option<(Outcome, Instant)> {
        let outcome = match self.sampling.take()? {
            Ok((thread, outcome)) => thread.join().ok().and(outcome.try_recv().ok())?,
            Err(error) => {
                let cause = sampler::no_resources(&error);
                (Err(Error::Unavailable { cause, retry_in: Duration::ZERO }), Instant::now())
            }
        };
        self.status = self.client.lock()?.status();
        Some(outcome)
    }
}

impl Client {
    /// Does nothing outside a sample.
    pub(super) fn begin_companion(&mut self, start_timeout: Duration) {
        if let (Some(companion), Some(order)) = (&mut self.companion, self.order) {
            companion.begin(order, start_timeout);
        }
    }

    pub(super) fn with_companion(&mut self, change: impl FnOnce(&mut Client)) {
        if let Some(companion) = self.companion.as_mut().filter(|it| it.sampling.is_none())
            && let Some(mut client) = companion.client.lock()
        {
            change(&mut client);
            companion.status = client.status();
        }
    }

    /// Adds the second driver's GPUs to the first's.
    pub(super) fn join_companion(&mut self, first: Outcome) -> Outcome {
        let Some(companion) = &mut self.companion else { return first };
        let first_ended = Instant::now();
        let Some((second, second_ended)) = companion.finish() else { return first };
        match (&first, &second) {
            (Err(Error::Disabled(_)), Err(_)) => return second,
            (Err(_), Err(_)) => return first,
            _ => {}
        }
        let mut sample = or_stand_ins(first, &mut self.listed, 0);
        let next_index = sample.gpus.last().map_or(0, |last| last.index + 1);
        let mut other = or_stand_ins(second, &mut companion.listed, next_index);
        for (part, ended) in [(&mut sample, first_ended), (&mut other, second_ended)] {
            for gpu in part.gpus.iter_mut().filter(|_| ended.elapsed() > OLDEST_METERS) {
                (gpu.power_milliwatts, gpu.energy_millijoules) = (None, None);
            }
        }
        if other.gpus.first().is_some_and(|gpu| gpu.index < next_index) {
            let why = "the first driver lists more GPUs than the PCI bus has, so those of the \
                       second are left out. Check GPU_SAMPLER_SYSFS";
            other.problems = vec![Problem::new(ProblemKind::Implausible, why)];
            other.gpus.clear();
        }
        sample.source = joined_source(self.history.source, companion.status.source);
        sample.gpus.append(&mut other.gpus);
        sample.problems.append(&mut other.problems);
        Ok(sample)
    }
}

fn joined_source(first: Source, second: Source) -> Source {
    if [first, second].contains(&Source::Simulated) { Source::Simulated } else { Source::Mixed }
}

/// The GPUs of a driver that gave no sample are listed as failed, so that a job on them does not read
/// as idle. If they were never seen, one at `first_index` stands for them all.
fn or_stand_ins(outcome: Outcome, listed: &mut Vec<Gpu>, first_index: u32) -> Sample {
    let problem = match outcome {
        Ok(sample) => {
            *listed = sample.gpus.iter().map(stand_in).collect();
            return sample;
        }
        Err(error) => error.problem(),
    };
    let mut sample = Sample::default();
    sample.gpus = listed.clone();
    // No job can use a GPU that has no kernel driver.
    if sample.gpus.is_empty() && problem.kind != ProblemKind::DriverNotLoaded {
        let mut gpu = Gpu::default();
        gpu.index = first_index;
        sample.gpus.push(stand_in(&gpu));
    }
    sample.problems = sample.gpus.iter().map(|gpu| problem.clone().on(gpu.id())).collect();
    if sample.problems.is_empty() {
        sample.problems.push(problem);
    }
    sample
}

fn stand_in(gpu: &Gpu) -> Gpu {
    let mut labels = Gpu::default();
    (labels.index, labels.minor, labels.status) = (gpu.index, gpu.minor, GpuStatus::Failed);
    (labels.uuid, labels.name) = (gpu.uuid.clone(), gpu.name.clone());
    (labels.pci_address, labels.vendor) = (gpu.pci_address.clone(), gpu.vendor);
    labels
}
