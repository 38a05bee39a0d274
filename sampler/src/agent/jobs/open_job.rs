//! A job that the agent accounts for, and the reading and writing that its [`Life`] asks for.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpu_sampler_client::{Problem, ProblemKind};
use gpu_sampler_os::daemon::SLURM_CONF;
use gpu_sampler_os::procfs::since_boot;

use super::account::{Account, Progress};
use super::life::{Ending, Fact, Life};
use crate::agent::caller::Caller;
use crate::job_files::{Files, Key};
use crate::job_record::outbox::{Contents, WaitingRecord};
use crate::job_record::{Record, State};
use crate::{json, os};

pub struct OpenJob {
    key: Key,
    pub account: Account,
    pub life: Life,
    /// Its settings.
    pub caller: Arc<Caller>,
    /// When its Epilog ran, since boot.
    epilog: Option<Duration>,
}

impl OpenJob {
    /// Fails with `InvalidData` if too little of its files is left.
    pub fn read(files: &Files, key: Key) -> io::Result<Self> {
        let (saved, has_lost_progress) = match files.progress::<Progress>(key) {
            Ok(saved) => (Some(saved), false),
            Err(error) if error.kind() == ErrorKind::NotFound => (None, false),
            Err(error) if error.kind() == ErrorKind::InvalidData => (None, true),
            Err(error) => return Err(error),
        };
        let job = files.job(key).or_else(|error| {
            let copy = saved.as_ref().and_then(|saved| saved.notice.clone()).ok_or(error)?;
            log::error!("job {}: its Prolog's notice cannot be read, so a copy is used", key.0);
            io::Result::Ok(copy)
        })?;
        let mut variables = job.variables.clone();
        variables.extend(job.slurm.configuration.clone().map(|file| (SLURM_CONF.into(), file)));
        let caller = Caller::for_jobs(&variables).ok_or(ErrorKind::InvalidInput)?;
        let account = Account::open(job, saved)?;
        if has_lost_progress {
            log::error!("job {}: the agent's file of its figures is damaged", key.0);
            account.note_lost_progress(Instant::now());
        }
        if let Some(off) = caller.settings.switched_off() {
            account.miss(Instant::now(), off.problem());
        }
        let life = Life::new(account.awaits_devices(), since_boot());
        Ok(Self { key, account, life, caller: caller.into(), epilog: None })
    }

    pub fn read_epilog(&mut self, files: &Files) {
        if self.epilog.is_some() || self.life.is_closing() {
            return;
        }
        match files.ended(self.key) {
            Ok(at) => {
                self.epilog = Some(at);
                self.account.end(at);
                self.life.learn(Fact::Epilog(at), since_boot());
            }
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                log::error!("job {}: its Epilog's notice is damaged", self.key.0);
                self.life.learn(Fact::Gone, since_boot());
            }
            Err(_) => {}
        }
    }

    pub fn confirm(&mut self) {
        self.account.progress.confirmed = Some(self.account.record(Instant::now()));
    }

    /// A failure costs nothing while the agent lives, and readers see that the files are old.
    pub fn save(&mut self, files: &Files) {
        let _ = files.save_progress(self.key, self.account.checkpoint());
        let _ = files.publish(self.key, &self.record_so_far(), self.only_reader());
    }

    /// Writes the hooks' notices too, since the run folder may be a new one.
    pub fn hand_over(&mut self, files: &Files) {
        self.save(files);
        let _ = files.restore(&self.account.job, self.epilog);
    }

    pub fn post_so_far(&self) {
        let _ = self.post(self.record_so_far());
    }

    pub fn close(&mut self, ending: Ending, is_first_try: bool) {
        let record = match ending {
            Ending::Epilog => {
                self.account.seal();
                self.account.record(Instant::now())
            }
            Ending::Unseen => self.last_confirmed_record(),
        };
        match self.post(record.clone()) {
            Ok(()) => self.life.learn(Fact::Stored, since_boot()),
            // Later tries may fail too.
            Err(error) if is_first_try => {
                let totals = Record { timeline: Vec::new(), gpus: Vec::new(), ..record };
                let (id, totals) = (self.key.0, serde_json::json!(totals));
                os::syslog(&format!(
                    "job {id}: its record cannot be kept: {error}. It is: {totals}"
                ));
            }
            Err(_) => {}
        }
    }

    fn record_so_far(&self) -> Record {
        Record { state: State::Running, ..self.account.record(Instant::now()) }
    }

    fn last_confirmed_record(&self) -> Record {
        let confirmed = self.account.progress.confirmed.clone();
        let mut record = confirmed.unwrap_or_else(|| self.account.blank_record());
        let why = "the Epilog did not report the job's end, so the figures end when it was last known to run";
        record.problems.insert(0, json::problem(&Problem::new(ProblemKind::Gap, why)));
        for gpu in &mut record.gpus {
            gpu.sm_percent = None;
            gpu.memory_bytes = None;
        }
        Record { state: State::Ended, ..record }
    }

    fn only_reader(&self) -> Option<u32> {
        self.caller.is_private().then(|| self.account.job.uid.unwrap_or(0))
    }

    fn post(&self, record: Record) -> io::Result<()> {
        let Some(report_dir) = self.caller.site.report_dir.clone() else { return Ok(()) };
        let contents = Contents::Job(record.into());
        let waiting = WaitingRecord { report_dir, only_reader: self.only_reader(), contents };
        self.caller.outbox().post(&waiting)
    }
}
