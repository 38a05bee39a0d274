//! Each file of AMD's kernel driver hangs, vanishes, denies access or holds junk. The host lives, is
//! told nothing false, and keeps the other GPU.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use gpu_sampler_client::{Gpu, GpuStatus, Members, Monitor, ProblemKind, Sample};
use gpu_sampler_tests::truth::fault;
use gpu_sampler_tests::{Bystander, Node, until};

use crate::amd::{add_pci, amd_node, beside_integrated_graphics, board, mixed_node};

const DEVICE: &str = "class/drm/renderD129/device";
const KFD: &str = "class/kfd/kfd";
/// Not even root may read it.
const FORBIDDEN: &str = "/proc/sys/vm/drop_caches";

type Cost = fn(&mut Gpu);

/// The second GPU's files that ask its firmware, and the figures that each gives.
const OF_FIRMWARE: [(&str, Cost); 9] = [
    ("gpu_busy_percent", |gpu| gpu.utilization_percent = None),
    ("gpu_metrics", |gpu| gpu.energy_millijoules = None),
    ("hwmon/hwmon2/power1_average", |gpu| gpu.power_milliwatts = None),
    ("hwmon/hwmon2/power1_cap", |gpu| gpu.power_limit_milliwatts = None),
    ("hwmon/hwmon2/temp1_input", |gpu| gpu.temperature_celsius = None),
    ("hwmon/hwmon2/freq1_input", |gpu| gpu.sm_clock_mhz = None),
    ("hwmon/hwmon2/freq2_input", |gpu| gpu.memory_clock_mhz = None),
    ("mem_busy_percent", |gpu| gpu.memory_bandwidth_percent = None),
    ("ras/umc_err_count", |gpu| {
        (gpu.ecc_corrected_errors, gpu.ecc_uncorrected_errors) = (None, None)
    }),
];
const OCCUPANCY: &str = "proc/200/stats_1002/cu_occupancy";

fn files() -> Vec<(String, Cost)> {
    let mut files: Vec<(String, Cost)> = vec![
        (format!("{DEVICE}/mem_info_vram_total"), |gpu| gpu.memory_used_bytes = None),
        (format!("{DEVICE}/mem_info_vram_used"), |gpu| gpu.memory_used_bytes = None),
        (format!("{KFD}/proc/200/vram_1002"), |gpu| {
            gpu.processes.as_mut().unwrap()[0].memory_bytes = None
        }),
        (format!("{KFD}/{OCCUPANCY}"), |gpu| {
            gpu.processes.as_mut().unwrap()[0].occupancy_percent = None
        }),
    ];
    files.extend(OF_FIRMWARE.map(|(name, cost)| (format!("{DEVICE}/{name}"), cost)));
    files
}

fn two_gpus() -> Node {
    amd_node(&(board("mi210", 100, "part = 0") + &board("mi210", 200, "part = 0")))
}

fn sample(node: &Node) -> Sample {
    node.builder().build().unwrap().sample().unwrap()
}

fn remove(node: &Node, file: &str) -> PathBuf {
    let path = node.path("sys").join(file);
    fs::remove_file(&path).unwrap();
    path
}

/// A pipe without a writer blocks whoever opens it.
fn hang(node: &Node, file: &str) {
    assert!(node.command("mkfifo").arg(remove(node, file)).status().unwrap().success());
}

#[test]
fn a_file_that_vanishes_denies_access_or_holds_junk_costs_only_its_figure() {
    type Harm = fn(&Node, &str);
    let harms: [(Harm, Option<ProblemKind>); 7] = [
        (|node, file| drop(remove(node, file)), None),
        (
            |node, file| symlink(FORBIDDEN, remove(node, file)).unwrap(),
            Some(ProblemKind::NoPermission),
        ),
        (|node, file| fs::create_dir(remove(node, file)).unwrap(), Some(ProblemKind::QueryFailed)),
        (|node, file| node.put(file, ""), Some(ProblemKind::Implausible)),
        (|node, file| node.put(file, "-1\n"), Some(ProblemKind::Implausible)),
        (|node, file| node.put(file, [0xff, 0xff, 1, 3, 0x1b, 0]), Some(ProblemKind::Implausible)),
        (
            |node, file| symlink("/dev/zero", remove(node, file)).unwrap(),
            Some(ProblemKind::Implausible),
        ),
    ];
    for (file, cost) in files() {
        for (number, (harm, kind)) in harms.into_iter().enumerate() {
            let node = two_gpus();
            let mut wanted = sample(&node).gpus;
            cost(&mut wanted[1]);
            harm(&node, &file);
            let found = sample(&node);
            assert_eq!(found.gpus, wanted, "harm {number} to {file}");
            // Zeros are a version that is not known.
            let kind = kind.filter(|_| !(number == 6 && file.ends_with("gpu_metrics")));
            let told: Vec<_> = found.problems.iter().map(|it| (it.kind, it.gpu.clone())).collect();
            assert_eq!(
                told,
                Vec::from_iter(kind.map(|kind| (kind, Some(wanted[1].id())))),
                "{number} {file}"
            );
        }
    }
}

#[test]
fn a_number_beyond_its_bound_is_junk() {
    for (file, cost) in files().into_iter().filter(|(file, _)| !file.ends_with("gpu_metrics")) {
        let node = two_gpus();
        let mut wanted = sample(&node).gpus;
        cost(&mut wanted[1]);
        node.put(&file, u64::MAX.to_string());
        assert_eq!(sample(&node).gpus, wanted, "{file}");
    }
}

#[test]
fn a_file_that_hangs_costs_its_gpu_or_only_the_health_figures() {
    let check = |file: String| {
        let node = two_gpus();
        hang(&node, &file);
        let mut client = node.builder().timeout(Duration::from_secs(2)).build().unwrap();
        let problem = client.sample().unwrap_err().problem();
        assert_eq!((problem.kind, problem.gpu.map(|gpu| gpu.index)), (ProblemKind::Hang, Some(1)));
        assert!(file.contains(problem.call.as_ref().unwrap()), "{file}");
        let is_health = OF_FIRMWARE[3..].iter().any(|(name, _)| file.ends_with(name));
        let gpus = until("a sample", || client.sample().ok()).gpus;
        let second = if is_health { GpuStatus::Ok } else { GpuStatus::Quarantined };
        assert_eq!((gpus[0].power_milliwatts, gpus[1].status), (Some(300_000), second), "{file}");
        assert_eq!(client.status().strikes, 0);
        drop(client);
        node.assert_nothing_left();
    };
    thread::scope(|scope| {
        let others =
            ["product_name", "power/runtime_status"].map(|name| format!("{DEVICE}/{name}"));
        for file in files().into_iter().map(|(file, _)| file).chain(others) {
            scope.spawn(move || check(file));
        }
    });
}

#[test]
fn a_sleeping_gpu_is_not_woken() {
    for (status, utilization) in [("suspended", Some(0)), ("error", None)] {
        let node = two_gpus();
        node.put(&format!("{DEVICE}/power/runtime_status"), status);
        OF_FIRMWARE.iter().for_each(|(name, _)| hang(&node, &format!("{DEVICE}/{name}")));
        hang(&node, &format!("{KFD}/{OCCUPANCY}"));
        let gpu = sample(&node).gpus.remove(1);
        assert_eq!((gpu.utilization_percent, gpu.power_milliwatts), (utilization, None));
        assert_eq!(gpu.memory_used_bytes, Some(1000));
    }
}

#[test]
fn a_gpu_that_is_denied_is_left_out_and_one_that_is_broken_or_gone_says_so() {
    let properties = format!("{KFD}/topology/nodes/1/properties");
    let statuses = |node: &Node| {
        sample(node).gpus.iter().map(|gpu| (gpu.minor, gpu.status)).collect::<Vec<_>>()
    };
    let (node, second) = (two_gpus(), (Some(129), GpuStatus::Ok));
    symlink(FORBIDDEN, remove(&node, &properties)).unwrap();
    assert_eq!(statuses(&node), [second]);

    node.put(&properties, "simd_count 4\ndrm_render_minor x");
    assert_eq!(statuses(&node), [second, (None, GpuStatus::Failed)]);

    let node = two_gpus();
    fs::remove_dir_all(node.path("sys/class/drm/renderD128")).unwrap();
    assert_eq!(statuses(&node), [(Some(128), GpuStatus::Lost), second]);
    let mut check = node.cli("health-check --no-drain");
    assert_eq!(check.output().unwrap().status.code(), Some(0));
    assert_eq!(check.env("GPU_SAMPLER_DRAIN_ON", "lost").output().unwrap().status.code(), Some(1));

    fs::remove_dir_all(node.path("sys").join(KFD).join("proc")).unwrap();
    assert_eq!(sample(&node).gpus[1].processes, None);
}

#[test]
fn a_hang_drains_a_node_of_amd_gpus_and_not_one_that_has_another_for_its_jobs() {
    let busy = "class/drm/renderD128/device/gpu_busy_percent";
    for (node, code) in [(amd_node("[[amd]]"), 1), (mixed_node("[[gpu]]", "[[amd]]"), 0)] {
        hang(&node, busy);
        let ran = node.run("health-check --no-drain --timeout 2s");
        assert_eq!(
            (ran.code, ran.stdout.contains("hang in gpu_busy_percent")),
            (Some(code), code == 1)
        );
    }
    let crash = fault("nvmlInit*", r#""segfault""#, "");
    let node = mixed_node(&format!("[[gpu]]\n{crash}"), "[[amd]]");
    assert_eq!(node.run("health-check --no-drain").code, Some(1));

    let node = beside_integrated_graphics(&format!("[[gpu]]\n{crash}"));
    assert_eq!(node.run("health-check --no-drain").code, Some(1));

    // That NVIDIA's library is missing says nothing about AMD's driver.
    let node = mixed_node("[[gpu]]", "[[amd]]");
    add_pci(&node, 1, "0x1002", "0x120000");
    fs::remove_dir_all(node.path("sys").join(KFD).join("topology/nodes/1")).unwrap();
    assert_eq!(node.run("health-check --no-drain --library /nonexistent").code, Some(1));

    let node = amd_node("[[amd]]");
    symlink(FORBIDDEN, remove(&node, &format!("{KFD}/topology/nodes/1/properties"))).unwrap();
    assert_eq!(node.run("health-check --no-drain").code, Some(2));

    let node = mixed_node("[[gpu]]", "[[amd]]");
    hang(&node, busy);
    let sample = node.builder().timeout(Duration::from_secs(3)).build().unwrap().sample().unwrap();
    assert!(sample.gpus[0].power_milliwatts.is_some());
    assert_eq!(
        (sample.gpus[1].status, sample.problems[0].kind),
        (GpuStatus::Failed, ProblemKind::Hang)
    );
}

/// The hang outlasts the test, so every sample that arrives has not waited for it.
#[test]
fn a_job_is_measured_while_the_other_vendors_driver_hangs() {
    for is_amd_hanging in [true, false] {
        let worker = Bystander::start();
        let pid = worker.pid();
        let of_job = format!("[[gpu]]\nprocess = [{{ pid = {pid}, memory_bytes = 1 }}]");
        let node = match is_amd_hanging {
            true => mixed_node(&of_job, "[[amd]]"),
            false => mixed_node("[[gpu]]", &board("mi210", pid, "part = 0")),
        };
        let client = node.builder().timeout(Duration::from_secs(600)).build().unwrap();
        let monitor = Monitor::start(client).unwrap();
        monitor.wait(0, Duration::from_secs(60));
        match is_amd_hanging {
            true => hang(&node, "class/drm/renderD128/device/gpu_busy_percent"),
            false => node.rewrite(&format!("[[gpu]]\n{}", fault("*Processes*", r#""hang""#, ""))),
        }
        until("the hang", || {
            let reading = monitor.latest();
            (reading.sample()?.gpus[usize::from(is_amd_hanging)].status == GpuStatus::Failed)
                .then_some(())
        });
        let job = monitor.attach(Members::Tree(pid)).unwrap();
        until("measured time", || (job.totals().usage.sm_measured_seconds > 3.0).then_some(()));
        assert!(job.finish().usage.energy_joules > Some(0.0));
        drop(monitor);
        node.assert_nothing_left();
    }
}

#[test]
fn each_vendor_has_its_own_cap_on_stuck_samplers() {
    let node = amd_node("[[amd]]");
    node.cli("--once").env("GPU_SAMPLER_RUN_DIR", node.path("new")).output().unwrap();
    let exists = |name| node.path("new").join(name).exists();
    assert_eq!(["amd-samplers.lock", "samplers.lock"].map(exists), [true, false]);
}
