//! The two examples, and how to run a job under one.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use gpu_sampler_tests::{Node, Ran, built, until};

use crate::compile;

pub const SCENARIO: &str =
    "[[gpu]]\nprocess = [{ pid = \"job\", memory_bytes = 4096, sm_percent = 50 }]\n";
pub const MEASURED: &str = "shepherd: source simulated, peak memory 4096 bytes, coverage";

/// Runs a job under `shepherd` until `is_over` says so, given the log so far. Panics unless the
/// job's status and output are intact. Returns the whole log.
#[track_caller]
pub fn herd(node: &Node, shepherd: &mut Command, is_over: impl Fn(&str) -> bool) -> String {
    let stderr = node.path("stderr");
    shepherd.args(["sh", "-c", "echo before; cat; echo after; echo complaint >&2; exit 42"]);
    shepherd.env("GPU_SAMPLER_INTERVAL", "100ms").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = shepherd.stderr(File::create(&stderr).unwrap()).spawn().unwrap();
    let log = || fs::read_to_string(&stderr).unwrap();
    until("the job's cue", || {
        (is_over(&log()) || child.try_wait().unwrap().is_some()).then_some(())
    });
    drop(child.stdin.take());
    until("the shepherd to exit", || child.try_wait().unwrap());

    let (ran, log) = (Ran::from(child.wait_with_output().unwrap()), log());
    assert_eq!((ran.code, &*ran.stdout), (Some(42), "before\nafter\n"), "{log}");
    let others: Vec<_> = log.lines().filter(|line| !line.starts_with("shepherd: ")).collect();
    assert_eq!(others, ["complaint"], "{log}");
    node.assert_nothing_left();
    log
}

/// Whether a sample has been charged to the job, which is so once a later one has begun.
pub fn was_sampled(node: &Node) -> bool {
    node.count("nvmlDeviceGetCount_v2") >= 4
}

fn behaves(node: &Node, shepherd: &Path) {
    let log = herd(node, &mut node.command(shepherd), |_| was_sampled(node));
    assert!(log.contains(MEASURED), "{log}");

    let log = herd(node, node.command(shepherd).env("GPU_SAMPLER_TIMEOUT", "soon"), |_| true);
    assert!(log.contains("no GPU accounting: GPU_SAMPLER_TIMEOUT"), "{log}");

    let log = herd(node, node.command(shepherd).env("GPU_SAMPLER_DISABLE", "1"), |_| true);
    assert!(log.contains("peak memory unknown, coverage 0.00"), "{log}");

    let code = |arguments: &[&str]| Ran::of(node.command(shepherd).args(arguments)).code;
    assert_eq!([code(&[]), code(&["./absent"])], [Some(2), Some(127)]);
}

#[test]
fn the_c_example_accounts_for_its_job() {
    let node = Node::new(SCENARIO);
    behaves(&node, &compile(&node, "client/capi/examples/shepherd.c"));
}

#[test]
fn the_rust_example_accounts_for_its_job() {
    behaves(&Node::new(SCENARIO), &built("shepherd-twin"));
}
