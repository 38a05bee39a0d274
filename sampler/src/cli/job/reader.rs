//! Reads jobs' files in the report folder, as `gpu-sampler read-job FOLDER WANTED...`. That is a process of
//! its own, because a thread at a hung disk would keep `job` from exiting, and so its job from ending.

use std::env;
use std::io::{self, BufWriter, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use gpu_sampler_cluster::find::{Found, find};
use gpu_sampler_cluster::ids::Wanted;

use crate::slurm::commands;

pub const ROLE: &str = "read-job";
const WAIT: Duration = Duration::from_secs(10);
/// Over NFS, a large array takes longer.
const WAIT_FOR_EACH: Duration = Duration::from_millis(2);
/// The kernel limits the length of all arguments.
const MOST_WANTED: usize = 50_000;

pub fn read(report_dir: &Path, wanted: &[Wanted]) -> io::Result<Found> {
    if wanted.len() > MOST_WANTED {
        return Err(io::Error::other(format!(
            "more than {MOST_WANTED} jobs are too many at once. Use `report --by job`"
        )));
    }
    let mut command = Command::new("/proc/self/exe");
    command.arg0("gpu-sampler").arg(ROLE).arg(report_dir);
    command.args(wanted.iter().map(|it| serde_json::json!(it).to_string()));
    let answer = commands::output("it", &mut command, WAIT + WAIT_FOR_EACH * wanted.len() as u32)?;
    serde_json::from_str::<Result<Found, String>>(&answer)?.map_err(io::Error::other)
}

pub fn main() -> ExitCode {
    let report_dir = env::args_os().nth(2).map(PathBuf::from);
    let wanted: Option<Vec<Wanted>> =
        env::args_os().skip(3).map(|it| serde_json::from_str(it.to_str()?).ok()).collect();
    let (Some(report_dir), Some(wanted)) = (report_dir, wanted) else { return ExitCode::FAILURE };
    let (answer, mut output) = (
        find(&report_dir, &wanted).map_err(|error| error.to_string()),
        BufWriter::new(io::stdout()),
    );
    match serde_json::to_writer(&mut output, &answer)
        .map_err(io::Error::from)
        .and_then(|()| output.flush())
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}
