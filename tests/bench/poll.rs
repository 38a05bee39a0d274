//! Slurm's poll, through the proxy and directly.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{thread, time::Duration};

use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::truth::fault;
use gpu_sampler_tests::{Node, built, until};

use crate::table::{Figure, less_by, side_by_side, within};

const ROUNDS: usize = 9;

/// An initialised caller named slurmstepd.
pub fn slurmstepd(node: &Node, library: &Path, is_recorded: bool) -> Host {
    initialised(launch(node, library, is_recorded))
}

/// One that has not called yet.
pub fn launch(node: &Node, library: &Path, is_recorded: bool) -> Host {
    Host::of(&mut command(node, library, is_recorded))
}

fn command(node: &Node, library: &Path, is_recorded: bool) -> Command {
    let _ = symlink(built("nvml-caller"), node.path("slurmstepd"));
    let mut command = node.command(node.path("slurmstepd"));
    command.arg(library).envs(is_recorded.then(|| ("GPU_SAMPLER_REPORT_DIR", node.path(""))));
    command
}

fn initialised(mut host: Host) -> Host {
    host.ask::<(u32, Vec<u32>)>("nvmlInit_v2");
    until("a right poll", || poll(&mut host, 1));
    host
}

/// How long the poll took, if every pid got its right figures.
pub fn poll(host: &mut Host, pids: usize) -> Option<Duration> {
    let (took, booked): (Duration, Vec<Result<[u64; 2], u32>>) =
        host.ask(&format!("timed poll 1000 {}", 999 + pids));
    booked.iter().all(|booked| *booked == Ok([1 << 30, 1])).then_some(took)
}

/// Each pair is through the proxy, and direct.
struct Polls {
    times: (Figure, Figure),
    /// For each poll, with those of the samples between polls.
    calls: (Figure, Figure),
    calls_of_a_sample: (Figure, Figure),
}

fn polls(gpus: usize, each: usize, is_recorded: bool, interval: &str) -> Polls {
    let nodes =
        [(); 2].map(|()| crate::node(gpus, each, &fault("nvmlDevice*", "{ delay-us = 500 }", "")));
    let mut proxied = command(&nodes[0], &built(crate::PROXY), is_recorded);
    let mut proxied = initialised(Host::of(proxied.env("GPU_SAMPLER_INTERVAL", interval)));
    let mut direct = slurmstepd(&nodes[1], &nodes[1].library(), false);
    let before = nodes.each_ref().map(|node| node.calls().len());
    let rested_poll = |host: &mut Host| {
        thread::sleep(Duration::from_millis(550));
        poll(host, gpus * each).expect("a wrong figure")
    };
    let times = side_by_side(ROUNDS, || rested_poll(&mut proxied), || rested_poll(&mut direct));

    let [ours, theirs] = [0, 1].map(|side| nodes[side].calls().split_off(before[side]));
    let samples = ours.split_inclusive(|call| call.name == "nvmlDeviceGetCount_v2");
    let calls = |count: usize| Figure::of(count as u64, "calls");
    Polls {
        times,
        calls: (calls(ours.len() / ROUNDS), calls(theirs.len() / ROUNDS)),
        calls_of_a_sample: (
            calls(samples.map(<[_]>::len).max().unwrap()),
            calls(theirs.len() / ROUNDS),
        ),
    }
}

pub fn through_the_proxy() {
    let busy = polls(8, 8, false, "1s");
    less_by(50.0, "Slurm's poll, 64 pids, 8 GPUs: time in the caller, against direct", busy.times);
    less_by(50.0, "The same: driver calls of the sample that answers it", busy.calls_of_a_sample);
    less_by(50.0, "The same, with the samples between polls that are 3 s apart", busy.calls);
    less_by(50.0, "The same, with an interval of 8 s", polls(8, 8, false, "8s").calls);
    within(1.2, "Slurm's poll, 1 pid, 1 GPU: time", polls(1, 1, false, "1s").times);
    less_by(
        500.0,
        "Slurm's poll, 64 pids, 8 GPUs, while steps are recorded: time",
        polls(8, 8, true, "1s").times,
    );
}
