//! `doctor`'s verdicts and remedies.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use gpu_sampler_tests::truth::{self, fault};
use gpu_sampler_tests::{Node, built};
use serde_json::{Value, json};

/// The exit code, and the check and remedy of each warning or error.
fn verdict(node: &Node, flags: &str) -> (i32, Vec<(String, String)>) {
    let ran = node.run(&format!("doctor --json {flags}"));
    let report = ran.json();
    assert_eq!(json!([report["source"], report["exit_code"]]), json!(["simulated", ran.code]));
    let findings = report["findings"].as_array().unwrap().iter();
    let bad = findings.filter(|found| found["level"] == "warning" || found["level"] == "error");
    let told = |found: &Value| {
        assert!(found["impact"].is_string(), "{found}");
        (found["check"].as_str().unwrap().into(), found["remedy"].as_str().unwrap().into())
    };
    let mut told: Vec<_> = bad.map(told).collect();
    told.dedup();
    node.assert_nothing_left();
    (ran.code.unwrap(), told)
}

#[track_caller]
fn assert_verdict(node: &Node, flags: &str, (code, check, remedy): (i32, &str, &str)) {
    match verdict(node, flags) {
        (0, told) if code == 0 && told.is_empty() => {}
        (found, told) => {
            let is_told =
                matches!(&told[..], [(name, advice)] if name == check && advice.contains(remedy));
            assert!(found == code && is_told, "{flags}: {found} {told:?}");
        }
    }
}

const FINE: (i32, &str, &str) = (0, "", "");

#[test]
fn each_built_in_scenario_gets_its_verdict_and_remedy() {
    let expected = |name| match name {
        "healthy" | "idle" | "mig" | "mps" | "440.33.01" | "amd" | "mixed" => FINE,
        "535.54.03" | "future" => (1, "record_size", "proxy"),
        "535.86.10" => (1, "missing_symbol", "535.104.05"),
        "flaky" | "bad-gpu" => (1, "crash", "Reset the GPU"),
        "lost-gpu" => (1, "gpu_lost", "reset the GPU"),
        "no-driver" => (3, "driver_not_loaded", "modprobe"),
        "version-mismatch" => (3, "version_mismatch", "reload the kernel module"),
        "no-gpus" => (3, "no_gpus", "lspci"),
        "segfault" | "crash-in-init" => (4, "crash", "proxy"),
        "hang" => (4, "hang", "proxy"),
        _ => panic!("{name} has no verdict"),
    };
    // It has several, which `gpu_health` checks one by one.
    for (name, _) in gpu_sampler_simulator::builtins().filter(|(name, _)| *name != "sick") {
        let timeout = if name == "hang" { "--timeout 1s" } else { "" };
        assert_verdict(
            &Node::new("gpu = []"),
            &format!("--simulate {name} {timeout}"),
            expected(name),
        );
    }
}

#[test]
fn every_version_of_every_list_is_measured_on_its_own() {
    let lists = "process = [{ pid = 100, memory_bytes = 4096, kinds = [\"compute\", \"graphics\"] }, { pid = 200 }]";
    let node = Node::new(&format!(
        "records = {{ v3 = 32 }}\nmissing = [\"*MPS*_v2\"]\n[[gpu]]\n[[gpu]]\n{lists}"
    ));
    let report = node.run("doctor --json").json();
    let column = |key| {
        json!(report["lists"].as_array().unwrap().iter().map(|list| &list[key]).collect::<Vec<_>>())
    };
    assert_eq!(column("record_bytes"), json!([16, 24, 32, null, null, null, null, null, null]));
    assert_eq!(column("record_bytes_at_least"), json!([16, 24, 32, 16, 24, 32, null, null, null]));
    assert_eq!(column("state"), json!(["ok", "ok", "ok", "ok", "ok", "ok", "ok", "missing", "ok"]));
    assert_eq!(report["library"]["path"], json!(node.library().canonicalize().unwrap()));
    assert_eq!(
        json!([report["calls"][0]["call"], report["gpus"][1]["persistence_mode"]]),
        json!(["nvmlInit_v2", true])
    );
}

#[test]
fn what_cannot_be_measured_goes_by_the_known_bad_versions() {
    assert_verdict(&Node::new("driver = \"535.54.03\"\n[[gpu]]"), "", (1, "record_size", "proxy"));
    let unknown = Node::new("records = { v3 = 32 }\n[[gpu]]");
    assert_verdict(&unknown, "", FINE);
    assert!(unknown.run("doctor").stdout.contains("cannot be measured"));
    // A measurement beats the version.
    assert_verdict(
        &Node::new(&format!("driver = \"535.54.03\"\n{}", truth::scenario(1))),
        "",
        FINE,
    );
}

#[test]
fn what_hurts_only_a_direct_caller_is_a_warning_and_the_rest_is_still_probed() {
    for (call, action, expected) in [
        ("*Processes_v3", r#""segfault""#, (1, "crash", "proxy")),
        ("*Processes_v3", r#""nonsense""#, (1, "record_size", "proxy")),
        ("*GetName", "{ delay-ms = 2000 }\ntimes = 1", (1, "speed", "proxy")),
        ("*Processes_v3", "{ return = 4 }", FINE),
        ("*PersistenceMode", "{ text = [0, 0, 0, 0] }", FINE),
    ] {
        let node = Node::new(&(truth::scenario(1) + &fault(call, action, "")));
        assert_verdict(&node, "", expected);
        assert_eq!(node.count("nvmlDeviceGetMPSComputeRunningProcesses_v3"), 1);
    }
}

#[test]
fn switched_off_it_does_not_even_load_the_driver() {
    let node = Node::new(&truth::scenario(1));
    fs::write(node.path("off"), "").unwrap();
    let ran = node.run("doctor");
    assert!(ran.code == Some(3) && ran.stdout.contains("gpu-sampler on"), "{ran:?}");
    assert!(node.calls().is_empty());
}

#[test]
fn a_run_folder_that_others_can_write_to_is_a_warning() {
    let node = Node::new(&truth::scenario(1));
    fs::set_permissions(node.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    assert_verdict(&node, "", (1, "run_folder", "755"));
}

#[test]
fn a_mismatch_names_both_versions() {
    let node = Node::builtin("version-mismatch");
    fs::create_dir_all(node.path("kernel/nvidia/gpus")).unwrap();
    fs::write(node.path("kernel/nvidia/version"), "NVRM version: Kernel Module  535.104.05\n")
        .unwrap();
    fs::copy(node.library(), node.path("libnvidia-ml.so.550.54.15")).unwrap();
    fs::remove_file(node.library()).unwrap();
    symlink("libnvidia-ml.so.550.54.15", node.library()).unwrap();
    let Some(ran) = node.in_pid_namespace(r#"mount --bind kernel /proc/driver && "$0" doctor"#)
    else {
        return;
    };
    let both = "version 550.54.15, and the kernel module is 535.104.05";
    assert!(ran.code == Some(3) && ran.stdout.contains(both), "{ran:?}");
}

#[test]
fn require_proxy_fails_unless_slurmd_and_every_step_map_only_the_proxy() {
    let node = Node::new(&truth::scenario(1));
    fs::write(node.path("wide"), format!("records = {{ v3 = 32 }}\n{}", truth::scenario(1)))
        .unwrap();
    fs::create_dir_all(node.path("gpu-sampler/proxy")).unwrap();
    fs::copy(built(crate::proxy::PROXY), node.path("gpu-sampler/proxy/libnvidia-ml.so.1")).unwrap();
    fs::copy(node.library(), node.path("libnvidia-ml.so.550")).unwrap();
    ["slurmd", "slurmd-wlm", "slurmstepd"]
        .iter()
        .for_each(|name| symlink(built("nvml-caller"), node.path(name)).unwrap());
    let (proxy, vendor, neither) =
        ("gpu-sampler/proxy/libnvidia-ml.so.1", "./libnvidia-ml.so.550", "libc.so.6");
    for (daemons, code, says) in [
        (vec![], 1, "No slurmd"),
        (vec![("slurmd", neither)], 1, "The proxy is not loaded in slurmd"),
        (vec![("slurmd-wlm", vendor)], 1, "own code is loaded in slurmd"),
        (
            vec![("slurmd", proxy), ("slurmstepd", proxy), ("slurmstepd", vendor)],
            1,
            "own code is loaded in slurmstepd",
        ),
        (
            vec![("slurmd", proxy), ("slurmstepd", proxy), ("slurmstepd", neither)],
            0,
            "every GPU step use the proxy",
        ),
    ] {
        // Each has loaded its library once it answers.
        let start = |(name, library)| {
            format!(
                "(echo audit; exec sleep 1000) | ./{name} {library} >ready & read -r _ <ready\n"
            )
        };
        let starts: String = daemons.into_iter().map(start).collect();
        let script = format!(
            "rm -f ready; mkfifo ready\n{starts}\"$0\" doctor >/dev/null && \"$0\" doctor --require-proxy --simulate wide"
        );
        let Some(ran) = node.in_pid_namespace(&script) else { return };
        assert!(ran.code == Some(code) && ran.stdout.contains(says), "{ran:?}");
    }
}
