//! The handle of a job that is attached to a monitor.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::background::Shared;
use crate::{Error, Status, Totals};
use gpu_sampler_accounting::Account;

/// How long a finished job waits for a last reading of the energy counters.
const LAST_READING_WAIT: Duration = Duration::from_millis(200);

/// A job that a [`Monitor`](crate::Monitor) accounts for. Dropping it detaches the job.
pub struct Job {
    account: Arc<Account>,
    monitor: Arc<Shared>,
}

impl Job {
    pub(super) fn attach(monitor: Arc<Shared>, account: Account, standing: Option<&Error>) -> Self {
        let account = Arc::new(account);
        // A disabled monitor will not come by to say so.
        if let Some(error @ (Error::Disabled(_) | Error::Off(_))) = standing {
            account.miss(Instant::now(), error.problem());
        }
        monitor.tell(|board| {
            board.jobs.retain(|job| job.strong_count() > 0);
            board.jobs.push(Arc::downgrade(&account));
            board.hurry = true;
        });
        Self { account, monitor }
    }

    /// Names the GPUs or MIG slices that the job was given, by full UUID. They are then listed
    /// even if the job never uses them, and other GPUs' failures do not lower its coverage.
    pub fn set_gpus(&self, uuids: impl IntoIterator<Item = impl Into<String>>) {
        self.give(uuids.into_iter().map(Into::into).collect(), true);
    }

    /// Like [`set_gpus`](Self::set_gpus), for a caller that can name only some of them.
    pub fn include_gpus(&self, uuids: impl IntoIterator<Item = impl Into<String>>) {
        self.give(uuids.into_iter().map(Into::into).collect(), false);
    }

    fn give(&self, uuids: Vec<String>, is_all: bool) {
        if !self.account.is_sealed() {
            self.account.give(uuids, is_all);
        }
    }

    /// The totals so far. Returns at once.
    pub fn totals(&self) -> Totals {
        let source = self.monitor.board.lock().map(|board| board.latest.status().source);
        let source = self.account.earlier_source().or(source);
        let mut totals = self.account.totals(Instant::now());
        totals.source = source.unwrap_or_default();
        totals
    }

    /// The health of its monitor, which [the JSON of totals](crate::json::totals) includes.
    pub fn status(&self) -> Status {
        let board = self.monitor.board.lock();
        board.map(|board| board.latest.status().clone()).unwrap_or_default()
    }

    /// All that [`Monitor::resume`](crate::Monitor::resume) needs to go on with this job in another
    /// process. Returns at once. Every later version of this crate can read it. It can fail in a forked
    /// copy of the host.
    pub fn checkpoint(&self) -> io::Result<Vec<u8>> {
        self.account.to_checkpoint(self.totals().source)
    }

    /// Ends the job now, and returns its final totals. Waits at most 200 ms for a last reading
    /// of the energy counters, unless there has just been one. Later calls return the same totals.
    pub fn finish(&self) -> Totals {
        self.conclude(self.account.end(Instant::now()))
    }

    /// As [`finish`](Self::finish), but always with a last reading, which may name the error that
    /// ended the job.
    pub fn finish_with_last_reading(&self) -> Totals {
        self.account.end(Instant::now());
        self.conclude(true)
    }

    fn conclude(&self, wants_last_reading: bool) -> Totals {
        if wants_last_reading {
            self.monitor.tell(|board| board.hurry = true);
            self.monitor.wait(LAST_READING_WAIT, |_| self.account.is_sealed());
        }
        self.account.seal();
        self.totals()
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Job").field(&self.totals()).finish()
    }
}
