//! What each client publishes in the run folder, for `gpu-sampler status`. Best effort.
//!
//! A file's name holds its process's pid and start time. So a client needs no descriptor to stay
//! listed, and the file of a dead one is known for that and removed by whoever next looks.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fs, process};

use gpu_sampler_os::whole_file::Readers;
use gpu_sampler_protocol::{Validate, frame};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use crate::fork::Owner;
use crate::run_dir::{self, RunDir};
use crate::{Error, Problem, Sample, State, Status, logbook, procfs};

/// The number is the format's. A program keeps its client for years, so the bytes never change.
const PREFIX: &str = "client1-";

/// How one client is doing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Its health.
    pub status: Status,
    /// What was wrong with its last attempt.
    pub problem: Option<Problem>,
    /// The format has a byte here that is always 0.
    unused: bool,
}

impl Entry {
    /// For a client that is about to start a sampler, which may take long.
    pub fn starting(status: Status) -> Self {
        Self { status: Status { state: State::Starting, ..status }, ..Self::default() }
    }

    /// For a client with this `status` after this `outcome`.
    pub fn new(status: Status, outcome: &Result<Sample, Error>) -> Self {
        let problem = match outcome {
            Ok(sample) => logbook::lasting_problems(sample).next().cloned(),
            Err(error) => Some(error.problem()),
        };
        Self { status, problem, unused: false }
    }
}

impl Validate for Entry {
    fn validate(&self) -> Result<(), gpu_sampler_protocol::Error> {
        self.problem.iter().try_for_each(Problem::validate)
    }
}

/// One client's file. Dropping it removes the file.
pub(crate) struct StatusFile {
    folder: PathBuf,
    owner: Owner,
    /// The file's name and contents.
    posted: Option<(String, Entry)>,
}

impl StatusFile {
    /// Nothing is written yet.
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), owner: Owner::this_process(), posted: None }
    }

    /// Publishes `entry` if it is news.
    pub fn post(&mut self, entry: Entry) {
        if self.posted.as_ref().is_some_and(|(_, posted)| *posted == entry) {
            return;
        }
        let name = self.posted.take().map(|(name, _)| name);
        let Some(name) = name.or_else(|| self.enter()) else { return };
        if let Ok(folder) = RunDir::open(&self.folder)
            && write(&folder, &name, &entry).is_err()
        {
            // Better no entry than an old one.
            let _ = folder.remove(&name);
        }
        self.posted = Some((name, entry));
    }

    /// The name for its file. The folder is made only now, so that a client which outlives the
    /// package does not bring it back.
    fn enter(&self) -> Option<String> {
        static CLIENTS: AtomicU32 = AtomicU32::new(0);
        let _ = RunDir::claim(&self.folder);
        sweep(&self.folder);
        let (pid, number) = (process::id(), CLIENTS.fetch_add(1, Ordering::Relaxed));
        Some(format!("{PREFIX}{pid}-{}-{number}", procfs::stat(pid).ok()??.started))
    }
}

impl Drop for StatusFile {
    fn drop(&mut self) {
        if let Some((name, _)) = self.posted.as_ref().filter(|_| !self.owner.is_forked_copy()) {
            let _ = RunDir::open(&self.folder).and_then(|folder| folder.remove(name));
        }
    }
}

fn write(folder: &RunDir, name: &str, entry: &Entry) -> io::Result<()> {
    let bytes = frame::encode(entry).map_err(io::Error::other)?;
    // Writing past the limit would raise SIGXFSZ in the host.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes.len() as u64) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    folder.replace(name, Readers::Everyone, &bytes)
}

/// Removes the files of dead clients, if the folder is ours. Returns the pid, number and file name
/// of each of the others.
fn sweep(folder: &Path) -> Vec<(u32, u32, String)> {
    let names = fs::read_dir(folder).into_iter().flatten().flatten();
    let living = names.filter_map(|file| {
        let name = file.file_name().into_string().ok()?;
        // A client that is killed as it writes leaves a draft, with a dot before its name.
        let mut numbers = name.trim_start_matches('.').strip_prefix(PREFIX)?.split('-');
        let (pid, started) = (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?);
        if procfs::has_ended(pid, started) {
            let _ = RunDir::open(folder).and_then(|folder| folder.remove(&name));
            return None;
        }
        let number = numbers.next()?.parse().ok()?;
        (!name.starts_with('.')).then_some((pid, number, name))
    });
    living.collect()
}

/// One living client, as its file has it.
pub struct Listed {
    /// That of its process.
    pub pid: u32,
    /// Tells the clients of one process apart.
    pub number: u32,
    /// What the file says.
    pub entry: Entry,
}

/// Each living client whose file we may read.
pub fn read_all(folder: &Path) -> Vec<Listed> {
    let mut living = sweep(folder);
    living.sort();
    let read = |(pid, number, name): (u32, u32, String)| {
        let path = folder.join(name);
        path.symlink_metadata().ok().filter(|file| file.is_file() && run_dir::is_trusted(file))?;
        Some(Listed { pid, number, entry: frame::decode(&fs::read(path).ok()?).ok()? })
    };
    living.into_iter().filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use gpu_sampler_protocol::message::{Ending, Report};

    use super::*;
    use crate::{Fault, FaultKind, ProblemKind};

    #[test]
    fn the_bytes_of_format_1_never_change() {
        let report = Report { ending: Ending::Signalled(11), ..Report::default() };
        let last_fault = Some(Fault::new(FaultKind::Vanished, report));
        let status = Status {
            state: State::Off,
            starts: 5,
            faults: 6,
            strikes: 2,
            last_fault,
            ..Status::default()
        };
        let entry = Entry::new(status, &Err(Error::Off(Problem::new(ProblemKind::Off, "m"))));
        let hex: String =
            frame::encode(&entry).unwrap().iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex, "1900000004000506020000000100160000000000000001120000016d00");
    }
}
