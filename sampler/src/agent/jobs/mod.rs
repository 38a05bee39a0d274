//! The thread that accounts for whole jobs. It learns of them from the hooks' notices in the run
//! folder, so a successor finds all that its predecessor knew.

mod account;
pub mod files;
mod owners;
mod schedule;
mod units;
mod watch;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use gpu_sampler_client::shares::{self, Hold};
use gpu_sampler_client::{Problem, ProblemKind};
use gpu_sampler_node::daemon::SLURM_CONF;
use gpu_sampler_node::procfs;

use super::caller::Caller;
use super::events::Event;
use super::sampling::Attempt;
use super::spawn;
use crate::job_record::outbox::{self, Parcel};
use crate::job_record::{Record, State};
use crate::json;
use crate::slurm::allocation;
use crate::slurm::gpu_list::Device;
use account::Account;
use files::{Files, Key};
use owners::Owners;
use schedule::Schedule;
use watch::Verdict;

/// While the thread is this far behind, samples are dropped, and become gaps in coverage.
const MOST_QUEUED: usize = 256;
const FINISH_WAIT: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(900);
/// How long a job that has ended waits for a last reading of the energy counters.
const LAST_READING_WAIT: Duration = Duration::from_secs(2);
/// The pause between a running job's records doubles from the first to the last.
const POST_PAUSES: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(120)];
/// A job without a step, of which Slurm cannot be asked, is taken to be over after this long.
const MOST_DOUBT: Duration = Duration::from_secs(3600);

enum Work {
    /// A hook has left a notice.
    Look,
    Charge(Arc<Attempt>),
    Devices(Key, Result<Vec<Device>, String>),
    Verdict(Key, Verdict),
    Finish,
}

pub struct Jobs {
    work: Sender<Work>,
    /// Closes when the thread has ended.
    ended: Receiver<()>,
}

impl Jobs {
    /// Each call of [`Self::look`] is answered with an [`Event::Jobs`].
    pub fn start(run_dir: &Path, events: Sender<Event>) -> io::Result<Self> {
        let ((work, orders), (alive, ended)) =
            (crossbeam_channel::unbounded(), crossbeam_channel::bounded(0));
        let (jobs, owners, watch) = Default::default();
        let mut thread =
            Thread { files: Files::new(run_dir), jobs, owners, watch, work: work.clone(), events };
        spawn(move || {
            outbox::dispatch(&thread.files.run_dir);
            thread.run(&orders);
            drop(alive);
        })?;
        Ok(Self { work, ended })
    }

    pub fn look(&self) {
        let _ = self.work.send(Work::Look);
    }

    pub fn charge(&self, attempt: Arc<Attempt>) {
        if self.work.len() < MOST_QUEUED {
            let _ = self.work.send(Work::Charge(attempt));
        }
    }

    /// Saves the jobs that are still running.
    pub fn finish(self) {
        let _ = self.work.send(Work::Finish);
        let _ = self.ended.recv_timeout(FINISH_WAIT);
    }
}

struct Open {
    account: Account,
    /// Its settings.
    caller: Arc<Caller>,
    saved: Option<Instant>,
    /// When to ask the controller for its GPUs, and whether an answer is awaited.
    identify: Schedule,
    is_identifying: bool,
    /// Since when it may be over.
    doubted: Option<Instant>,
    /// When to post its next record, and the pause after that.
    post: (Instant, Duration),
}

struct Thread {
    files: Files,
    jobs: BTreeMap<Key, Open>,
    owners: Owners,
    watch: watch::Watch,
    work: Sender<Work>,
    events: Sender<Event>,
}

impl Thread {
    fn run(&mut self, orders: &Receiver<Work>) {
        loop {
            let work = match self.jobs.is_empty() {
                true => orders.recv().map_err(RecvTimeoutError::from),
                false => orders.recv_timeout(2 * TICK),
            };
            let (latest, was_asked) =
                (self.latest().map(|it| it.0), matches!(work, Ok(Work::Look)));
            // Before a sample is charged, so that a job does not get time after its end.
            self.read_notices();
            match work {
                Ok(Work::Charge(attempt)) => self.charge(&attempt),
                Ok(Work::Devices(key, devices)) => {
                    if let Some(open) = self.jobs.get_mut(&key) {
                        open.account.take_devices(devices);
                        open.is_identifying = false;
                    }
                }
                Ok(Work::Verdict(key, verdict)) => self.judge(key, verdict),
                Ok(Work::Finish) => return self.save(Duration::ZERO),
                Ok(Work::Look) | Err(_) => {}
            }
            self.identify_devices();
            self.close_ended();
            self.save(TICK);
            let running = self.jobs.iter().filter(|(_, open)| open.account.ended().is_none());
            self.watch.tick(running.map(|(key, open)| (*key, &open.account.job)), &self.work);
            if was_asked || self.latest().map(|it| it.0) != latest {
                let _ = self
                    .events
                    .send(Event::Jobs { caller: self.latest().map(|it| it.1), was_asked });
            }
        }
    }

    /// The job whose settings hold for all: the youngest.
    fn latest(&self) -> Option<(Key, Arc<Caller>)> {
        self.jobs.iter().max_by_key(|(key, _)| key.1).map(|(key, open)| (*key, open.caller.clone()))
    }

    fn read_notices(&mut self) {
        let notices = self.files.list();
        for (&key, &has_ended) in &notices {
            if !self.jobs.contains_key(&key) {
                self.open(key);
            }
            let Some(open) = self.jobs.get_mut(&key) else { continue };
            if has_ended && let Ok(at) = self.files.ended(key) {
                open.account.end(at);
            }
            let has_successor =
                notices.range(key..).nth(1).is_some_and(|(later, _)| later.0 == key.0);
            if has_successor || procfs::is_another_boot(&open.account.job.boot) {
                self.close_unseen(key);
            }
        }
    }

    fn open(&mut self, key: Key) {
        // Reading may fail for lack of descriptors, and is then tried again.
        let Ok(job) = self.files.job(key) else { return };
        let saved = self.files.progress(key).ok();
        let mut variables = job.variables.clone();
        variables.extend(job.slurm.configuration.clone().map(|file| (SLURM_CONF.into(), file)));
        let (Some(caller), Ok(account)) = (Caller::for_jobs(&variables), Account::open(job, saved))
        else {
            return;
        };
        if let Some(off) = caller.settings.switched_off() {
            account.miss(Instant::now(), off.problem());
        }
        let may_share = account.job.list().is_some_and(|list| list.is_shared);
        for (other_key, other) in &self.jobs {
            let mut places = other.account.job.places.iter();
            if !may_share && places.any(|place| account.job.places.contains(place)) {
                self.watch.suspect(*other_key);
            }
        }
        self.watch.add(key);
        let now = Instant::now();
        let mut identify = Schedule::new(now);
        identify.hurry();
        let open = Open {
            account,
            caller: caller.into(),
            saved: None,
            identify,
            is_identifying: false,
            doubted: None,
            post: (now + POST_PAUSES[0], POST_PAUSES[0]),
        };
        self.jobs.insert(key, open);
    }

    fn identify_devices(&mut self) {
        for (&key, open) in self.jobs.iter_mut().filter(|(_, open)| open.account.awaits_devices()) {
            if !open.is_identifying && open.identify.is_due(Instant::now()) {
                open.identify.asked(Instant::now());
                open.is_identifying = true;
                let job = open.account.job.clone();
                let work = self.work.clone();
                let ask = move || _ = work.send(Work::Devices(key, allocation::all_devices(&job)));
                if let Err(error) = spawn(ask) {
                    let _ = self.work.send(Work::Devices(key, Err(error.to_string())));
                }
            }
        }
    }

    fn charge(&mut self, attempt: &Attempt) {
        let now = attempt.ended;
        let sample = match &attempt.outcome {
            _ if self.jobs.is_empty() => return,
            Ok(sample) => sample,
            Err(error) => {
                return self.jobs.values().for_each(|open| open.account.miss(now, error.problem()));
            }
        };
        self.owners.update(&attempt.census);
        let (sample, labels) = units::of(sample, &self.owners);
        let census = (*attempt.census).clone().for_gpus(&sample.gpus);

        let mut boards = BTreeMap::<String, (Vec<(Key, String)>, Vec<Hold>)>::new();
        let mut working = Vec::new();
        for (key, Open { account, doubted, .. }) in &mut self.jobs {
            let claim = self.owners.claim(&account.job);
            working.extend((!claim.own.is_empty()).then_some(*key));
            if doubted.is_some() && claim.own.is_empty() {
                let why =
                    "the job had no step, and squeue could not say whether it was still running";
                account.miss(now, Problem::new(ProblemKind::Gap, why));
                continue;
            }
            for (board, unit, hold) in account.charge(&claim, (&sample, &census, &labels), now) {
                let (holders, holds) = boards.entry(board).or_default();
                holders.push((*key, unit));
                holds.push(hold);
            }
        }
        let mut parts = BTreeMap::<Key, Vec<(String, f64, bool)>>::new();
        for (holders, holds) in boards.values() {
            for (((key, unit), hold), part) in holders.iter().zip(holds).zip(shares::parts(holds)) {
                let overlaps = |other: &Hold| {
                    other.time.start < hold.time.end && hold.time.start < other.time.end
                };
                let has_other = holders
                    .iter()
                    .zip(holds)
                    .any(|(holder, other)| holder.0 != *key && overlaps(other));
                parts.entry(*key).or_default().push((unit.clone(), part, has_other));
            }
        }
        for (key, open) in &mut self.jobs {
            open.account.split(parts.get(key).map_or(&[], Vec::as_slice), now);
        }
        working.into_iter().for_each(|key| self.judge(key, Verdict::HasStep));
    }

    fn judge(&mut self, key: Key, verdict: Verdict) {
        self.watch.note(key, verdict);
        match verdict {
            Verdict::HasStep | Verdict::Running => self.confirm(key),
            Verdict::Over => self.close_unseen(key),
            Verdict::Unknown => self.doubt(key),
        }
    }

    fn confirm(&mut self, key: Key) {
        if let Some(Open { account, doubted, .. }) = self.jobs.get_mut(&key) {
            (account.progress.confirmed, *doubted) = (Some(account.record(Instant::now())), None);
        }
    }

    fn doubt(&mut self, key: Key) {
        let since =
            self.jobs.get_mut(&key).map(|open| *open.doubted.get_or_insert_with(Instant::now));
        if since.is_some_and(|since| since.elapsed() > MOST_DOUBT) {
            self.close_unseen(key);
        }
    }

    fn close_ended(&mut self) {
        let is_due = |Open { account, is_identifying, .. }: &Open| {
            let has_waited = account.ended().is_some_and(|at| at.elapsed() > LAST_READING_WAIT);
            (account.is_sealed() || has_waited) && !is_identifying
        };
        let due: Vec<Key> =
            self.jobs.iter().filter(|(_, open)| is_due(open)).map(|(key, _)| *key).collect();
        for key in due {
            let account = &self.jobs[&key].account;
            account.seal();
            self.close(key, account.record(Instant::now()));
        }
    }

    /// For a job that is over, and whose Epilog may never have run.
    fn close_unseen(&mut self, key: Key) {
        let Some(Open { account, .. }) =
            self.jobs.get(&key).filter(|open| open.account.ended().is_none())
        else {
            return;
        };
        let mut record =
            account.progress.confirmed.clone().unwrap_or_else(|| account.blank_record());
        let why = "the Epilog did not report the job's end, so the figures end when it was last known to run";
        record.problems.insert(0, json::problem(&Problem::new(ProblemKind::Gap, why)));
        record.gpus.iter_mut().for_each(|gpu| (gpu.sm_percent, gpu.memory_bytes) = (None, None));
        self.close(key, Record { state: State::Ended, ..record });
    }

    fn close(&mut self, key: Key, record: Record) {
        if let Some(Err(error)) =
            self.jobs.remove(&key).map(|open| open.post(&self.files, record.clone()))
        {
            let text =
                serde_json::to_string(&Record { timeline: Vec::new(), gpus: Vec::new(), ..record });
            let line = format!(
                "job {}: its record cannot be kept: {error}. It is: {}",
                key.0,
                text.unwrap_or_default()
            );
            crate::os::syslog(&line);
        }
        self.watch.remove(key);
        self.files.remove(key);
    }

    /// Writes the files of each job that has not been saved for this `long`.
    fn save(&mut self, long: Duration) {
        let now = Instant::now();
        for (key, open) in
            self.jobs.iter_mut().filter(|(_, it)| it.saved.is_none_or(|at| now - at >= long))
        {
            open.saved = Some(now);
            let record = Record { state: State::Running, ..open.account.record(now) };
            let _ = self.files.save_progress(*key, open.account.checkpoint());
            let _ = self.files.publish(*key, &record, open.only_reader());
            if now >= open.post.0 {
                open.post = (now + open.post.1, POST_PAUSES[1].min(2 * open.post.1));
                let _ = open.post(&self.files, record);
            }
        }
    }
}

impl Open {
    fn only_reader(&self) -> Option<u32> {
        self.caller.is_private().then(|| self.account.job.uid.unwrap_or(0))
    }

    fn post(&self, files: &Files, record: Record) -> io::Result<()> {
        let Some(report_dir) = self.caller.site.report_dir.clone() else { return Ok(()) };
        outbox::post(
            &files.run_dir,
            &Parcel { report_dir, only_reader: self.only_reader(), record },
        )
    }
}
