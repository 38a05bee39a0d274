//! Version 0.1.0's client and proxy with today's program. `tests/first-release.sh` builds them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::{Node, Ran, built, until};
use serde_json::Value;

use crate::proxy::{code, until_booked};

fn released(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("FIRST_RELEASE").expect("run tests/first-release.sh")).join(name)
}

/// Whether `new` has all that `old` has.
fn covers(new: &Value, old: &Value) -> bool {
    let varies = |key: &str| ["time", "energy_millijoules", "window_milliseconds"].contains(&key);
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => {
            old.iter().all(|(key, old)| varies(key) || covers(&new[key], old))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(a, b)| covers(a, b))
        }
        _ => new == old,
    }
}

#[test]
#[ignore = "tests/first-release.sh runs it"]
fn its_client_reads_what_ours_does_and_the_keepers_report() {
    for scenario in [
        "healthy",
        "sick",
        "mig",
        "mps",
        "535.54.03",
        "lost-gpu",
        "bad-gpu",
        "segfault",
        "no-driver",
    ] {
        let node = Node::builtin(scenario);
        let old = Ran::of(node.command(released("gpu-sampler")).args(["--once", "--json"]));
        assert_eq!(node.count("nvmlDeviceGetTemperatureV"), 0, "version 1 has no use for it");
        let new = node.run("--once --json");
        assert!(old.code == new.code && covers(&new.json(), &old.json()), "{old:?}\n{new:?}");
    }
}

#[test]
#[ignore = "tests/first-release.sh runs it"]
fn its_proxy_polls_is_listed_and_leaves_a_record() {
    let node =
        Node::new("[[gpu]]\nprocess = [{ pid = 100, memory_bytes = 4096, sm_percent = 30 }]");
    symlink(built("nvml-caller"), node.path("slurmstepd")).unwrap();
    fs::create_dir(node.path("records")).unwrap();
    let mut command = node.command(node.path("slurmstepd"));
    command
        .arg(released("libgpu_sampler_proxy.so"))
        .env("GPU_SAMPLER_REPORT_DIR", node.path("records"));
    let mut step = Host::of(&mut command);
    assert_eq!(code(&mut step, "nvmlInit_v2"), 0);
    until_booked(&mut step, 100, [4096, 30]);
    until("its status", || {
        (node.run("status --json").json()["clients"][0]["state"] == "running").then_some(())
    });
    assert!(node.running("agent").is_empty());
    let worker = fs::read_link(format!("/proc/{}/exe", node.worker_and_keeper().1));
    // Only root may look at a sampler.
    assert!(worker.is_err() || worker.unwrap().ends_with("gpu-sampler-twin"), "it is not today's");
    step.exit();
    let record = until("its record", || {
        let mut files = fs::read_dir(node.path("records")).unwrap().flatten();
        files.find(|file| file.path().extension().is_some_and(|it| it == "json"))
    });
    let record: Value = serde_json::from_slice(&fs::read(record.path()).unwrap()).unwrap();
    assert_eq!((&record["schema"], &record["source"]), (&1.into(), &"simulated".into()));
}
