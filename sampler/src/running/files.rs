//! The files of jobs and callers in the run folder, each `KIND1-NUMBER-TIME.PART` with JSON in it.
//!
//! The hooks write the notices that a job began and ended, and the agent writes each one's state. A
//! successor may be newer, so a key that is added needs a default.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpu_sampler_accounting::{Problem, ProblemKind, json};
use gpu_sampler_os::run_dir::{self, RunDir};
use gpu_sampler_os::whole_file::Readers;
use gpu_sampler_records::{Record, State, folder};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{CallerState, JobState, Moment, spare_room};
use crate::process_id::ProcessId;
use crate::slurm::job::{Ending, Job};

const BEGAN: Part = Part("job1-", ".began");
const ENDED: Part = Part("job1-", ".ended");
/// The folder may be full by the time of the Epilog, so the room for its notice is taken at the Prolog.
const ROOM_FOR_END: Part = Part(".job1-", ".ended");
pub(super) const JOB: Part = Part("job1-", ".state");
pub(super) const CALLER: Part = Part("caller1-", ".state");
/// More than the Epilog's notice takes.
const ENDED_BYTES: usize = 128;
/// An agent renews a running job's state every two seconds or sooner.
const UNATTENDED: Duration = Duration::from_secs(10);

/// A job's id, and when its Prolog ran, in microseconds since boot.
pub type Key = (u32, u64);

/// How the name of a file begins and ends.
#[derive(Clone, Copy)]
pub(super) struct Part(pub &'static str, pub &'static str);

impl Part {
    fn name(self, (number, time): Key) -> String {
        format!("{}{number}-{time}{}", self.0, self.1)
    }

    fn key_in(self, name: &str) -> Option<Key> {
        let (number, time) = name.strip_prefix(self.0)?.strip_suffix(self.1)?.split_once('-')?;
        Some((number.parse().ok()?, time.parse().ok()?))
    }
}

/// Reading a damaged file fails with `InvalidData`.
#[derive(Clone)]
pub struct Files {
    run_dir: PathBuf,
}

impl Files {
    pub fn new(run_dir: &Path) -> Self {
        Self { run_dir: run_dir.into() }
    }

    /// A second Prolog for a run that is under way changes nothing.
    pub fn begin(&self, job: &Job) -> io::Result<()> {
        let open = self.jobs().into_iter().rfind(|(key, has_ended)| key.0 == job.id && !has_ended);
        let run = |job: &Job| (job.boot.clone(), job.started, job.restarts);
        match open.and_then(|(key, _)| self.notice(key).ok()) {
            Some(earlier) if run(&earlier) == run(job) => Ok(()),
            _ => spare_room::lend_to(&RunDir::open(&self.run_dir)?, || self.restore(job, None)),
        }
    }

    /// Writes the notices of a job that has begun, and may have `ended`, unless they are there.
    pub fn restore(&self, job: &Job, ended: Option<Duration>) -> io::Result<()> {
        let key = (job.id, job.began.as_micros() as u64);
        // Its Epilog may be writing just now.
        if self.path(BEGAN, key).exists() {
            return Ok(());
        }
        let room = [b' '; ENDED_BYTES];
        RunDir::open(&self.run_dir)?.replace(&ROOM_FOR_END.name(key), Readers::Only(0), &room)?;
        let written = ended.map_or(Ok(()), |at| self.write_end(key, at));
        let written = written.and_then(|()| self.write(BEGAN, key, job, Readers::Only(0)));
        written.inspect_err(|_| self.remove_job(key))
    }

    /// Slurm says that the job ended at this `second` of Unix time. Returns whether such a job had begun.
    /// An earlier one with its id has missed its own Epilog.
    pub fn end(&self, id: u32, ending: Ending, now: Duration) -> io::Result<bool> {
        let latest = self.jobs().into_iter().rfind(|(key, _)| key.0 == id);
        match latest {
            Some((key, false)) => {
                let at = self.notice(key).map_or(Some(now), |job| ending.time_for(&job, now));
                at.map_or(Ok(()), |at| self.write_end(key, at)).map(|()| true)
            }
            _ => Ok(latest.is_some()),
        }
    }

    /// Each job that has begun, and whether it has ended.
    pub fn jobs(&self) -> BTreeMap<Key, bool> {
        self.keys(BEGAN).into_iter().map(|key| (key, self.path(ENDED, key).exists())).collect()
    }

    pub fn notice(&self, key: Key) -> io::Result<Job> {
        self.read(BEGAN, key)
    }

    /// Since boot.
    pub fn ended(&self, key: Key) -> io::Result<Duration> {
        self.read(ENDED, key)
    }

    pub fn job(&self, key: Key) -> io::Result<JobState> {
        self.read(JOB, key)
    }

    pub fn save_job(&self, key: Key, state: &JobState, readers: Readers) -> io::Result<()> {
        self.write(JOB, key, state, readers)
    }

    pub fn remove_job(&self, key: Key) {
        [BEGAN, JOB, ENDED, ROOM_FOR_END].into_iter().for_each(|part| self.remove(part, key));
    }

    /// Those of the running jobs that we may read. With `only_public`, that every user may.
    pub fn records(&self, only_public: bool) -> Vec<Record> {
        let record = |key: Key| {
            let mut record = self.job(key).ok()?.record(State::Running, Moment::now());
            if let Some(long) = self.unattended_for(key) {
                let why =
                    format!("no agent has renewed the job's figures for {} s", long.as_secs());
                record.problems.insert(0, json::problem(&Problem::new(ProblemKind::Gap, why)));
            }
            Some(record)
        };
        let keys = self.keys(JOB).into_iter();
        keys.filter(|key| !only_public || self.is_public(JOB, *key)).filter_map(record).collect()
    }

    /// How many jobs no agent accounts for. Any user can tell, also of private ones.
    pub fn unattended(&self) -> usize {
        self.keys(BEGAN).into_iter().filter_map(|key| self.unattended_for(key)).count()
    }

    pub fn callers(&self) -> impl Iterator<Item = ProcessId> {
        self.keys(CALLER).into_iter().map(|(pid, started)| ProcessId { pid, started })
    }

    pub fn caller(&self, id: ProcessId) -> io::Result<CallerState> {
        self.read(CALLER, (id.pid, id.started))
    }

    pub fn is_caller_public(&self, id: ProcessId) -> bool {
        self.is_public(CALLER, (id.pid, id.started))
    }

    pub fn save_caller(&self, state: &CallerState, readers: Readers) -> io::Result<()> {
        self.write(CALLER, (state.identity.id.pid, state.identity.id.started), state, readers)
    }

    pub fn remove_caller(&self, id: ProcessId) {
        self.remove(CALLER, (id.pid, id.started));
    }

    fn unattended_for(&self, key: Key) -> Option<Duration> {
        let file = self.path(JOB, key).metadata().or_else(|_| self.path(BEGAN, key).metadata());
        file.and_then(|file| file.modified()).ok()?.elapsed().ok().filter(|age| *age > UNATTENDED)
    }

    fn is_public(&self, part: Part, key: Key) -> bool {
        self.path(part, key).metadata().is_ok_and(|file| !run_dir::is_private(&file))
    }

    pub(super) fn keys(&self, part: Part) -> Vec<Key> {
        let files = fs::read_dir(&self.run_dir).into_iter().flatten().flatten();
        let mut keys: Vec<Key> =
            files.filter_map(|file| part.key_in(file.file_name().to_str()?)).collect();
        keys.sort_unstable();
        keys
    }

    pub(super) fn path(&self, part: Part, key: Key) -> PathBuf {
        self.run_dir.join(part.name(key))
    }

    pub(super) fn read<T: DeserializeOwned>(&self, part: Part, key: Key) -> io::Result<T> {
        let path = self.path(part, key);
        if !run_dir::is_trusted(&path.symlink_metadata()?) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        folder::read(&path, &mut Vec::new())
    }

    /// The folder is opened each time, since it may have been removed and made anew.
    pub(super) fn write(
        &self,
        part: Part,
        key: Key,
        contents: &impl Serialize,
        readers: Readers,
    ) -> io::Result<()> {
        RunDir::open(&self.run_dir)?.replace(
            &part.name(key),
            readers,
            &serde_json::to_vec(contents)?,
        )
    }

    /// A draft that a killed writer has left goes too.
    pub(super) fn remove(&self, part: Part, key: Key) {
        let (Ok(folder), name) = (RunDir::open(&self.run_dir), part.name(key)) else { return };
        let _ = folder.remove(&name);
        for file in fs::read_dir(&self.run_dir).into_iter().flatten().flatten() {
            if file.file_name().to_string_lossy().starts_with(&format!(".{name}")) {
                let _ = fs::remove_file(file.path());
            }
        }
    }

    /// Writing over the spaces that are there needs no new block.
    fn write_end(&self, key: Key, at: Duration) -> io::Result<()> {
        let (folder, room) = (RunDir::open(&self.run_dir)?, ROOM_FOR_END.name(key));
        let mut options = File::options();
        options.write(true).create(true).mode(0o600);
        options.open(folder.path(&room))?.write_all(&serde_json::to_vec(&at)?)?;
        folder.rename(&room, &ENDED.name(key))
    }
}
