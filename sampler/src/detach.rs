//! How a process of ours cuts its ties to the one that has started it. All but [`start`] assumes one thread.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use gpu_sampler_os::procfs::ProcessStatus;
use gpu_sampler_os::syslog;
use rustix::fs::{FlockOperation, Mode, flock};
use rustix::process::{self, Resource, Rlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::os::{self, Side};
use crate::slurm::{cgroups, namespaces};

const MOST_DESCRIPTORS: u64 = 16384;

/// Starts this program in a `role` that calls [`fork`] at once, so the caller keeps no child.
pub fn start(role: &str, arguments: &[&OsStr]) -> io::Result<()> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("gpu-sampler").arg(role).args(arguments).env_clear().current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().map(drop)
}

/// A proxy hands over no terminal.
pub fn is_launched() -> bool {
    !io::stdin().is_terminal() && !io::stderr().is_terminal()
}

/// The connection of a private agent, which is its descriptor 0.
pub fn connection(role: &str) -> UnixStream {
    if !os::is_socket(io::stdin()) {
        os::refuse(&format!("`{role}` is started by the NVML proxy. For a sample, use --once"));
    }
    forget_host();
    io::stdin().as_fd().try_clone_to_owned().map_or_else(|_| os::leave(1), UnixStream::from)
}

/// Must come before this process opens anything.
pub fn forget_host() {
    os::reset_signals();
    os::close_inherited_descriptors();
    process::umask(Mode::from_raw_mode(0o022));
}

/// Leaves the job's namespaces, cgroups, limits, priority and processors, or else exits.
pub fn leave_job() {
    // This is no fault. The job's extern step is outside, and so are the hooks, and they start the agent.
    if !namespaces::leave_job() {
        os::leave(0);
    }
    // Slurm would wait for a process that stays in a step's cgroup.
    if let Err(error) = cgroups::leave_job(&[])
        && process::geteuid().is_root()
    {
        syslog::send(libc::LOG_ERR, &format!("the agent cannot leave the job's cgroup: {error}"));
        os::leave(1);
    }
    use Resource::*;
    for resource in [As, Cpu, Data, Fsize, Nproc, Nofile] {
        let wanted = (resource == Nofile).then_some(MOST_DESCRIPTORS);
        if process::setrlimit(resource, Rlimit { current: wanted, maximum: wanted }).is_err() {
            let maximum = process::getrlimit(resource).maximum;
            let _ = process::setrlimit(resource, Rlimit { current: maximum, maximum });
        }
    }
    let _ = process::setrlimit(Core, Rlimit { current: Some(0), maximum: Some(0) });
    let mut every = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|processor| every.set(processor));
    let _ = sched_setaffinity(None, &every);
    let _ = process::setpriority_process(None, 0);
    let _ = fs::write("/proc/self/oom_score_adj", "0");
    let _ = process::chdir("/");
}

/// Returns in a process that is no child of the host, and in no session of a job's.
pub fn fork() {
    // Before the fork, so that the host never finds the child in its session.
    let _ = process::setsid();
    assert!(
        ProcessStatus::of(std::process::id()).is_none_or(|it| it.field("Threads") == Some("1"))
    );
    #[allow(unsafe_code)]
    // SAFETY: this is the only thread.
    match unsafe { os::fork() } {
        Ok(Side::Child) => {}
        Ok(Side::Parent(_)) => os::leave(0),
        Err(_) => os::leave(1),
    }
}

pub fn close_input() {
    if let Ok(null) = File::open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(null);
    }
}

/// Tells the proxies that wait for a starting agent that it listens, or never will.
pub fn give_up_start_lock() {
    let _ = flock(io::stdin(), FlockOperation::Unlock);
    close_input();
}
