//! The NVML proxy, under a caller that does what Slurm does. `tests/slurm` has the real thing.

use std::os::unix::fs::symlink;
use std::{fs, thread, time::Duration};

use gpu_sampler_tests::host::{Audit, Host, maps_driver};
use gpu_sampler_tests::truth::{self, FAULTS, fault};
use gpu_sampler_tests::{Node, Ran, built, until};

pub type Polled = Vec<Result<[u64; 2], u32>>;

pub const PROXY: &str = "deps/libgpu_sampler_proxy.so";

/// An initialised caller with this name.
pub fn caller(node: &Node, name: &str, environment: &[(&str, &str)]) -> Host {
    let _ = symlink(built("nvml-caller"), node.path(name));
    let mut host =
        Host::of(node.command(node.path(name)).arg(built(PROXY)).envs(environment.iter().copied()));
    assert_eq!(code(&mut host, "nvmlInit_v2"), 0);
    host
}

pub fn code(host: &mut Host, call: &str) -> u32 {
    host.ask::<(u32, Vec<u32>)>(call).0
}

/// Polls until Slurm would book this for the pid. No poll on the way may fail.
#[track_caller]
pub fn until_booked(host: &mut Host, pid: u32, expected: [u64; 2]) {
    until(&format!("{expected:?}"), || {
        (host.ask::<Polled>(&format!("poll {pid} {pid}"))[0].unwrap() == expected).then_some(())
    });
}

#[test]
fn slurms_arithmetic_comes_out_right() {
    let scenario = r#"records = { v2 = 32, v3 = 32 }
        [[gpu]]
        process = [{ pid = 100, memory_bytes = 1, sm_percent = 30, kinds = ["compute", "graphics"] }, { pid = 200 }]
        [[gpu]]
        process = [{ pid = 100, memory_bytes = 10, sm_percent = 40, kinds = ["graphics"] }, { pid = 200, sm_percent = 37100 }]
        [[gpu]]
        process = [{ pid = 100, memory_bytes = 100, kinds = ["mps"] }]
        [[gpu]]
        slice = [{ index = 1 }, { index = 4 }]
        process = [{ pid = 100, slice = 1, memory_bytes = 1000 }, { pid = 100, slice = 4, memory_bytes = 10000 }]"#;
    let node = Node::new(scenario);
    let mut host = caller(&node, "slurmstepd", &[]);
    until_booked(&mut host, 100, [11_111, 70]);
    assert_eq!(host.ask::<Polled>("poll 200 200"), [Ok([0, 0])]);
    assert!(!maps_driver(host.process.id()));
    host.exit();
    node.assert_nothing_left();
}

#[test]
fn records_have_their_documented_size_whatever_the_driver_does() {
    for (scenario, setting, v3) in
        [("535.54.03", "", 24), ("535.86.10", "", 24), ("440.33.01", "32", 32)]
    {
        let node = Node::builtin(scenario);
        let mut host = caller(&node, "monitor", &[("GPU_SAMPLER_RECORD_BYTES", setting)]);
        assert_eq!(host.ask::<u32>("handle 0"), 0);
        for (version, bytes) in [("", 16), ("_v2", 24), ("_v3", v3)] {
            let records: Result<Vec<Vec<u64>>, u32> =
                host.ask(&format!("list nvmlDeviceGetComputeRunningProcesses{version} {bytes}"));
            let expected = truth::TICKET
                .map(|(pid, memory, _)| [pid.into(), memory, u64::MAX, 0][..bytes / 8].to_vec());
            assert_eq!(records.unwrap(), expected);
        }
    }
}

#[test]
fn a_poll_takes_the_same_few_driver_calls_for_any_number_of_pids() {
    // The count, and then each GPU's MIG mode, three lists and rows.
    let expected = 1 + 8 * 5;
    let cell = |name, pids| {
        let listed: String = (0..pids)
            .map(|n| format!("{{ pid = {}, memory_bytes = 4096, sm_percent = 1 }},", 100 + n))
            .collect();
        let node = Node::new(&format!("[[gpu]]\nprocess = [{listed}]\n").repeat(8));
        let mut host = caller(&node, name, &[]);
        until_booked(&mut host, 100, [8 * 4096, 8]);
        let before = node.calls().len();
        let sizes = until("two samples", || {
            assert_eq!(
                host.ask::<Polled>(&format!("poll 100 {}", 99 + pids)),
                vec![Ok([8 * 4096, 8]); pids]
            );
            let calls = node.calls().split_off(before);
            let samples = calls.split_inclusive(|call| call.name == "nvmlDeviceGetCount_v2");
            let sizes: Vec<_> = samples.map(<[_]>::len).collect();
            Some(sizes.split_last()?.1.get(1..3)?.to_vec())
        });
        assert_eq!(sizes, [expected; 2], "{name}");
        host.exit();
        node.assert_nothing_left();
    };
    thread::scope(|scope| {
        scope.spawn(|| cell("slurmstepd", 1));
        scope.spawn(|| cell("slurmstepd", 64));
        scope.spawn(|| cell("monitor", 1));
    });
}

#[test]
fn no_fault_fails_a_poll_or_reaches_the_caller() {
    let cell = |action: &str| {
        let healthy = "[[gpu]]\nprocess = [{ pid = 100, memory_bytes = 4096, sm_percent = 9 }]\n";
        let node = Node::new(healthy);
        let mut host = caller(&node, "slurmstepd", &[("GPU_SAMPLER_TIMEOUT", "1h")]);
        until_booked(&mut host, 100, [4096, 9]);
        let call = "nvmlDeviceGetComputeRunningProcesses_v2";
        node.rewrite(&(healthy.to_owned() + &fault(call, action, "")));
        let before = node.count(call);
        until("the fault", || {
            assert_eq!(host.ask::<Polled>("poll 100 100"), [Ok([4096, 9])], "{action}");
            (node.count(call) > before).then_some(())
        });
        assert_eq!(host.ask::<Polled>("poll 100 100"), [Ok([4096, 9])], "{action}");
        host.exit();
        node.assert_nothing_left();
    };
    thread::scope(|scope| FAULTS.iter().for_each(|action| _ = scope.spawn(move || cell(action))));
}

#[test]
fn slurmstepd_does_not_wait_for_the_driver_to_start_and_slurmd_gets_the_error() {
    let node = Node::new(&format!("[[gpu]]\n{}", fault("nvmlInit*", r#""hang""#, "")));
    let mut host = caller(&node, "slurmstepd", &[("GPU_SAMPLER_START_TIMEOUT", "1h")]);
    assert_eq!(host.ask::<Polled>("poll 1 1"), [Ok([0, 0])]);
    for (action, expected) in
        [(r#""hang""#, 10), (r#""segfault""#, 999), ("{ return = 18 }", 18), ("{ return = 9 }", 9)]
    {
        node.rewrite(&format!("[[gpu]]\n{}", fault("nvmlInit*", action, "")));
        let timeout = if expected == 10 { "200ms" } else { "30" };
        let mut slurmd = Host::of(
            node.command(built("nvml-caller"))
                .arg(built(PROXY))
                .env("GPU_SAMPLER_START_TIMEOUT", timeout),
        );
        assert_eq!(
            [code(&mut slurmd, "nvmlInit_v2"), code(&mut slurmd, "nvmlDeviceGetCount_v2 out")],
            [expected, 1]
        );
        slurmd.exit();
    }
}

#[test]
fn discovery_gets_the_real_answers_even_when_switched_off_and_then_frees_the_driver() {
    let node = Node::new(&truth::scenario(2));
    fs::write(node.path("off"), "").unwrap();
    let mut direct = Host::of(node.command(built("nvml-caller")).arg(node.library()));
    code(&mut direct, "nvmlInit_v2");
    let mut slurmd = caller(&node, "slurmd", &[("GPU_SAMPLER_TIMEOUT", "a typo")]);
    let calls = "Count_v2 out;Name device out 96;UUID device out 96;UUID device out 8;Serial device out 30;MinorNumber device out;\
        PciInfo_v3 device out;CpuAffinity device 16 out;NvLinkState device 0 out;NvLinkState device 5 out;\
        NvLinkRemotePciInfo_v2 device 0 out;MigMode device out out;MaxMigDeviceCount device out;MemoryInfo device out;\
        SupportedMemoryClocks device count out;SupportedGraphicsClocks device 2619 count out;SupportedMemoryClocks device out out;\
        ApplicationsClock device 2 out;Attributes_v2 device out;UtilizationRates device out;Name 12345 out 96";
    for index in ["0", "1", "2"] {
        assert_eq!(
            slurmd.ask::<u32>(&format!("handle {index}")),
            direct.ask::<u32>(&format!("handle {index}"))
        );
        for call in calls.split(';').map(|call| format!("nvmlDeviceGet{call}")) {
            assert_eq!(slurmd.ask::<(u32, Vec<u32>)>(&call), direct.ask(&call), "{call}");
        }
    }
    assert_eq!(code(&mut slurmd, "nvmlDeviceGetP2PStatus device device 0 out"), 3);
    node.assert_nothing_left();
    assert_eq!(code(&mut slurmd, "nvmlShutdown"), 0);
    slurmd.assert_untouched();
}

#[test]
fn a_gpu_has_no_minor_number_while_asking_its_mig_mode_crashes() {
    let node = Node::new(&format!("[[gpu]]\n{}", fault("*MigMode", r#""segfault""#, "times = 2")));
    let mut slurmd = caller(&node, "slurmd", &[]);
    assert_eq!(slurmd.ask::<u32>("handle 0"), 0);
    let mut get = |call: &str| code(&mut slurmd, &format!("nvmlDeviceGet{call}"));
    assert_eq!(get("MigMode device out out"), 999);
    until("a new sampler", || (get("Name device out 96") == 0).then_some(()));
    assert_eq!(get("MinorNumber device out"), 999);
    assert_eq!([get("MigMode device out out"), get("MinorNumber device out")], [0, 0]);
}

#[test]
fn a_clock_change_follows_its_gpu_is_never_replayed_and_can_always_be_reset() {
    let gpus =
        |uuids: [&str; 2]| uuids.map(|uuid| format!("[[gpu]]\nuuid = \"{uuid}\"\n")).concat();
    let node = Node::new(&gpus(["a", "b"]));
    let mut host = caller(&node, "slurmd", &[("GPU_SAMPLER_DISABLE", "1")]);
    let changes = |name| -> Vec<_> {
        node.calls().into_iter().filter(|call| call.name == name).map(|call| call.gpu).collect()
    };
    host.ask::<u32>("handle 0");
    node.assert_nothing_left();
    node.rewrite(&(gpus(["b", "a"]) + &fault("*SetApplicationsClocks", r#""segfault""#, "")));
    assert_eq!(code(&mut host, "nvmlDeviceSetApplicationsClocks device 1593 1005"), 999);
    assert_eq!(changes("nvmlDeviceSetApplicationsClocks"), [Some(1)]);
    for _ in 0..3 {
        code(&mut host, "nvmlDeviceSetApplicationsClocks device 1593 1005");
    }
    assert_eq!(code(&mut host, "nvmlDeviceResetApplicationsClocks device"), 0);
    assert_eq!(changes("nvmlDeviceResetApplicationsClocks"), [Some(1)]);
}

#[test]
fn the_sampler_finds_the_real_library_and_never_the_proxy() {
    let node = Node::new(&truth::scenario(1));
    let folder = node.path("elsewhere");
    fs::create_dir(&folder).unwrap();
    symlink(built(PROXY), folder.join("libnvidia-ml.so.1")).unwrap();
    let mut command = node.command(built("nvml-caller"));
    command.arg("libnvidia-ml.so.1").env_remove("GPU_SAMPLER_LIBRARY");
    let mut host = Host::of(
        command.env("LD_LIBRARY_PATH", format!("{}:{}", folder.display(), node.path("").display())),
    );
    assert_eq!(
        (
            code(&mut host, "nvmlInit_v2"),
            host.ask::<Audit>("audit").maps_driver,
            node.count("nvmlInit_v2")
        ),
        (0, false, 1)
    );
    let ran = Ran::of(node.cli("--once --library").arg(built(PROXY)));
    assert!(ran.code == Some(3) && ran.stderr.contains("library not found"), "{ran:?}");
}

#[test]
fn it_exports_nvml_names_only_and_cannot_be_unloaded() {
    let tool = |name, flags: &[&str]| {
        Ran::of(std::process::Command::new(name).args(flags).arg(built(PROXY))).stdout
    };
    let exports = tool("nm", &["--dynamic", "--defined-only", "--format=just-symbols"]);
    assert!(
        exports.lines().count() > 400 && exports.lines().all(|name| name.starts_with("nvml")),
        "{exports}"
    );
    assert!(
        gpu_sampler_nvml_abi::SIGNATURES
            .iter()
            .all(|function| exports.lines().any(|name| name == function.name))
    );
    assert!(tool("readelf", &["--dynamic"]).contains("NODELETE"));
}

#[test]
fn a_poll_after_a_pause_sees_the_present() {
    let scenario =
        |bytes| format!("[[gpu]]\nprocess = [{{ pid = 100, memory_bytes = {bytes} }}]\n");
    let node = Node::new(&scenario(4096));
    let mut host = caller(&node, "slurmstepd", &[]);
    until_booked(&mut host, 100, [4096, 0]);
    node.rewrite(&scenario(8192));
    // The snapshot's age is what is tested.
    thread::sleep(Duration::from_secs(1));
    assert_eq!(host.ask::<Polled>("poll 100 100"), [Ok([8192, 0])]);
}

#[test]
fn slurm_23_02_gets_the_memory_of_a_gpu_without_utilisation_rows() {
    let mig = "slice = [{ index = 0 }]\nprocess = [{ pid = 100, memory_bytes = 4096, slice = 0 }]";
    for gpu in ["process = [{ pid = 100, memory_bytes = 4096 }]", mig] {
        let node = Node::new(&format!("[[gpu]]\n{gpu}\n"));
        let mut host = caller(&node, "slurmstepd", &[]);
        until_booked(&mut host, 100, [4096, 0]);
        assert_eq!(host.ask::<u32>("handle 0"), 0);
        assert_eq!(host.ask::<Result<u64, u32>>("poll-23.02 100"), Ok(4096));
    }
}
