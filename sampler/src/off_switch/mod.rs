//! The node's switch. Clients look only at whether its file exists. What is in the file is the list
//! of [holds](holds), and the file goes with the last of them.

pub mod holds;

use std::fs;
use std::io;
use std::path::Path;

use gpu_sampler_os::run_dir::{self, OFF, RunDir};
use gpu_sampler_os::whole_file::Readers;
use rustix::fs::{FlockOperation, flock};

use crate::process_id::ProcessId;
use holds::Hold;

const LOCK: &str = "off.lock";

/// Applies `edit` to the holds that have not ended, and returns those that are left.
pub fn change(run_dir: &Path, edit: impl FnOnce(&mut Vec<Hold>)) -> io::Result<Vec<Hold>> {
    let folder = RunDir::claim(run_dir)?;
    let lock = folder.file(LOCK, 0o600)?;
    flock(&lock, FlockOperation::LockExclusive)?;
    let mut holds = read(&folder.path(OFF));
    holds::drop_ended(&mut holds, ProcessId::has_ended);
    edit(&mut holds);
    if holds.is_empty() {
        folder.remove(OFF)?;
    } else {
        write(&folder, &holds)?;
    }
    Ok(holds)
}

/// Switches sampling on if only commands that have ended keep it off. Each command has a watcher
/// for that, but the watcher may have been killed with it, or may not have looked yet.
pub fn drop_ended_holds(run_dir: &Path) {
    let mut holds = read(&run_dir.join(OFF));
    let before = holds.len();
    holds::drop_ended(&mut holds, ProcessId::has_ended);
    if holds.len() < before {
        let _ = change(run_dir, |_| {});
    }
}

fn read(file: &Path) -> Vec<Hold> {
    match file.symlink_metadata() {
        // Clients do not heed a file that some user has left there.
        Ok(found) if run_dir::is_trusted(&found) => {
            let bytes =
                if found.is_file() { fs::read(file).unwrap_or_default() } else { Vec::new() };
            // An admin may have made the file with `touch`.
            serde_json::from_slice(&bytes).unwrap_or_else(|_| vec![Hold::UntilOn(None)])
        }
        _ => Vec::new(),
    }
}

fn write(folder: &RunDir, holds: &[Hold]) -> io::Result<()> {
    // In a folder that is full, the file stays empty. It still switches sampling off, until an `on`.
    let written = folder.replace(OFF, Readers::Everyone, &serde_json::to_vec(holds)?);
    written.or_else(|_| folder.replace(OFF, Readers::Everyone, b""))
}
