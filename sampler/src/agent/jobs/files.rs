//! A job's files in the run folder. The hooks write that it began and ended, and the agent its
//! progress and its record so far.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpu_sampler_node::run_dir::{self, RunDir};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::job_record::{Record, folder};
use crate::slurm::job::Job;

/// The number is the format's. A successor may be newer, so a change takes a new number, and a reader
/// for the old one.
const PREFIX: &str = "job1-";
const BEGAN: &str = "began";
const ENDED: &str = "ended";
const PROGRESS: &str = "progress";
const RECORD: &str = "json";

/// A job's id, and when its Prolog ran, in microseconds since boot.
pub type Key = (u32, u64);

pub fn key_of(job: &Job) -> Key {
    (job.id, job.began.as_micros() as u64)
}

pub struct Files {
    pub run_dir: PathBuf,
}

impl Files {
    pub fn new(run_dir: &Path) -> Self {
        Self { run_dir: run_dir.into() }
    }

    /// A second Prolog for a run that is under way changes nothing.
    pub fn begin(&self, job: &Job) -> io::Result<()> {
        let open = self.list().into_iter().rfind(|(key, has_ended)| key.0 == job.id && !has_ended);
        let run = |job: &Job| (job.boot.clone(), job.started, job.restarts);
        match open.and_then(|(key, _)| self.job(key).ok()) {
            Some(earlier) if run(&earlier) == run(job) => Ok(()),
            _ => self.write(key_of(job), BEGAN, job),
        }
    }

    /// Returns whether such a job had begun. An earlier one with its id has missed its own Epilog.
    pub fn end(&self, id: u32, now: Duration) -> io::Result<bool> {
        let latest = self.list().into_iter().rfind(|(key, _)| key.0 == id);
        match latest {
            Some((key, false)) => self.write(key, ENDED, &now).map(|()| true),
            _ => Ok(latest.is_some()),
        }
    }

    /// Each job that has begun, and whether it has ended.
    pub fn list(&self) -> BTreeMap<Key, bool> {
        let ended: Vec<Key> = self.keys(ENDED).collect();
        self.keys(BEGAN).map(|key| (key, ended.contains(&key))).collect()
    }

    pub fn job(&self, key: Key) -> io::Result<Job> {
        self.read(key, BEGAN)
    }

    /// Since boot.
    pub fn ended(&self, key: Key) -> io::Result<Duration> {
        self.read(key, ENDED)
    }

    pub fn progress<T: DeserializeOwned>(&self, key: Key) -> io::Result<T> {
        self.read(key, PROGRESS)
    }

    pub fn save_progress(&self, key: Key, progress: &impl Serialize) -> io::Result<()> {
        self.write(key, PROGRESS, progress)
    }

    pub fn publish(&self, key: Key, record: &Record, only_reader: Option<u32>) -> io::Result<()> {
        folder::replace(&self.run_dir, &name(key, RECORD), record, only_reader)
    }

    /// Those of the running jobs that we may read.
    pub fn records(&self) -> Vec<Record> {
        self.records_of(self.keys(RECORD))
    }

    /// Those that every user may read.
    pub fn public_records(&self) -> Vec<Record> {
        let file = |key: Key| self.run_dir.join(name(key, RECORD)).metadata();
        let is_public = |key: &Key| file(*key).is_ok_and(|file| !run_dir::is_private(&file));
        self.records_of(self.keys(RECORD).filter(is_public))
    }

    fn records_of(&self, keys: impl Iterator<Item = Key>) -> Vec<Record> {
        let mut keys: Vec<Key> = keys.collect();
        keys.sort_unstable();
        keys.into_iter().filter_map(|key| self.read(key, RECORD).ok()).collect()
    }

    pub fn remove(&self, key: Key) {
        for kind in [BEGAN, RECORD, PROGRESS, ENDED] {
            let _ = fs::remove_file(self.run_dir.join(name(key, kind)));
        }
    }

    fn keys(&self, kind: &str) -> impl Iterator<Item = Key> {
        fs::read_dir(&self.run_dir).into_iter().flatten().flatten().filter_map(move |file| {
            let name = file.file_name().into_string().ok()?;
            let (id, began) = name
                .strip_prefix(PREFIX)?
                .strip_suffix(kind)?
                .strip_suffix('.')?
                .split_once('-')?;
            Some((id.parse().ok()?, began.parse().ok()?))
        })
    }

    fn read<T: DeserializeOwned>(&self, key: Key, kind: &str) -> io::Result<T> {
        folder::read(&self.run_dir.join(name(key, kind)), &mut Vec::new())
    }

    fn write(&self, key: Key, kind: &str, contents: &impl Serialize) -> io::Result<()> {
        let (folder, name) = (RunDir::open(&self.run_dir)?, name(key, kind));
        let draft = format!(".{name}");
        folder.file(&draft, 0o600)?.write_all(&serde_json::to_vec(contents)?)?;
        folder.rename(&draft, &name)
    }
}

fn name((id, began): Key, kind: &str) -> String {
    format!("{PREFIX}{id}-{began}.{kind}")
}
