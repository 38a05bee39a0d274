//! Slurm's Prolog and Epilog. Each leaves a notice in the run folder, where it outlasts any agent,
//! and has an agent look at it. A hook that fails drains the node, so these always exit 0, and soon.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use gpu_sampler_client::Client;
use gpu_sampler_node::run_dir::RunDir;
use gpu_sampler_node::settings_file::{self, Variables};
use gpu_sampler_node::{procfs, syslog};
use gpu_sampler_protocol::agent::Request;
use rustix::fs::{FlockOperation, flock};

use super::claim;
use super::jobs::files::Files;
use crate::os;
use crate::slurm::commands;
use crate::slurm::job::{self, Job};

const WAIT: Duration = Duration::from_millis(800);
const AGENT_WAIT: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq)]
pub enum Hook {
    Prolog,
    Epilog,
}

pub fn main(hook: Hook) -> ! {
    let Some(id) = job::id_in_environment() else {
        eprintln!(
            "gpu-sampler: this is for Prolog= and Epilog= in slurm.conf, and does nothing outside a job"
        );
        os::leave(0)
    };
    if hook == Hook::Prolog && env::var_os("SLURM_JOB_GPUS").is_none() {
        os::leave(0);
    }
    let (done, is_done) = crossbeam_channel::bounded::<()>(0);
    let _ = thread::Builder::new().spawn(move || {
        if let Err(error) = notify(hook, id) {
            syslog::send(
                libc::LOG_ERR,
                &format!("job {id}: a hook cannot reach the agent: {error}"),
            );
        }
        drop(done);
    });
    let _ = is_done.recv_timeout(WAIT);
    os::leave(0)
}

fn notify(hook: Hook, id: u32) -> io::Result<()> {
    let daemon = commands::parent_daemon();
    let variables = variables(daemon);
    let settings = Client::builder().variables(variables.clone()).forgiving_settings();
    let (settings, _) = settings.ok_or(io::ErrorKind::InvalidInput)?;
    if hook == Hook::Epilog && !settings.run_dir.exists() {
        return Ok(());
    }
    let (folder, files) = (RunDir::claim(&settings.run_dir)?, Files::new(&settings.run_dir));
    let has_news = match hook {
        Hook::Prolog => {
            Job::of_prolog(daemon, variables).map(|job| files.begin(&job)).transpose()?.is_some()
        }
        Hook::Epilog => files.end(id, procfs::since_boot())?,
    };
    if has_news && claim::tell(&folder, &Request::Jobs, AGENT_WAIT).is_err() {
        start_agent(
            &folder,
            &settings.run_dir,
            &settings.binary.map_or_else(env::current_exe, Ok)?,
        )?;
    }
    Ok(())
}

/// Slurm gives a hook none of slurmd's environment, and the steps get their settings from there.
fn variables(daemon: Option<u32>) -> Variables {
    let mut of_slurmd = daemon.map(commands::environment).unwrap_or_default();
    of_slurmd.retain(|name, _| name.starts_with("GPU_SAMPLER_") || name == "LD_LIBRARY_PATH");
    let mut variables = settings_file::environment();
    settings_file::fill_in(&mut variables, of_slurmd);
    settings_file::fill_in(&mut variables, settings_file::read().0);
    variables
}

/// An agent that somebody else is starting has yet to look at the notices.
fn start_agent(folder: &RunDir, run_dir: &Path, program: &Path) -> io::Result<()> {
    let lock = folder.file("agent-start.lock", 0o600)?;
    if flock(&lock, FlockOperation::NonBlockingLockExclusive).is_ok() {
        let mut command = Command::new(program);
        command.arg0("gpu-sampler").arg("guard").env_clear();
        command.env("GPU_SAMPLER_BINARY", program).env("GPU_SAMPLER_RUN_DIR", run_dir);
        command.stdin(lock).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
    }
    Ok(())
}
