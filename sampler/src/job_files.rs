//! A job's files in the run folder. The hooks write that it began and ended, and the agent its
//! progress and its record so far.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpu_sampler_os::run_dir::{self, RunDir};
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
/// More than the Epilog's notice takes.
const ENDED_BYTES: usize = 64;
/// An agent renews a running job's record every two seconds or sooner.
const UNATTENDED: Duration = Duration::from_secs(10);

/// A job's id, and when its Prolog ran, in microseconds since boot.
pub type Key = (u32, u64);

fn key_of(job: &Job) -> Key {
    (job.id, job.began.as_micros() as u64)
}

pub struct Files {
    run_dir: PathBuf,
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
            _ => self.restore(job, None),
        }
    }

    /// Writes the notices of a job that has begun, and may have `ended`, unless they are there.
    pub fn restore(&self, job: &Job, ended: Option<Duration>) -> io::Result<()> {
        let key = key_of(job);
        // Its Epilog may be writing just now.
        if self.run_dir.join(name(key, BEGAN)).exists() {
            return Ok(());
        }
        // The folder may be full by the time of the Epilog, so the room for its notice is taken now.
        RunDir::open(&self.run_dir)?.replace(&room_for_end(key), 0o600, &[b' '; ENDED_BYTES])?;
        let written = ended.map_or(Ok(()), |at| self.write_end(key, at));
        written.and_then(|()| self.write(key, BEGAN, job)).inspect_err(|_| {
            let _ = fs::remove_file(self.run_dir.join(room_for_end(key)));
        })
    }

    /// Returns whether such a job had begun. An earlier one with its id has missed its own Epilog.
    pub fn end(&self, id: u32, now: Duration) -> io::Result<bool> {
        let latest = self.list().into_iter().rfind(|(key, _)| key.0 == id);
        match latest {
            Some((key, false)) => self.write_end(key, now).map(|()| true),
            _ => Ok(latest.is_some()),
        }
    }

    /// Each job that has begun, and whether it has ended.
    pub fn list(&self) -> BTreeMap<Key, bool> {
        let ended: Vec<Key> = self.keys(ENDED).collect();
        self.keys(BEGAN).map(|key| (key, ended.contains(&key))).collect()
    }

    pub fn has_job(&self, id: &str) -> bool {
        self.keys(BEGAN).any(|key| id.parse() == Ok(key.0))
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
        let read = |key: Key| {
            let mut record: Record = self.read(key, RECORD).ok()?;
            if let Some(long) = self.unattended_for(key) {
                record.add_unattended(long);
            }
            Some(record)
        };
        keys.into_iter().filter_map(read).collect()
    }

    /// How many jobs no agent accounts for. Any user can tell, also of private ones.
    pub fn unattended(&self) -> usize {
        self.keys(BEGAN).filter(|key| self.unattended_for(*key).is_some()).count()
    }

    fn unattended_for(&self, key: Key) -> Option<Duration> {
        let file = |kind: &str| self.run_dir.join(name(key, kind)).metadata();
        let renewed =
            file(RECORD).or_else(|_| file(BEGAN)).and_then(|file| file.modified()).ok()?;
        renewed.elapsed().ok().filter(|age| *age > UNATTENDED)
    }

    pub fn remove(&self, key: Key) {
        let names = [BEGAN, RECORD, PROGRESS, ENDED].map(|kind| name(key, kind));
        for name in names.into_iter().chain([room_for_end(key)]) {
            let _ = fs::remove_file(self.run_dir.join(name));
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
        RunDir::open(&self.run_dir)?.replace(
            &name(key, kind),
            0o600,
            &serde_json::to_vec(contents)?,
        )
    }

    /// Writing over the spaces that are there needs no new block.
    fn write_end(&self, key: Key, at: Duration) -> io::Result<()> {
        let (folder, room) = (RunDir::open(&self.run_dir)?, room_for_end(key));
        let mut options = File::options();
        options.write(true).create(true).mode(0o600);
        options.open(folder.path(&room))?.write_all(&serde_json::to_vec(&at)?)?;
        folder.rename(&room, &name(key, ENDED))
    }
}

fn room_for_end(key: Key) -> String {
    format!(".{}", name(key, ENDED))
}

fn name((id, began): Key, kind: &str) -> String {
    format!("{PREFIX}{id}-{began}.{kind}")
}
