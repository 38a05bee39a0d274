//! Whether slurmd and its steps use the proxy.

use std::collections::BTreeSet;

use gpu_sampler_client::Settings;
use gpu_sampler_os::daemon::Daemon as Role;
use gpu_sampler_protocol::{limits, text};

use super::finding::{Finding, Level};
use crate::agent;
use crate::cli::node::{self, Process};
use crate::slurm::namespaces::PidNamespace;

const SET_UP: &str = "Link share/gpu-sampler/zz-gpu-sampler.conf into /etc/systemd/system/slurmd.service.d/, \
                      reload systemd and restart slurmd. Steps that are running keep what they have loaded.";

pub struct Daemon {
    pub process: Process,
    /// `None` if its memory map cannot be read.
    pub libraries: Option<Libraries>,
}

pub struct Libraries {
    pub has_proxy: bool,
    pub vendor: BTreeSet<String>,
    /// Whether Slurm has loaded one of its plugins that ask a GPU's library.
    has_gpu_plugin: bool,
}

pub fn daemons() -> Vec<Daemon> {
    let daemons = node::processes()
        .filter(|process| Role::named(&process.name).is_some() && process.status.is_trusted());
    let daemon = |process: Process| match process.read_memory("maps") {
        Ok(maps) if !maps.is_empty() => Some(Daemon { process, libraries: Some(libraries(&maps)) }),
        Err(_) if Process::of(process.pid).is_some() => Some(Daemon { process, libraries: None }),
        // It has just exited.
        _ => None,
    };
    daemons.filter_map(daemon).collect()
}

fn libraries(maps: &[u8]) -> Libraries {
    let maps = String::from_utf8_lossy(maps);
    let paths = maps.lines().filter_map(|line| line.get(line.find('/')?..));
    let is_vendors = |path: &&str| {
        let name = path.rsplit('/').next().unwrap_or_default();
        ["libnvidia-", "libcuda.so", "librocm_smi64.so"].iter().any(|start| name.starts_with(start))
    };
    let (proxy, vendor): (Vec<_>, Vec<_>) =
        paths.filter(is_vendors).partition(|path| path.contains("/gpu-sampler/proxy/"));
    let vendor =
        vendor.iter().map(|path| text::printable(path.as_bytes(), limits::TEXT_BYTES)).collect();
    // On a node without either library, it has loaded no proxy.
    let has_preloader = maps.contains("/gpu-sampler/proxy/slurm-preload.so");
    let has_gpu_plugin = ["/gpu_nvml.so", "/gpu_rsmi.so"].iter().any(|name| maps.contains(name));
    Libraries { has_proxy: !proxy.is_empty() || has_preloader, vendor, has_gpu_plugin }
}

pub fn findings(daemons: &[Daemon], is_required: bool) -> Vec<Finding> {
    let level = if is_required { Level::Warning } else { Level::Info };
    let finding = |message: String| Finding::new(level, "proxy", message);
    let is_slurmd = |daemon: &Daemon| Role::named(&daemon.process.name) == Some(Role::Slurmd);
    let names = |is_meant: &dyn Fn(&Daemon) -> bool| {
        let names: Vec<_> = daemons
            .iter()
            .filter(|daemon| is_meant(daemon))
            .map(|daemon| daemon.process.to_string())
            .collect();
        (!names.is_empty()).then(|| names.join(", "))
    };
    let exposed = "A driver fault there costs a job, or the node.";
    let mut findings = Vec::new();
    if !daemons.iter().any(is_slurmd) {
        let absent =
            finding("No slurmd is running, so its use of the proxy cannot be checked.".into());
        findings.push(if is_required {
            absent.means("Unknown.", "Start slurmd, or run doctor on a compute node.")
        } else {
            absent
        });
    }
    if let Some(names) = names(&|daemon| daemon.libraries.is_none()) {
        findings.push(
            finding(format!("Cannot see what is loaded in {names}."))
                .means("Unknown.", "Run doctor as root."),
        );
    }
    if let Some(names) =
        names(&|daemon| daemon.libraries.as_ref().is_some_and(|found| !found.vendor.is_empty()))
    {
        findings.push(
            finding(format!("A vendor's own code is loaded in {names}.")).means(exposed, SET_UP),
        );
    }
    // A step without GPUs loads neither.
    let has_neither = |found: &Libraries| !found.has_proxy && found.vendor.is_empty();
    if let Some(names) =
        names(&|daemon| is_slurmd(daemon) && daemon.libraries.as_ref().is_some_and(has_neither))
    {
        findings
            .push(finding(format!("The proxy is not loaded in {names}.")).means(exposed, SET_UP));
    }
    if findings.is_empty() {
        findings.push(Finding::new(
            Level::Ok,
            "proxy",
            "slurmd and every GPU step use the proxy, and no vendor library.",
        ));
    }
    findings
}

/// A step in its job's PID namespace cannot start the agent. `None` if there is no such step.
pub fn namespaces(daemons: &[Daemon], settings: &Settings, is_required: bool) -> Option<Finding> {
    let polls_from_inside = |Daemon { process, libraries }: &&Daemon| {
        libraries.as_ref().is_some_and(|found| found.has_proxy && found.has_gpu_plugin)
            && PidNamespace::below_ours(process.pid).is_some()
    };
    let step = &daemons.iter().find(polls_from_inside)?.process;
    if agent::is_running(&settings.run_dir) {
        let message =
            "Steps run in PID namespaces of their jobs, and the agent serves them from outside.";
        return Some(Finding::new(Level::Ok, "namespaces", message));
    }
    let level = if is_required { Level::Warning } else { Level::Info };
    let message =
        format!("No agent runs, and {step} cannot start one from its job's PID namespace.");
    Some(Finding::new(level, "namespaces", message).means(
        "Nothing. But `sacct` has 0 for the GPU use of such steps.",
        "Set up the hooks for jobs, or run `gpu-sampler agent` as a service.",
    ))
}
