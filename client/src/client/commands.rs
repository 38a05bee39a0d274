//! The protocol's own commands, for a host such as `doctor` or the proxies' relay.

use gpu_sampler_protocol::message::{Answer, Command, DriverChoice};
use gpu_sampler_protocol::probe::Library;
use gpu_sampler_protocol::relay::{Call, Returned};

use super::Client;
use crate::Error;
use crate::sampler::Broken;
use crate::settings::Settings;

impl Client {
    /// A client that has no row in `gpu-sampler status`.
    pub fn unlisted(settings: Settings) -> Self {
        let mut client = Self::new(settings);
        client.status_file = None;
        client
    }

    /// Starts the driver, whatever the off switch says.
    pub fn start_driver(&mut self) -> Result<(), Error> {
        self.disown_if_forked();
        self.attempt(|_| Ok(()))
    }

    /// Makes one call, whatever the off switch says. It is sent once, whatever happens.
    pub fn relay(&mut self, call: &Call) -> Result<Returned, Error> {
        match self.request(Command::Relay(call.clone()))? {
            Answer::Returned(returned) => Ok(returned),
            _ => Err(self.misunderstood()),
        }
    }

    /// Sends one command to a running driver, as [`Self::relay`] does.
    pub fn request(&mut self, command: Command) -> Result<Answer, Error> {
        self.disown_if_forked();
        if self.sampler.as_ref().is_some_and(|sampler| sampler.has_ended() || sampler.owes_answer())
        {
            self.release();
        }
        self.start_driver()?;
        let mut budget = self.budget(self.settings.timeout);
        self.ask(command, &mut budget).map_err(|setback| self.give_up(setback))
    }

    /// Describes the driver's library, in a sampler that ends afterwards.
    pub fn inspect(&mut self) -> Result<Library, Error> {
        self.release();
        let command = Command::Inspect(self.settings.driver.clone());
        let answer = self.launch().and_then(|mut budget| self.ask(command, &mut budget));
        self.release();
        match answer.map_err(|setback| self.give_up(setback))? {
            Answer::Inspected { source, library } => {
                self.history.source = source;
                Ok(library)
            }
            _ => Err(self.misunderstood()),
        }
    }

    /// The drivers that this node needs, from a sampler that ends afterwards.
    pub fn drivers(&mut self) -> Result<Vec<DriverChoice>, Error> {
        self.release();
        let drivers = self.launch().and_then(|mut budget| self.survey(&mut budget));
        self.release();
        drivers.map_err(|setback| self.give_up(setback))
    }

    pub(super) fn driver(&self) -> DriverChoice {
        self.driver.as_ref().unwrap_or(&self.settings.driver).clone()
    }

    fn misunderstood(&mut self) -> Error {
        let broken = Broken::BadFrame("it answers another question".into());
        let setback = self.broke(broken, &self.budget(self.settings.timeout), false);
        self.give_up(setback)
    }

    /// A running sampler keeps its driver.
    pub fn reconfigure(&mut self, settings: Settings) {
        self.settings = settings;
    }

    /// The session that holds all processes of the last sampler.
    pub fn last_session(&self) -> Option<u32> {
        self.last_session
    }
}
