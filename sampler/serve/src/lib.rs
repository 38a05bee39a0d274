//! `gpu-sampler serve`: the sacrificial sampler, a worker under a keeper.
//!
//! Requests arrive on descriptor 0 and replies leave on 1. Descriptor 2 is the lifeline, a
//! socket that only the keeper holds. `protocol/README.md` has the details.
//!
//! It is a crate of its own so that it also builds as a small program, with nothing of the agent or
//! the commands. It has no stable API.
#![allow(missing_docs)]

pub mod backend;
mod confine;
pub mod gate;
mod keeper;
mod leaks;
pub mod os;
mod output;
pub mod session;
mod worker;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use gpu_sampler_protocol::frame;
use gpu_sampler_protocol::message::{Ending, IN_HEALTH_QUERY, Report};
use rustix::process::{self, DumpableBehavior, Resource, Rlimit};

use os::Side;

/// Serves one client, and ends the process.
pub fn main() -> ! {
    if !os::is_socket(io::stderr()) {
        os::refuse("`serve` is started by the client library. For a sample, use --once");
    }
    os::reset_signals();
    os::close_inherited_descriptors();
    let Ok(lifeline) = io::stderr().as_fd().try_clone_to_owned().map(UnixStream::from) else {
        os::leave(1);
    };
    if let Err(error) = split(&lifeline) {
        let ending = Ending::NotStarted(error.raw_os_error().unwrap_or(0));
        send(&lifeline, &Report { ending, ..Report::default() }, false);
    }
    os::leave(0)
}

/// Becomes the keeper, which returns, and the worker, which does not.
fn split(lifeline: &UnixStream) -> io::Result<()> {
    let (requests, replies) = take_pipes()?;
    detach()?;
    let activity = os::shared_activity()?;
    let (output, driver_output) = io::pipe()?;
    let (stop_signal, stop_switch) = io::pipe()?;
    let keeper = process::getpid();
    #[allow(unsafe_code)]
    // SAFETY: `main` calls this before anything has started a thread.
    match unsafe { os::fork() }? {
        Side::Child => {
            os::close_in_child(lifeline);
            drop((output, stop_switch));
            worker::run(
                keeper,
                worker::Pipes { requests, replies, stop_signal, driver_output },
                activity,
            )
        }
        Side::Parent(worker) => {
            drop((requests, replies, stop_signal, driver_output));
            keeper::keep(worker, lifeline, stop_switch, output, activity)
        }
    }
}

/// Moves the protocol off the standard descriptors, where a stray print would corrupt it.
fn take_pipes() -> io::Result<(File, File)> {
    let requests = io::stdin().as_fd().try_clone_to_owned()?;
    let replies = io::stdout().as_fd().try_clone_to_owned()?;
    let null: OwnedFd = File::options().read(true).write(true).open("/dev/null")?.into();
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    Ok((requests.into(), replies.into()))
}

/// Cuts every tie by which a fault in here could reach the host or leave something behind.
fn detach() -> io::Result<()> {
    // Fails only for a group leader, which already has a group of its own.
    let _ = process::setsid();
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    process::chdir("/")?;
    process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    // The limit alone does not stop a dump that is piped to a program.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // Where the kernel refuses, the keeper still kills the worker's process group.
    let _ = process::set_child_subreaper(Some(process::getpid()));
    Ok(())
}

/// In one write, since the client does not wait for a second frame.
fn send(mut lifeline: &UnixStream, report: &Report, in_health_query: bool) {
    let Ok(mut bytes) = frame::encode(report) else { return };
    if in_health_query {
        bytes.extend(IN_HEALTH_QUERY);
    }
    let _ = lifeline.write_all(&bytes);
}
