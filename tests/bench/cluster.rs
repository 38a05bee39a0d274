//! What a user of a real Slurm waits for, with the proxy and without.

use std::process::{Command, Stdio};
use std::time::Duration;

use crate::agent::STEP_DELAY;
use crate::table::{Figure, later_by, less_by};

/// With the proxy, and on stock Slurm.
fn times(case: &str) -> [Vec<Duration>; 2] {
    ["proxy", "stock"].map(|side| {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/bench/cluster.sh"));
        let output = script.args([side, case]).stderr(Stdio::inherit()).output().unwrap();
        assert!(output.status.success(), "the cluster failed");
        let lines = String::from_utf8(output.stdout).unwrap();
        lines.lines().filter_map(|line| line.parse().ok()).map(Duration::from_micros).collect()
    })
}

pub fn sstat() {
    let measure = "`sstat` on a real step, 64 pids, 8 GPUs, against stock Slurm";
    less_by(10.0, measure, times("sstat-time").map(Figure::of_times).into());
}

pub fn step() {
    let sides = times("step-time");
    for (first, measure) in [(0, "A real step's start, against stock Slurm"), (1, "Its end")] {
        let figure =
            |times: &Vec<_>| Figure::of_times(times[first..].iter().copied().step_by(2).collect());
        later_by(STEP_DELAY, measure, sides.each_ref().map(figure).into());
    }
}
