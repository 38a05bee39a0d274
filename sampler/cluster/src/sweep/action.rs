//! Runs one of the site's programs.

use std::io::{self, Seek};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::document::Document;
use crate::job::Job;

#[derive(Debug, Clone)]
pub struct Action {
    program: PathBuf,
    arguments: Vec<String>,
    wait: Duration,
}

impl Action {
    /// From a setting: a program, and any arguments, which may be quoted as for a shell. No shell reads it.
    pub fn parse(text: &str, wait: Duration) -> Result<Self, String> {
        let mut words = shlex::split(text).ok_or("a quote is not closed")?.into_iter();
        let first = words.next().unwrap_or_default();
        let (program, arguments) = match Path::new(text).is_file() {
            true => (PathBuf::from(text), Vec::new()),
            false => (first.into(), words.collect()),
        };
        if !program.is_absolute()
            || rustix::fs::access(&program, rustix::fs::Access::EXEC_OK).is_err()
            || !program.is_file()
        {
            return Err(format!(
                "{program:?} is not the absolute path of a program that can be run"
            ));
        }
        Ok(Self { program, arguments, wait })
    }

    pub fn command_line(&self) -> String {
        format!("{:?} {:?}", self.program, self.arguments)
    }

    /// `label` is Slurm's for exactly this job. `scratch` is a folder that lasts for one sweep.
    pub fn run(
        &self,
        job: &Job,
        label: &str,
        idle: Option<(u32, f64)>,
        scratch: &Path,
    ) -> io::Result<()> {
        // A program that does not read it cannot hold us up, as it could at a pipe.
        let mut input = tempfile::tempfile_in(scratch)?;
        io::Write::write_all(
            &mut input,
            (serde_json::to_string(&Document::of(job, Timestamp::now()))? + "\n").as_bytes(),
        )?;
        input.rewind()?;
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).stdin(input).process_group(0);
        command.env("GPU_SAMPLER_JOB", label).env("GPU_SAMPLER_SWEEP_DIR", scratch);
        if let Some((count, seconds)) = idle {
            command.env("GPU_SAMPLER_IDLE_COUNT", count.to_string());
            command.env("GPU_SAMPLER_IDLE_SECONDS", format!("{seconds:.0}"));
        }
        let mut child = command.spawn()?;
        let (group, (sender, receiver)) = (Pid::from_child(&child), mpsc::channel());
        thread::spawn(move || sender.send(child.wait()));
        let Ok(status) = receiver.recv_timeout(self.wait) else {
            kill_process_group(group, Signal::KILL)?;
            return Err(io::Error::other(format!("it was killed after {} s", self.wait.as_secs())));
        };
        let status = status?;
        if status.success() {
            Ok(())
        } else {
            Err(io::Error::other(format!("it ended with {status}")))
        }
    }
}
