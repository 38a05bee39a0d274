//! Slurm's Prolog and Epilog. Each leaves a notice in the run folder, where it outlasts any agent,
//! and has an agent look at it. A hook that fails drains the node, so these always exit 0, and soon.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use gpu_sampler_client::Settings;
use gpu_sampler_os::run_dir::RunDir;
use gpu_sampler_os::settings_file::{self, Variables};
use gpu_sampler_os::{procfs, syslog};
use gpu_sampler_protocol::agent::Request;
use gpu_sampler_protocol::{limits, text};
use rustix::fs::{FlockOperation, flock};

use super::caller::Caller;
use super::claim;
use crate::running::Files;
use crate::slurm::commands;
use crate::slurm::job::{self, Job};
use crate::{deadline, os};

const WAIT: Duration = Duration::from_millis(800);
const AGENT_WAIT: Duration = Duration::from_millis(300);
/// In the run folder: the complaints about the settings that syslog has had.
const LOGGED: &str = "logged-complaints";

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
    if let Some(Err(error)) = deadline::within(WAIT, move || notify(hook, id)) {
        syslog::send(libc::LOG_ERR, &format!("job {id}: a hook cannot reach the agent: {error}"));
    }
    os::leave(0)
}

fn notify(hook: Hook, id: u32) -> io::Result<()> {
    let slurmd = commands::parent_daemon().and_then(commands::slurmd_beside);
    let (from_file, about_file) = settings_file::read_fixed();
    let variables = variables(slurmd, from_file);
    let Caller { settings, mut complaints, .. } =
        Caller::for_jobs(&variables).ok_or(io::ErrorKind::InvalidInput)?;
    if hook == Hook::Epilog && !settings.run_dir.exists() {
        return Ok(());
    }
    let (folder, files) = (RunDir::claim(&settings.run_dir)?, Files::new(&settings.run_dir));
    let has_news = match hook {
        Hook::Prolog => {
            complaints.extend(about_file);
            log_once(&complaints, &folder);
            Job::of_prolog(slurmd, variables).map(|job| files.begin(&job)).transpose()?.is_some()
        }
        Hook::Epilog => files.end(id, job::Ending::in_environment(), procfs::since_boot())?,
    };
    if has_news { wake_agent(&settings) } else { Ok(()) }
}

/// Has the agent look at the notices, and starts one if none answers.
pub fn wake_agent(settings: &Settings) -> io::Result<()> {
    let folder = RunDir::open(&settings.run_dir)?;
    if claim::tell(&folder, &Request::Jobs, AGENT_WAIT).is_ok() {
        return Ok(());
    }
    let program = settings.binary.clone().map_or_else(env::current_exe, Ok)?;
    start_agent(&folder, &settings.run_dir, &program)
}

/// Slurm gives a hook none of slurmd's environment, and the steps get their settings from there.
fn variables(slurmd: Option<u32>, from_file: Variables) -> Variables {
    let mut of_slurmd = slurmd.map(commands::environment).unwrap_or_default();
    of_slurmd.retain(|name, _| name.starts_with("GPU_SAMPLER_") || name == "LD_LIBRARY_PATH");
    let mut variables = settings_file::environment();
    settings_file::fill_in(&mut variables, of_slurmd);
    settings_file::fill_in(&mut variables, from_file);
    variables
}

/// Each job's Prolog has the same complaints, so they are logged only when they change.
fn log_once(complaints: &[String], folder: &RunDir) {
    let text = complaints.join("\n");
    if fs::read_to_string(folder.path(LOGGED)).unwrap_or_default() == text {
        return;
    }
    for complaint in complaints {
        syslog::send(libc::LOG_ERR, &text::printable(complaint.as_bytes(), limits::TEXT_BYTES));
    }
    let _ = folder.file(LOGGED, 0o600).and_then(|mut file| file.write_all(text.as_bytes()));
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
