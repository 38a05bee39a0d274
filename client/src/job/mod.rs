//! Accounting for one job: who belongs to it, and what they used.

mod energy;
mod ledger;
mod members;
mod step;
mod tally;
#[cfg(test)]
mod tests;
mod timeline;
mod totals;

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

pub use members::{Members, ProcessTable};
pub use step::Step;
pub use totals::{EnergyMethod, GpuTotals, Totals, Usage};

use gpu_sampler_protocol::{Validate, frame};
use serde::Deserialize;

use crate::guarded::Guarded;
use crate::monitor::Shared;
use crate::{Error, Sample, procfs};
use ledger::Ledger;
use members::{Owner, Roster};
use tally::Holding;

/// How long a finished job waits for a last reading of the energy counters.
const LAST_READING_WAIT: Duration = Duration::from_millis(200);

/// Raise it with any change to the fields of a [`Ledger`].
const LEDGER_FORMAT: u8 = 1;

#[derive(Deserialize)]
struct Saved(u8, Ledger);

impl Validate for Saved {
    fn validate(&self) -> Result<(), gpu_sampler_protocol::Error> {
        Ok(())
    }
}

/// A job that a [`Monitor`](crate::Monitor) accounts for. Dropping it detaches the job.
pub struct Job {
    account: Arc<Account>,
    monitor: Arc<Shared>,
}

/// The part of a job that the thread which samples writes to.
#[doc(hidden)]
pub struct Account {
    attached: Instant,
    /// Only the background thread takes this, since it reads files under it.
    roster: Guarded<Roster>,
    ledger: Guarded<Ledger>,
}

impl Job {
    pub(crate) fn attach(
        monitor: Arc<Shared>,
        members: Members,
        standing: Option<&Error>,
    ) -> io::Result<Self> {
        let account = Arc::new(Account::open(members, Instant::now())?);
        // A disabled monitor will not come by to say so.
        if let Some(error @ (Error::Disabled(_) | Error::Off(_))) = standing
            && let Some(mut ledger) = account.ledger.lock()
        {
            ledger.miss(Duration::ZERO, error.problem());
        }
        monitor.tell(|board| {
            board.jobs.retain(|job| job.strong_count() > 0);
            board.jobs.push(Arc::downgrade(&account));
            board.hurry = true;
        });
        Ok(Self { account, monitor })
    }

    /// Names the GPUs or MIG slices that the job was given, by full UUID. They are then listed
    /// even if the job never uses them, and other GPUs' failures do not lower its coverage.
    pub fn set_gpus(&self, uuids: impl IntoIterator<Item = impl Into<String>>) {
        self.give(uuids.into_iter().map(Into::into).collect(), true);
    }

    /// Like [`set_gpus`](Self::set_gpus), for a caller that can name only some of them.
    #[doc(hidden)]
    pub fn include_gpus(&self, uuids: impl IntoIterator<Item = impl Into<String>>) {
        self.give(uuids.into_iter().map(Into::into).collect(), false);
    }

    fn give(&self, uuids: Vec<String>, is_all: bool) {
        if let Some(mut ledger) = self.account.ledger.lock() {
            ledger.give(uuids, is_all);
        }
    }

    /// The totals so far. Returns at once.
    pub fn totals(&self) -> Totals {
        let source = self.monitor.board.lock().map(|board| board.latest.status().source);
        Totals { source: source.unwrap_or_default(), ..self.account.totals() }
    }

    /// Ends the job now, and returns its final totals. Waits at most 200 ms for a last reading
    /// of the energy counters. Later calls return the same totals.
    pub fn finish(&self) -> Totals {
        let Account { attached, ledger, .. } = &*self.account;
        if ledger.lock().is_some_and(|mut ledger| ledger.end(attached.elapsed())) {
            self.monitor.tell(|board| board.hurry = true);
            self.monitor
                .wait(LAST_READING_WAIT, |_| ledger.lock().is_none_or(|ledger| ledger.is_sealed()));
            if let Some(mut ledger) = ledger.lock() {
                ledger.seal();
            }
        }
        self.totals()
    }
}

impl Account {
    /// For a job that `began` then.
    pub fn open(members: Members, began: Instant) -> io::Result<Self> {
        let roster = Guarded::new(Roster::new(members)?);
        Ok(Self { attached: began, roster, ledger: Guarded::new(Ledger::default()) })
    }

    fn totals(&self) -> Totals {
        self.ledger.lock().map(|ledger| ledger.totals(self.attached.elapsed())).unwrap_or_default()
    }

    /// The totals, and what the job holds now.
    pub fn step(&self) -> Step {
        let current = self.ledger.lock().and_then(|ledger| ledger.current());
        let (now, stands) = current.unwrap_or((Holding::UNKNOWN, Duration::ZERO));
        let memory_bytes = now.memory_complete.then_some(now.memory_bytes);
        let (totals, taken) = (self.totals(), procfs::since_boot());
        Step {
            ids: None,
            memory_bytes,
            sm_percent: now.sm_percent,
            totals,
            taken,
            stands,
            has_ended: false,
        }
    }

    /// What [`Self::resume`] takes.
    pub fn checkpoint(&self) -> Vec<u8> {
        let ledger = self.ledger.lock();
        ledger.and_then(|ledger| frame::encode(&(LEDGER_FORMAT, &*ledger)).ok()).unwrap_or_default()
    }

    /// Goes on from another process's checkpoint. If that is of another format, its time is a gap.
    pub fn resume(&self, checkpoint: &[u8]) {
        if let (Ok(Saved(LEDGER_FORMAT, saved)), Some(mut ledger)) =
            (frame::decode(checkpoint), self.ledger.lock())
        {
            *ledger = saved;
        }
    }

    /// Books an attempt that `began` then and has just ended. The next is `pace` away.
    pub fn charge(
        &self,
        outcome: &Result<Sample, Error>,
        began: Instant,
        pace: Duration,
        processes: &mut ProcessTable,
    ) {
        let Some(mut roster) = self.roster.lock() else { return };
        let owners =
            outcome.as_ref().map(|sample| roster.owners(sample, processes)).unwrap_or_default();
        let is_over = !owners.values().any(|owner| *owner == Owner::Job) && !roster.is_running();
        let Some(mut ledger) = self.ledger.lock() else { return };
        let now = self.attached.elapsed();
        match outcome {
            // A job that was over before its first sample is unmeasured, not idle.
            Ok(_) if is_over && !ledger.has_sample() => {}
            Ok(sample) => ledger.add(now, sample, &owners, pace),
            Err(error) => ledger.miss(now, error.problem()),
        }
        if ledger.ended.is_some_and(|end| began.saturating_duration_since(self.attached) >= end) {
            ledger.seal();
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Job").field(&self.totals()).finish()
    }
}
