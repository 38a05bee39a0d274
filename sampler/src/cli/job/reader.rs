//! Reads a job's files in the report folder, as `gpu-sampler read-job FOLDER ID`. That is a process of
//! its own, because a thread at a hung disk would keep `job` from exiting, and so its job from ending.

use std::io::{self, ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, fs};

use serde::{Deserialize, Serialize};

use super::steps;
use crate::job_record::stored::{self, Stored};
use crate::job_record::{Record, folder};
use crate::slurm::commands;

pub const ROLE: &str = "read-job";
const WAIT: Duration = Duration::from_secs(10);

#[derive(Default, Serialize, Deserialize)]
pub struct Found {
    pub records: Vec<Record>,
    /// What the records of its steps tell, if the job has none of its own.
    pub of_steps: Option<Record>,
    /// About the files that were skipped, or not read whole.
    pub complaints: Vec<String>,
}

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

fn find(report_dir: &Path, id: u32) -> io::Result<Found> {
    fs::read_dir(report_dir)?;
    let mut found = Found::default();
    found.records = read_all(&folder::of_job(report_dir, id), id, &mut found.complaints);
    if found.records.is_empty() {
        found.of_steps = steps::as_job(&read_all(report_dir, id, &mut found.complaints), id);
    }
    Ok(found)
}

/// The files in `folder` that belong to job `id`. One that cannot be used is named and skipped.
fn read_all<T: Stored>(folder: &Path, id: u32, complaints: &mut Vec<String>) -> Vec<T> {
    let files = folder::files(folder, &format!("{id}.")).unwrap_or_else(|error| {
        if error.kind() != ErrorKind::NotFound {
            complaints.push(format!("cannot read {folder:?}: {error}"));
        }
        Vec::new()
    });
    let mut found = Vec::new();
    for (_, path) in files {
        match stored::read(&path, &mut Vec::new()) {
            Ok((record, remark)) => {
                found.push(record);
                complaints.extend(remark);
            }
            Err(error) => complaints.push(format!("{path:?} is skipped: {error}")),
        }
    }
    found
}
