//! Accounts for the step that this slurmstepd shepherds, for `status` and for the step's record.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, process};

use gpu_sampler_client::internals::{Account, Bulletin, Entry, Settings};
use gpu_sampler_client::{Client, Error, Members, Sample};

use crate::recorder::Recorder;
use crate::{eviction, host};

/// What a sample may take before its step counts as unmeasured.
const LATENESS: Duration = Duration::from_secs(1);

pub struct Books {
    account: Account,
    bulletin: Bulletin,
    recorder: Option<Recorder>,
}

impl Books {
    /// Publishes at once, so that a step whose driver never starts is listed and recorded too.
    pub fn open(client: &mut Client, settings: &Settings) -> Option<Self> {
        let cgroup = step_cgroup();
        let refuge = cgroup.as_ref().and_then(|_| eviction::refuge(Path::new("/proc/self")));
        let members = cgroup.map_or(Members::Tree(process::id()), Members::Cgroup);
        // Slurm's first poll can be long after the start, and that time was not measured.
        let account = Account::open(members, host::get()?.loaded).ok()?;
        let bulletin = client.take_bulletin()?;
        let mut books = Self { account, bulletin, recorder: Recorder::start(settings, refuge) };
        books.publish(Entry { status: client.status(), ..Entry::default() });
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
        self.publish(Entry::new(client.status(), outcome));
    }

    fn publish(&mut self, mut entry: Entry) {
        entry.step.insert(self.account.step()).ids = host::step();
        self.recorder.iter().for_each(|recorder| recorder.send(&entry));
        self.bulletin.post(entry);
    }
}

/// Under cgroup v2, slurmstepd is in `step_N/slurm`. The whole of `step_N` also holds the job's
/// daemons and adopted logins, which are not its descendants.
fn step_cgroup() -> Option<PathBuf> {
    let cgroups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let step = cgroups.strip_prefix("0::/")?.trim_end().strip_suffix("/slurm")?;
    step.rsplit('/').next()?.starts_with("step_").then(|| Path::new(eviction::HIERARCHY).join(step))
}
