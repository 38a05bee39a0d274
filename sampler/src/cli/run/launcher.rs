//! Finds a program in the command that starts its work elsewhere, where `run` cannot follow.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use gpu_sampler_client::{Problem, ProblemKind, Totals, Usage};

/// A daemon or another machine runs what these are given.
const LAUNCHERS: [&str; 12] = [
    "srun",
    "sbatch",
    "jsrun",
    "aprun",
    "bsub",
    "qsub",
    "ssh",
    "pdsh",
    "docker",
    "nerdctl",
    "kubectl",
    "systemd-run",
];
/// Looking is cheap, but a job can have any number of processes.
const MOST_PROCESSES: usize = 256;

pub fn named(program: &OsStr) -> Option<&'static str> {
    let name = Path::new(program).file_name()?;
    LAUNCHERS.into_iter().find(|launcher| name == *launcher)
}

pub fn among_descendants() -> Option<&'static str> {
    let mut pids = vec![std::process::id().to_string()];
    for place in 0..MOST_PROCESSES {
        let pid = pids.get(place)?;
        let read =
            |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        if let Some(launcher) = named(read("comm").trim_end().as_ref()) {
            return Some(launcher);
        }
        let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let children: String =
            threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
        pids.extend(children.split_whitespace().map(String::from));
    }
    None
}

/// That the command itself left a GPU alone then says nothing about its work.
pub fn own_up(totals: &mut Totals, launcher: &str) {
    let forget = |usage: &mut Usage| {
        let energy_joules = usage.energy_joules;
        *usage = Usage::default();
        usage.energy_joules = energy_joules;
    };
    totals.gpus.iter_mut().filter(|gpu| !gpu.used).for_each(|gpu| forget(&mut gpu.usage));
    if !totals.gpus.iter().any(|gpu| gpu.used) {
        forget(&mut totals.usage);
        totals.sm_timeline.fill(None);
    }
    let message = format!(
        "the work that {launcher} starts is no descendant of this command, so it was not measured. Put \
         gpu-sampler inside, as in `{launcher} ... gpu-sampler run -- PROGRAM`"
    );
    totals.problems.insert(0, Problem::new(ProblemKind::Unattributed, message));
}
