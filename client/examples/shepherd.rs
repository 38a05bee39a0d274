//! A step shepherd: runs a command, accounts for its GPU use, and exits as it did.
//!
//! `GPU_SAMPLER_SIMULATE=healthy shepherd sleep 2` tries it without a GPU.

use std::env;
use std::error::Error;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};

use gpu_sampler_client::{Client, Job, Members, Monitor};

fn main() -> ExitCode {
    let mut arguments = env::args_os().skip(1);
    let Some(program) = arguments.next() else {
        eprintln!("usage: shepherd COMMAND...");
        return ExitCode::from(2);
    };
    let mut child = match Command::new(&program).args(arguments).spawn() {
        Ok(child) => child,
        Err(error) => {
            eprintln!("shepherd: {}: {error}", program.display());
            return ExitCode::from(127);
        }
    };
    // Whatever happens to accounting, the job runs.
    let accounting = account_for(child.id());
    let status = child.wait().expect("the child is ours to wait for");
    match accounting {
        Ok((monitor, job)) => report(&monitor, &job),
        Err(error) => eprintln!("shepherd: no GPU accounting: {error}"),
    }
    ExitCode::from(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8)
}

fn account_for(pid: u32) -> Result<(Monitor, Job), Box<dyn Error>> {
    let monitor = Monitor::start(Client::builder().build()?)?;
    let job = monitor.attach(Members::Tree(pid))?;
    Ok((monitor, job))
}

fn report(monitor: &Monitor, job: &Job) {
    let totals = job.finish();
    let peak = totals.usage.memory_peak_bytes.map_or("unknown".into(), |n| format!("{n} bytes"));
    let (source, coverage) = (monitor.latest().status().source.name(), totals.usage.coverage);
    eprintln!("shepherd: source {source}, peak memory {peak}, coverage {coverage:.2}");
    for problem in &totals.problems {
        eprintln!("shepherd: {}: {problem}", problem.kind.name());
    }
}
