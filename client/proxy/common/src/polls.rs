//! The snapshot that a poll's calls are answered from, and when to ask the agent for the next.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use gpu_sampler_nvml_abi::{NVML_ERROR_UNKNOWN, nvmlReturn_t};
use gpu_sampler_os::budget::Budget;
use gpu_sampler_protocol::agent::{Library, Reply, Request, Snapshot};

use crate::host::Host;
use crate::link::{Broken, FIRST_DEADLINE, Link};
use crate::{Answer, agent};

/// Together, the longest that one of Slurm's polls waits.
const POLL_WAIT: Duration = Duration::from_millis(750);
const REVIVE_WAIT: Duration = Duration::from_millis(100);
/// Calls this far apart belong to different polls.
const PAUSE: Duration = Duration::from_millis(50);
/// A poll begins with a snapshot at most this old, which leaves it time to finish with the same.
const FRESH: Duration = Duration::from_millis(500);
/// A caller that never pauses gets a new one at this age.
const OLDEST: Duration = Duration::from_secs(1);
/// For this long, the last snapshot stands in for Slurm while no agent answers.
const HOLD: Duration = Duration::from_secs(15);
/// The pause after an agent could not be started doubles up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Polls {
    library: Library,
    /// slurmstepd never closes it, so the step ends when the process does.
    link: Option<Link>,
    is_private: bool,
    /// When starting an agent last failed, and how long not to try again.
    failed_start: Option<(Instant, Duration)>,
    /// The last request has no answer yet.
    is_owed: bool,
    pub snapshot: Snapshot,
    /// When the last poll began, in Unix time.
    pub microseconds: u64,
    /// The last call asked for a size, so the next must find the same list.
    pub is_sizing: bool,
    wants_meters: bool,
    answered: Option<Instant>,
    refreshed: Option<Instant>,
    last_call: Option<Instant>,
    failure: Option<nvmlReturn_t>,
}

impl Polls {
    pub fn new(library: Library) -> Self {
        Self { library, ..Self::default() }
    }

    /// Call it before each use of `snapshot`. Fails only outside slurmstepd, and only while there
    /// has never been a sample.
    pub fn update(&mut self, host: &'static Host, meters: bool) -> Answer<()> {
        let mut now = Instant::now();
        let lacks_meters = meters && !self.wants_meters;
        self.wants_meters |= meters;
        if lacks_meters || self.is_stale(now) {
            self.refresh(host);
            now = Instant::now();
            self.refreshed = Some(now);
        }
        (self.last_call, self.is_sizing) = (Some(now), false);
        if self.answered.is_none() && !host.is_slurmstepd() {
            return Err(self.failure.unwrap_or(NVML_ERROR_UNKNOWN));
        }
        Ok(())
    }

    /// Whether the agent has a working sampler for us, as far as the last poll showed.
    pub fn is_running(&self) -> bool {
        self.link.is_some() && self.snapshot.is_current
    }

    pub fn close(&mut self) {
        if let Some(link) = std::mem::replace(self, Self::new(self.library)).link {
            link.close();
        }
    }

    fn is_stale(&self, now: Instant) -> bool {
        let (Some(refreshed), Some(last_call)) = (self.refreshed, self.last_call) else {
            return true;
        };
        let (age, pause) = (now - refreshed, now - last_call);
        if self.is_sizing {
            return pause > OLDEST;
        }
        age > OLDEST || (pause > PAUSE && (age > FRESH || self.snapshot.gpus.is_empty()))
    }

    fn refresh(&mut self, host: &'static Host) {
        // Any other program waits for the driver, as it would for the real library.
        let can_wait = !host.is_slurmstepd();
        let deadline = self.link.as_ref().map_or(FIRST_DEADLINE, |link| link.deadline);
        let mut budget = Budget::new(if can_wait { deadline } else { POLL_WAIT }, None);
        if can_wait && self.is_owed {
            // That answer would be an old one.
            (self.link, self.is_owed) = (None, false);
        }
        self.snapshot.is_current = false;
        let may_start = self.failed_start.is_none_or(|(at, pause)| at.elapsed() >= pause);
        // Enough to find the old agent gone, be refused by the new, and start a private one.
        for _ in 0..3 {
            match self.ask(host, &mut budget, can_wait, may_start) {
                Ok(()) | Err(Broken::NoAgent) => break,
                Err(Broken::Late) => {
                    if self.is_owed && host.daemon.is_some() && !self.is_private {
                        agent::revive(host, &mut Budget::new(REVIVE_WAIT, None));
                    }
                    break;
                }
                Err(broken) => {
                    self.is_private |= broken == Broken::Refused;
                    (self.link, self.is_owed) = (None, false);
                }
            }
        }
        if self.link.is_some() {
            self.failed_start = None;
        } else if may_start {
            let pause = self.failed_start.map_or(OLDEST, |(_, pause)| LONGEST_PAUSE.min(2 * pause));
            self.failed_start = Some((Instant::now(), pause));
        }
        let is_old = self.answered.is_some_and(|answered| answered.elapsed() > HOLD);
        if is_old || (can_wait && !self.snapshot.is_current) {
            for gpu in &mut self.snapshot.gpus {
                (gpu.processes, gpu.power_milliwatts, gpu.energy_millijoules) = Default::default();
                (gpu.has_list, gpu.has_rows) = (false, false);
            }
        }
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        self.microseconds = now.as_micros() as u64;
    }

    fn ask(
        &mut self,
        host: &'static Host,
        budget: &mut Budget,
        can_wait: bool,
        may_start: bool,
    ) -> Result<(), Broken> {
        // Another program may be confined to fewer GPUs than the node's agent sees.
        let is_shared = host.daemon.is_some() && !self.is_private;
        let link = match &mut self.link {
            Some(link) => link,
            none if is_shared => none.insert(agent::shared(host, may_start, budget)?),
            _ if !may_start => return Err(Broken::NoAgent),
            none => none.insert(agent::private(host, "private-agent", budget)?),
        };
        // An agent that still owes an earlier poll its answer is not waited for again. That answer
        // serves for this poll, since no later one repeats its peaks.
        let reply = if self.is_owed {
            link.answer(&mut Budget::new(Duration::ZERO, None), false)?
        } else {
            // An agent that has hung up may have said why first, so its answer is read in any case.
            let _ = link
                .send(&Request::Poll { meters: self.wants_meters, library: self.library }, budget);
            self.is_owed = true;
            link.answer(budget, can_wait)?
        };
        self.is_owed = false;
        match reply {
            Reply::Snapshot(new) => (self.snapshot, self.answered) = (new, Some(Instant::now())),
            Reply::Failed(code) => self.failure = Some(code),
            _ => return Err(Broken::Ended),
        }
        Ok(())
    }
}
