//! Where every record waits until the [courier] has put it in the report folder.
//!
//! The outbox is in the state folder, so that it survives a reboot. The agent hands a record over in
//! the run folder, which is in memory, because a thread at a hung disk would keep it from ever exiting.

pub mod courier;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use gpu_sampler_os::run_dir::RunDir;
use gpu_sampler_os::whole_file::Readers;
use gpu_sampler_records::live::Live;
use gpu_sampler_records::{Record, State, folder};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{deadline, detach};

/// The number is the format's.
const NAME: &str = "outbox1";
/// The word with which the program is started as the courier.
pub const COURIER: &str = "deliver";
/// In each of the two folders.
pub const MOST_WAITING: usize = 10_000;
/// A file that cannot be read is kept under its name with this before it, for an admin to look at.
pub const DAMAGED: &str = ".damaged-";
/// Before the name of a node's live file, which is no record that could be lost.
const LIVE: &str = "live-";
const DISK_WAIT: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
pub struct WaitingRecord {
    pub report_dir: PathBuf,
    /// For a private record.
    pub only_reader: Option<u32>,
    pub slurm_user: Option<u32>,
    #[serde(flatten)]
    pub contents: Contents,
}

#[derive(Serialize, Deserialize)]
pub enum Contents {
    #[serde(rename = "record")]
    Job(Box<Record>),
    /// `stem` is `JOB.STEP.NODE`.
    #[serde(rename = "step")]
    Step { stem: String, record: Value },
    #[serde(rename = "live")]
    Live(Live),
}

impl WaitingRecord {
    fn name(&self) -> String {
        match &self.contents {
            Contents::Job(record) if record.state == State::Running => folder::name(record) + ".1",
            // The last record has a name of its own, so that delivering an earlier one cannot remove it.
            Contents::Job(record) => folder::name(record) + ".2",
            Contents::Step { stem, .. } => format!("{stem}.{}", Timestamp::now().as_microsecond()),
            // Each replaces the one before.
            Contents::Live(live) => format!("{LIVE}{}", live.name(self.only_reader)),
        }
    }
}

#[derive(Clone)]
pub struct Outbox {
    pub run_dir: PathBuf,
    pub state_dir: PathBuf,
}

impl Outbox {
    /// Touches a disk only if the run folder takes nothing.
    pub fn post(&self, record: &WaitingRecord) -> io::Result<()> {
        let name = record.name();
        let put_if_room = |base: &Path| match files(base).len() {
            ..MOST_WAITING => put(base, &name, record),
            _ => Err(io::Error::other(format!("{MOST_WAITING} records are already waiting"))),
        };
        put_if_room(&self.run_dir).or_else(|_| put_if_room(&self.state_dir))?;
        self.dispatch();
        Ok(())
    }

    /// Starts the delivery of whatever waits. The courier forks and exits at once.
    pub fn dispatch(&self) {
        let _ = detach::start(COURIER, &[self.run_dir.as_ref(), self.state_dir.as_ref()]);
    }

    /// `None` if the state folder does not answer.
    pub fn waiting(&self) -> Option<usize> {
        let Self { run_dir, state_dir } = self.clone();
        // The run folder comes first, so that a record which moves meanwhile is not missed.
        let count = |base: &Path| files(base).iter().filter(|it| !it.0.starts_with(LIVE)).count();
        deadline::within(DISK_WAIT, move || count(&run_dir) + count(&state_dir))
    }

    pub fn damaged(&self) -> Vec<PathBuf> {
        let folders = [within(&self.run_dir), within(&self.state_dir)];
        let find = move || {
            let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
            entries
                .filter(|entry| entry.file_name().to_string_lossy().starts_with(DAMAGED))
                .map(|entry| entry.path())
                .collect()
        };
        deadline::within(DISK_WAIT, find).unwrap_or_default()
    }
}

/// The folder of waiting records in the run folder or the state folder.
pub fn within(base: &Path) -> PathBuf {
    base.join(NAME)
}

/// The records that wait in `base`. Root writes where they say, so nobody else may have put them there.
pub fn files(base: &Path) -> Vec<(String, PathBuf)> {
    RunDir::open(base).and_then(|_| folder::files(&within(base), "")).unwrap_or_default()
}

pub fn put(base: &Path, name: &str, record: &WaitingRecord) -> io::Result<()> {
    RunDir::claim(base)?.private_folder(NAME)?;
    folder::replace(&within(base).join(name), record, Readers::Only(0))
}
