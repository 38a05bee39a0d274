//! `health-check`: drains the node on evidence that its driver is dead or hung, and for a sick GPU
//! only if `GPU_SAMPLER_DRAIN_ON` says so.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use gpu_sampler_client::{
    Client, Error, FaultKind, Gpu, GpuStatus, Problem, ProblemKind, Sample, Settings, State,
};
use gpu_sampler_os::syslog;

use super::args::HealthCheck;
use super::{complain, inventory, sickness};
use crate::agent::hook;
use crate::running::Files;
use crate::site::Site;
use crate::slurm::drain;

/// Slurm kills the check after 60 s, and its commands need 6 s of those.
const LIMIT: Duration = Duration::from_secs(53);
const LONGEST_START: Duration = Duration::from_secs(51);
/// A fault that has passed after this long was no dead driver.
const SECOND_LOOK: Duration = Duration::from_secs(3);
/// The default. A site that has raised it knows that its driver is slow to start.
const USUAL_START_TIMEOUT: Duration = Duration::from_secs(60);
const CAUSES: [&str; 3] = ["lost", "missing", "ecc"];

enum Verdict {
    Fit,
    /// The driver works, and lists these.
    Answers(Vec<Gpu>),
    /// The driver works, and this is wrong with a GPU.
    Sick(String),
    Dead(Problem),
    Unknown(Problem),
}

pub fn main(settings: Settings, site: Site, options: &HealthCheck) -> ExitCode {
    for word in site.drain_on.iter().filter(|word| !CAUSES.contains(&word.as_str())) {
        report(format!(
            "GPU_SAMPLER_DRAIN_ON: {word:?} is ignored. Write any of {}",
            CAUSES.join(",")
        ));
    }
    resume_accounting(&settings, &site);
    let what = match examine_in_time(settings, site) {
        Verdict::Fit | Verdict::Answers(_) => return ExitCode::SUCCESS,
        Verdict::Unknown(problem) => {
            complain(format!("could not check the driver: {}: {problem}", problem.kind.name()));
            return ExitCode::from(2);
        }
        Verdict::Sick(what) => what,
        Verdict::Dead(problem) => {
            let call = problem.call.map(|call| format!(" in {call}")).unwrap_or_default();
            format!("the GPU driver is dead or hung ({}{call})", problem.kind.name())
        }
    };
    let reason = format!("gpu-sampler: {what}; run gpu-sampler doctor");
    if !options.no_drain {
        match drain::drain_gpu_node(&reason) {
            Ok(true) => {}
            Ok(false) => return ExitCode::SUCCESS,
            Err(error) => report(format!("cannot drain this node, although {what}: {error}")),
        }
    }
    let _ = writeln!(io::stdout(), "{reason}");
    ExitCode::FAILURE
}

/// Without this, records that have waited through a reboot, and jobs whose agent and guard have both
/// been killed, would wait for the node's next job.
fn resume_accounting(settings: &Settings, site: &Site) {
    site.outbox(&settings.run_dir).dispatch();
    if Files::new(&settings.run_dir).unattended() > 0 {
        let _ = hook::wake_agent(settings);
    }
}

/// Slurm shows the check's output to nobody.
fn report(line: String) {
    syslog::send(libc::LOG_ERR, &line);
    complain(line);
}

fn examine_in_time(mut settings: Settings, site: Site) -> Verdict {
    if settings.start_timeout <= USUAL_START_TIMEOUT {
        settings.start_timeout = settings.start_timeout.min(LONGEST_START);
    }
    let (sender, receiver) = crossbeam_channel::bounded(1);
    let _ = thread::Builder::new().spawn(move || sender.send(examine_twice(&settings, &site)));
    receiver.recv_timeout(LIMIT).unwrap_or_else(|_| {
        let why = "it neither answered nor failed for good in the time that Slurm allows";
        Verdict::Unknown(Problem::new(ProblemKind::Gap, why))
    })
}

/// Crashes and errors come quickly, so one look sees only a moment. A hang has had its time.
fn examine_twice(settings: &Settings, site: &Site) -> Verdict {
    let verdict = examine_node(settings, site);
    let may_pass = match &verdict {
        Verdict::Dead(problem) => !matches!(problem.kind, ProblemKind::Hang | ProblemKind::Stuck),
        Verdict::Sick(_) => true,
        Verdict::Fit | Verdict::Answers(_) | Verdict::Unknown(_) => false,
    };
    if !may_pass {
        return verdict;
    }
    thread::sleep(SECOND_LOOK);
    examine_node(settings, site)
}

/// Of two drivers, a dead one may only be there for a screen. It counts if its cards are for computing, or
/// if Slurm has more GPUs than the other lists.
fn examine_node(settings: &Settings, site: &Site) -> Verdict {
    let drivers = match Client::unlisted(settings.clone()).drivers() {
        _ if settings.switched_off().is_some() => return Verdict::Fit,
        Ok(drivers) => drivers,
        Err(error) => return Verdict::Unknown(error.problem()),
    };
    let vendors = inventory::vendors(settings);
    // NVIDIA's library says nothing about another's GPUs.
    let has_only_others = (vendors.has_amd || vendors.has_intel) && !vendors.has_nvidia;
    if has_only_others && drivers == [settings.driver.clone()] && !settings.driver.is_simulated() {
        return Verdict::Fit;
    }
    let verdicts = thread::scope(|scope| {
        let start = |driver| scope.spawn(|| examine(settings.for_only(driver)));
        let threads: Vec<_> = drivers.iter().cloned().map(start).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()).collect::<Vec<_>>()
    });
    let nvidia_counts = vendors.nvidia_computes || vendors.is_amd_for_a_screen;
    let (mut gpus, mut dead, mut undecided) = (Vec::new(), None, None);
    let mut lacks_library = None;
    for (driver, verdict) in drivers.iter().zip(verdicts) {
        let counts = if *driver == settings.driver { nvidia_counts } else { vendors.amd_computes };
        match verdict {
            Verdict::Unknown(problem) if problem.kind == ProblemKind::NoLibrary => {
                lacks_library = Some(problem);
            }
            Verdict::Dead(problem) if counts => return Verdict::Dead(problem),
            Verdict::Dead(problem) => dead = dead.or(Some(problem)),
            Verdict::Answers(mut more) => gpus.append(&mut more),
            other => undecided = undecided.or(Some(other)),
        }
    }
    if let Some(verdict) = undecided {
        return verdict;
    }
    let lacks_some = || {
        inventory::configured_and_listed(&gpus, settings).is_some_and(|(all, listed)| listed < all)
    };
    if let Some(problem) = lacks_library {
        // Without a file and without a card of NVIDIA's, Slurm's GPUs may be any vendor's.
        let is_nvidias = vendors.has_nvidia || !problem.message.contains("No such file");
        return match sickness::is_asked(site, "missing") && is_nvidias && lacks_some() {
            true => Verdict::Sick("GPUs are missing, because NVML cannot be loaded".into()),
            false => Verdict::Unknown(problem),
        };
    }
    match dead {
        Some(problem) if gpus.is_empty() || lacks_some() => Verdict::Dead(problem),
        _ => sickness::of(&gpus, settings, site).map_or(Verdict::Fit, Verdict::Sick),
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
            Err(Error::Fault(fault)) if fault.costs_only_health => {}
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
        return Verdict::Answers(sickness::with_mute_gpus_lost(sample));
    }
    match sample.problems.pop() {
        Some(problem) if problem.kind == ProblemKind::NoPermission => Verdict::Unknown(problem),
        problem => Verdict::Dead(problem.unwrap_or(Problem::new(ProblemKind::NoGpus, "no GPU"))),
    }
}
