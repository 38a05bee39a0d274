//! For a long-lived host that drives a client from a thread of its own, as this project's agent does.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use gpu_sampler_protocol::message::Command;

use super::{Client, Patience};
use crate::{Error, GpuId, Problem, ProblemKind, Sample, State};

impl Client {
    /// As [`Self::sample`], but past the timeout for as long as the driver's calls return.
    ///
    /// Of two drivers, one that takes over 0.8 s is not waited for, unless it alone has processes. Its
    /// GPUs are then listed as failed, and its answer goes into a later sample.
    pub fn sample_patiently(&mut self) -> Result<Sample, Error> {
        self.sample_with((Command::SampleExcept, Patience::WhileItWorks))
    }

    /// The same for what enters a job's totals, which takes fewer driver calls.
    pub fn sample_for_totals(&mut self) -> Result<Sample, Error> {
        self.sample_with((Command::AccountExcept, Patience::WhileItWorks))
    }

    /// The same for processes alone, which takes the fewest.
    pub fn list_processes(&mut self) -> Result<Sample, Error> {
        self.sample_with((Command::ListExcept, Patience::WhileItWorks))
    }

    /// Whether the sampling of any driver is disabled.
    pub fn has_given_up(&self) -> bool {
        self.status().state == State::Disabled
            || self.pair.as_ref().is_some_and(|pair| pair.has_given_up())
    }

    /// As [`Self::rearm`], but a GPU in quarantine stays there.
    pub fn forgive_strikes(&mut self) {
        self.disown_if_forked();
        self.policy.forgive_strikes();
        self.worn_out |= self.health_fault.take().is_some();
        if let Some(pair) = &mut self.pair {
            pair.forgive_strikes();
        }
    }

    /// While `cancel` is set, every wait is cut short.
    pub fn cancel_with(&mut self, cancel: Arc<AtomicBool>) {
        self.cancel = cancel;
    }

    /// Has `gpu` probed on its own before it is asked with the others.
    pub fn suspect(&mut self, gpu: GpuId) {
        let cause = Problem::new(ProblemKind::Hang, "asking it ended an earlier sampler");
        self.policy.fault(self.now(), cause.on(gpu), true);
    }

    /// Ends the sampler, so that the driver is free.
    pub fn release(&mut self) {
        self.disown_if_forked();
        (self.probe, self.unfinished) = (None, None);
        self.sampler = None;
        if let Some(pair) = &mut self.pair {
            pair.release();
        }
    }
}
