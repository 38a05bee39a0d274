//! Asks a suspect GPU through a sampler of its own, so that the other GPUs never wait for it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_channel::Receiver;
use gpu_sampler_protocol::message::Command;

use super::{Client, Patience};
use crate::{Error, GpuId, Sample, sys};

/// Dropping it ends its thread and its sampler, and waits for neither.
pub struct Probe {
    pub gpu: GpuId,
    outcome: Receiver<Result<Sample, Error>>,
    cancel: Arc<AtomicBool>,
}

impl Probe {
    pub fn start(parent: &Client, gpu: GpuId) -> io::Result<Self> {
        let mut client = Client::unlisted(parent.settings.for_only(parent.driver()));
        client.token = parent.probe_token.clone();
        client.health_fault = parent.health_fault.clone();
        let (cancel, command) = (client.cancel.clone(), Command::SampleOne(gpu.index));
        let (sender, outcome) = crossbeam_channel::bounded(1);
        sys::spawn_thread(move || {
            let outcome = client.attempt(|client| {
                let mut budget = client.budget(client.settings.timeout);
                client.fetch(command.clone(), &mut budget, Patience::WhileItWorks, false)
            });
            drop(client);
            let _ = sender.send(outcome);
        })?;
        Ok(Self { gpu, outcome, cancel })
    }

    /// `None` if it still runs after `wait`.
    pub fn outcome(&self, wait: Duration) -> Option<Result<Sample, Error>> {
        self.outcome.recv_timeout(wait).ok()
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.cancel.store(true, Ordering::Relaxed);
    }
}
