//! Spawns a sampler. A thread does it, since `exec` blocks while the binary's file system hangs.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crossbeam_channel::RecvTimeoutError;
use gpu_sampler_os::locate;
use rustix::io::Errno;
use rustix::process::Pid;

use super::{Budget, Channels, Child, Conversation, Sampler, Token};
use crate::settings::Settings;
use crate::{Problem, ProblemKind, sys};

/// `Ok(None)` if the budget ran out. The thread then keeps `token`, and stops what it started.
pub fn launch(
    settings: &Settings,
    token: Token,
    budget: &mut Budget,
) -> Result<Option<Sampler>, Problem> {
    let (binary, library_path) = (settings.binary.clone(), settings.library_path.clone());
    let (sender, receiver) = crossbeam_channel::bounded(0);
    let work = move || {
        let found = binary.map_or_else(locate::binary, Ok);
        let found = found.map_err(|why| Problem::new(ProblemKind::NoSampler, why));
        let sampler = found.and_then(|program| {
            let binary = locate::sampler_of(&program);
            spawn(&binary, library_path.as_deref(), token)
                .map_err(|error| not_started(&binary, &error))
        });
        let _ = sender.send(sampler);
    };
    let thread = sys::spawn_thread(work).map_err(|error| no_resources(&error))?;
    while let Some(slice) = budget.next_slice() {
        match receiver.recv_timeout(slice) {
            Ok(sampler) => {
                let _ = thread.join();
                return sampler.map(Some);
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    Ok(None)
}

fn spawn(binary: &Path, library_path: Option<&OsStr>, token: Token) -> io::Result<Sampler> {
    let (channels, [requests, replies, lifeline]) = Channels::open()?;
    // Nothing here needs a hook between fork and exec, so std uses `posix_spawn`.
    let pid = Command::new(binary)
        .arg0("gpu-sampler")
        .arg("serve")
        .env_clear()
        .envs(library_path.map(|path| ("LD_LIBRARY_PATH", path)))
        .stdin(requests)
        .stdout(replies)
        .stderr(lifeline)
        .spawn()
        .map(|child| Pid::from_child(&child))?;
    let child = Child::adopt(pid, || !channels.keeper_has_spoken());
    Ok(Sampler { channels, conversation: Conversation::default(), process: Some((child, token)) })
}

fn not_started(binary: &Path, error: &io::Error) -> Problem {
    match Errno::from_io_error(error) {
        Some(
            Errno::NOENT
            | Errno::NOTDIR
            | Errno::ACCESS
            | Errno::NOEXEC
            | Errno::LOOP
            | Errno::NAMETOOLONG,
        ) => {
            let message = format!("cannot run {}: {error}. {}", binary.display(), locate::REMEDY);
            Problem::new(ProblemKind::NoSampler, message)
        }
        _ => no_resources(error),
    }
}

pub fn no_resources(error: &io::Error) -> Problem {
    let remedy = "Check the limits on open files, processes and memory";
    Problem::new(ProblemKind::NoResources, format!("cannot start a sampler: {error}. {remedy}"))
}
