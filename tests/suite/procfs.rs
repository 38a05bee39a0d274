//! Discovery from the kernel driver's files, which are laid over the real ones in a namespace.

use std::fs;
use std::process::Command;

use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::truth::fault;
use gpu_sampler_tests::{Node, Ran, built};
use serde_json::json;

/// A node whose library does `action` in init, with two GPUs of this model. `None` without namespaces.
fn node(action: &str, model: &str) -> Option<Node> {
    let node = Node::new(&format!("[[gpu]]\n{}", fault("nvmlInit*", action, "")));
    let write = |name: &str, text: &str| {
        fs::create_dir_all(node.path(name).parent().unwrap()).unwrap();
        fs::write(node.path(name), text).unwrap();
    };
    write(
        "proc/nvidia/version",
        "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.178.04  Release Build\n",
    );
    for (address, minor) in [("0000:af:00.0", 0), ("0000:3b:00.0", 1)] {
        let information = format!(
            "Model: \t\t {model}\nGPU UUID: \t GPU-{minor}\nDevice Minor: \t {minor}\nGPU Excluded:\t No\n"
        );
        write(&format!("proc/nvidia/gpus/{address}/information"), &information);
        let files = [
            ("vendor", "0x10de"),
            ("device", "0x26b9"),
            ("subsystem_vendor", "0x10de"),
            ("subsystem_device", "0x1851"),
            ("local_cpus", "00000001,000000f0"),
        ];
        files.iter().for_each(|(name, text)| {
            write(&format!("sys/pci/devices/{address}/{name}"), &format!("{text}\n"))
        });
    }
    if inside(&node).arg("true").output().unwrap().status.success() {
        return Some(node);
    }
    gpu_sampler_tests::cannot_run("a user namespace");
    None
}

fn inside(node: &Node) -> Command {
    let mut command = node.command("unshare");
    let script = r#"mount --bind proc /proc/driver && mount --bind sys /sys/bus && exec "$@""#;
    command.args(["--user", "--map-root-user", "--mount", "sh", "-c", script, "sh"]);
    command
}

#[test]
fn once_falls_back_only_when_asked_and_says_why() {
    let Some(node) = node(r#""segfault""#, "NVIDIA H100") else { return };
    let once = |flags: &[&str]| {
        Ran::of(inside(&node).arg(built("gpu-sampler-twin")).args(["--once", "--json"]).args(flags))
    };
    assert_eq!(once(&[]).code, Some(4));
    let ran = once(&["--fallback", "procfs"]);
    let (sample, keys) = (
        ran.json(),
        ["uuid", "minor", "name", "pci_address", "memory_used_bytes", "mig", "processes"],
    );
    assert_eq!(
        json!([
            ran.code,
            sample["source"],
            sample["driver"]["version"],
            sample["problems"][0]["kind"]
        ]),
        json!([1, "procfs", "580.178.04", "crash"])
    );
    assert_eq!(
        json!(keys.map(|key| &sample["gpus"][0][key])),
        json!(["GPU-1", 1, "NVIDIA H100", "00000000:3B:00.0", null, null, null])
    );
    fs::write(node.path("off"), "").unwrap();
    assert_eq!(once(&["--fallback", "procfs"]).code, Some(3));
}

#[test]
fn the_proxy_falls_back_except_on_a_mismatch_for_clocks_or_where_mig_is_possible() {
    for (action, model, expected) in [
        (r#""segfault""#, "NVIDIA L40S", 0),
        ("{ return = 18 }", "NVIDIA L40S", 18),
        (r#""segfault""#, "NVIDIA A100", 999),
    ] {
        let Some(node) = node(action, model) else { return };
        let mut command = inside(&node);
        command
            .arg(built("nvml-caller"))
            .arg(built("deps/libgpu_sampler_proxy.so"))
            .env("GPU_SAMPLER_FALLBACK", "procfs");
        let mut host = Host::of(&mut command);
        let mut call = |call: &str| host.ask::<(u32, Vec<u32>)>(call);
        assert_eq!(call("nvmlInit_v2").0, expected);
        if expected == 0 {
            assert_eq!(call("nvmlDeviceGetCount_v2 out").1[0], 2);
            assert_eq!(host.ask::<u32>("handle 1"), 0);
            let mut call = |call: &str| host.ask::<(u32, Vec<u32>)>(&format!("nvmlDevice{call}"));
            assert_eq!(
                call("GetPciInfo_v3 device out").1[68..73],
                [0, 0xaf, 0, 0x26b9_10de, 0x1851_10de]
            );
            assert_eq!(call("GetCpuAffinity device 4 out").1[128..131], [0xf0, 1, 0]);
            assert_ne!(call("SetApplicationsClocks device 1 1").0, 0);
        }
    }
}
