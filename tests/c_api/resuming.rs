//! The two examples that are killed in mid-job, and go on from a checkpoint.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use gpu_sampler_tests::{Bystander, Node, Ran, built, until};

use crate::compile;

const WATTS: f64 = 250.0;

fn ends_with_the_right_totals(node: &Node, program: &Path) {
    let worker = Bystander::start();
    let pid = worker.pid();
    let holding = |bytes: u64| {
        format!(
            "[[gpu]]\npower_milliwatts = 250000\nprocess = [{{ pid = {pid}, memory_bytes = {bytes}, sm_percent = 60 }}]"
        )
    };
    let start = || {
        let mut command = node.command(program);
        command.args([&pid.to_string(), "saved"]).env("GPU_SAMPLER_INTERVAL", "100ms");
        command.stdout(Stdio::piped()).spawn().unwrap()
    };
    let await_samples_and_a_checkpoint = || {
        let before = node.count("nvmlDeviceGetCount_v2");
        until("samples", || (node.count("nvmlDeviceGetCount_v2") > before + 20).then_some(()));
        let saved = fs::read(node.path("saved")).unwrap();
        until("a checkpoint", || (fs::read(node.path("saved")).unwrap() != saved).then_some(()));
    };

    // The peak is only in the first life.
    node.rewrite(&holding(9000));
    let (mut first, began) = (start(), Instant::now());
    await_samples_and_a_checkpoint();
    first.kill().unwrap();
    first.wait().unwrap();
    node.assert_nothing_left();
    node.rewrite(&holding(1000));
    let killed = Instant::now();
    until("a gap", || (killed.elapsed().as_secs() >= 3).then_some(()));
    let second = start();
    await_samples_and_a_checkpoint();
    let seconds = began.elapsed().as_secs_f64();
    drop(worker);

    let totals = Ran::from(second.wait_with_output().unwrap()).json();
    let number = |key: &str| totals[key].as_f64().unwrap();
    let (elapsed, measured) = (number("elapsed_seconds"), number("sm_measured_seconds"));
    assert!(elapsed > seconds - 1.5 && measured > 3.5 && measured < elapsed - 1.5, "{totals}");
    assert_eq!(
        (number("memory_peak_bytes"), &totals["problems"][0]["kind"]),
        (9000.0, &"gap".into())
    );
    assert!((number("sm_seconds") - 0.6 * measured).abs() < 0.6, "{totals}");
    // The counter spans the gap.
    for key in ["energy_joules", "energy_share_joules"] {
        assert!((number(key) / WATTS - elapsed).abs() < 1.0, "{totals}");
    }
    node.assert_nothing_left();
}

#[test]
fn the_c_example_is_killed_and_resumes() {
    let node = Node::new("[[gpu]]");
    ends_with_the_right_totals(&node, &compile(&node, "client/capi/examples/resume.c"));
}

#[test]
fn the_rust_example_is_killed_and_resumes() {
    ends_with_the_right_totals(&Node::new("[[gpu]]"), &built("resume-twin"));
}
