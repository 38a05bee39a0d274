//! Reads a job's files in the report folder, as `gpu-sampler read-job FOLDER ID`. That is a process of
//! its own, because a thread at a hung disk would keep `job` from exiting, and so its job from ending.

use std::env;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use gpu_sampler_cluster::find::{Found, find};

use crate::slurm::commands;

pub const ROLE: &str = "read-job";
const WAIT: Duration = Duration::from_secs(10);

pub fn read(report_dir: &Path, id: u32) -> io::Result<Found> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("gpu-sampler").arg(ROLE).arg(report_dir).arg(id.to_string());
    let answer = commands::output("it", &mut command, WAIT)?;
    serde_json::from_str::<Result<Found, String>>(&answer)?.map_err(io::Error::other)
}

pub fn main() -> ExitCode {
    let report_dir = env::args_os().nth(2).map(PathBuf::from);
    let id = env::args_os().nth(3).and_then(|id| id.to_str()?.parse().ok());
    let (Some(report_dir), Some(id)) = (report_dir, id) else { return ExitCode::FAILURE };
    let answer = find(&report_dir, id).map_err(|error| error.to_string());
    match write!(io::stdout(), "{}", serde_json::json!(answer)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}
