//! Slurm's poll, through the proxy and directly.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{thread, time::Duration};

use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::truth::fault;
use gpu_sampler_tests::{Node, built, until};

use crate::table::{Figure, less_by, side_by_side, within};

const ROUNDS: usize = 9;

/// An initialised caller named slurmstepd.
pub fn slurmstepd(node: &Node, library: &Path, is_recorded: bool) -> Host {
    let mut host = launch(node, library, is_recorded);
    host.ask::<(u32, Vec<u32>)>("nvmlInit_v2");
    until("a right poll", || poll(&mut host, 1));
    host
}

/// One that has not called yet.
pub fn launch(node: &Node, library: &Path, is_recorded: bool) -> Host {
    let _ = symlink(built("nvml-caller"), node.path("slurmstepd"));
    let mut command = node.command(node.path("slurmstepd"));
    command.envs(is_recorded.then(|| ("GPU_SAMPLER_REPORT_DIR", node.path(""))));
    Host::of(command.arg(library))
}

/// How long the poll took, if every pid got its right figures.
pub fn poll(host: &mut Host, pids: usize) -> Option<Duration> {
    let (took, booked): (Duration, Vec<Result<[u64; 2], u32>>) =
        host.ask(&format!("timed poll 1000 {}", 999 + pids));
    booked.iter().all(|booked| *booked == Ok([1 << 30, 1])).then_some(took)
}

pub fn through_the_proxy() {
    for (gpus, each, is_recorded) in [(8, 8, false), (1, 1, false), (8, 8, true)] {
        let nodes = [(); 2]
            .map(|()| crate::node(gpus, each, &fault("nvmlDevice*", "{ delay-us = 500 }", "")));
        let (mut proxied, mut direct) = (
            slurmstepd(&nodes[0], &built(crate::PROXY), is_recorded),
            slurmstepd(&nodes[1], &nodes[1].library(), false),
        );
        let before = nodes.each_ref().map(|node| node.calls().len());
        let rested_poll = |host: &mut Host| {
            thread::sleep(Duration::from_millis(550));
            poll(host, gpus * each).expect("a wrong figure")
        };
        let times = side_by_side(ROUNDS, || rested_poll(&mut proxied), || rested_poll(&mut direct));
        let calls = |side: usize| {
            Figure::of(((nodes[side].calls().len() - before[side]) / ROUNDS) as u64, "calls")
        };
        if is_recorded {
            less_by(500.0, "Slurm's poll, 64 pids, 8 GPUs, while steps are recorded: time", times);
        } else if gpus == 8 {
            less_by(
                50.0,
                "Slurm's poll, 64 pids, 8 GPUs: time in the caller, against direct",
                times,
            );
            less_by(50.0, "The same: driver calls, background ones included", (calls(0), calls(1)));
        } else {
            within(1.2, "The same with 1 pid and 1 GPU: time", times);
        }
    }
}
