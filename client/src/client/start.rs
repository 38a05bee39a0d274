//! Gets a client a sampler that is ready for requests.

use std::os::unix::ffi::OsStrExt;

use gpu_sampler_protocol::limits::STUCK_SAMPLERS;
use gpu_sampler_protocol::message::{Answer, Command, DriverChoice};

use super::{Client, Setback};
use crate::sampler::{self, Broken, Budget, Sampler};
use crate::{Problem, ProblemKind};

impl Client {
    pub(super) fn start(&mut self) -> Result<(), Setback> {
        let mut budget = self.launch()?;
        if matches!(self.settings.driver, DriverChoice::System | DriverChoice::Library(_)) {
            self.enter(&mut budget)?;
        }
        if self.health_fault.is_some() {
            self.ask(Command::LeaveOutHealth, &mut budget)?;
        }
        let answer = self.ask(Command::Start(self.settings.driver.clone()), &mut budget)?;
        if let Answer::Started { source, confined } = answer {
            (self.history.source, self.history.confined) = (source, Some(confined));
        }
        Ok(())
    }

    /// Spawns and greets a sampler. Returns what is left of the start timeout.
    pub(super) fn launch(&mut self) -> Result<Budget, Setback> {
        let mut budget = self.budget(self.settings.start_timeout);
        let launched = sampler::launch(&self.settings, self.token.clone(), &mut budget);
        self.sampler = launched.map_err(|problem| self.unavailable(problem))?;
        self.history.starts += 1;
        self.last_session = self.sampler.as_ref().and_then(Sampler::pid);
        let greeted =
            self.sampler.as_mut().map_or(Err(Broken::Late), |sampler| sampler.greet(&mut budget));
        greeted.map_err(|broken| self.broke(broken, &budget, false))?;
        Ok(budget)
    }

    /// Fails on a node that has all the stuck samplers that it may have.
    fn enter(&mut self, budget: &mut Budget) -> Result<(), Setback> {
        let command = Command::Enter(self.settings.run_dir.as_os_str().as_bytes().into());
        if self.ask(command, budget)? == Answer::Entered(true) {
            return Ok(());
        }
        let why = format!(
            "{STUCK_SAMPLERS} samplers on this node have not come back from the driver, so no \
             other is started. See `gpu-sampler status`; reset the GPU, or reboot"
        );
        Err(self.unavailable(Problem::new(ProblemKind::Stuck, why)))
    }
}
