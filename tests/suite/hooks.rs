//! What Slurm runs for us at a job's start and end, which must never fail the job or drain its node.

use std::fs;

use gpu_sampler_tests::job::Job;
use gpu_sampler_tests::truth::{FAULTS, fault};
use gpu_sampler_tests::{Node, Ran, until};
use serde_json::json;

use crate::jobs::{gpu, number};

#[test]
fn under_every_driver_fault_the_hooks_succeed_and_the_record_is_right_or_unknown() {
    for action in FAULTS {
        let node = Node::new("");
        let job = Job::new(&node, 1, &["GPU-a"]).with("GPU_SAMPLER_TIMEOUT", "200ms");
        let step = job.step();
        node.rewrite(&(gpu("GPU-a", &[(&step, 1, 50)]) + &fault("*RunningProcesses*", action, "")));
        let job = job.begin();
        until("the fault", || {
            node.calls().iter().find(|call| call.name.contains("Running")).map(drop)
        });
        let record = job.end();
        let is_unknown = record["efficiency"].is_null() && record["problems"] != json!([]);
        assert!(
            is_unknown || (number(&record["efficiency"]) - 0.5).abs() < 0.06,
            "{action}: {record}"
        );
    }
}

#[test]
fn the_hooks_succeed_whatever_else_is_wrong() {
    let node = Node::new(&gpu("GPU-a", &[]));
    for (name, value) in [
        ("GPU_SAMPLER_BINARY", "/nowhere"),
        ("GPU_SAMPLER_RUN_DIR", "/proc/nowhere"),
        ("GPU_SAMPLER_TIMEOUT", "soon"),
        ("SLURM_JOB_GPUS", "junk"),
    ] {
        Job::new(&node, 1, &["GPU-a"]).with(name, value).begin().hook("epilog");
    }
    node.assert_nothing_left();

    // The start of the agent never returns.
    let hung = crate::agent::wrapped(&node, "while [ -e \"${0%/*}/hang\" ]; do sleep 0.1; done");
    fs::write(node.path("hang"), "").unwrap();
    let job = Job::new(&node, 2, &["GPU-a"]).with("GPU_SAMPLER_BINARY", hung).begin();
    job.hook("epilog");
    fs::remove_file(node.path("hang")).unwrap();
    job.until("its record", |record| record["state"] == "ended");
}

#[test]
fn a_job_without_gpus_starts_nothing() {
    let node = Node::new(&gpu("GPU-a", &[]));
    Job::new(&node, 1, &[]).begin().hook("epilog");
    assert!(!node.path("agent-start.lock").exists() && node.calls().is_empty());
}

#[test]
fn a_second_prolog_does_not_restart_the_record() {
    let node = Node::new(&gpu("GPU-a", &[]));
    let job = Job::new(&node, 1, &["GPU-a"]).begin();
    job.measure(2.0);
    job.hook("prolog");
    job.hook("epilog");
    node.assert_nothing_left();
    until("delivery", || (node.run("status --json").json()["waiting_records"] == 0).then_some(()));
    assert!(number(&job.end()["elapsed_seconds"]) > 2.0);
}

#[test]
fn inside_a_job_the_command_succeeds_whatever_it_finds() {
    let node = Node::new("[[gpu]]");
    for folder in [node.path("records"), node.path("absent")] {
        let job = Job::new(&node, 1, &[]).with("GPU_SAMPLER_REPORT_DIR", folder.display());
        let (inside, named) =
            (Ran::of(&mut job.command("job")), Ran::of(&mut job.command("job 1")));
        assert!(inside.code == Some(0) && named.code > Some(0), "{inside:?} {named:?}");
        assert_eq!(inside.stderr, named.stderr);
    }
}
