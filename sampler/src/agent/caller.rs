//! A caller of the agent, and its settings.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use gpu_sampler_accounting::schedule::{ACCOUNTING_PERIOD, LONGEST_PERIOD};
use gpu_sampler_client::{Client, Settings};
use gpu_sampler_os::daemon::SLURM_CONF;
use gpu_sampler_os::device_files;
use gpu_sampler_os::settings_file::{self, Variables};
use gpu_sampler_os::whole_file::Readers;
use gpu_sampler_protocol::agent::{self, Reply};

use super::planner::Needs;
use crate::deadline;
use crate::outbox::{Contents, WaitingRecord};
use crate::process_id::ProcessId;
use crate::running::Identity;
use crate::site::Site;
use crate::slurm::privacy;

/// What ending a sampler and answering can add to the client's deadlines.
const SLACK: Duration = Duration::from_secs(2);
const FILE_WAIT: Duration = Duration::from_secs(3);

pub struct Caller {
    pub identity: Identity,
    /// As it sent them.
    pub variables: agent::Variables,
    pub settings: Settings,
    pub site: Site,
    /// About the settings for which a default stands in.
    pub complaints: Vec<String>,
    slurm_conf: Option<PathBuf>,
    slurm_hides_jobs: OnceLock<bool>,
    slurm_user: OnceLock<Option<u32>>,
    /// The GPUs that a step's cgroup keeps it from.
    pub denied_minors: Vec<u32>,
}

impl Caller {
    /// The settings file fills in what the caller leaves unset, and then the agent's own environment.
    pub fn new(identity: Identity, variables: agent::Variables) -> Option<Self> {
        let named = |(name, value): (Vec<u8>, Vec<u8>)| {
            Some((String::from_utf8(name).ok()?, OsString::from_vec(value)))
        };
        let mut all: Variables = variables.iter().cloned().filter_map(named).collect();
        settings_file::fill_in(&mut all, settings_file::read_reloaded());
        settings_file::fill_in(&mut all, settings_file::environment());
        let mut site = Site::of(&all);
        let slurm_conf = all.get(SLURM_CONF).map(PathBuf::from);
        let denied_minors = device_files::from_variables(&all);
        let (settings, mut complaints) = Client::builder().variables(all).forgiving_settings()?;
        complaints.extend(site.drop_relative_folders());
        Some(Self {
            identity,
            variables,
            settings,
            site,
            complaints,
            slurm_conf,
            slurm_hides_jobs: OnceLock::new(),
            slurm_user: OnceLock::new(),
            denied_minors,
        })
    }

    /// Whether other users must not see its records. The first call may read `slurm.conf`.
    fn is_private(&self) -> bool {
        let read = || {
            self.slurm_conf.clone().is_some_and(|file| {
                deadline::within(FILE_WAIT, move || privacy::hides_jobs(&file)).unwrap_or(true)
            })
        };
        self.site.private_records.unwrap_or_else(|| *self.slurm_hides_jobs.get_or_init(read))
    }

    /// Stands for the node's jobs, with the settings that a Prolog found.
    pub fn for_jobs(variables: &Variables) -> Option<Self> {
        let pairs =
            variables.iter().map(|(name, value)| (name.clone().into(), value.clone().into_vec()));
        Self::new(Identity { id: ProcessId::JOBS, step: None }, pairs.collect())
    }

    /// Whether it is a step that leaves a record, unless the hooks account for its job.
    pub fn may_be_recorded(&self) -> bool {
        self.identity.step.is_some()
            && self.site.report_dir.is_some()
            && self.site.step_records != Some(false)
    }

    /// Who may read the figures of a job or step that has this `owner`.
    pub fn readers(&self, owner: Option<u32>) -> Readers {
        Readers::of(self.only_reader(owner), None)
    }

    /// `None` if everyone may.
    pub fn only_reader(&self, owner: Option<u32>) -> Option<u32> {
        self.is_private().then(|| owner.unwrap_or(0))
    }

    /// Puts a record in the outbox, if there is a report folder.
    pub fn post(&self, owner: Option<u32>, contents: Contents) -> io::Result<()> {
        let Some(report_dir) = self.site.report_dir.clone() else { return Ok(()) };
        let only_reader = self.only_reader(owner);
        let read = || {
            let file = self.slurm_conf.clone()?;
            deadline::within(FILE_WAIT, move || privacy::slurm_user(&file))?
        };
        let slurm_user = only_reader.and(owner).and_then(|_| *self.slurm_user.get_or_init(read));
        let record = WaitingRecord { report_dir, only_reader, slurm_user, contents };
        self.site.outbox(&self.settings.run_dir).post(&record)
    }

    /// A step needs the processes and peaks that come and go between Slurm's polls. A record needs
    /// energy too.
    pub fn needs(&self) -> Needs {
        let meters = self.may_be_recorded() || self.identity.id == ProcessId::JOBS;
        let period = match self.identity.step {
            _ if meters => self.settings.interval.min(ACCOUNTING_PERIOD),
            Some(_) => self.settings.interval.clamp(ACCOUNTING_PERIOD, LONGEST_PERIOD),
            None => LONGEST_PERIOD,
        };
        Needs { period: (!self.settings.disable).then_some(period), meters }
    }

    /// The replies to its `Hello`.
    pub fn welcome(&self) -> Vec<Reply> {
        let note = |complaint| Reply::Note(format!("{complaint}; using the default"));
        // A relayed call may be tried twice, and then once more in the kernel's files.
        let deadline = 3 * (self.settings.start_timeout + self.settings.timeout + SLACK);
        let welcome = Reply::Welcome { deadline_seconds: deadline.as_secs() as u32 };
        self.complaints.iter().map(note).chain([welcome]).collect()
    }
}
