//! What each client publishes in the run folder, for `gpu-sampler status`. Best effort.
//!
//! A file's name holds its process's pid and start time. So a client needs no descriptor to stay
//! listed, and the file of a dead one is known for that and removed by whoever next looks.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fs, process};

use gpu_sampler_protocol::{Validate, frame, limits, text};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use crate::fork::Owner;
use crate::run_dir::{self, RunDir};
use crate::{Error, Incidents, Problem, Sample, SmMethod, State, Status, logbook, procfs};
use gpu_sampler_accounting::Step;

/// The number is the format's. The client of a long job meets newer readers, so the bytes of an
/// [`Entry`] never change, and what is new follows it in frames of its own.
const PREFIX: &str = "client1-";

/// How one client is doing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Its health.
    pub status: Status,
    /// What was wrong with its last attempt.
    pub problem: Option<Problem>,
    /// The step that it accounts for.
    pub step: Option<Step>,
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
        Self { status, problem, step: None }
    }

    /// Its frame, and for a step a second one with what serde leaves out of its GPUs.
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let mut bytes = frame::encode(self).map_err(io::Error::other)?;
        if let Some(step) = &self.step {
            let gpus =
                step.totals.gpus.iter().map(|gpu| (&gpu.incidents, gpu.sm_method, &gpu.name));
            bytes.extend(frame::encode(&gpus.collect::<Vec<_>>()).map_err(io::Error::other)?);
        }
        Ok(bytes)
    }

    /// Does without the second frame, and skips any later ones.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (first, rest) = frame::split_first(bytes)?;
        let mut entry: Self = frame::decode(first).ok()?;
        let second = frame::split_first(rest).and_then(|(second, _)| frame::decode(second).ok());
        let (EachGpus(rests), step) = (second.unwrap_or_default(), entry.step.iter_mut());
        for (gpu, rest) in step.flat_map(|step| &mut step.totals.gpus).zip(rests) {
            (gpu.incidents, gpu.sm_method, gpu.name) = rest;
        }
        Some(entry)
    }
}

#[derive(Default, Deserialize)]
struct EachGpus(Vec<(Incidents, Option<SmMethod>, Option<String>)>);

impl Validate for EachGpus {
    fn validate(&self) -> Result<(), gpu_sampler_protocol::Error> {
        Ok(())
    }
}

impl Validate for Entry {
    fn validate(&self) -> Result<(), gpu_sampler_protocol::Error> {
        let mut ids =
            self.step.iter().flat_map(|step| &step.ids).flat_map(|(job, step)| [job, step]);
        if !ids.all(|id| text::is_printable(id, limits::NAME_BYTES) && !id.contains('/')) {
            return Err(gpu_sampler_protocol::Error::Implausible("job or step"));
        }
        let problems = self.step.iter().flat_map(|step| &step.totals.problems);
        problems.chain(&self.problem).try_for_each(Problem::validate)
    }
}

/// One client's file. Dropping it removes the file.
pub struct StatusFile {
    folder: PathBuf,
    owner: Owner,
    /// The pid and start time of the process that it speaks for, if that is another.
    of: Option<(u32, u64)>,
    /// The file's name and contents.
    posted: Option<(String, Entry)>,
    mode: u32,
}

impl StatusFile {
    /// Nothing is written yet.
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            owner: Owner::this_process(),
            of: None,
            posted: None,
            mode: 0o644,
        }
    }

    /// For the process with this pid and start time, which the agent serves.
    pub fn of(pid: u32, started: u64, folder: &Path, is_private: bool) -> Self {
        let mode = if is_private { 0o600 } else { 0o644 };
        Self {
            folder: folder.into(),
            owner: Owner::this_process(),
            of: Some((pid, started)),
            posted: None,
            mode,
        }
    }

    /// Leaves the file there, for as long as its process lives.
    pub fn leave(mut self) {
        self.posted = None;
    }

    /// Publishes `entry` if it is news.
    pub fn post(&mut self, entry: Entry) {
        let name = match (self.posted.take(), self.of) {
            (Some(posted), _) if posted.1 == entry => return self.posted = Some(posted),
            (Some((name, _)), _) => name,
            (None, Some((pid, started))) => {
                let _ = RunDir::claim(&self.folder);
                format!("{PREFIX}{pid}-{started}-0")
            }
            (None, None) => {
                static CLIENTS: AtomicU32 = AtomicU32::new(0);
                // Only now, so that a client which outlives the package does not bring it back.
                let _ = RunDir::claim(&self.folder);
                sweep(&self.folder);
                let Ok(Some(procfs::Stat { started, .. })) = procfs::stat(process::id()) else {
                    return;
                };
                format!(
                    "{PREFIX}{}-{started}-{}",
                    process::id(),
                    CLIENTS.fetch_add(1, Ordering::Relaxed)
                )
            }
        };
        if let Ok(folder) = RunDir::open(&self.folder)
            && write(&folder, &name, self.mode, &entry).is_err()
        {
            // Better no entry than an old one.
            let _ = folder.remove(&name);
        }
        self.posted = Some((name, entry));
    }
}

impl Drop for StatusFile {
    fn drop(&mut self) {
        if let Some((name, _)) = self.posted.as_ref().filter(|_| !self.owner.is_forked_copy()) {
            let _ = RunDir::open(&self.folder).and_then(|folder| folder.remove(name));
        }
    }
}

fn write(folder: &RunDir, name: &str, mode: u32, entry: &Entry) -> io::Result<()> {
    let bytes = entry.encode()?;
    // Writing past the limit would raise SIGXFSZ in the host.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes.len() as u64) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    folder.replace(name, mode, &bytes)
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
    /// Whether the file is closed to other users.
    pub is_private: bool,
    /// What the file says.
    pub entry: Entry,
}

/// Each living client whose file we may read.
pub fn read_all(folder: &Path) -> Vec<Listed> {
    let mut living = sweep(folder);
    living.sort();
    let read = |(pid, number, name): (u32, u32, String)| {
        let path = folder.join(name);
        let file = path.symlink_metadata().ok();
        let file = file.filter(|file| file.is_file() && run_dir::is_trusted(file))?;
        let entry = Entry::decode(&fs::read(path).ok()?)?;
        Some(Listed { pid, number, is_private: run_dir::is_private(&file), entry })
    };
    living.into_iter().filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use gpu_sampler_protocol::message::{Ending, Report};

    use super::*;
    use crate::{EnergyMethod, Fault, FaultKind, GpuTotals, ProblemKind};

    #[test]
    fn an_entry_is_read_without_its_second_frame_and_with_a_third() {
        let mut step = Step::default();
        step.totals.gpus.push(GpuTotals::default());
        let plain = Entry { step: Some(step.clone()), ..Entry::default() };
        step.totals.gpus[0].incidents.xids = Some(vec![48]);
        let rich = Entry { step: Some(step), ..Entry::default() };
        assert_eq!(Entry::decode(&frame::encode(&rich).unwrap()), Some(plain));
        let newer = [rich.encode().unwrap(), frame::encode(&"unknown").unwrap()].concat();
        assert_eq!(Entry::decode(&newer), Some(rich));
    }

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
        let mut step = Step::default();
        (step.ids, step.memory_bytes, step.sm_percent) =
            (Some(("j".into(), "s".into())), Some(7), Some(8));
        let mut gpu = GpuTotals::default();
        (gpu.energy_method, gpu.used) = (Some(EnergyMethod::Power), true);
        step.totals.gpus.push(gpu);
        (step.totals.usage.memory_peak_bytes, step.totals.usage.coverage) = (Some(9), 1.0);
        let entry =
            Entry { status, problem: Some(Problem::new(ProblemKind::Off, "m")), step: Some(step) };
        let hex: String =
            frame::encode(&entry).unwrap().iter().map(|byte| format!("{byte:02x}")).collect();
        let golden = "\
            6500000004000506020000000100160000000000000001120000016d0101016a0173010701080000\
            00000000000000000000000000f03f01090000000000000000000000000001000000000000000000\
            00000000000000000000000000000101010000000000000000";
        assert_eq!(hex, golden);
    }
}
