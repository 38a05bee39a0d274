//! `gpu-sampler guard`, which a proxy starts when it finds no agent. It leaves the job, runs the
//! agent, and replaces one that is killed or upgraded, since the next poll may be minutes away.
//!
//! Descriptor 0 is the lock that keeps other proxies from starting one too.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use gpu_sampler_os::syslog;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, waitpid};

use crate::{detach, os};

/// The agent's flag for running under a guard.
pub const ON_DEMAND: &str = "--on-demand";
const CANNOT_RUN: i32 = 2;
/// After this many agents in a row that did not last, the next poll has to start a new guard.
const MOST_FAILURES: u32 = 10;
const LASTING: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub fn main() -> ! {
    let Some(program) = env::var_os("GPU_SAMPLER_BINARY").filter(|_| detach::is_launched()) else {
        os::refuse("`guard` is started by the NVML proxy. To run the agent, use `agent`");
    };
    detach::forget_host();
    detach::leave_job();
    let _ = crate::slurm::cgroups::leave_slurmd();
    detach::fork();
    let mut command = Command::new(program);
    command.arg0("gpu-sampler").args(["agent", ON_DEMAND]);
    let mut failures = 0;
    while failures < MOST_FAILURES {
        let (began, agent) = (Instant::now(), command.spawn());
        command.stdin(Stdio::null());
        detach::close_input();
        match agent.and_then(|agent| await_exit(Pid::from_child(&agent))) {
            Ok(status) if status.exit_status() == Some(0) => os::leave(0),
            // It cannot run here. Polls will try again, so guards would pile up.
            Ok(status) if status.exit_status() == Some(CANNOT_RUN) => break,
            _ if began.elapsed() >= LASTING => failures = 0,
            _ => failures += 1,
        }
        thread::sleep((FIRST_PAUSE * 2_u32.pow(failures / 2)).min(LONGEST_PAUSE));
    }
    syslog::send(libc::LOG_ERR, "the agent keeps failing. Run `gpu-sampler agent` to see why");
    os::leave(1)
}

/// An agent that is stopped would leave every step unmeasured, so it is continued.
fn await_exit(agent: Pid) -> io::Result<WaitStatus> {
    loop {
        match waitpid(Some(agent), WaitOptions::UNTRACED) {
            Ok(Some((_, status))) if status.stopped() => kill_process(agent, Signal::CONT)?,
            Ok(Some((_, status))) => return Ok(status),
            Ok(None) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
