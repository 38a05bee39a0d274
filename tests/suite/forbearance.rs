//! Busy is not stuck, slow is not broken, and what passes does not end sampling for good.
//! `tests/slurm` tries the cap with samplers that truly cannot be killed.

use std::fs;
use std::time::Duration;

use gpu_sampler_client::{Error, GpuStatus, Monitor, ProblemKind};
use gpu_sampler_protocol::limits::STUCK_SAMPLERS;
use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::truth::{self, fault};
use gpu_sampler_tests::{Node, PATIENCE, signal, state_and_parent, until};
use rustix::process::Signal;

const LIST: &str = "nvmlDeviceGetComputeRunningProcesses_v2";

#[test]
fn samplers_that_are_merely_in_the_driver_keep_no_other_out() {
    let node = Node::new(&(truth::scenario(1) + &fault(LIST, r#""hang""#, "")));
    let mut hosts: Vec<_> =
        (0..2 * STUCK_SAMPLERS).map(|_| Host::with_timeout(&node, "1h")).collect();
    hosts.iter_mut().for_each(|host| host.send("sample"));
    until("all to be inside", || (node.count(LIST) == hosts.len()).then_some(()));
    node.rewrite(&truth::scenario(1));
    assert_eq!(node.run("--once").code, Some(0));
}

/// A sample takes more than two deadlines of 3 s.
fn slow_node() -> Node {
    Node::new(&(truth::scenario(16) + &fault("nvmlDevice*", "{ delay-ms = 30 }", "")))
}

#[test]
fn a_slow_driver_gives_its_sample_to_a_later_call_and_costs_no_strike() {
    let node = slow_node();
    let mut client = node.builder().timeout(Duration::from_secs(3)).build().unwrap();
    let mut calls = 0;
    let sample = until("the sample", || {
        calls += 1;
        match client.sample() {
            Err(Error::Unavailable { cause, .. }) if cause.kind == ProblemKind::Gap => None,
            outcome => Some(outcome.unwrap()),
        }
    });
    let status = client.status();
    assert_eq!(truth::check(&sample, 16), 16);
    assert_eq!((calls > 2, status.starts, status.faults), (true, 1, 0));
}

#[test]
fn a_monitor_and_the_command_wait_for_a_slow_driver() {
    let node = slow_node();
    let client = node.builder().timeout(Duration::from_secs(3)).build().unwrap();
    let monitor = Monitor::start(client).unwrap();
    let ran = node.run("--once --json --timeout 3s");
    assert_eq!((ran.code, ran.json()["problems"].to_string()), (Some(0), "[]".into()));
    let reading = monitor.wait(0, PATIENCE);
    assert_eq!((reading.error(), truth::check(reading.sample().unwrap(), 16)), (None, 16));
}

#[test]
fn a_slow_driver_that_then_hangs_is_still_caught() {
    let slow = fault("nvmlDevice*", "{ delay-ms = 30 }", "");
    let node = Node::new(&(truth::scenario(16) + &slow + &fault(LIST, r#""hang""#, "gpu = 15")));
    let problem = Host::with_timeout(&node, "3s").sample().outcome.unwrap_err();
    assert_eq!((problem.kind, problem.gpu.unwrap().index), (ProblemKind::Hang, 15));
}

#[test]
fn good_gpus_are_sampled_while_a_probe_hangs_on_the_bad_one() {
    let node = Node::new(&(truth::scenario(3) + &fault(LIST, r#""hang""#, "gpu = 1")));
    let mut host = Host::with_timeout(&node, "8s");
    assert_eq!(host.sample().outcome.unwrap_err().kind, ProblemKind::Hang);
    let hangs = || -> Vec<u32> {
        let calls = node.calls().into_iter();
        calls.filter(|call| call.name == LIST && call.gpu == Some(1)).map(|call| call.pid).collect()
    };
    host.sample().outcome.unwrap();
    let prober = until("the probe", || hangs().get(1).copied());
    let sample = host.sample().outcome.unwrap();
    assert!(state_and_parent(prober).is_some(), "the sample waited for the probe");
    assert_eq!((truth::check(&sample, 3), sample.gpus[1].status), (2, GpuStatus::Quarantined));

    until("the probe to fail", || state_and_parent(prober).is_none().then_some(()));
    for _ in 0..20 {
        let attempt = host.sample();
        assert_eq!((truth::check(&attempt.outcome.unwrap(), 3), attempt.strikes), (2, 0));
    }
    assert_eq!(hangs().len(), 2);
    host.finish(&node);
}

#[test]
fn a_sampler_that_is_killed_for_its_memory_costs_no_strike() {
    let node = Node::new(&truth::scenario(1));
    let mut host = Host::start(&node);
    for round in 0..8 {
        host.sample().outcome.unwrap();
        let (worker, keeper) = node.worker_and_keeper();
        signal(if round % 2 == 0 { worker } else { keeper }, Signal::KILL);
        node.assert_nothing_left();
        let attempt = host.sample();
        assert_eq!((attempt.is_fault, attempt.strikes), (true, 0));
    }
    host.finish(&node);
}

#[test]
fn a_program_or_library_that_is_missing_for_a_moment_is_tried_again() {
    for file in [Node::sampler as fn(&Node) -> _, Node::library] {
        let node = Node::new(&truth::scenario(1));
        let mut client = node.builder().build().unwrap();
        client.sample().unwrap();
        fs::rename(file(&node), node.path("away")).unwrap();
        signal(node.worker_and_keeper().1, Signal::TERM);
        node.assert_nothing_left();
        assert!(matches!(client.sample(), Err(Error::Unavailable { .. })));
        fs::rename(node.path("away"), file(&node)).unwrap();
        until("a sample", || client.sample().ok());
    }
}
