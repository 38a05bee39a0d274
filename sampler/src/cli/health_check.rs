//! `health-check`: drains the node on evidence that its driver is dead or hung, and on nothing else.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, thread};

use gpu_sampler_client::internals::Settings;
use gpu_sampler_client::{
    Client, Error, FaultKind, GpuStatus, Problem, ProblemKind, Sample, State,
};
use gpu_sampler_node::syslog;

use super::args::HealthCheck;
use super::complain;
use crate::slurm::drain;

/// Slurm kills the check after 60 s, and its commands need 6 s of those.
const LIMIT: Duration = Duration::from_secs(53);
const LONGEST_START: Duration = Duration::from_secs(51);
/// A fault that has passed after this long was no dead driver.
const SECOND_LOOK: Duration = Duration::from_secs(3);
/// The default. A site that has raised it knows that its driver is slow to start.
const USUAL_START_TIMEOUT: Duration = Duration::from_secs(60);
const NVIDIA: &str = "0x10de";
const AMD: &str = "0x1002";
const INTEL: &str = "0x8086";

enum Verdict {
    Fit,
    Dead(Problem),
    Unknown(Problem),
}

pub fn main(settings: Settings, options: &HealthCheck) -> ExitCode {
    if has_only_other_vendors_gpus() {
        return ExitCode::SUCCESS;
    }
    let problem = match examine_in_time(settings) {
        Verdict::Fit => return ExitCode::SUCCESS,
        Verdict::Unknown(problem) => {
            complain(format!("could not check the driver: {}: {problem}", problem.kind.name()));
            return ExitCode::from(2);
        }
        Verdict::Dead(problem) => problem,
    };
    let call = problem.call.map(|call| format!(" in {call}")).unwrap_or_default();
    let what = format!("{}{call}", problem.kind.name());
    let reason =
        format!("gpu-sampler: the GPU driver is dead or hung ({what}); run gpu-sampler doctor");
    if !options.no_drain {
        match drain::drain_gpu_node(&reason) {
            Ok(true) => {}
            Ok(false) => return ExitCode::SUCCESS,
            Err(error) => {
                // Slurm shows the check's output to nobody.
                let line =
                    format!("cannot drain this node, whose GPU driver is dead or hung: {error}");
                syslog::send(libc::LOG_ERR, &line);
                complain(line);
            }
        }
    }
    let _ = writeln!(io::stdout(), "{reason}");
    ExitCode::FAILURE
}

fn examine_in_time(mut settings: Settings) -> Verdict {
    if settings.start_timeout <= USUAL_START_TIMEOUT {
        settings.start_timeout = settings.start_timeout.min(LONGEST_START);
    }
    let (sender, receiver) = crossbeam_channel::bounded(1);
    let _ = thread::Builder::new().spawn(move || sender.send(examine_twice(settings)));
    receiver.recv_timeout(LIMIT).unwrap_or_else(|_| {
        let why = "it neither answered nor failed for good in the time that Slurm allows";
        Verdict::Unknown(Problem::new(ProblemKind::Gap, why))
    })
}

/// Crashes and errors come quickly, so one look sees only a moment. A hang has had its time.
fn examine_twice(settings: Settings) -> Verdict {
    match examine(settings.clone()) {
        Verdict::Dead(problem)
            if !matches!(problem.kind, ProblemKind::Hang | ProblemKind::Stuck) =>
        {
            thread::sleep(SECOND_LOOK);
            examine(settings)
        }
        verdict => verdict,
    }
}

/// One crash is no dead driver, and neither is one bad GPU, so it tries again.
fn examine(settings: Settings) -> Verdict {
    use ProblemKind::*;
    let start_hang = FaultKind::Hang(settings.start_timeout);
    let mut client = Client::unlisted(settings);
    let mut hung_gpus = BTreeSet::new();
    loop {
        match client.sample() {
            Ok(sample) => return judge(sample, client.status().stuck),
            Err(Error::Fault(fault)) => {
                if let (FaultKind::Hang(_), Some(gpu)) = (&fault.kind, &fault.gpu) {
                    hung_gpus.insert(gpu.index);
                }
                let all_hang = fault.gpu_count == Some(hung_gpus.len() as u32);
                let never_starts = fault.kind == start_hang && fault.gpu.is_none();
                let has_given_up = client.status().state == State::Disabled;
                if fault.unkillable || all_hang || never_starts || has_given_up {
                    // Outside any driver call it is our own trouble, such as a hung file system.
                    let is_drivers = fault.call.is_some() || fault.driver_version.is_some();
                    let verdict = if is_drivers { Verdict::Dead } else { Verdict::Unknown };
                    return verdict(fault.problem());
                }
            }
            Err(Error::Unavailable { cause, retry_in }) => match cause.kind {
                // Its calls are slow, and return.
                Gap => return Verdict::Fit,
                Crash | Hang | BadFrame => thread::sleep(retry_in),
                DriverNotLoaded | VersionMismatch | DriverError | Stuck => {
                    return Verdict::Dead(cause);
                }
                _ => return Verdict::Unknown(cause),
            },
            Err(Error::Off(_)) => return Verdict::Fit,
            Err(error) => return Verdict::Unknown(error.problem()),
        }
    }
}

/// A sample is not enough if it cost a sampler that cannot be killed, or if no GPU answered.
fn judge(mut sample: Sample, stuck: u32) -> Verdict {
    if stuck > 0 {
        return Verdict::Dead(Problem::new(ProblemKind::Stuck, "a sampler cannot be killed"));
    }
    if sample.gpus.iter().any(|gpu| gpu.status == GpuStatus::Ok) {
        return Verdict::Fit;
    }
    match sample.problems.pop() {
        Some(problem) if problem.kind == ProblemKind::NoPermission => Verdict::Unknown(problem),
        problem => Verdict::Dead(problem.unwrap_or(Problem::new(ProblemKind::NoGpus, "no GPU"))),
    }
}

/// One image may serve a mixed cluster, and NVIDIA's library says nothing about another's GPUs.
fn has_only_other_vendors_gpus() -> bool {
    let (mut has_nvidia, mut has_other) = (false, Path::new("/sys/class/kfd").exists());
    for device in fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten() {
        let read = |name| fs::read_to_string(device.path().join(name)).unwrap_or_default();
        let (vendor, class) = (read("vendor"), read("class"));
        // Display controllers, and processing accelerators.
        let is_gpu = class.starts_with("0x03") || class.starts_with("0x12");
        has_nvidia |= is_gpu && vendor.trim() == NVIDIA;
        has_other |= is_gpu && vendor.trim() == AMD;
        // Not the graphics of an Intel processor, which are of class 0x0300.
        has_other |= vendor.trim() == INTEL && class.starts_with("0x0380");
    }
    has_other && !has_nvidia
}
