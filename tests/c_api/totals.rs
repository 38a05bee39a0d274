//! Scenarios whose totals are known in advance.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use gpu_sampler_tests::truth::{fault, uuid};
use gpu_sampler_tests::{Bystander, Node, until};
use serde_json::{Value, json};

use crate::probe::{Probe, assert_has};

/// A process as scenarios spell it. `more` holds further keys.
fn holds(who: &Bystander, bytes: u64, more: &str) -> String {
    format!("{{ pid = {}, memory_bytes = {bytes}, {more} }}", who.pid())
}

fn gpu(keys: &str, processes: &[String]) -> String {
    format!("[[gpu]]\n{keys}\nprocess = [{}]\n", processes.join(", "))
}

/// Attaches a job once the sampler runs, and lets it be sampled.
fn attach(node: &Node, members: &str) -> Probe {
    let mut probe = Probe::start(node, &[]);
    probe.readings(1);
    probe.ask(members);
    probe.settle();
    probe
}

fn number(totals: &Value, key: &str) -> f64 {
    totals[key].as_f64().unwrap()
}

#[test]
fn several_gpus_add_up_and_a_given_one_is_idle() {
    let [a, b] = [(); 2].map(|()| Bystander::start());
    let scenario = |first, second| {
        gpu("", &[holds(&a, first, "sm_percent = 30")])
            + &gpu("", &[holds(&a, 100, "sm_percent = 10"), holds(&b, second, "sm_percent = 40")])
            + "[[gpu]]\n[[gpu]]\n"
    };
    let node = Node::new(&scenario(5000, 1000));
    let mut probe = attach(&node, &format!("pids {} {}", a.pid(), b.pid()));
    probe.ask(&format!("gpus {} {} {}", uuid(0), uuid(1), uuid(2)));
    node.rewrite(&scenario(2000, 3000));
    probe.settle();
    let totals = probe.ask("finish");
    // The peak of the sum, not the 8100 that the peaks add up to.
    assert_has(
        &totals,
        json!({"source": "simulated", "memory_peak_bytes": 6100, "sm_mean_percent": 80.0,
               "idle_seconds": 0.0, "gpus": [
            {"uuid": uuid(0), "memory_peak_bytes": 5000, "sm_mean_percent": 30.0, "used": true},
            {"uuid": uuid(1), "memory_peak_bytes": 3100, "sm_mean_percent": 50.0, "shared": false},
            {"uuid": uuid(2), "memory_peak_bytes": 0, "sm_mean_percent": 0.0, "used": false}]}),
    );
    assert!((5101.0..6100.0).contains(&number(&totals, "memory_mean_bytes")));
    assert!((2001.0..5000.0).contains(&number(&totals["gpus"][0], "memory_mean_bytes")));
    let measured = number(&totals, "sm_measured_seconds");
    assert!(measured > 0.0 && number(&totals["gpus"][0], "sm_measured_seconds") > 0.0);
    assert!((number(&totals, "sm_seconds") - 0.8 * measured).abs() < 1e-3, "{totals}");
    assert!(number(&totals["gpus"][2], "idle_seconds") > 0.0);

    probe.ask("stop");
    assert_eq!(probe.ask("finish"), totals, "final totals outlive the monitor");
}

#[test]
fn a_stranger_is_not_charged_to_a_tree_or_a_cgroup() {
    let ours = Bystander::start();
    let stranger = Bystander::start();
    let processes =
        [holds(&ours, 700, "sm_percent = 20"), holds(&stranger, 90_000, "sm_percent = 70")];
    for members in [&format!("tree {}", ours.pid()), "cgroup job"] {
        let node = Node::new(&gpu("", &processes));
        // A cgroup as the client reads it; a real one needs privileges.
        fs::create_dir_all(node.path("job/step")).unwrap();
        fs::write(node.path("job/cgroup.procs"), "").unwrap();
        fs::write(node.path("job/step/cgroup.procs"), format!("{}\n", ours.pid())).unwrap();
        assert_has(
            &attach(&node, members).ask("finish"),
            json!({"memory_peak_bytes": 700, "memory_mean_bytes": 700, "sm_mean_percent": 20.0,
                   "gpus": [{"shared": true}]}),
        );
    }
}

#[test]
fn a_tree_holds_its_children() {
    let child = Bystander::start();
    let node = Node::new(&gpu("", &[holds(&child, 700, "sm_percent = 20")]));
    let totals = attach(&node, &format!("tree {}", std::process::id())).ask("finish");
    assert_has(&totals, json!({"memory_peak_bytes": 700, "gpus": [{"shared": false}]}));
}

#[test]
fn a_crash_halfway_halves_coverage_and_leaves_the_means() {
    let job = Bystander::start();
    let healthy = gpu("", &[holds(&job, 4096, "sm_percent = 60")]);
    let node = Node::new(&healthy);
    let mut probe = attach(&node, &format!("pids {}", job.pid()));
    probe.readings(7);
    node.rewrite(&(healthy + &fault("nvmlDeviceGetCount*", r#""segfault""#, "")));
    until("the crash", || probe.readings(1)["error"].is_string().then_some(()));
    let mut elapsed = || number(&probe.ask("totals"), "elapsed_seconds");
    let half = elapsed();
    until("as long again", || (elapsed() >= 2.0 * half).then_some(()));

    let totals = probe.ask("finish");
    assert!((0.25..=0.5).contains(&number(&totals, "coverage")), "{totals}");
    assert_has(
        &totals,
        json!({"memory_mean_bytes": 4096, "sm_mean_percent": 60.0, "idle_seconds": 0.0}),
    );
    assert!(
        totals["problems"].as_array().unwrap().iter().any(|p| p["kind"] == "crash"),
        "{totals}"
    );
}

#[test]
fn energy_survives_a_counter_reset() {
    let job = Bystander::start();
    let at = |joules: u64| {
        gpu(
            &format!("power_milliwatts = 0\nenergy_millijoules = {joules}000"),
            &[holds(&job, 1, "sm_percent = 1")],
        )
    };
    let node = Node::new(&at(1000));
    let mut probe = attach(&node, &format!("pids {}", job.pid()));
    for joules in [1050, 20, 30] {
        node.rewrite(&at(joules));
        probe.settle();
    }
    assert_has(
        &probe.ask("finish"),
        json!({"energy_joules": 80.0, "gpus": [{"energy_joules": 80.0, "energy_method": "counter"}]}),
    );
}

#[test]
fn slices_across_holes_count_towards_their_parent_once() {
    let [job, stranger] = [(); 2].map(|()| Bystander::start());
    let at = |joules: u64| {
        let slices = "slice = [{ index = 0 }, { index = 2 }, { index = 6 }]";
        let processes = [
            holds(&job, 300, "slice = 2"),
            holds(&job, 40, "slice = 6"),
            holds(&stranger, 5000, "slice = 0"),
        ];
        gpu(
            &format!("power_milliwatts = 0\nenergy_millijoules = {joules}000\n{slices}"),
            &processes,
        )
    };
    let node = Node::new(&at(100));
    let mut probe = attach(&node, &format!("pids {}", job.pid()));
    node.rewrite(&at(125));
    probe.settle();
    assert_has(
        &probe.ask("finish"),
        json!({"memory_peak_bytes": 340, "energy_joules": 25.0, "sm_mean_percent": null,
               "idle_seconds": null, "gpus": [{"uuid": uuid(0), "shared": true}]}),
    );
}

#[test]
fn mps_clients_are_charged_their_own_memory_on_their_own_gpu() {
    let [a, b, stranger] = [(); 3].map(|()| Bystander::start());
    // Only its name tells a server from any other process.
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("nvidia-cuda-mps-server");
    symlink("/bin/sh", &program).unwrap();
    let [first_server, second_server] =
        [(); 2].map(|()| Bystander::of(&mut Command::new(&program)));
    let client = |who, bytes| holds(who, bytes, r#"kinds = ["mps"]"#);
    let server = |who| holds(who, 90_000, "sm_percent = 80");
    let node = Node::new(
        &(gpu("", &[server(&first_server), client(&a, 4000), client(&stranger, 2000)])
            + &gpu("", &[server(&second_server), client(&b, 100)])),
    );
    // The job started one of the servers itself.
    let members = format!("pids {} {} {}", a.pid(), b.pid(), second_server.pid());
    let mut probe = attach(&node, &members);
    let processes = probe.ask("latest")["gpus"][1]["processes"].take();
    assert!(processes.as_array().unwrap().iter().any(|process| process["kinds"] == 1 | 8));
    assert_has(
        &probe.ask("finish"),
        json!({"memory_peak_bytes": 4100, "gpus": [{"memory_peak_bytes": 4000, "shared": true},
                                                   {"memory_peak_bytes": 100, "shared": false}]}),
    );
}
