//! Finds the node's agent, or starts one.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use gpu_sampler_os::budget::Budget;
use gpu_sampler_os::locate::REMEDY;
use gpu_sampler_os::run_dir::RunDir;
use gpu_sampler_os::sys::{above_stdio, spawn_parent_thread};
use rustix::fs::{FlockOperation, flock};

use crate::complain;
use crate::host::Host;
use crate::link::{Broken, Link};

/// How often to look for the socket of an agent that is starting.
const GLANCE: Duration = Duration::from_millis(1);

/// Connects to the node's agent. Of a crowd that finds none and `may_start` it, only one does.
pub fn shared(host: &'static Host, may_start: bool, budget: &mut Budget) -> Result<Link, Broken> {
    let folder = RunDir::claim(&host.run_dir).map_err(|_| Broken::Refused)?;
    let mut has_started_one = false;
    loop {
        // Taken first: an agent gives it up only once its socket is there.
        let right_to_start = right_to_start(&folder);
        if let Ok(socket) = folder.connect() {
            return Link::open(socket, host, budget);
        }
        // A folder that is full or read-only can hold no agent.
        match right_to_start.map_err(|_| Broken::Refused)? {
            _ if !may_start => return Err(Broken::NoAgent),
            Some(_) if has_started_one => return Err(Broken::NoAgent),
            Some(lock) => {
                launch(host, "guard", lock.into(), budget)?;
                has_started_one = true;
            }
            None => thread::sleep(budget.next_slice().ok_or(Broken::Late)?.min(GLANCE)),
        }
    }
}

/// Starts a successor to an agent that does not answer. It wakes that one, or takes its place.
pub fn revive(host: &'static Host, budget: &mut Budget) {
    if let Ok(Some(lock)) = RunDir::open(&host.run_dir).and_then(|folder| right_to_start(&folder)) {
        let _ = launch(host, "guard", lock.into(), budget);
    }
}

/// Starts `gpu-sampler ROLE` for this caller alone. It ends with the connection.
pub fn private(
    host: &'static Host,
    role: &'static str,
    budget: &mut Budget,
) -> Result<Link, Broken> {
    let pair = UnixStream::pair().and_then(|(a, b)| Ok((above_stdio(a)?, above_stdio(b)?)));
    let (ours, theirs) = pair.map_err(|_| Broken::NoAgent)?;
    launch(host, role, theirs, budget)?;
    Link::open(ours, host, budget)
}

/// `None` while another proxy has it.
fn right_to_start(folder: &RunDir) -> io::Result<Option<File>> {
    let lock = folder.file("agent-start.lock", 0o600)?;
    Ok(flock(&lock, FlockOperation::NonBlockingLockExclusive).is_ok().then_some(lock))
}

/// Runs the program with `input` as descriptor 0. It forks and exits at once, so the host keeps no
/// child. A thread does it, since `exec` blocks while the program's file system hangs.
fn launch(
    host: &'static Host,
    role: &'static str,
    input: OwnedFd,
    budget: &mut Budget,
) -> Result<(), Broken> {
    let run = move || -> Result<(), String> {
        let program = host.program()?;
        let mut command = Command::new(&program);
        command.arg0("gpu-sampler").arg(role).env_clear();
        command.env("GPU_SAMPLER_BINARY", &program).env("GPU_SAMPLER_RUN_DIR", &host.run_dir);
        command.stdin(input).stdout(Stdio::null()).stderr(Stdio::null());
        let cannot_run = |error| format!("cannot run {}: {error}. {REMEDY}", program.display());
        match command.spawn().map_err(cannot_run)?.wait() {
            Ok(status) if !status.success() => {
                Err(cannot_run(io::Error::other(status.to_string())))
            }
            // The host may have reaped it first.
            _ => Ok(()),
        }
    };
    let (sender, receiver) = mpsc::sync_channel(1);
    let thread =
        spawn_parent_thread(move || _ = sender.send(run())).map_err(|_| Broken::NoAgent)?;
    loop {
        match receiver.recv_timeout(budget.next_slice().ok_or(Broken::Late)?) {
            Ok(outcome) => {
                let _ = thread.join();
                return outcome.inspect_err(|why| complain(why)).map_err(|_| Broken::NoAgent);
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Err(Broken::NoAgent),
        }
    }
}
