//! The reading, writing and asking that whole jobs take. [`OpenJobs`] decides; this only tells it what
//! happens, and does its tasks.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;
use gpu_sampler_os::daemon::SLURM_CONF;
use gpu_sampler_os::procfs::{self, since_boot};
use gpu_sampler_records::{Record, State};
use jiff::tz::TimeZone;

use super::Work;
use super::life::{Fact, Task};
use super::live_files::LiveFiles;
use super::look::Lookout;
use super::open_jobs::OpenJobs;
use super::owners::Owners;
use crate::agent::caller::Caller;
use crate::agent::events::Attempt;
use crate::agent::supervisor::Heartbeat;
use crate::agent::threads::spawn;
use crate::os;
use crate::outbox::Contents;
use crate::running::{self, Files, JobState, Key, Moment};
use crate::slurm::allocation::{self, Grant};
use crate::slurm::daemons::Daemons;
use crate::slurm::job::{self, Job};
use crate::slurm::standing::{self, Standing};

/// What a thread that may have waited for the controller has found out about a job.
pub enum Answer {
    Grants(Key, Result<Vec<Grant>, String>),
    Standing(Key, Option<Standing>),
}

pub struct Jobs {
    open: OpenJobs,
    /// Each one's settings.
    callers: BTreeMap<Key, Arc<Caller>>,
    /// When each Epilog that has been read ran.
    epilogs: BTreeMap<Key, Duration>,
    owners: Owners,
    daemons: Daemons,
    lookouts: BTreeMap<Key, Lookout>,
    live_files: LiveFiles,
    files: Files,
    work: Sender<Work>,
}

impl Jobs {
    pub fn new(files: Files, work: Sender<Work>) -> Self {
        Self {
            open: OpenJobs::default(),
            callers: BTreeMap::new(),
            epilogs: BTreeMap::new(),
            owners: Owners::default(),
            daemons: Daemons::default(),
            lookouts: BTreeMap::new(),
            live_files: LiveFiles::default(),
            files,
            work,
        }
    }

    /// The job whose settings hold for all.
    pub fn youngest(&self) -> Option<(Key, Arc<Caller>)> {
        self.callers.iter().max_by_key(|(key, _)| key.1).map(|(key, it)| (*key, it.clone()))
    }

    pub fn read_notices(&mut self) {
        let notices = self.files.jobs();
        for (&key, &has_ended) in &notices {
            // After another error, such as a lack of descriptors, it is tried again.
            if self.open(key).is_err_and(|error| error.kind() == ErrorKind::InvalidData) {
                log::error!("job {}: its files are damaged, so it gets no more records", key.0);
                self.files.remove_job(key);
            }
            let Some(open) = self.open.0.get(&key) else { continue };
            let has_successor =
                notices.range(key..).nth(1).is_some_and(|(next, _)| next.0 == key.0);
            if has_ended {
                self.read_epilog(key);
            } else if has_successor || procfs::is_another_boot(&open.state.job.boot) {
                self.open.tell(key, Fact::Gone, Moment::now());
            }
        }
    }

    pub fn learn(&mut self, answer: &Answer) {
        match answer {
            Answer::Grants(key, grants) => {
                self.open.take_grants(*key, grants.clone(), since_boot())
            }
            Answer::Standing(key, standing) => self.open.hear(*key, *standing, Moment::now()),
        }
    }

    pub fn charge(&mut self, attempt: &Attempt) {
        if let (Ok(_), false) = (&attempt.outcome, self.callers.is_empty()) {
            self.owners.update(&attempt.census, job::tag_of);
        }
        self.look(attempt.ended);
        match &attempt.outcome {
            Ok(sample) => self.open.charge(sample, &attempt.census, &self.owners, attempt.ended),
            Err(error) => self.open.miss(&error.problem(), attempt.ended),
        }
    }

    /// Looks at the node's processes.
    pub fn look(&mut self, now: Duration) {
        let running = self.open.0.iter().filter(|(_, open)| !open.state.has_ended());
        let keys: Vec<Key> = running.map(|(key, _)| *key).collect();
        if !keys.is_empty() {
            self.daemons.refresh();
        }
        for key in keys {
            let Some(open) = self.open.0.get_mut(&key) else { continue };
            open.state.pass_midnights(Moment::now(), &TimeZone::system());
            let sight = self.lookouts.entry(key).or_default().look(&open.state, &self.daemons);
            self.open.see(key, sight, now);
        }
    }

    pub fn do_tasks(&mut self, heartbeat: &Heartbeat) {
        for key in self.callers.keys().copied().collect::<Vec<_>>() {
            heartbeat.beat();
            while let Some(task) = self.open.next_task(key, Moment::now()) {
                match task {
                    Task::AskForDevices => self
                        .ask(key, |key, job| Answer::Grants(key, allocation::of_controller(job))),
                    Task::Ask => {
                        self.ask(key, |key, job| Answer::Standing(key, standing::ask(job).ok()))
                    }
                    Task::Save => self.save(key),
                    Task::Post => _ = self.post(key, State::Running),
                    Task::Close { is_first_try, .. } => self.close(key, is_first_try),
                    Task::Forget => self.forget(key),
                    Task::Confirm => {}
                }
            }
        }
        let running = self.open.0.iter().filter(|(_, open)| !open.state.has_ended());
        let running = running.map(|(key, open)| (*key, &open.state, &self.callers[key]));
        self.live_files.renew(&running.collect::<Vec<_>>(), Moment::now());
    }

    /// Writes the hooks' notices too, since the run folder may be a new one.
    pub fn hand_over(&self) {
        for (key, open) in &self.open.0 {
            self.save(*key);
            let _ = self.files.restore(&open.state.job, self.epilogs.get(key).copied());
        }
    }

    /// Fails with `InvalidData` if too little of its files is left.
    fn open(&mut self, key: Key) -> io::Result<()> {
        if self.callers.contains_key(&key) {
            return Ok(());
        }
        let new = || io::Result::Ok(JobState::new(self.files.notice(key)?, Moment::now()));
        let mut state = match self.files.job(key) {
            Err(error) if error.kind() == ErrorKind::NotFound => new()?,
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                log::error!("job {}: the agent's file of its figures is damaged", key.0);
                let mut state = new()?;
                running::note_damage(&mut state.ledger);
                state
            }
            saved => saved?,
        };
        let mut variables = state.job.variables.clone();
        variables.extend(state.job.slurm.configuration.clone().map(|it| (SLURM_CONF.into(), it)));
        let caller = Caller::for_jobs(&variables).ok_or(ErrorKind::InvalidInput)?;
        if let Some(off) = caller.settings.switched_off() {
            state.ledger.miss(since_boot(), off.problem());
        }
        self.open.open(key, state, since_boot());
        self.callers.insert(key, caller.into());
        Ok(())
    }

    fn read_epilog(&mut self, key: Key) {
        match self.files.ended(key) {
            Ok(at) => {
                self.epilogs.insert(key, at);
                self.open.tell(key, Fact::Epilog(at), Moment::now());
            }
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                log::error!("job {}: its Epilog's notice is damaged", key.0);
                self.open.tell(key, Fact::Gone, Moment::now());
            }
            Err(_) => {}
        }
    }

    /// It may wait for the controller, so it needs a thread of its own.
    fn ask(&self, key: Key, question: fn(Key, &Job) -> Answer) {
        let (job, work) = (self.open.0[&key].state.job.clone(), self.work.clone());
        let _ = spawn(move || _ = work.send(Work::Learn(question(key, &job))));
    }

    /// A failure costs nothing while the agent lives, and readers see that the file is old.
    fn save(&self, key: Key) {
        let state = &self.open.0[&key].state;
        let _ = self.files.save_job(key, state, self.callers[&key].readers(state.job.uid));
    }

    fn close(&mut self, key: Key, is_first_try: bool) {
        match self.post(key, State::Ended) {
            Ok(()) => self.open.tell(key, Fact::Stored, Moment::now()),
            // Later tries may fail too.
            Err(error) if is_first_try => {
                let record = self.open.0[&key].state.record(State::Ended, Moment::now());
                let totals =
                    serde_json::json!(Record { timeline: Vec::new(), gpus: Vec::new(), ..record });
                os::syslog(&format!(
                    "job {}: its record cannot be kept: {error}. It is: {totals}",
                    key.0
                ));
            }
            Err(_) => {}
        }
    }

    fn post(&self, key: Key, state: State) -> io::Result<()> {
        let record = self.open.0[&key].state.record(state, Moment::now());
        self.callers[&key].post(record.uid, Contents::Job(record.into()))
    }

    fn forget(&mut self, key: Key) {
        self.files.remove_job(key);
        self.open.0.remove(&key);
        self.callers.remove(&key);
        self.epilogs.remove(&key);
        self.lookouts.remove(&key);
    }
}
