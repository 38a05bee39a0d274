//! Accounts for the step that this slurmstepd shepherds, for `status` and for the step's record.

use std::path::PathBuf;
use std::process;
use std::time::{Duration, Instant};

use gpu_sampler_client::internals::{Account, Entry, Settings, StatusFile, procfs};
use gpu_sampler_client::{Client, Error, Members, Sample};

use crate::recorder::Recorder;
use crate::{eviction, host};

/// What a sample may take before its step counts as unmeasured.
const LATENESS: Duration = Duration::from_secs(1);

pub struct Books {
    account: Account,
    status_file: StatusFile,
    recorder: Option<Recorder>,
    last: Entry,
}

impl Books {
    /// Publishes at once, so that a step whose driver never starts is listed and recorded too.
    pub fn open(client: &mut Client, settings: &Settings) -> Option<Self> {
        let cgroup = step_cgroup();
        let refuge = cgroup.as_deref().map(eviction::refuge);
        let members = cgroup.map_or(Members::Tree(process::id()), Members::Cgroup);
        // Slurm's first poll can be long after the start, and that time was not measured.
        let account = Account::open(members, host::get()?.loaded).ok()?;
        let status_file = client.take_status_file()?;
        let mut books = Self {
            account,
            status_file,
            recorder: Recorder::start(settings, refuge),
            last: Entry::default(),
        };
        books.update(Entry::starting(client.status()));
        Some(books)
    }

    /// Books an attempt that `began` then. The next is `pace` away.
    pub fn charge(
        &mut self,
        client: &Client,
        outcome: &Result<Sample, Error>,
        began: Instant,
        pace: Duration,
    ) {
        self.account.charge(outcome, began, pace + LATENESS);
        self.update(Entry::new(client.status(), outcome));
    }

    /// The tasks have ended. The time that slurmstepd takes to clear up is no part of the step.
    pub fn close(&mut self) {
        self.last.step.iter_mut().for_each(|step| step.end());
        self.publish();
    }

    fn update(&mut self, entry: Entry) {
        self.last = entry;
        let step = self.last.step.insert(self.account.step());
        step.ids = host::step();
        // Without a record, the counters are read only as a sampler starts.
        step.totals.usage.energy_joules.take_if(|_| self.recorder.is_none());
        self.publish();
    }

    fn publish(&mut self) {
        self.recorder.iter().for_each(|recorder| recorder.send(&self.last));
        self.status_file.post(self.last.clone());
    }
}

/// Under cgroup v2, slurmstepd is in `step_N/slurm`. The whole of `step_N` also holds the job's
/// daemons and adopted logins, which are not its descendants.
fn step_cgroup() -> Option<PathBuf> {
    let own = procfs::cgroup(process::id()).filter(|own| own.ends_with("slurm"))?;
    let step = own.parent()?;
    step.file_name()?.as_encoded_bytes().starts_with(b"step_").then(|| step.into())
}
