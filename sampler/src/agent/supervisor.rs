//! The thread that ends an agent which can no longer do its work. The agent then saves what it
//! knows in the run folder, and a successor goes on from there, as after an upgrade.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, thread};

use gpu_sampler_os::locate;
use gpu_sampler_os::run_dir::RunDir;
use gpu_sampler_os::settings_file::{self, Variables};

use super::claim;
use crate::os;

const PAUSE: Duration = Duration::from_millis(500);
/// A thread must beat at least this often, also while it has nothing to do.
pub const BEAT: Duration = Duration::from_secs(2);
/// These are 20 s. Looks are counted, and not time, so that an agent which was stopped as a whole goes on.
const MOST_SILENT_LOOKS: u32 = 40;
/// A package that is being removed takes the run folder first, and the program within this time.
const REMOVAL: Duration = Duration::from_secs(2);

/// A thread's sign of life.
#[derive(Clone, Default)]
pub struct Heartbeat(Arc<AtomicBool>);

impl Heartbeat {
    pub fn beat(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[derive(Default)]
struct Watched {
    heartbeat: Heartbeat,
    silent_looks: u32,
}

impl Watched {
    fn is_stuck(&mut self) -> bool {
        let has_beaten = self.heartbeat.0.swap(false, Ordering::Relaxed);
        self.silent_looks = if has_beaten { 0 } else { self.silent_looks + 1 };
        self.silent_looks > MOST_SILENT_LOOKS
    }
}

/// A device and an inode.
type FileId = (u64, u64);

pub struct Supervisor {
    run_dir: PathBuf,
    lock: FileId,
    /// The sampler, and the program from which a guard starts successors, as each was at the start.
    programs: Vec<(PathBuf, Option<FileId>)>,
    settings: Variables,
    accounts: Watched,
    without_folder: Duration,
}

impl Supervisor {
    /// Must come before anything reads the settings file, or a change could go unseen.
    pub fn new(run_dir: PathBuf, lock: &File, program: Option<PathBuf>) -> io::Result<Self> {
        let programs = program.into_iter().flat_map(|path| [locate::sampler_of(&path), path]);
        Ok(Self {
            run_dir,
            lock: id_of(lock.metadata()?),
            programs: programs.map(|it| (it.clone(), fs::metadata(it).ok().map(id_of))).collect(),
            settings: settings_file::read_reloaded(),
            accounts: Watched::default(),
            without_folder: Duration::ZERO,
        })
    }

    /// For the thread that keeps the accounts.
    pub fn heartbeat(&self) -> Heartbeat {
        self.accounts.heartbeat.clone()
    }

    /// Returns when the agent is to hand over. If a thread is stuck, it ends the process instead.
    pub fn run(mut self) {
        while !self.is_outdated() {
            thread::sleep(PAUSE);
            if self.accounts.is_stuck() {
                log::error!("the agent's thread for accounts is stuck, so it exits");
                os::leave(1);
            }
        }
        // The folder may have been removed, and the successor needs what this agent knows.
        let _ = RunDir::claim(&self.run_dir);
    }

    fn is_outdated(&mut self) -> bool {
        // Without the program there can be no successor, so this agent goes on.
        if self.programs.last().is_some_and(|(program, _)| !program.exists()) {
            return false;
        }
        if self.programs.iter().any(|(path, first)| fs::metadata(path).ok().map(id_of) != *first) {
            return true;
        }
        if let Ok(false) = self.run_dir.try_exists() {
            self.without_folder += PAUSE;
            return self.without_folder > REMOVAL;
        }
        let has_lost_lock = match fs::metadata(self.run_dir.join(claim::LOCK)) {
            Ok(found) => id_of(found) != self.lock,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        has_lost_lock || settings_file::read_reloaded() != self.settings
    }
}

fn id_of(file: fs::Metadata) -> FileId {
    (file.dev(), file.ino())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unbroken_silence_means_stuck() {
        let mut thread = Watched::default();
        assert!(!(0..MOST_SILENT_LOOKS).any(|_| thread.is_stuck()));
        thread.heartbeat.beat();
        assert!(!(0..=MOST_SILENT_LOOKS).any(|_| thread.is_stuck()));
        assert!(thread.is_stuck());
    }
}
