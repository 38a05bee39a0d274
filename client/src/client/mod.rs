//! Carries out the policy: starts samplers, asks them, and tells the policy what happened.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use gpu_sampler_protocol::message::{Answer, Command, DriverChoice};

mod collect;
mod commands;
mod daemon;
mod pair;
mod probe;
mod setback;
mod start;

use collect::Unfinished;
use pair::Pair;
use probe::Probe;
use setback::Setback;

use crate::fork::Owner;
use crate::logbook::Logbook;
use crate::policy::Policy;
use crate::sampler::{Broken, Budget, Sampler, Token};
use crate::settings::Settings;
use crate::status_file::{Entry, StatusFile};
use crate::{Builder, Error, GpuId, Problem, Sample, Source, State, Status};

/// Takes samples through a sampler process that it starts, watches and replaces.
///
/// Dropping it ends the sampler within a second. In a forked copy of the host it leaves the
/// parent's sampler alone, and starts its own when asked for a sample.
pub struct Client {
    pub(crate) settings: Settings,
    /// The one that the last survey of the node has named.
    driver: Option<DriverChoice>,
    /// If it has named two, they do the sampling.
    pair: Option<Box<Pair>>,
    policy: Policy,
    sampler: Option<Sampler>,
    token: Token,
    unfinished: Option<Unfinished>,
    probe: Option<Probe>,
    /// As `token`, for the samplers of probes.
    probe_token: Token,
    next_probe: Duration,
    /// The process that `sampler` belongs to.
    owner: Owner,
    /// Cuts a wait short, for a host that is shutting down.
    pub(crate) cancel: Arc<AtomicBool>,
    born: Instant,
    logbook: Logbook,
    /// `None` if it is not listed, or the agent publishes for it.
    status_file: Option<StatusFile>,
    /// The counters of [`Status`]. Its other fields are worked out on demand.
    history: Status,
    off: bool,
    worn_out: bool,
    /// Why no GPU is asked for its health.
    health_fault: Option<Problem>,
    /// The session of the last sampler.
    last_session: Option<u32>,
}

/// How long to wait for a driver whose calls are slow, but return.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Patience {
    /// Then the next call goes on with the same sample.
    UntilTheDeadline,
    /// For a caller whom no shepherd is waiting for.
    WhileItWorks,
}

/// What to ask the sampler for, and how long to wait.
type Order = (fn(Vec<GpuId>) -> Command, Patience);

impl Client {
    /// The options for a new client.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn new(settings: Settings) -> Self {
        let source =
            if settings.driver.is_simulated() { Source::Simulated } else { Source::default() };
        Self {
            off: settings.disable,
            status_file: Some(StatusFile::new(&settings.run_dir)),
            settings,
            driver: None,
            pair: None,
            policy: Policy::default(),
            sampler: None,
            token: Token::default(),
            unfinished: None,
            probe: None,
            probe_token: Token::default(),
            next_probe: Duration::ZERO,
            owner: Owner::this_process(),
            cancel: Arc::default(),
            born: Instant::now(),
            logbook: Logbook::default(),
            history: Status { source, ..Status::default() },
            worn_out: false,
            health_fault: None,
            last_session: None,
        }
    }

    /// Takes a sample, starting a sampler if none is running.
    ///
    /// It returns within the timeout, plus the start timeout if it has to start a sampler, plus
    /// a second to end one that failed. While the client waits, is disabled or is switched off,
    /// it returns at once.
    ///
    /// On a node with GPUs of two vendors, each has its own sampler and its own strikes, and both are
    /// asked at once. The sample fails only if both do.
    ///
    /// A driver whose calls are slow, but return, is no fault. At the timeout the result is then
    /// [`Error::Unavailable`], and a call within the next 12 s goes on with the same sample.
    pub fn sample(&mut self) -> Result<Sample, Error> {
        self.sample_with((Command::SampleExcept, Patience::UntilTheDeadline))
    }

    /// After a sample has failed for this `reason`: the GPUs as the [`Fallback`](crate::Fallback)
    /// names them, with no figures, and the reason among their problems. `None` if there is no
    /// fallback, it fails too, or sampling is off.
    pub fn fall_back(&self, reason: &Problem) -> Option<Sample> {
        let settings = self.settings.for_fallback()?;
        let mut sample = Self::new(settings).sample().ok()?;
        sample.problems.insert(0, reason.clone());
        Some(sample)
    }

    fn sample_with(&mut self, order: Order) -> Result<Sample, Error> {
        self.disown_if_forked();
        self.drop_stale_sample();
        let off = self.settings.switched_off();
        self.off = off.is_some();
        if self.off {
            self.release();
        }
        if self.sampler.is_none() && self.status().state == State::Idle {
            self.publish(Entry::starting(self.status()));
        }
        let outcome = off.map_or_else(|| self.sample_every_driver(order), Err);
        if self.unfinished.is_none() && mem::take(&mut self.worn_out) {
            self.sampler = None;
        }
        let now = self.now();
        // The two clients of a pair have their own logbooks.
        if !self.cancel.load(Ordering::Relaxed) && (self.pair.is_none() || self.off) {
            self.logbook.note(now, &outcome);
        }
        // The third strike is logged now: the host may never ask again.
        if let (false, disabled @ Err(Error::Disabled(_))) = (self.off, self.policy.permit(now, 0))
        {
            self.probe = None;
            self.logbook.note(now, &disabled.map(|()| Sample::default()));
        }
        self.publish(Entry::new(self.status(), &outcome));
        outcome
    }

    fn sample_every_driver(&mut self, order: Order) -> Result<Sample, Error> {
        loop {
            if let Some(pair) = &mut self.pair {
                return pair.sample(order, &self.settings, &self.cancel);
            }
            // Starting a sampler may show that the node needs a pair.
            let alone = |client: &mut Self| match client.pair {
                None => client.collect(order.0, order.1).map(Some),
                Some(_) => Ok(None),
            };
            if let Some(sample) = self.attempt(alone)? {
                return Ok(sample);
            }
        }
    }

    /// How the client is doing, as of its last sample.
    pub fn status(&self) -> Status {
        if let Some(pair) = &self.pair {
            let status = pair.status();
            return if self.off { Status { state: State::Off, ..status } } else { status };
        }
        let stuck = self.stuck();
        let state = match self.policy.permit(self.now(), stuck) {
            _ if self.off => State::Off,
            Err(Error::Disabled(_)) => State::Disabled,
            Err(_) => State::Waiting,
            Ok(()) if self.sampler.is_some() => State::Running,
            Ok(()) => State::Idle,
        };
        let (strikes, quarantined) = (self.policy.strikes(), self.policy.quarantined());
        Status { state, strikes, quarantined, stuck, ..self.history.clone() }
    }

    /// Forgets every strike, quarantine and wait, as after a driver upgrade.
    pub fn rearm(&mut self) {
        self.disown_if_forked();
        self.policy = Policy::default();
        self.worn_out |= self.health_fault.take().is_some();
        if let Some(pair) = &mut self.pair {
            pair.rearm();
        }
    }

    /// Does `work` with a running sampler.
    fn attempt<T>(
        &mut self,
        mut work: impl FnMut(&mut Self) -> Result<T, Setback>,
    ) -> Result<T, Error> {
        // A SIGTERM or SIGSTOP meant for the job may have reached the sampler meanwhile.
        if self.sampler.is_some() {
            match work(self) {
                Err(Setback::Dismissed(_)) => {}
                outcome => return outcome.map_err(|setback| self.give_up(setback)),
            }
        }
        self.policy.permit(self.now(), self.stuck())?;
        self.start().and_then(|()| work(self)).map_err(|setback| self.give_up(setback))
    }

    fn ask(&mut self, command: Command, budget: &mut Budget) -> Result<Answer, Setback> {
        let sampler = self.sampler.as_mut();
        let outcome = sampler.map_or(Err(Broken::Ended), |sampler| sampler.ask(command, budget));
        self.judge(outcome, budget, false)
    }

    /// A forked copy may have closed and reused our descriptors, so they are not even closed.
    fn disown_if_forked(&mut self) {
        if self.owner.is_forked_copy() {
            self.owner = Owner::this_process();
            mem::forget(self.sampler.take());
            mem::forget(self.probe.take());
            mem::forget(self.pair.take());
            (self.token, self.probe_token) = Default::default();
            self.status_file =
                self.status_file.take().map(|_| StatusFile::new(&self.settings.run_dir));
        }
    }

    fn publish(&mut self, entry: Entry) {
        if let Some(status_file) = &mut self.status_file {
            status_file.post(entry);
        }
    }

    fn stuck(&self) -> u32 {
        let accounted_for = 1 + usize::from(self.sampler.is_some());
        let of_probes =
            if self.probe.is_none() { Arc::strong_count(&self.probe_token) - 1 } else { 0 };
        (Arc::strong_count(&self.token).saturating_sub(accounted_for) + of_probes) as u32
    }

    /// The settings that it runs with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    fn budget(&self, total: Duration) -> Budget {
        Budget::new(total, Some(self.cancel.clone()))
    }

    fn now(&self) -> Duration {
        self.born.elapsed()
    }
}

impl From<Settings> for Client {
    fn from(settings: Settings) -> Self {
        Self::new(settings)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.disown_if_forked();
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Client").field(&self.status()).finish()
    }
}
