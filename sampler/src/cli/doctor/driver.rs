//! Findings on the library, the GPUs and the run folder.

use gpu_sampler_client::{Gpu, GpuStatus, Problem, ProblemKind, Settings, Vendor};
use gpu_sampler_os::run_dir::is_unsafe;

use super::examination::Examination;
use super::finding::{Finding, Level};
use crate::cli::ailments::{self, Ailment};
use crate::cli::{inventory, units};

/// slurmstepd holds its task list while it polls, so a call this slow is felt.
const SLOW_MICROSECONDS: u64 = 2_000_000;

pub fn findings(examination: &Examination) -> Vec<Finding> {
    let mut findings = Vec::from_iter(library(examination));
    if examination.has_amdgpu {
        let message =
            "AMD's GPUs are read from the kernel's files. That has never run on real hardware.";
        findings.push(Finding::new(Level::Info, "amdgpu", message).means(
            "Nothing: no library of AMD's is examined.",
            "Run share/gpu-sampler/hardware-check/check.py, and send us its report.",
        ));
    }
    let is_amds = |problem: &Problem| {
        let mut amds = examination.gpus().iter().filter(|gpu| gpu.vendor == Some(Vendor::Amd));
        !examination.has_nvml
            || amds.any(|gpu| problem.gpu.as_ref().is_some_and(|id| id.index == gpu.index))
    };
    let has_gpus = !examination.gpus().is_empty();
    let mut problems: Vec<_> =
        examination.outcome.problems.iter().chain(&examination.faults).collect();
    // A quarantine only repeats its cause.
    problems.retain(|problem| problem.kind != ProblemKind::Quarantined);
    findings.extend(problems.into_iter().map(|found| problem(found, has_gpus, is_amds(found))));
    findings.extend(examination.gpus().iter().map(|found| gpu(found, examination)));
    findings.extend(examination.gpus().iter().flat_map(sickness));
    if examination.persistence.values().any(|is_on| !is_on) {
        findings.push(Finding::new(Level::Info, "persistence", "Persistence mode is off.").means(
            "Each program that starts NVML on an idle GPU waits seconds for it.",
            "Run nvidia-persistenced.",
        ));
    }
    findings.extend(speed(examination));
    findings
}

fn library(examination: &Examination) -> Option<Finding> {
    let (path, version) = (examination.library.path.as_deref(), examination.version());
    let what = format!(
        "The library is {}, version {}",
        path.or(version.map(|_| "the simulator"))?,
        version.unwrap_or("unknown")
    );
    Some(match (examination.library.version.as_deref().or(version), &examination.kernel_version) {
        (Some(ours), Some(kernel)) if ours == kernel => {
            Finding::new(Level::Ok, "library", format!("{what}, and so is the kernel module."))
        }
        (Some(_), Some(kernel)) => {
            Finding::new(Level::Warning, "library", format!("{what}, and the kernel module is {kernel}.")).means(
                "NVML refuses to start on a kernel module of another version.",
                "Reload the kernel module, or reboot. If that is the newer one, remove the old library.",
            )
        }
        _ => Finding::new(Level::Info, "library", format!("{what}. It could not be compared with a kernel module.")),
    })
}

/// With `has_gpus`, sampling went on in spite of it.
fn problem(problem: &Problem, has_gpus: bool, is_amds: bool) -> Finding {
    use ProblemKind::*;
    let reset = "Look for Xid errors in the kernel log. Reset the GPU, reboot or change the driver. \
                 Until then, keep NVML out of Slurm with the proxy.";
    let (impact, remedy) = match problem.kind {
        DriverNotLoaded if is_amds => ("It finds no GPU.", "Run `modprobe amdgpu`."),
        Crash | BadFrame | Disabled | Hang | Stuck | Implausible | QueryFailed | DriverError
            if is_amds =>
        {
            (
                "Through ROCm SMI, it reads the same file.",
                "Look for amdgpu in the kernel log, and reset the GPU or reboot. Until then, keep ROCm SMI \
             out of Slurm with the proxy.",
            )
        }
        Crash | BadFrame | Disabled => ("It dies, and slurmstepd takes its job with it.", reset),
        Hang | Stuck => ("It hangs, and slurmstepd's job never ends.", reset),
        GpuLost => {
            ("Its queries of this GPU fail.", "Drain the node, and reset the GPU or reboot.")
        }
        Implausible => (
            "It takes garbage for a figure.",
            "Change the driver, or keep NVML out of Slurm with the proxy.",
        ),
        QueryFailed => (
            "The query fails. Slurm prints that in the job's output, and books 0.",
            "Look for Xid errors in the kernel log.",
        ),
        NoPermission => {
            ("It cannot query this GPU either.", "Run doctor as root, outside any job.")
        }
        Unattributed => (
            "It cannot tell whose use this is either.",
            "In a container, share the host's PID namespace.",
        ),
        NoLibrary => ("It cannot load NVML either.", "Install NVIDIA's driver."),
        DriverNotLoaded => {
            ("NVML does not start, and slurmd finds no GPU.", "Run `modprobe nvidia`.")
        }
        VersionMismatch => (
            "NVML does not start, and slurmd finds no GPU.",
            "Run `gpu-sampler off --wait`, reload the kernel module and run `gpu-sampler on`; or reboot.",
        ),
        DriverError => ("NVML does not start, and slurmd finds no GPU.", reset),
        NoGpus => (
            "It finds no GPU. Some versions of `slurmd -C` crash on that.",
            "Check lspci and the kernel log.",
        ),
        Off => (
            "Nothing: the switch holds only for gpu-sampler. The driver was not examined.",
            "Switch sampling on, and run doctor again.",
        ),
        _ => ("Unknown: the driver was not examined.", "Mend that, and run doctor again."),
    };
    let level = match problem.kind {
        NoPermission | Unattributed => Level::Info,
        _ if has_gpus => Level::Warning,
        _ => Level::Error,
    };
    Finding::new(level, problem.kind.name(), units::sentence(&problem.message))
        .means(impact, remedy)
}

fn gpu(gpu: &Gpu, examination: &Examination) -> Finding {
    let uuid = units::or_unknown(gpu.uuid.as_deref(), units::short_uuid);
    let name = format!(
        "GPU {} ({uuid}{})",
        gpu.index,
        gpu.name.as_ref().map_or_else(String::new, |name| format!(", {name}"))
    );
    if gpu.status != GpuStatus::Ok {
        // Its problem is the warning.
        return Finding::new(
            Level::Info,
            "gpu",
            format!("{name} did not answer: {}.", gpu.status.name().replace('_', " ")),
        );
    }
    if gpu.vendor == Some(Vendor::Amd) {
        return Finding::new(Level::Ok, "gpu", format!("{name} answers."));
    }
    let mig = match gpu.mig.as_ref().map(Vec::len) {
        None => "MIG unknown".into(),
        Some(0) => "no MIG slices".into(),
        Some(count) => format!("{count} MIG slices"),
    };
    let persistence = examination
        .persistence
        .get(&gpu.index)
        .map_or("unknown", |is_on| if *is_on { "on" } else { "off" });
    Finding::new(
        Level::Ok,
        "gpu",
        format!("{name} answers: {mig}, persistence mode {persistence}."),
    )
}

fn sickness(gpu: &Gpu) -> Vec<Finding> {
    let uuid = units::or_unknown(gpu.uuid.as_deref(), units::short_uuid);
    let finding = |ailment: Ailment| {
        let message = format!("GPU {} ({uuid}) {}.", gpu.index, ailment.text);
        Finding::new(Level::Warning, ailment.check, message).means(ailment.impact, ailment.remedy)
    };
    ailments::of(gpu).into_iter().map(finding).collect()
}

/// Compares the GPUs with those that Slurm has configured.
pub fn count(gpus: &[Gpu], settings: &Settings) -> Finding {
    let silent = gpus.iter().filter(|gpu| gpu.status != GpuStatus::Ok).count();
    let Some((configured, listed)) = inventory::configured_and_listed(gpus, settings) else {
        return Finding::new(
            Level::Info,
            "gpu_count",
            "The GPUs could not be compared with those that Slurm has configured.",
        );
    };
    let message =
        format!("GPUs that Slurm has configured: {configured}. That answer: {}.", listed - silent);
    match configured > listed - silent {
        true => Finding::new(Level::Warning, "gpu_count", message).means(
            "Slurm gives jobs a GPU that is not there.",
            "Drain the node. Check lspci and the kernel log, or correct Gres= in slurm.conf.",
        ),
        false => Finding::new(Level::Ok, "gpu_count", message),
    }
}

fn speed(examination: &Examination) -> Option<Finding> {
    let (starts, queries): (Vec<_>, Vec<_>) =
        examination.timings.iter().partition(|timing| timing.call.starts_with("nvmlInit"));
    // Opening a GPU is part of starting, and is slow without persistence mode.
    let queries = queries.into_iter().filter(|timing| !timing.call.contains("GetHandleBy"));
    let slowest = queries.max_by_key(|timing| timing.microseconds)?;
    let [start, query] =
        [starts.first()?, &slowest].map(|timing| units::microseconds(timing.microseconds));
    let message =
        format!("Starting took {start}, and the slowest query, {}, {query}.", slowest.call);
    Some(match slowest.microseconds {
        ..SLOW_MICROSECONDS => Finding::new(Level::Ok, "speed", message),
        _ => Finding::new(Level::Warning, "speed", message).means(
            "Slurm repeats its queries for each pid, so sstat and the end of a step stall.",
            "Use the proxy, and look for errors in the kernel log.",
        ),
    })
}

pub fn run_folder(settings: &Settings) -> Option<Finding> {
    let folder = &settings.run_dir;
    if is_unsafe(folder) {
        let message =
            format!("The run folder {folder:?} is a link, or others than root can write to it.");
        return Some(Finding::new(Level::Warning, "run_folder", message).means(
            "Nothing. But no client shows in `status`, and stuck samplers are not capped.",
            "Make it a folder that belongs to root, with mode 755.",
        ));
    }
    settings
        .switched_off()
        .is_none()
        .then(|| Finding::new(Level::Ok, "off", "Sampling is switched on."))
}
