//! Slurm's poll, through the proxy and directly.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, thread, time::Duration};

use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::truth::fault;
use gpu_sampler_tests::{Node, built, until};

use crate::table::{Figure, compare, less_by, side_by_side, within};

const ROUNDS: usize = 9;

/// An initialised caller named slurmstepd.
pub fn slurmstepd(node: &Node, library: &Path, is_recorded: bool) -> Host {
    initialised(launch(node, library, is_recorded))
}

/// One that has not called yet.
pub fn launch(node: &Node, library: &Path, is_recorded: bool) -> Host {
    let _ = symlink(built("nvml-caller"), node.path("slurmstepd"));
    let mut command = node.command(node.path("slurmstepd"));
    command.arg(library).envs(is_recorded.then(|| ("GPU_SAMPLER_REPORT_DIR", node.path(""))));
    Host::of(&mut command)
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

#[derive(Clone, Copy, PartialEq)]
enum Steps {
    /// Their processes hold the same memory throughout.
    Steady,
    /// Each GPU also has a process whose memory changes several times a second.
    Changing,
    Recorded,
}

fn polls(gpus: usize, each: usize, steps: Steps) -> Polls {
    let nodes =
        [(); 2].map(|()| crate::node(gpus, each, &fault("nvmlDevice*", "{ delay-us = 500 }", "")));
    let mut proxied = slurmstepd(&nodes[0], &built(crate::PROXY), steps == Steps::Recorded);
    let mut direct = slurmstepd(&nodes[1], &nodes[1].library(), false);
    let before = nodes.each_ref().map(|node| node.calls().len());
    let rested_poll = |host: &mut Host| {
        thread::sleep(Duration::from_millis(550));
        poll(host, gpus * each).expect("a wrong figure")
    };
    let times = thread::scope(|scope| {
        let polling = scope.spawn(|| {
            side_by_side(ROUNDS, || rested_poll(&mut proxied), || rested_poll(&mut direct))
        });
        let scenario = fs::read_to_string(nodes[0].scenario()).unwrap();
        for bytes in (0..).take_while(|_| steps == Steps::Changing && !polling.is_finished()) {
            let restless = format!("process = [{{ pid = 99, memory_bytes = {bytes} }},");
            nodes[0].rewrite(&scenario.replace("process = [", &restless));
            thread::sleep(Duration::from_millis(200));
        }
        polling.join().unwrap()
    });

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
    let busy = polls(8, 8, Steps::Steady);
    less_by(50.0, "Slurm's poll, 64 pids, 8 GPUs: time in the caller, against direct", busy.times);
    less_by(50.0, "The same: driver calls of its largest sample", busy.calls_of_a_sample);
    less_by(50.0, "The same: driver calls, with those between polls 3 s apart", busy.calls);
    let changing = polls(8, 8, Steps::Changing);
    less_by(50.0, "The same poll while memory keeps changing on every GPU: time", changing.times);
    compare("The same: driver calls, with those between polls", changing.calls);
    within(1.2, "Slurm's poll, 1 pid, 1 GPU: time", polls(1, 1, Steps::Steady).times);
    less_by(
        500.0,
        "Slurm's poll, 64 pids, 8 GPUs, while steps are recorded: time",
        polls(8, 8, Steps::Recorded).times,
    );
}
