//! Sampling in the background, for hosts that must never wait for the driver.

mod attached;
mod background;
mod blend;
mod job;
mod reading;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{fmt, io};

use attached::Attached;
use background::Shared;
pub use job::Job;
pub use reading::Reading;

use crate::fork::Guarded;
use crate::settings::Settings;
use crate::{Client, Members, Scope};
use gpu_sampler_accounting::Series;

/// A wait is cut short within 50 ms, and ending a sampler takes at most 0.9 s.
const STOP_WAIT: Duration = Duration::from_secs(1);

/// A [`Client`] on a thread of its own. No method waits for the driver unless it says so.
///
/// Dropping it ends the thread and the sampler, within a second even while the driver hangs.
/// A forked copy of the host can read and drop it, and gets no new samples.
pub struct Monitor {
    shared: Arc<Shared>,
    settings: Settings,
}

impl Monitor {
    /// Starts sampling at the client's interval, and returns at once. Fails only if no thread
    /// can be created.
    pub fn start(client: Client) -> io::Result<Self> {
        let settings = client.settings.clone();
        let shared = Arc::new(Shared::new(client, settings.interval));
        shared.start()?;
        Ok(Self { shared, settings })
    }

    /// The latest reading, with no system call and no allocation.
    pub fn latest(&self) -> Arc<Reading> {
        self.shared.board.lock().map(|board| board.latest.clone()).unwrap_or_default()
    }

    /// Waits up to `limit` for a reading with a number above `seen`, and returns the latest.
    /// A disabled client has no more to come, so then it returns at once.
    pub fn wait(&self, seen: u64, limit: Duration) -> Arc<Reading> {
        self.shared.wait(limit, |board| board.latest.number() > seen);
        self.latest()
    }

    /// Whether more readings can come. None can once the client is disabled, or in a forked copy.
    pub fn is_running(&self) -> bool {
        let board = &self.shared.board;
        !board.owner.is_forked_copy() && board.lock().is_some_and(|board| board.running)
    }

    /// Starts accounting for a job. Any number of jobs share one sampler.
    ///
    /// Fails if a pid or the cgroup does not exist.
    pub fn attach(&self, members: Members) -> io::Result<Job> {
        Ok(self.take_on(Attached::new(members)?))
    }

    /// The same for a job whose GPUs the `scope` names.
    pub fn attach_in(&self, members: Members, scope: Scope) -> io::Result<Job> {
        Ok(self.take_on(Attached::new(members)?.within(scope)))
    }

    /// The same for one that also keeps [its samples](Job::series).
    pub fn track(&self, members: Members, scope: Scope) -> io::Result<Job> {
        let mut attached = Attached::new(members)?.within(scope);
        attached.series = Some(Guarded::new(Series::default()));
        Ok(self.take_on(attached))
    }

    fn take_on(&self, attached: Attached) -> Job {
        Job::attach(self.shared.clone(), attached)
    }

    /// Goes on with the job of a [`Job::checkpoint`]. The time since then is a gap, except in the energy
    /// of a GPU that has a counter. A job that has ended meanwhile, as after a reboot, keeps the checkpoint's totals.
    ///
    /// Fails with [`InvalidData`](io::ErrorKind::InvalidData) if the checkpoint is damaged, or is of a
    /// newer version.
    pub fn resume(&self, checkpoint: &[u8]) -> io::Result<Job> {
        Ok(self.take_on(Attached::resumed(checkpoint)?))
    }

    /// If the latest attempt has failed: a reading with the sample of [`Client::fall_back`]. It waits as
    /// long as a client's sample may.
    pub fn fall_back(&self) -> Option<Arc<Reading>> {
        let latest = self.latest();
        let sample =
            Client::unlisted(self.settings.clone()).fall_back(&latest.error()?.problem())?;
        let (number, ended, status) = (latest.number, Instant::now(), latest.status.clone());
        let sample = Some((sample.into(), ended));
        Some(Reading { number, ended: Some(ended), sample, error: None, status }.into())
    }

    /// Forgets every strike, quarantine and wait, and resumes sampling.
    pub fn rearm(&self) -> io::Result<()> {
        self.shared.tell(|board| board.rearm = true);
        if self.shared.board.owner.is_forked_copy() { Ok(()) } else { self.shared.start() }
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.shared.tell(|_| self.shared.cancel.store(true, Ordering::Relaxed));
        self.shared.wait(STOP_WAIT, |_| false);
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Monitor").field(self.latest().status()).finish()
    }
}
