//! A job's account, as a pure fold over samples.

mod away;
mod clock;
mod gpu;
mod sample;
mod split;
mod totals;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::notes::Notes;
use crate::tally::Tally;
use crate::timeline::{Recent, Timeline};
use crate::{Problem, Sample, Scope, Source};
pub use clock::{History, Refund};
use gpu::GpuLedger;
pub use sample::Evidence;
pub use split::{pass_on, split_energy};

const MOST_GPUS: usize = 256;
/// The sampler's clock and ours are read at slightly different moments.
const JITTER: Duration = Duration::from_millis(250);

/// The account of a library's job, a step or a scheduler's job. It does no I/O.
///
/// Each time that it is given is on one clock of the caller's, which all ledgers of a node share. Its
/// serde form names every field, and a field that is missing takes its default.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// On the caller's clock. The other times count from here, so it moves on by each pause.
    pub(crate) began: Duration,
    /// Time is booked, as measured or as a gap, up to here.
    booked: Duration,
    /// How long after `booked` the last sample stands, which is until the next is overdue.
    stands: Duration,
    /// Energy has been split among jobs up to here.
    split: Duration,
    ended: Option<Duration>,
    sealed: bool,
    /// The set-up before `began`, and that after it.
    lead: Duration,
    setup: Duration,
    is_setting_up: bool,
    paused_at: Option<Duration>,
    /// Seconds that are booked, and have turned out not to be the job's. Below 0, some are not booked.
    excused: f64,
    /// Booked seconds that may yet turn out so, and whether it is seen running now.
    doubted: f64,
    is_away: bool,
    source: Source,
    is_unmetered: bool,
    is_window: bool,
    /// How long the driver took for the latest sample. Its readings are from some moment of that.
    #[serde(skip)]
    sample_seconds: f64,
    /// Whether a GPU that it was not given is left out, even if it uses it.
    is_exclusive: bool,
    /// What names the job's GPUs, unless the caller does. A checkpoint keeps only the names.
    #[serde(skip)]
    scope: Option<Scope>,
    /// UUIDs of GPUs and slices.
    given: BTreeSet<String>,
    given_is_all: bool,
    /// Whether those come from a scheduler.
    is_allotted: bool,
    /// How much of each the scheduler has given, from 0 to 1.
    parts: BTreeMap<String, f64>,
    job: Tally,
    /// Every GPU that may become the job's, so that one which it uses later has its idle start on record.
    gpus: BTreeMap<String, GpuLedger>,
    /// Whether some GPU was ever lost. A job that is never seen may have been meant for that one.
    saw_lost_gpu: bool,
    timeline: Timeline,
    recent: Recent,
    notes: Notes,
}

impl Ledger {
    /// For a job that `began` then.
    pub fn new(began: Duration) -> Self {
        Self { began, ..Self::default() }
    }

    /// Leaves energy out, for a job whose samples have it only now and then.
    pub fn ignore_meters(&mut self) {
        self.is_unmetered = true;
    }

    /// Names GPUs that the job was given. `is_all` tells whether it has no others. A slice stands
    /// for its whole GPU.
    pub fn give(&mut self, uuids: Vec<String>, is_all: bool) {
        self.scope = None;
        self.is_exclusive = false;
        self.name_gpus(uuids, is_all);
    }

    /// Has the `scope` name the job's GPUs, from the next sample on.
    pub fn set_scope(&mut self, scope: Scope) {
        self.scope = Some(scope);
    }

    fn follow_scope(&mut self, sample: &Sample) -> Result<(), Problem> {
        let Some(scope) = &mut self.scope else { return Ok(()) };
        let Some(found) = scope.look_up(sample)? else { return Ok(()) };
        let (uuids, is_all) = (found.uuids.clone(), found.doubts.is_certain());
        self.is_exclusive = scope.is_exclusive();
        self.name_gpus(uuids, is_all);
        Ok(())
    }

    fn name_gpus(&mut self, uuids: Vec<String>, is_all: bool) {
        self.given = uuids.into_iter().take(MOST_GPUS).collect();
        self.given_is_all = is_all;
        self.resolve_slices();
    }

    /// The same for GPUs and slices of which a scheduler has set these `parts` aside for the job. Each
    /// slice then has figures of its own, and another's GPU counts only while the job is seen on it.
    pub fn allot(&mut self, parts: BTreeMap<String, f64>, is_all: bool) {
        self.is_allotted = true;
        self.give(parts.keys().cloned().collect(), is_all);
        self.parts = parts;
    }

    /// Books an attempt that gave no sample.
    pub fn miss(&mut self, now: Duration, why: Problem) {
        if self.ended.is_none() && !self.is_paused() {
            self.tallies().for_each(Tally::skip);
            self.gpus.values_mut().for_each(GpuLedger::interrupt);
            self.book(self.age(now), Duration::ZERO);
            self.notes.add_for_all(why);
        }
        self.seal();
    }

    /// Adds to the problems that its totals list.
    pub fn note(&mut self, problem: Problem) {
        self.notes.add(problem);
    }

    /// The job is over. False if it had already ended.
    pub fn end(&mut self, now: Duration) -> bool {
        let was_running = self.ended.is_none();
        self.finish_setup();
        self.ended.get_or_insert(self.age(now).max(self.booked));
        was_running
    }

    /// Makes the totals of a job that has ended final. The last sample stands up to its end.
    pub fn seal(&mut self) {
        let Some(end) = self.ended.filter(|_| !self.sealed) else { return };
        self.sealed = true;
        self.book_standing(end);
    }

    /// Whether the totals are final.
    pub fn is_sealed(&self) -> bool {
        self.sealed
    }

    /// When the last attempt ended, if it gave a sample.
    pub fn sampled_at(&self) -> Option<Duration> {
        (!self.stands.is_zero()).then(|| self.began + self.booked)
    }

    fn age(&self, now: Duration) -> Duration {
        self.paused_at.unwrap_or(now.saturating_sub(self.began))
    }

    /// The job's own GPUs: those that it was given, and those that it has used.
    fn own(&self) -> BTreeSet<&String> {
        let used = self.gpus.iter().filter(|(_, ledger)| ledger.tally.used).map(|(uuid, _)| uuid);
        self.given.iter().chain(used).collect()
    }

    /// Whether every GPU that the job was not given is known to be another's.
    fn only_visits_others(&self) -> bool {
        self.is_allotted && self.given_is_all
    }

    /// Whether the job was given this GPU or slice, if that is known.
    fn holds(&self, uuid: &str) -> Option<bool> {
        let is_given = self.given.contains(uuid);
        (is_given || self.only_visits_others()).then_some(is_given)
    }

    /// The part of a whole GPU that a scheduler has given the job with this GPU or slice.
    fn held_share(&self, uuid: &str) -> Option<f64> {
        let is_slice = uuid.starts_with("MIG-");
        let size = self.gpus.get(uuid).map(|gpu| gpu.size).or((!is_slice).then_some(1.0));
        match self.holds(uuid).filter(|_| self.is_allotted)? {
            true => Some(self.parts.get(uuid).copied().unwrap_or(1.0) * size?),
            false => Some(0.0),
        }
    }

    /// Replaces each given slice by its parent, unless slices have figures of their own.
    fn resolve_slices(&mut self) {
        for (uuid, ledger) in self.gpus.iter().filter(|_| !self.is_allotted) {
            if ledger.slices.iter().filter(|slice| self.given.remove(*slice)).count() > 0 {
                self.given.insert(uuid.clone());
            }
        }
    }

    fn tallies(&mut self) -> impl Iterator<Item = &mut Tally> {
        self.gpus.values_mut().map(|ledger| &mut ledger.tally).chain([&mut self.job])
    }

    fn pending(&self, age: Duration) -> Duration {
        self.ended.unwrap_or(age).saturating_sub(self.booked).min(self.stands)
    }

    /// Lets the last sample stand for as long as it may, and books the rest up to `age` as a gap.
    fn book_standing(&mut self, age: Duration) {
        let pending = self.pending(age);
        self.tallies().for_each(|tally| tally.extend(pending.as_secs_f64()));
        self.book(self.booked + pending, pending);
        self.book(age, Duration::ZERO);
    }

    /// Moves on to `age`. The last holdings speak for the `measured` time before it.
    fn book(&mut self, age: Duration, measured: Duration) {
        self.booked = age.max(self.booked);
        self.stands = Duration::ZERO;
        let end = self.booked.saturating_sub(self.setup).as_secs_f64();
        let seconds = measured.as_secs_f64();
        self.timeline.add(end, seconds, self.job.sm_percent());
        self.recent.add(end, seconds, self.job.sm_percent());
        for (uuid, gpu) in &mut self.gpus {
            if gpu.tally.used || self.given.contains(uuid) {
                gpu.timeline.add(end, seconds, gpu.tally.sm_percent());
            }
        }
    }
}
