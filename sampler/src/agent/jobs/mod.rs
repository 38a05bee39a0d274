//! The thread that accounts for whole jobs. It learns of them from the hooks' notices in the run
//! folder, so a successor finds all that its predecessor knew.
//!
//! [`life`] decides what becomes of a job. This loop only tells it what happens, and does its tasks.

mod account;
mod life;
mod look;
mod open_job;
mod owners;
mod units;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use gpu_sampler_accounting::shares;
use gpu_sampler_client::{Problem, ProblemKind};
use gpu_sampler_os::procfs::{self, since_boot};

use super::caller::Caller;
use super::events::{Attempt, Event};
use super::supervisor::{BEAT, Heartbeat};
use super::threads::{spawn, spawn_named};
use crate::job_files::{Files, Key};
use crate::slurm::allocation;
use crate::slurm::gpu_list::Device;
use life::{Fact, Task, Verdict};
use look::Subject;
use open_job::OpenJob;
use owners::Owners;

/// While the thread is this far behind, samples are dropped, and become gaps in coverage.
const MOST_QUEUED: usize = 256;
const FINISH_WAIT: Duration = Duration::from_secs(5);

enum Work {
    /// A hook has left a notice.
    ReadNotices,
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
    pub fn start(run_dir: &Path, events: Sender<Event>, heartbeat: Heartbeat) -> io::Result<Self> {
        let (work, orders) = crossbeam_channel::unbounded();
        let (alive, ended) = crossbeam_channel::bounded(0);
        let mut thread = Thread {
            files: Files::new(run_dir),
            jobs: BTreeMap::new(),
            owners: Owners::default(),
            work: work.clone(),
            events,
            heartbeat,
        };
        spawn_named("jobs", move || {
            thread.run(&orders);
            drop(alive);
        })?;
        Ok(Self { work, ended })
    }

    pub fn look(&self) {
        let _ = self.work.send(Work::ReadNotices);
    }

    pub fn charge(&self, attempt: Arc<Attempt>) {
        if self.work.len() < MOST_QUEUED {
            let _ = self.work.send(Work::Charge(attempt));
        }
    }

    /// Saves the jobs that are still open.
    pub fn finish(self) {
        let _ = self.work.send(Work::Finish);
        let _ = self.ended.recv_timeout(FINISH_WAIT);
    }
}

struct Thread {
    files: Files,
    jobs: BTreeMap<Key, OpenJob>,
    owners: Owners,
    work: Sender<Work>,
    events: Sender<Event>,
    heartbeat: Heartbeat,
}

impl Thread {
    fn run(&mut self, orders: &Receiver<Work>) {
        loop {
            self.heartbeat.beat();
            let work = orders.recv_timeout(BEAT).ok();
            let was_asked = matches!(work, Some(Work::ReadNotices));
            let youngest = self.youngest().map(|(key, _)| key);
            // Before a sample is charged, so that a job does not get time after its end.
            self.read_notices();
            match work {
                Some(Work::Charge(attempt)) => self.charge(&attempt),
                Some(Work::Devices(key, devices)) => {
                    self.tell(key, Fact::Devices { are_known: devices.is_ok() });
                    if let Some(open) = self.jobs.get_mut(&key) {
                        open.account.take_devices(devices);
                    }
                }
                Some(Work::Verdict(key, verdict)) => self.tell(key, Fact::Looked(verdict)),
                Some(Work::Finish) => {
                    return self.jobs.values_mut().for_each(|open| open.hand_over(&self.files));
                }
                Some(Work::ReadNotices) | None => {}
            }
            self.do_tasks();
            let (key, caller) = self.youngest().unzip();
            if was_asked || key != youngest {
                let _ = self.events.send(Event::Jobs { caller, was_asked });
            }
        }
    }

    /// The job whose settings hold for all.
    fn youngest(&self) -> Option<(Key, Arc<Caller>)> {
        self.jobs.iter().max_by_key(|(key, _)| key.1).map(|(key, open)| (*key, open.caller.clone()))
    }

    fn tell(&mut self, key: Key, fact: Fact) {
        if let Some(open) = self.jobs.get_mut(&key) {
            open.life.learn(fact, since_boot());
        }
    }

    fn read_notices(&mut self) {
        let notices = self.files.list();
        for (&key, &has_ended) in &notices {
            if !self.jobs.contains_key(&key) {
                self.open(key);
            }
            let Some(open) = self.jobs.get_mut(&key) else { continue };
            let has_successor =
                notices.range(key..).nth(1).is_some_and(|(later, _)| later.0 == key.0);
            if has_ended {
                open.read_epilog(&self.files);
            } else if has_successor || procfs::is_another_boot(&open.account.job.boot) {
                self.tell(key, Fact::Gone);
            }
        }
    }

    fn open(&mut self, key: Key) {
        let open = match OpenJob::read(&self.files, key) {
            Ok(open) => open,
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                log::error!("job {}: its files are damaged, so it gets no more records", key.0);
                return self.files.remove(key);
            }
            // Reading may fail for lack of descriptors, and is then tried again.
            Err(_) => return,
        };
        let job = &open.account.job;
        let may_share = job.list().is_some_and(|list| list.is_shared);
        for other in self.jobs.values_mut().filter(|_| !may_share) {
            if other.account.job.places.iter().any(|place| job.places.contains(place)) {
                other.life.learn(Fact::Rival, since_boot());
            }
        }
        self.jobs.insert(key, open);
    }

    fn charge(&mut self, attempt: &Attempt) {
        let now = attempt.ended;
        let mut jobs: Vec<_> = self.jobs.values_mut().filter(|it| !it.life.is_closing()).collect();
        let sample = match &attempt.outcome {
            _ if jobs.is_empty() => return,
            Ok(sample) => sample,
            Err(error) => return jobs.iter().for_each(|it| it.account.miss(now, error.problem())),
        };
        self.owners.update(&attempt.census);
        let (sample, labels) = units::of(sample, &self.owners);
        let census = (*attempt.census).clone().for_gpus(&sample.gpus);

        let mut holders = Vec::new();
        let mut holds = Vec::new();
        for OpenJob { account, life, .. } in &mut jobs {
            let claim = self.owners.claim(&account.job);
            if !claim.own.is_empty() {
                life.learn(Fact::Working, since_boot());
            }
            if life.is_doubted() {
                let why =
                    "the job had no step, and squeue could not say whether it was still running";
                account.miss(now, Problem::new(ProblemKind::Gap, why));
            } else {
                holds.push(account.charge(&claim, (&sample, &census, &labels), now));
                holders.push(account);
            }
        }
        for (account, parts) in holders.into_iter().zip(shares::split(&holds)) {
            account.take_parts(&parts, now);
        }
    }

    fn do_tasks(&mut self) {
        let now = since_boot();
        let mut subjects = Vec::new();
        self.jobs.retain(|&key, open| {
            self.heartbeat.beat();
            if open.account.is_sealed() {
                open.life.learn(Fact::LastReading, now);
            }
            while let Some(task) = open.life.next(now) {
                match task {
                    Task::Confirm => open.confirm(),
                    Task::AskForDevices => {
                        let (job, work) = (open.account.job.clone(), self.work.clone());
                        let ask = move || allocation::all_devices(&job);
                        let _ = spawn(move || _ = work.send(Work::Devices(key, ask())));
                    }
                    Task::Look { may_ask } => {
                        subjects.push(Subject { key, job: open.account.job.clone(), may_ask });
                    }
                    Task::Save => open.save(&self.files),
                    Task::Post => open.post_so_far(),
                    Task::Close { ending, is_first_try } => open.close(ending, is_first_try),
                    Task::Forget => {
                        self.files.remove(key);
                        return false;
                    }
                }
            }
            true
        });
        if !subjects.is_empty() {
            let work = self.work.clone();
            let tell = move |key, verdict| _ = work.send(Work::Verdict(key, verdict));
            let _ = spawn(move || look::look(&subjects, tell));
        }
    }
}
