//! Becoming the node's one agent: the lock that says so, and the socket.
//!
//! Both are in the run folder, and only its owner can open them. So no other user can talk to the
//! agent, stand in for it, or keep it from starting.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;
use std::time::{Duration, Instant};

use gpu_sampler_os::run_dir::{RunDir, SOCKET};
use gpu_sampler_protocol::agent::{Reply, Request, Version};
use gpu_sampler_protocol::frame;
use interprocess::local_socket::{GenericFilePath, ListenerOptions, ToFsName};
use interprocess::os::unix::local_socket::ListenerOptionsExt;
use interprocess::os::unix::uds_local_socket::Listener;
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, Pid, Signal, fcntl_getlk, kill_process};

use super::guard::ON_DEMAND;
use super::wire;

pub const LOCK: &str = "agent.lock";
/// An agent that has not answered for this long is killed.
const SILENCE: Duration = Duration::from_secs(6);
pub const PATIENCE: Duration = Duration::from_secs(1);
const GLANCE: Duration = Duration::from_millis(10);

/// Takes the lock, which lasts as long as the file is open. Fails with `AlreadyExists` if an agent
/// that works has it, unless that one was started on demand and we `outrank` it.
pub fn take_lock(folder: &RunDir, outrank: bool) -> io::Result<File> {
    let lock = folder.file(LOCK, 0o600)?;
    let began = Instant::now();
    while fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive).is_err() {
        let holder = fcntl_getlk(&lock, &Flock::from(FlockType::WriteLock))?;
        if let Some(pid) = holder.and_then(|holder| holder.pid) {
            let _ = kill_process(pid, Signal::CONT);
            if began.elapsed() > SILENCE {
                let _ = kill_process(pid, Signal::KILL);
            } else if outrank && is_on_demand(pid) {
                let _ = kill_process(pid, Signal::TERM);
            } else if tell(folder, &Request::Jobs, PATIENCE).is_ok() {
                // It now also knows of any jobs that our predecessor has left.
                let why = format!("an agent is already running, with pid {pid}");
                return Err(io::Error::new(io::ErrorKind::AlreadyExists, why));
            }
        }
        if began.elapsed() > 2 * SILENCE {
            return Err(io::Error::other("an earlier agent holds its lock, and cannot be ended"));
        }
        thread::sleep(GLANCE);
    }
    Ok(lock)
}

/// Only the holder of the lock may call this.
pub fn listen(folder: &RunDir) -> io::Result<UnixListener> {
    folder.remove(SOCKET)?;
    let name = folder.path(SOCKET).to_fs_name::<GenericFilePath>()?;
    Ok(ListenerOptions::new().name(name).mode(0o600).create_sync_as::<Listener>()?.into())
}

/// Removes the socket, unless the lock has been removed and the socket may be a successor's.
pub fn stop_listening(folder: &RunDir, lock: &File) -> io::Result<()> {
    if lock.metadata()?.nlink() > 0 { folder.remove(SOCKET) } else { Ok(()) }
}

/// Sends the node's agent a request that needs no `Hello`, and waits for it to be done.
pub fn tell(folder: &RunDir, request: &Request, wait: Duration) -> io::Result<()> {
    let mut socket = UnixStream::from(folder.connect()?);
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(Some(wait))?;
    for frame in [frame::encode(&Version::OURS), frame::encode(request)] {
        socket.write_all(&frame.map_err(io::Error::other)?)?;
    }
    wire::read::<Reply>(&mut socket).map(drop)
}

fn is_on_demand(agent: Pid) -> bool {
    let words = fs::read_to_string(format!("/proc/{agent}/cmdline")).unwrap_or_default();
    words.split('\0').any(|word| word == ON_DEMAND)
}
