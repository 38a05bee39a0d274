//! Puts one sample together: first the GPUs that have done no harm, then each of the others.

use std::sync::atomic::Ordering;
use std::time::Duration;

use gpu_sampler_protocol::limits;
use gpu_sampler_protocol::message::{Answer, Command};

use super::probe::Probe;
use super::{Client, Patience, Setback};
use crate::sampler::{Broken, Budget, Sampler};
use crate::{Error, Gpu, GpuId, GpuStatus, Problem, ProblemKind, Sample};

/// A host that comes back for a slow sample later than this would get old figures.
pub const LONGEST_PAUSE: Duration = Duration::from_millis(limits::WINDOW_MILLISECONDS as u64);
/// How long a GPU that has hung only once gets to be back in the very next sample.
const SECOND_CHANCE: Duration = Duration::from_secs(1);
/// How long to wait after a probe that never reached its GPU.
const PROBE_PAUSE: Duration = Duration::from_secs(10);

/// A sample that has outlasted its deadline.
pub struct Unfinished {
    paused_at: Duration,
    /// What has arrived, and the position of the GPU that is being asked on its own.
    partial: Option<(Sample, usize)>,
}

impl Client {
    pub(super) fn collect(
        &mut self,
        command: fn(Vec<GpuId>) -> Command,
        patience: Patience,
    ) -> Result<Sample, Setback> {
        let mut budget = self.budget(self.settings.timeout);
        let is_resumed = self.sampler.as_ref().is_some_and(Sampler::owes_answer);
        let (mut sample, first) = match self.unfinished.take() {
            Some(Unfinished { partial: Some(partial), .. }) if is_resumed => partial,
            _ => {
                let command = command(self.policy.avoided());
                let sample = self.fetch(command, &mut budget, patience, false)?;
                self.policy.listed(&sample.gpus.iter().map(Gpu::id).collect::<Vec<_>>());
                self.book_probe(Duration::ZERO);
                (sample, 0)
            }
        };

        for position in first..sample.gpus.len() {
            let avoided =
                sample.gpus.get(position).filter(|gpu| gpu.status == GpuStatus::Quarantined);
            let Some(gpu) = avoided.map(Gpu::id) else { continue };
            let answered = sample.gpus.iter().any(|gpu| gpu.status == GpuStatus::Ok);
            let may_retry =
                self.sampler.is_some() && self.policy.may_retry(&gpu, self.now(), self.stuck());
            if may_retry && answered && self.policy.is_suspect(&gpu) {
                if let Some(probed) = self.probe(&gpu, &budget) {
                    merge(&mut sample, position, probed);
                    continue;
                }
            } else if may_retry {
                match self.fetch(Command::SampleOne(gpu.index), &mut budget, patience, answered) {
                    Ok(retried) => {
                        self.policy.survived(self.now(), &gpu);
                        merge(&mut sample, position, retried);
                        continue;
                    }
                    Err(setback) if self.unfinished.is_some() => {
                        let partial = Some((sample, position));
                        self.unfinished = Some(Unfinished { paused_at: self.now(), partial });
                        return Err(setback);
                    }
                    Err(Setback::Failed(error)) if answered => {
                        sample.problems.push(error.problem())
                    }
                    Err(setback) => return Err(setback),
                }
            }
            let problem = self.explain_quarantine(gpu, &sample.problems);
            sample.problems.push(problem);
        }
        sample.problems.extend(self.health_fault.clone());
        sample.problems.truncate(limits::PROBLEMS);
        self.policy.sampled(self.now());
        Ok(sample)
    }

    /// Ends a sampler whose answer would be too old to pass for the present.
    pub(super) fn drop_stale_sample(&mut self) {
        let now = self.now();
        if self.unfinished.take_if(|it| now.saturating_sub(it.paused_at) > LONGEST_PAUSE).is_some()
        {
            self.sampler = None;
        }
    }

    /// Sends `command`, unless the sampler is still working on it. `answered` tells whether some
    /// GPU has already answered for this sample.
    pub(super) fn fetch(
        &mut self,
        command: Command,
        budget: &mut Budget,
        patience: Patience,
        answered: bool,
    ) -> Result<Sample, Setback> {
        let mut outcome = match &mut self.sampler {
            Some(sampler) if sampler.owes_answer() => sampler.await_answer(budget),
            Some(sampler) => sampler.ask(command, budget),
            None => Err(Broken::Ended),
        };
        while outcome == Err(Broken::Late) && self.is_merely_slow() {
            if patience == Patience::UntilTheDeadline {
                self.unfinished = Some(Unfinished { paused_at: self.now(), partial: None });
                return Err(Setback::Failed(slow()));
            }
            *budget = self.budget(self.settings.timeout);
            outcome = self.sampler.as_mut().map_or(outcome, |sampler| sampler.await_answer(budget));
        }
        let Answer::Sample { sample, worn_out } = self.judge(outcome, budget, answered)? else {
            return Err(self.broke(Broken::BadFrame("it is no sample".into()), budget, answered));
        };
        self.worn_out |= worn_out;
        for gpu in sample.gpus.iter().filter(|gpu| gpu.status == GpuStatus::Ok) {
            self.policy.answered(self.now(), &gpu.id());
        }
        Ok(sample)
    }

    /// Whether a driver call has returned in the second half of the deadline.
    fn is_merely_slow(&mut self) -> bool {
        let recently = self.settings.timeout / 2;
        !self.cancel.load(Ordering::Relaxed)
            && self.sampler.as_mut().is_some_and(|sampler| sampler.has_progressed(recently))
    }

    /// Starts a probe if none is running. Returns its sample only if that comes at once.
    fn probe(&mut self, gpu: &GpuId, budget: &Budget) -> Option<Sample> {
        if self.probe.is_some() || self.now() < self.next_probe {
            return None;
        }
        self.probe = Some(Probe::start(self, gpu.clone()).ok()?);
        self.history.starts += 1;
        if self.policy.quarantined().iter().any(|quarantined| quarantined.matches(gpu)) {
            return None;
        }
        self.book_probe(SECOND_CHANCE.min(budget.left()))
    }

    /// Tells the policy how the probe has ended, if it ends within `wait`.
    fn book_probe(&mut self, wait: Duration) -> Option<Sample> {
        let outcome = self.probe.as_ref()?.outcome(wait)?;
        let gpu = self.probe.take()?.gpu.clone();
        match outcome {
            Ok(sample) => {
                self.policy.survived(self.now(), &gpu);
                return Some(sample);
            }
            Err(Error::Fault(fault)) => {
                if fault.costs_only_health {
                    (self.health_fault, self.worn_out) = (Some(fault.loss_of_health()), true);
                } else {
                    self.policy.fault(self.now(), fault.problem().on(gpu), true);
                }
                self.history.faults += 1;
                self.history.last_fault = Some(*fault);
            }
            Err(_) => self.next_probe = self.now() + PROBE_PAUSE,
        }
        None
    }

    fn explain_quarantine(&self, gpu: GpuId, told: &[Problem]) -> Problem {
        let cause = self.policy.cause_of_quarantine(&gpu);
        let untold = cause.filter(|cause| !told.contains(cause));
        let why = untold.map_or("asking it ends the sampler".into(), ToString::to_string);
        let message = format!("GPU {} is quarantined: {why}", gpu.index);
        let call = cause.and_then(|cause| cause.call.as_deref());
        Problem::new(ProblemKind::Quarantined, message).on(gpu).in_call(call)
    }
}

fn slow() -> Error {
    let why = "the driver is slow, and this sample is not finished. Ask again at once to get it, \
               or raise the timeout";
    Error::Unavailable { cause: Problem::new(ProblemKind::Gap, why), retry_in: Duration::ZERO }
}

/// Puts a GPU that was asked on its own in its place, unless it is already there under another index.
fn merge(sample: &mut Sample, position: usize, mut retried: Sample) {
    let is_new = |gpu: &Gpu| {
        gpu.uuid.is_none()
            || sample.gpus.iter().all(|seen| seen.index == gpu.index || seen.uuid != gpu.uuid)
    };
    if let Some(gpu) = retried.gpus.pop().filter(is_new)
        && let Some(place) = sample.gpus.get_mut(position)
    {
        *place = gpu;
    }
    sample.driver = retried.driver;
    sample.problems.append(&mut retried.problems);
}
