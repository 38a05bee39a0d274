//! Records wait in the run folder until `gpu-sampler deliver RUN_DIR` has put them in the report
//! folder. That is a process of its own, because a thread at a hung disk would keep the agent from
//! ever exiting.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, thread};

use gpu_sampler_node::run_dir::RunDir;
use gpu_sampler_node::{settings_file, syslog};
use rustix::fs::{FlockOperation, Mode, flock};
use serde::{Deserialize, Serialize};

use super::{Record, State, folder};
use crate::os::{self, Side};

const OUTBOX: &str = "outbox1";
pub const MOST_WAITING: usize = 10_000;
/// The pause after a failure doubles from the first to the last.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

#[derive(Serialize, Deserialize)]
pub struct Parcel {
    pub report_dir: PathBuf,
    pub only_reader: Option<u32>,
    pub record: Record,
}

/// Never waits for the report folder.
pub fn post(run_dir: &Path, parcel: &Parcel) -> io::Result<()> {
    let (outbox, name) = (run_dir.join(OUTBOX), folder::name(&parcel.record));
    DirBuilder::new().recursive(true).mode(0o700).create(&outbox)?;
    if waiting(run_dir) >= MOST_WAITING {
        return Err(io::Error::other(format!("{MOST_WAITING} records are already waiting")));
    }
    // The last record has a name of its own, so that delivering an earlier one cannot remove it.
    let stage = if parcel.record.state == State::Running { "1" } else { "2" };
    fs::write(outbox.join(".draft"), serde_json::to_vec(parcel)?)?;
    fs::rename(outbox.join(".draft"), outbox.join(format!("{name}.{stage}")))?;
    dispatch(run_dir);
    Ok(())
}

pub fn waiting(run_dir: &Path) -> usize {
    folder::files(&run_dir.join(OUTBOX), "").map_or(0, |files| files.len())
}

/// Starts the delivery of whatever waits. It forks and exits at once.
pub fn dispatch(run_dir: &Path) {
    if waiting(run_dir) > 0 {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("gpu-sampler").arg("deliver").arg(run_dir).env_clear();
        let _ = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status();
    }
}

pub fn main() -> ExitCode {
    let Some(run_dir) = env::args_os().nth(2).map(PathBuf::from) else { return ExitCode::FAILURE };
    os::reset_signals();
    os::close_inherited_descriptors();
    if let Ok(Side::Parent(_)) = os::fork() {
        return ExitCode::SUCCESS;
    }
    let _ = (rustix::process::setsid(), rustix::thread::set_name(c"gpu-sampler"));
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let (mut pause, mut has_complained) = (PAUSES[0], false);
    // Looking again without the lock finds a record whose own courier met that lock.
    while waiting(&run_dir) > 0 {
        let Ok(lock) = RunDir::open(&run_dir).and_then(|folder| folder.file("deliver.lock", 0o600))
        else {
            break;
        };
        if flock(&lock, FlockOperation::NonBlockingLockExclusive).is_err() {
            break;
        }
        while let Err(error) = deliver_all(&run_dir.join(OUTBOX)) {
            if !std::mem::replace(&mut has_complained, true) {
                syslog::send(libc::LOG_ERR, &format!("job records wait on this node: {error}"));
            }
            thread::sleep(pause);
            pause = PAUSES[1].min(2 * pause);
        }
    }
    ExitCode::SUCCESS
}

fn deliver_all(outbox: &Path) -> io::Result<()> {
    let (mut outcome, mut buffer) = (Ok(()), Vec::new());
    for (name, path) in folder::files(outbox, "").unwrap_or_default() {
        let is_superseded = name.ends_with(".1") && path.with_extension("2").exists();
        let delivered = match folder::read::<Parcel>(&path, &mut buffer) {
            _ if is_superseded => Ok(()),
            Ok(parcel) => deliver(&parcel, &parcel.report_dir).or_else(|error| {
                // The folder's name may have been corrected since.
                let current = settings_file::read().0.remove("GPU_SAMPLER_REPORT_DIR");
                current
                    .filter(|_| !parcel.report_dir.exists())
                    .map_or(Err(error), |it| deliver(&parcel, it.as_ref()))
            }),
            Err(error) => Err(io::Error::other(format!("{path:?} cannot be read: {error}"))),
        };
        match delivered {
            Ok(()) => fs::remove_file(&path)?,
            failure => outcome = failure,
        }
    }
    outcome
}

fn deliver(Parcel { only_reader, record, .. }: &Parcel, report_dir: &Path) -> io::Result<()> {
    let place = folder::of_job(report_dir, record.job_id.parse().unwrap_or(0));
    // The report folder itself is never made: it may be on a file system that is not mounted.
    let written = fs::metadata(report_dir)
        .and_then(|_| fs::create_dir_all(&place))
        .and_then(|()| folder::replace(&place, &folder::name(record), record, *only_reader));
    written.map_err(|error| io::Error::other(format!("cannot write in {report_dir:?}: {error}")))
}
