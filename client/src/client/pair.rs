//! The two drivers of a mixed node. Each has a client and a thread of its own, and so its own sampler,
//! strikes and deadlines: nothing that one driver does costs the other a figure.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use gpu_sampler_protocol::message::DriverChoice;

use super::Patience;
use super::collect::LONGEST_PAUSE;
use super::{Client, Order};
use crate::fork::Guarded;
use crate::logbook::Logbook;
use crate::settings::Settings;
use crate::{
    Error, Gpu, GpuStatus, Problem, ProblemKind, Sample, Source, State, Status, sampler, sys,
};

/// How long a host that keeps totals waits for the slower driver. Its sample is then left for a later call.
const GRACE: Duration = Duration::from_millis(800);
/// Meters that have waited longer would be booked at the wrong time.
const OLDEST_METERS: Duration = Duration::from_secs(2);
/// How often a wait looks whether the host has cancelled it.
const SLICE: Duration = Duration::from_millis(50);

type Outcome = Result<Sample, Error>;

/// Dropping it ends both threads within a second.
pub struct Pair {
    halves: [Half; 2],
    /// Each thread sends its half's place, its outcome and the time of that.
    results: (Sender<Arrival>, Receiver<Arrival>),
    cancel: Arc<AtomicBool>,
}

type Arrival = (usize, Outcome, Instant);

struct Half {
    driver: DriverChoice,
    client: Arc<Guarded<Client>>,
    /// It has the client until its outcome has arrived.
    thread: Option<JoinHandle<()>>,
    began: Instant,
    /// One that has arrived, and is not yet in a sample.
    outcome: Option<(Outcome, Instant)>,
    /// What the client is to forget as its next sample begins.
    forget: Option<fn(&mut Client)>,
    /// As of its last outcome.
    status: Status,
    /// The GPUs of its last sample, without their figures.
    listed: Vec<Gpu>,
    /// In that sample.
    had_processes: bool,
}

impl Pair {
    /// The first driver takes over what `host` knows of bad GPUs.
    pub fn new(host: &mut Client, drivers: [DriverChoice; 2]) -> Self {
        let cancel = Arc::<AtomicBool>::default();
        let halves = drivers.map(|driver| {
            let mut client = Client::unlisted(host.settings.for_only(driver.clone()));
            (client.cancel, client.born) = (cancel.clone(), host.born);
            client.logbook = Logbook::holding();
            client.policy = mem::take(&mut host.policy);
            Half {
                driver,
                status: client.status(),
                client: Arc::new(Guarded::new(client)),
                thread: None,
                began: Instant::now(),
                outcome: None,
                forget: None,
                listed: Vec::new(),
                had_processes: false,
            }
        });
        Self { halves, results: crossbeam_channel::unbounded(), cancel }
    }

    /// The state is the better of the two, and the counts are their sums.
    pub fn status(&self) -> Status {
        let [first, second] = self.halves.each_ref().map(|half| half.status.clone());
        let is_either = |state: &State| first.state == *state || second.state == *state;
        let states = [State::Running, State::Idle, State::Waiting];
        let is_simulated = [first.source, second.source].contains(&Source::Simulated);
        Status {
            state: states.into_iter().find(is_either).unwrap_or(first.state),
            source: if is_simulated { Source::Simulated } else { Source::Mixed },
            starts: first.starts + second.starts,
            faults: first.faults + second.faults,
            stuck: first.stuck + second.stuck,
            strikes: first.strikes.max(second.strikes),
            quarantined: [first.quarantined, second.quarantined].concat(),
            confined: first.confined.or(second.confined),
            last_fault: first.last_fault.or(second.last_fault),
        }
    }

    pub fn has_given_up(&self) -> bool {
        self.halves.iter().any(|half| half.status.state == State::Disabled)
    }

    /// It takes effect as each driver's next sample begins.
    pub fn rearm(&mut self) {
        self.forgive_strikes();
        for half in &mut self.halves {
            half.forget = Some(Client::rearm);
            half.status.quarantined.clear();
        }
    }

    /// It takes effect as each driver's next sample begins.
    pub fn forgive_strikes(&mut self) {
        for half in &mut self.halves {
            half.forget.get_or_insert(Client::forgive_strikes);
            if matches!(half.status.state, State::Disabled | State::Waiting) {
                half.status.state = State::Idle;
            }
            half.status.strikes = 0;
        }
    }

    /// Ends both samplers.
    pub fn release(&mut self) {
        self.cancel.store(true, Ordering::Relaxed);
        for half in &mut self.halves {
            half.join();
            half.outcome = None;
            if let Some(mut client) = half.client.lock() {
                client.release();
                half.status = client.status();
            }
        }
        while self.results.1.try_recv().is_ok() {}
        self.cancel.store(false, Ordering::Relaxed);
    }

    /// Waits no longer than the deadlines of the two clients, or until the host sets `cancel`.
    pub fn sample(&mut self, order: Order, settings: &Settings, cancel: &AtomicBool) -> Outcome {
        while self.receive(Duration::ZERO) {}
        for (place, half) in self.halves.iter_mut().enumerate() {
            half.outcome.take_if(|(_, ended)| ended.elapsed() > LONGEST_PAUSE);
            if half.thread.is_none() && half.outcome.is_none() {
                half.begin(order, settings, place, self.results.0.clone());
            }
        }
        let (asked, keeps_totals) = (Instant::now(), order.1 == Patience::WhileItWorks);
        while self.halves.iter().any(Half::is_sampling) {
            if cancel.load(Ordering::Relaxed) {
                self.release();
                return Err(Error::off("sampling has been stopped"));
            }
            if keeps_totals && self.has_waited_enough(asked, settings.timeout) {
                break;
            }
            self.receive(SLICE);
        }
        while self.receive(Duration::ZERO) {}
        let [first, second] = self.halves.each_mut().map(|half| half.take_outcome(keeps_totals));
        self.joined(first, second)
    }

    /// Books one outcome, if any arrives within `wait`.
    fn receive(&mut self, wait: Duration) -> bool {
        let Ok((place, outcome, ended)) = self.results.1.recv_timeout(wait) else { return false };
        if let Some(half) = self.halves.get_mut(place) {
            half.join();
            half.outcome = Some((outcome, ended));
        }
        true
    }

    fn has_waited_enough(&self, asked: Instant, timeout: Duration) -> bool {
        let [first, second] = &self.halves;
        let (quick, slow) = if first.is_sampling() { (second, first) } else { (first, second) };
        let Some((Ok(sample), _)) = &quick.outcome else { return false };
        let is_first_start = slow.status.state == State::Idle && slow.status.faults == 0;
        let may_be_starting = is_first_start && slow.began.elapsed() < timeout;
        // A GPU that only drives a screen must not hurry a slow driver that has the jobs.
        let only_slow_is_used = slow.had_processes && !has_processes(sample);
        asked.elapsed() >= GRACE && !may_be_starting && !only_slow_is_used
    }

    fn joined(&mut self, first: Outcome, second: Outcome) -> Outcome {
        match (&first, &second) {
            (Err(Error::Disabled(_)), Err(_)) => return second,
            (Err(_), Err(_)) => return first,
            _ => {}
        }
        let mut sample = self.halves[0].or_stand_ins(first, 0);
        let next_index = sample.gpus.last().map_or(0, |last| last.index + 1);
        let mut other = self.halves[1].or_stand_ins(second, next_index);
        if other.gpus.first().is_some_and(|gpu| gpu.index < next_index) {
            let why = "the first driver lists more GPUs than the PCI bus has, so those of the \
                       second are left out. Check GPU_SAMPLER_SYSFS";
            other.problems = vec![Problem::new(ProblemKind::Implausible, why)];
            other.gpus.clear();
        }
        sample.source = self.status().source;
        sample.gpus.append(&mut other.gpus);
        sample.problems.append(&mut other.problems);
        Ok(sample)
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        self.release();
    }
}

impl Half {
    fn begin(&mut self, order: Order, settings: &Settings, place: usize, results: Sender<Arrival>) {
        let (shared, settings) = (self.client.clone(), settings.for_only(self.driver.clone()));
        let forget = self.forget;
        let thread = sys::spawn_thread(move || {
            let Some(mut client) = shared.lock() else { return };
            client.settings = settings;
            if let Some(forget) = forget {
                forget(&mut client);
            }
            let _ = results.send((place, client.sample_with(order), Instant::now()));
        });
        self.began = Instant::now();
        match thread {
            Ok(thread) => (self.thread, self.forget) = (Some(thread), None),
            Err(error) => {
                let (cause, retry_in) = (sampler::no_resources(&error), Duration::ZERO);
                self.outcome = Some((Err(Error::Unavailable { cause, retry_in }), self.began));
            }
        }
    }

    fn is_sampling(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    /// Only for a thread that has sent its outcome, or has been cancelled.
    fn join(&mut self) {
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        if let Some(mut client) = self.client.lock() {
            client.logbook.flush();
            self.status = client.status();
        }
    }

    fn take_outcome(&mut self, keeps_totals: bool) -> Outcome {
        let Some((outcome, ended)) = self.outcome.take() else {
            let cause = Problem::new(ProblemKind::Gap, "its driver has not answered in time");
            return Err(Error::Unavailable { cause, retry_in: Duration::ZERO });
        };
        let mut sample = outcome?;
        if keeps_totals && ended.elapsed() > OLDEST_METERS {
            for gpu in &mut sample.gpus {
                (gpu.power_milliwatts, gpu.energy_millijoules) = (None, None);
            }
        }
        Ok(sample)
    }

    /// The GPUs of a driver that gave no sample are listed as failed, so that a job on them does not
    /// read as idle. If they were never seen, one at `first_index` stands for them all.
    fn or_stand_ins(&mut self, outcome: Outcome, first_index: u32) -> Sample {
        let problem = match outcome {
            Ok(sample) => {
                self.listed = sample.gpus.iter().map(stand_in).collect();
                self.had_processes = has_processes(&sample);
                return sample;
            }
            Err(error) => error.problem(),
        };
        let mut sample = Sample::default();
        sample.gpus = self.listed.clone();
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
}

fn has_processes(sample: &Sample) -> bool {
    sample.gpus.iter().any(|gpu| gpu.processes.as_ref().is_some_and(|list| !list.is_empty()))
}

fn stand_in(gpu: &Gpu) -> Gpu {
    let mut labels = Gpu::default();
    (labels.index, labels.minor, labels.status) = (gpu.index, gpu.minor, GpuStatus::Failed);
    (labels.uuid, labels.name) = (gpu.uuid.clone(), gpu.name.clone());
    (labels.pci_address, labels.vendor) = (gpu.pci_address.clone(), gpu.vendor);
    labels
}
