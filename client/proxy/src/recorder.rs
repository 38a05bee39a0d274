//! Hands a step's figures to `gpu-sampler record`, which writes them down once slurmstepd is gone.
//! So the record needs no `nvmlShutdown`, and no thread of slurmstepd ever waits for that disk.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use gpu_sampler_client::internals::{Entry, Settings, locate, spawn_thread};
use gpu_sampler_protocol::frame;
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType};

pub struct Recorder(OwnedFd);

impl Recorder {
    /// `None` unless a folder is set. The recorder moves to the cgroup `refuge`, out of the step's.
    pub fn start(settings: &Settings, refuge: Option<PathBuf>) -> Option<Self> {
        let folders = [settings.report_dir.clone()?, settings.run_dir.clone()];
        let (binary, kind) = (settings.binary.clone(), SocketType::SEQPACKET);
        let pair = net::socketpair(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None);
        let (ours, theirs) = pair.map_err(|error| complain(error.into())).ok()?;
        let spawn = move || {
            let mut command =
                Command::new(binary.map_or_else(locate::binary, Ok).map_err(io::Error::other)?);
            command.arg0("gpu-sampler").arg("record").args(folders).args(refuge).env_clear();
            let mut child =
                command.stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            // It forks and exits at once. The host may reap it first.
            let _ = child.wait();
            Ok(())
        };
        // `exec` can block, and sampling must not wait for it.
        spawn_thread(|| spawn().unwrap_or_else(complain)).map_err(complain).ok()?;
        Some(Self(ours))
    }

    /// Never waits. Each entry replaces the one before.
    pub fn send(&self, entry: &Entry) {
        if let Ok(frame) = frame::encode(entry) {
            let _ = net::send(&self.0, &frame, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        }
    }
}

fn complain(error: io::Error) {
    log::error!("this step will have no record: cannot start the recorder: {error}");
}
