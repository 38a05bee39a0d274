//! What the NVML proxy needs of a client beyond samples. Not part of the API.

use gpu_sampler_protocol::message::{Answer, Command};
use gpu_sampler_protocol::relay::{Call, Returned};

use super::Client;
use crate::sampler::{Broken, Sampler};
use crate::{Error, Sample};

#[doc(hidden)]
impl Client {
    /// A sample of processes alone, which takes fewer driver calls.
    pub fn list_processes(&mut self) -> Result<Sample, Error> {
        self.sample_with(Command::ListExcept)
    }

    /// Starts the driver, whatever the off switch says.
    pub fn start_driver(&mut self) -> Result<(), Error> {
        self.disown_if_forked();
        self.attempt(|_| Ok(()))
    }

    /// Makes one call, whatever the off switch says. It is sent once, whatever happens.
    pub fn relay(&mut self, call: &Call) -> Result<Returned, Error> {
        self.disown_if_forked();
        if self.sampler.as_ref().is_some_and(Sampler::has_ended) {
            self.release();
        }
        self.start_driver()?;
        let mut budget = self.budget(self.settings.timeout);
        let returned =
            self.ask(Command::Relay(call.clone()), &mut budget, false).and_then(|answer| {
                match answer {
                    Answer::Returned(returned) => Ok(returned),
                    _ => {
                        Err(self.broke(Broken::BadFrame("it is no return".into()), &budget, false))
                    }
                }
            });
        returned.map_err(|setback| self.give_up(setback))
    }

    /// Ends the sampler, so that the driver is free.
    pub fn release(&mut self) {
        self.disown_if_forked();
        self.sampler = None;
    }

    /// The session that holds all processes of the last sampler.
    pub fn last_session(&self) -> Option<u32> {
        self.last_session
    }
}
