//! The handle of a job that is attached to a monitor.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use gpu_sampler_accounting::{Checkpoint, Ledger};

use super::attached::Attached;
use super::background::Shared;
use crate::procfs::{self, since_boot};
use crate::{Error, Point, Problem, ProblemKind, Status, Totals};

const FORKED_IN_MID_SAMPLE: &str =
    "this process was forked while a sample was being booked. Use the job in the parent";
/// With a sample this young, a job ends without a last reading of the energy counters.
const FRESH: Duration = Duration::from_millis(250);
/// How long a finished job waits for a last reading of the energy counters.
const LAST_READING_WAIT: Duration = Duration::from_millis(200);

/// A job that a [`Monitor`](crate::Monitor) accounts for. Dropping it detaches the job.
pub struct Job {
    attached: Arc<Attached>,
    monitor: Arc<Shared>,
}

impl Job {
    pub(super) fn attach(monitor: Arc<Shared>, mut attached: Attached) -> Self {
        let standing = monitor.board.lock().and_then(|board| board.latest.error().cloned());
        let kin = monitor.jobs().into_iter().filter(|job| job.kinship.meets(&attached.kinship));
        attached.kin = kin.map(|job| Arc::downgrade(&job)).collect();
        let attached = Arc::new(attached);
        // A disabled monitor will not come by to say so.
        if let Some(error @ (Error::Disabled(_) | Error::Off(_))) = standing {
            attached.with_ledger(|ledger| ledger.miss(since_boot(), error.problem()));
        }
        monitor.tell(|board| {
            board.jobs.retain(|job| job.strong_count() > 0);
            board.jobs.push(Arc::downgrade(&attached));
            board.hurry = true;
        });
        Self { attached, monitor }
    }

    /// Starts a job for the part of this one that begins now, such as an epoch. Returns at once.
    ///
    /// Its energy is read as it begins and as it [finishes](Self::finish), and is unknown if it is too
    /// short for that to be right. Windows may overlap.
    pub fn window(&self) -> Self {
        let window = Self::attach(self.monitor.clone(), self.attached.window());
        self.monitor.tell(|board| board.edge = true);
        window
    }

    /// Its GPUs at each sample, if it is [tracked](crate::Monitor::track). Of a long job, evenly
    /// spaced samples are kept, with at most 100,000 points.
    pub fn series(&self) -> Vec<Point> {
        let series = self.attached.series.as_ref().and_then(|series| series.lock());
        series.map(|series| series.points().cloned().collect()).unwrap_or_default()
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
        if !self.attached.is_sealed() {
            self.attached.with_ledger(|ledger| ledger.give(uuids, is_all));
        }
    }

    /// The totals so far. Returns at once.
    pub fn totals(&self) -> Totals {
        let totals = self.attached.with_ledger(|ledger| ledger.totals(since_boot()));
        let mut totals = totals.unwrap_or_else(|| {
            let mut unknown = Totals::default();
            unknown.problems.push(Problem::new(ProblemKind::Gap, FORKED_IN_MID_SAMPLE));
            unknown
        });
        totals.source = self.attached.earlier_source.unwrap_or_else(|| self.status().source);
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
        let ledger = self.attached.with_ledger(|ledger| ledger.clone());
        let checkpoint = Checkpoint {
            boot: procfs::boot_id(),
            taken: since_boot(),
            source: self.totals().source,
            roster: self.attached.first_roster.clone(),
            ledger: ledger.ok_or_else(|| io::Error::other(FORKED_IN_MID_SAMPLE))?,
        };
        checkpoint.to_bytes()
    }

    /// Ends the job now, and returns its final totals. Waits at most 200 ms for a last reading
    /// of the energy counters, unless there has just been one. Later calls return the same totals.
    pub fn finish(&self) -> Totals {
        let now = since_boot();
        let ended = self.attached.with_ledger(|ledger| {
            let is_stale = ledger.sampled_at().is_none_or(|then| now > then + FRESH);
            (ledger.end(now), ledger.needs_edge_reading(now), is_stale)
        });
        match ended {
            Some((true, Some(true), _)) => {
                self.monitor.tell(|board| board.edge = true);
                self.conclude(true)
            }
            Some((true, None, is_stale)) => self.conclude(is_stale),
            _ => self.conclude(false),
        }
    }

    /// As [`finish`](Self::finish), but always with a last reading, which may name the error that
    /// ended the job.
    pub fn finish_with_last_reading(&self) -> Totals {
        self.attached.with_ledger(|ledger| ledger.end(since_boot()));
        self.conclude(true)
    }

    fn conclude(&self, wants_last_reading: bool) -> Totals {
        if wants_last_reading {
            self.monitor.tell(|board| board.hurry = true);
            self.monitor.wait(LAST_READING_WAIT, |_| self.attached.is_sealed());
        }
        self.attached.with_ledger(Ledger::seal);
        self.totals()
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Job").field(&self.totals()).finish()
    }
}
