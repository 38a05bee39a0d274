//! Gets a client a sampler that is ready for requests.

use std::os::unix::ffi::OsStrExt;

use gpu_sampler_protocol::limits::STUCK_SAMPLERS;
use gpu_sampler_protocol::message::{Answer, Command, DriverChoice};

use super::{Client, Pair, Setback};
use crate::sampler::{self, Broken, Budget, Sampler};
use crate::{Problem, ProblemKind};

impl Client {
    /// On a node with two drivers it leaves a [`Pair`] in place of the sampler.
    pub(super) fn start(&mut self) -> Result<(), Setback> {
        let mut budget = self.launch()?;
        let drivers = self.survey(&mut budget)?;
        if let [first, second] = &drivers[..] {
            self.sampler = None;
            self.pair = Some(Pair::new(self, [first.clone(), second.clone()]).into());
            return Ok(());
        }
        self.driver = drivers.into_iter().next();
        let driver = self.driver();
        if !driver.is_simulated() && driver != DriverChoice::Procfs {
            self.enter(&driver, &mut budget)?;
        }
        if self.health_fault.is_some() {
            self.ask(Command::LeaveOutHealth, &mut budget)?;
        }
        let answer = self.ask(Command::Start(driver), &mut budget)?;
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

    /// The drivers that this node needs.
    pub(super) fn survey(&mut self, budget: &mut Budget) -> Result<Vec<DriverChoice>, Setback> {
        let wanted = self.settings.driver.clone();
        let Some(sysfs) = &self.settings.sysfs else {
            return Ok(vec![wanted]);
        };
        let sysfs = sysfs.as_os_str().as_bytes().into();
        match self.ask(Command::Survey { wanted: wanted.clone(), sysfs }, budget)? {
            Answer::Drivers(drivers) => Ok(drivers),
            _ => Ok(vec![wanted]),
        }
    }

    /// Fails on a node that has all the stuck samplers that it may have.
    fn enter(&mut self, driver: &DriverChoice, budget: &mut Budget) -> Result<(), Setback> {
        let run_dir = self.settings.run_dir.as_os_str().as_bytes().into();
        let command = match driver {
            DriverChoice::Amdgpu { .. } | DriverChoice::RocmSmi => Command::EnterAmd(run_dir),
            _ => Command::Enter(run_dir),
        };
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
