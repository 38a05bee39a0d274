//! One job's roster and ledger, as the thread that samples and the job's owner share them.

use std::io;
use std::time::{Duration, Instant};

use gpu_sampler_protocol::{Validate, frame};
use serde::Deserialize;

use super::census::Census;
use super::holding::Holding;
use super::host::Host;
use super::ledger::Ledger;
use super::members::{Claim, Members, Roster};
use super::shares;
use super::{Step, Totals};
use crate::fork::Guarded;
use crate::{Problem, ProblemKind, Sample, Source, procfs};

/// With a sample this young, a job ends without a last reading of the energy counters.
const FRESH: Duration = Duration::from_millis(250);

pub(super) const FORKED_IN_MID_SAMPLE: &str =
    "this process was forked while a sample was being booked. Use the job in the parent";

/// Of the agent's checkpoints. Raise it with any change to the fields of a [`Ledger`].
const LEDGER_FORMAT: u8 = 1;

#[derive(Deserialize)]
struct Saved(u8, Ledger);

impl Validate for Saved {
    fn validate(&self) -> Result<(), gpu_sampler_protocol::Error> {
        Ok(())
    }
}

/// A job's totals. Every `now` is the caller's.
pub struct Account {
    attached: Instant,
    /// Only the thread that samples takes this, since it reads files under it.
    roster: Guarded<Roster>,
    /// As it was before any sample, which tells who the job is.
    pub(super) first_roster: Roster,
    pub(super) ledger: Guarded<Ledger>,
    /// That of a checkpoint, if it must not be forgotten.
    pub(super) earlier_source: Option<Source>,
}

impl Account {
    /// For a job that `began` then.
    pub fn open(members: Members, began: Instant, host: &impl Host) -> io::Result<Self> {
        Ok(Self::of(Roster::new(members, host)?, Ledger::default(), began))
    }

    pub(super) fn of(first_roster: Roster, ledger: Ledger, attached: Instant) -> Self {
        let (roster, ledger) = (Guarded::new(first_roster.clone()), Guarded::new(ledger));
        Self { attached, roster, first_roster, ledger, earlier_source: None }
    }

    /// Leaves energy out, for a job whose samples have it only now and then.
    pub fn ignore_meters(&self) {
        if let Some(mut ledger) = self.ledger.lock() {
            ledger.is_unmetered = true;
        }
    }

    /// Names GPUs that the job was given. `is_all` tells whether it has no others.
    pub fn give(&self, uuids: Vec<String>, is_all: bool) {
        if let Some(mut ledger) = self.ledger.lock() {
            ledger.give(uuids, is_all);
        }
    }

    /// Books a sample that was complete `now`. The next is `pace` away.
    pub fn charge(
        &self,
        (sample, census): (&Sample, &Census),
        now: Instant,
        pace: Duration,
        host: &impl Host,
    ) {
        let Some(mut roster) = self.roster.lock() else { return };
        let claim = roster.claim(census, host);
        // A job that was over before its first sample is unmeasured, not idle.
        let is_first = self.ledger.lock().is_some_and(|ledger| !ledger.has_sample());
        let is_too_late = is_first && claim.own.is_empty() && roster.is_over(host);
        if !is_too_late {
            self.charge_for(&claim, (sample, census), now, pace);
        } else if self.ledger.lock().is_some_and(|ledger| ledger.ended.is_some()) {
            self.seal();
        }
    }

    /// The same for a caller that knows the job's processes better than its roster does.
    pub fn charge_for(
        &self,
        claim: &Claim,
        (sample, census): (&Sample, &Census),
        now: Instant,
        pace: Duration,
    ) {
        let Some(mut ledger) = self.ledger.lock() else { return };
        if now >= self.attached {
            ledger.add(self.age(now), sample, (census, claim), pace);
        }
        if ledger.ended.is_some_and(|end| self.age(now) >= end) {
            ledger.seal();
        }
    }

    /// Splits what each board has drawn since the sample before among those of `jobs` that hold it.
    pub fn split_energy<'a>(jobs: impl Iterator<Item = &'a Self>, now: Instant) {
        let jobs: Vec<&Self> = jobs.filter(|job| now >= job.attached).collect();
        let holds_of = |job: &&Self| job.ledger.lock().map(|mut it| it.holds(job.age(now)));
        let holds: Vec<_> = jobs.iter().map(|job| holds_of(job).unwrap_or_default()).collect();
        for (job, parts) in jobs.iter().zip(shares::split(&holds)) {
            if let Some(mut ledger) = job.ledger.lock() {
                parts.iter().for_each(|it| ledger.take_part(&it.uuid, it.part));
            }
        }
    }

    /// Books an attempt that gave no sample.
    pub fn miss(&self, now: Instant, why: Problem) {
        if let Some(mut ledger) = self.ledger.lock() {
            ledger.miss(self.age(now), why);
            ledger.seal_if_ended();
        }
    }

    /// Ends the job. Returns whether another sample would make its energy more exact.
    pub fn end(&self, now: Instant) -> bool {
        let Some(mut ledger) = self.ledger.lock() else { return false };
        let is_fresh = ledger.sampled_at().is_some_and(|then| self.age(now) <= then + FRESH);
        ledger.end(self.age(now)) && !is_fresh
    }

    /// Makes the totals of a job that has ended final.
    pub fn seal(&self) {
        if let Some(mut ledger) = self.ledger.lock() {
            ledger.seal();
        }
    }

    /// Whether the totals are final.
    pub fn is_sealed(&self) -> bool {
        self.ledger.lock().is_none_or(|ledger| ledger.is_sealed())
    }

    /// The totals so far.
    pub fn totals(&self, now: Instant) -> Totals {
        match self.ledger.lock() {
            Some(ledger) => ledger.totals(self.age(now)),
            None => Totals {
                elapsed_seconds: self.age(now).as_secs_f64(),
                problems: vec![Problem::new(ProblemKind::Gap, FORKED_IN_MID_SAMPLE)],
                ..Totals::default()
            },
        }
    }

    /// For how long the job is known to have done no work on every GPU that its totals leave out.
    pub fn seconds_off_other_gpus(&self, now: Instant) -> Option<f64> {
        self.ledger.lock()?.seconds_off_other_gpus(self.age(now))
    }

    /// The memory and SM use of the job on one GPU at the last attempt.
    pub fn current_on(&self, uuid: &str) -> (Option<u64>, Option<u32>) {
        let now = self
            .ledger
            .lock()
            .and_then(|ledger| ledger.current_on(uuid))
            .unwrap_or(Holding::UNKNOWN);
        (now.memory_complete.then_some(now.memory_bytes), now.sm_percent)
    }

    /// The totals, and what the job holds now.
    pub fn step(&self) -> Step {
        let current = self.ledger.lock().and_then(|ledger| ledger.current());
        let (now, stands) = current.unwrap_or((Holding::UNKNOWN, Duration::ZERO));
        Step {
            ids: None,
            memory_bytes: now.memory_complete.then_some(now.memory_bytes),
            sm_percent: now.sm_percent,
            totals: self.totals(Instant::now()),
            taken: procfs::since_boot(),
            stands,
            has_ended: self.is_sealed(),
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

    pub(super) fn age(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.attached)
    }
}
