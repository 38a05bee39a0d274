//! AMD's GPUs, from a made-up sysfs. `tests/slurm/cases/amd.py` has Slurm and AMD's real library.

use std::cell::Cell;
use std::fs;
use std::time::Duration;

use gpu_sampler_client::{GpuStatus, Members, Monitor, ProblemKind, SmMethod, State, Totals};
use gpu_sampler_tests::job::Job;
use gpu_sampler_tests::truth::{self, fault};
use gpu_sampler_tests::{Bystander, Node, Ran, until};
use serde_json::{Value, json};

use crate::proxy::{caller, until_booked};

pub fn amd_node(scenario: &str) -> Node {
    let node = Node::new("gpu = []");
    node.show_amd(scenario);
    node
}

pub fn add_pci(node: &Node, slot: u32, vendor: &str, class: &str) {
    node.put(&format!("bus/pci/devices/{slot}/vendor"), vendor);
    node.put(&format!("bus/pci/devices/{slot}/class"), class);
}

/// NVIDIA's GPUs are those of `nvidia`.
pub fn mixed_node(nvidia: &str, amd: &str) -> Node {
    let node = Node::new(nvidia);
    node.show_amd(amd);
    (0..nvidia.matches("[[gpu]]").count())
        .for_each(|it| add_pci(&node, it as u32, "0x10de", "0x030200"));
    node
}

/// A GeForce whose kernel driver is not loaded, in a node whose processor has graphics.
pub fn beside_integrated_graphics(nvidia: &str) -> Node {
    let node = Node::new(nvidia);
    node.show_amd("[[amd]]\nmodel = 'radeon'");
    add_pci(&node, 0, "0x10de", "0x030000");
    add_pci(&node, 1, "0x1002", "0x038000");
    node.put("bus/pci/devices/1/device", "0x164e");
    node
}

pub fn board(model: &str, pid: u32, more: &str) -> String {
    format!(
        "[[amd]]\nmodel = '{model}'\nbusy_percent = 80\npower_milliwatts = 300000\n\
         process = [{{ pid = {pid}, memory_bytes = 1000, compute_units = 52, {more} }}]\n"
    )
}

fn column(sample: &Value, key: &str) -> Value {
    sample["gpus"].as_array().unwrap().iter().map(|gpu| gpu[key].clone()).collect()
}

/// The totals of a job that is `worker`, after a second and a half of the scenario.
fn totals(scenario: &str, worker: &Bystander) -> Totals {
    let node = Node::new(scenario);
    let builder = gpu_sampler_client::Client::builder().ignore_environment().run_dir(node.path(""));
    let builder = builder.binary(node.sampler()).simulate(node.scenario());
    let monitor =
        Monitor::start(builder.interval(Duration::from_millis(100)).build().unwrap()).unwrap();
    monitor.wait(0, Duration::from_secs(60));
    let job = monitor.attach(Members::Tree(worker.pid())).unwrap();
    let first = monitor.latest().number();
    until("samples", || (monitor.latest().number() > first + 15).then_some(()));
    job.finish()
}

#[test]
fn the_errors_of_every_block_count_once_and_fail_the_health_check() {
    for files in [
        &["gfx_err_count"][..],
        &["aca_xgmi_wafl"],
        &["sdma_err_count", "aca_sdma", "gpu_vram_bad_pages"],
    ] {
        let node = amd_node(&board("mi210", 100, "part = 0"));
        for file in files {
            node.put(&format!("class/drm/renderD128/device/ras/{file}"), "ue: 3\nce: 1\nde: 0\n");
        }
        node.put("class/drm/renderD128/device/ras/mmhub_err_count", "junk");
        let sample = node.run("--once --json").json();
        let counts =
            ["ecc_uncorrected_errors", "ecc_corrected_errors"].map(|it| column(&sample, it));
        assert_eq!(counts, [json!([3]), json!([1])], "{files:?}");
        let mut check = node.cli("health-check --no-drain");
        assert_eq!(
            gpu_sampler_tests::Ran::of(check.env("GPU_SAMPLER_DRAIN_ON", "ecc")).code,
            Some(1)
        );
    }
}

#[test]
fn the_energy_is_found_among_the_tagged_values_of_version_1_9() {
    let tagged = |kind: u64, id: u64, count: u64, values: &[u8]| {
        [&((3 << 24) | (kind << 20) | (id << 10) | count).to_le_bytes(), values].concat()
    };
    let temperature = tagged(2, 0, 1, &[42, 0]);
    let clocks = tagged(4, 30, 8, &[7; 32]);
    let energy = tagged(6, 7, 1, &(1000_u64 << 16).to_le_bytes());
    let energy_of = |values: &[&[u8]], cut: usize| {
        let node = amd_node(&board("mi210", 100, "part = 0"));
        let values = (values.len() as u32, values.concat());
        let size = (8 + values.1.len()) as u16;
        let file = [&size.to_le_bytes()[..], &[1, 9], &values.0.to_le_bytes(), &values.1].concat();
        node.put("class/drm/renderD128/device/gpu_metrics", &file[..file.len() - cut]);
        let sample = node.run("--once --json").json();
        json!([column(&sample, "energy_millijoules"), sample["problems"][0]["kind"]])
    };
    assert_eq!(energy_of(&[&temperature, &clocks, &energy], 0), json!([[1_000_000], null]));
    assert_eq!(energy_of(&[&temperature, &clocks], 0), json!([[null], null]));
    assert_eq!(energy_of(&[&temperature, &energy], 3), json!([[null], "implausible"]));
}

#[test]
fn every_figure_comes_from_the_files_and_no_library_is_loaded() {
    let node = amd_node(&board("mi210", 100, "part = 0"));
    let mut metrics = [&[120, 0, 1, 3][..], &[0; 116]].concat();
    metrics[24..32].copy_from_slice(&(1000_u64 << 16).to_le_bytes());
    node.put("class/drm/renderD128/device/gpu_metrics", &metrics);
    node.put("class/drm/renderD128/device/ras/umc_err_count", "ue: 0\nce: 7\n");
    let ran = node.run("--once --json");
    let sample = ran.json();
    let wanted = json!({
        "uuid": "GPU-abcd000000000001", "index": 0, "minor": 128, "name": "Simulated MI210", "vendor": "amd",
        "pci_address": "00000000:41:00.0", "memory_total_bytes": 64_u64 << 30, "memory_used_bytes": 1000,
        "utilization_percent": 80, "power_milliwatts": 300_000, "energy_millijoules": 1_000_000,
        "temperature_celsius": 42, "power_limit_milliwatts": 500_000, "sm_clock_mhz": 1700, "memory_clock_mhz": 1600,
        "memory_bandwidth_percent": 20, "ecc_corrected_errors": 7, "ecc_uncorrected_errors": 0,
        "throttle_reasons": null, "xid_errors": null, "board_index": null,
    });
    for (key, value) in wanted.as_object().unwrap() {
        assert_eq!(sample["gpus"][0][key], *value, "{key}");
    }
    let process = &sample["gpus"][0]["processes"][0];
    let figures =
        ["pid", "memory_bytes", "occupancy_percent", "sm_percent"].map(|key| &process[key]);
    assert_eq!(json!(figures), json!([100, 1000, 50, null]));
    assert_eq!(
        (ran.code, &sample["source"], node.calls().len()),
        (Some(0), &json!("simulated"), 0)
    );

    metrics[3] = 10;
    node.put("class/drm/renderD128/device/gpu_metrics", &metrics);
    fs::remove_file(node.path("sys/gpu-sampler-simulated")).unwrap();
    let sample = node.run("--once --json").json();
    assert_eq!(
        (&sample["source"], column(&sample, "energy_millijoules")),
        (&json!("amdgpu"), json!([null]))
    );
    assert_eq!(node.run("doctor").code, Some(0));
}

#[test]
fn a_process_counts_only_with_memory_or_a_queue_and_its_contexts_add_up() {
    let node = amd_node("[[amd]]\n[[amd]]");
    for (file, contents) in [
        ("7/vram_1001", "0"),
        ("7/vram_1002", "0"),
        ("7/queues/0/gpuid", "1002"),
        ("8/vram_1001", "5"),
        ("8/context_1/vram_1001", "6"),
        ("9/vram_1001", "0"),
    ] {
        node.put(&format!("class/kfd/kfd/proc/{file}"), contents);
    }
    let sample = node.builder().build().unwrap().sample().unwrap();
    let lists = sample.gpus.iter().map(|gpu| gpu.processes.iter().flatten());
    let found: Vec<Vec<_>> =
        lists.map(|all| all.map(|it| (it.pid, it.memory_bytes)).collect()).collect();
    assert_eq!(found, [[(8, Some(11))], [(7, Some(0))]]);
}

#[test]
fn a_radeon_has_no_energy_counter_and_twins_get_their_own_uuids() {
    let node = amd_node(&board("radeon", 100, "part = 0").repeat(2));
    let second = "class/kfd/kfd/topology/nodes/2/properties";
    let text = fs::read_to_string(node.path("sys").join(second)).unwrap();
    node.put(second, format!("{text}unique_id {}\n", 0xabcd_0000_0000_0001_u64));
    let sample = node.run("--once --json").json();
    assert_eq!(column(&sample, "uuid"), json!(["AMD-0000:41:00.0", "AMD-0000:42:00.0"]));
    assert_eq!(column(&sample, "energy_millijoules"), json!([null, null]));
    assert_eq!(sample["gpus"][0]["processes"][0]["occupancy_percent"], Value::Null);
}

#[test]
fn a_job_gets_the_devices_use_only_while_it_is_alone_and_never_its_occupancy() {
    let (worker, stranger) = (Bystander::start(), Bystander::start());
    let alone = totals(&board("mi210", worker.pid(), "part = 0"), &worker);
    assert_eq!(alone.usage.sm_mean_percent.map(f64::round), Some(80.0));
    assert_eq!(
        (alone.gpus[0].sm_method, alone.usage.memory_peak_bytes),
        (Some(SmMethod::Device), Some(1000))
    );

    let both = board("mi210", worker.pid(), &format!("part = 0 }}, {{ pid = {}", stranger.pid()));
    let shared = totals(&both, &worker);
    assert_eq!((shared.usage.sm_mean_percent, shared.usage.memory_peak_bytes), (None, Some(1000)));
    assert!(
        shared.gpus[0].shared && shared.problems[0].message.contains("is shared"),
        "{shared:?}"
    );

    // A Vulkan program is busy, and in no list.
    assert_eq!(totals("[[amd]]\nbusy_percent = 90", &worker).usage.sm_mean_percent, None);
    assert_eq!(totals("[[amd]]\nbusy_percent = 3", &worker).usage.sm_mean_percent, Some(0.0));
}

#[test]
fn dies_and_partitions_count_their_boards_power_and_energy_once() {
    let worker = Bystander::start();
    for model in ["mi250", "mi300-dpx"] {
        let sample = amd_node(&board(model, 100, "part = 1").repeat(2)).run("--once --json").json();
        assert_eq!(column(&sample, "power_milliwatts"), json!([300_000, null, 300_000, null]));
        assert_eq!(
            (column(&sample, "board_index"), &sample["problems"]),
            (json!([0, 0, 2, 2]), &json!([]))
        );

        let on_both = format!("part = 0 }}, {{ part = 1, pid = {}", worker.pid());
        for (parts, count) in [("part = 1", 1), (&on_both, 2)] {
            let totals = totals(&board(model, worker.pid(), parts), &worker);
            let watts = totals.usage.energy_joules.unwrap()
                / totals.elapsed_seconds
                / totals.usage.coverage;
            assert!(totals.gpus.len() == count && (240.0..400.0).contains(&watts), "{totals:?}");
            // A partition does not tell how busy it is.
            assert_eq!(totals.usage.sm_mean_percent.is_some(), model == "mi250");
        }
    }
}

#[test]
fn two_jobs_on_one_board_share_its_energy() {
    let node = amd_node("[[amd]]\nmodel = 'mi250'\npower_milliwatts = 300000");
    fs::remove_file(node.path("sys/class/drm/renderD128/device/gpu_metrics")).unwrap();
    let jobs = [1, 2].map(|id| {
        Job::new(&node, id, &[&format!("GPU-abcd00000000000{id}")])
            .with("SLURM_JOB_GPUS", id)
            .begin()
    });
    jobs[1].measure(3.0);
    for record in jobs.map(|job| job.end()) {
        let part = record["energy_share_joules"].as_f64().unwrap()
            / record["energy_joules"].as_f64().unwrap();
        assert!((0.49..0.8).contains(&part) && record["gpus"][0]["shared"] == true, "{record}");
        assert_eq!(record["gpus"][0]["parent_uuid"], "GPU-abcd000000000001");
    }
}

#[test]
fn run_says_how_it_measured_and_follows_rocms_variables() {
    let node = amd_node(&"[[amd]]\n".repeat(3));
    let given = |variables: &[(&str, &str)]| {
        let wait = "until \"$GPU_SAMPLER_BINARY\" status | grep -q running; do sleep 0.05; done; sleep 0.3";
        Ran::of(node.cli("run --report report -- sh -c").arg(wait).envs(variables.iter().copied()));
        let report: Value =
            serde_json::from_slice(&fs::read(node.path("report")).unwrap()).unwrap();
        let last_digit = |uuid: &Value| uuid.as_str().unwrap().chars().last().unwrap();
        column(&report, "uuid").as_array().unwrap().iter().map(last_digit).collect::<String>()
    };
    let (rocr, hip, cuda) = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES");
    assert_eq!(given(&[(rocr, "2,0")]), "13");
    assert_eq!(given(&[(rocr, "2,0"), (hip, "0")]), "3");
    assert_eq!(given(&[(rocr, "GPU-abcd000000000002")]), "2");
    assert_eq!(given(&[(rocr, "1,2"), (cuda, "1,2")]), "23");
    assert_eq!(given(&[(hip, "1")]), "2");

    let ran = node.run("run --simulate amd --report report -- sleep 2");
    let report = fs::read_to_string(node.path("report")).unwrap();
    assert!(
        ran.stderr.contains("whole device") && report.contains(r#""sm_method": "device""#),
        "{ran:?}"
    );
}

#[test]
fn a_mixed_node_lists_both_and_the_nvml_proxy_only_its_own() {
    let node = mixed_node(&truth::scenario(2), &board("mi210", 3342, "part = 0"));
    let ran = node.run("--once --json");
    assert_eq!(column(&ran.json(), "vendor"), json!(["nvidia", "nvidia", "amd"]));
    assert_eq!((ran.code, column(&ran.json(), "index")), (Some(0), json!([0, 1, 2])));
    assert_eq!(
        (node.run("doctor").code, node.run("health-check --no-drain").code),
        (Some(0), Some(0))
    );

    let mut step = caller(&node, "slurmstepd", &[]);
    until_booked(&mut step, 3342, [144_392_192, 30]);
    assert_eq!(step.ask::<(u32, Vec<u32>)>("nvmlDeviceGetCount_v2 out").1[0], 2);
    step.exit();
    node.assert_nothing_left();
}

#[test]
fn one_vendors_crash_or_missing_driver_costs_the_other_nothing() {
    for (failure, failed_gpus) in [
        (fault("nvmlInit*", r#""segfault""#, ""), 1),
        (fault("*Count*", r#""segfault""#, "after = 1"), 2),
        (fault("nvmlInit*", "{ return = 9 }", ""), 0),
    ] {
        let node = mixed_node(&(truth::scenario(2) + &failure), &board("mi210", 100, "part = 0"));
        let mut client = node.builder().build().unwrap();
        let last = until("NVML to be given up", || {
            let sample = client.sample().unwrap();
            let amd = sample.gpus.last().unwrap();
            assert_eq!((amd.index, amd.utilization_percent), (2, Some(80)));
            let kinds = [ProblemKind::Disabled, ProblemKind::DriverNotLoaded];
            sample.problems.first().is_some_and(|it| kinds.contains(&it.kind)).then_some(sample)
        });
        assert_eq!(
            last.gpus.iter().filter(|gpu| gpu.status == GpuStatus::Failed).count(),
            failed_gpus
        );
        assert_eq!(client.status().state, State::Running);
        drop(client);
        node.assert_nothing_left();
    }

    let node = mixed_node(&truth::scenario(1), "[[amd]]");
    let mut client = node.builder().build().unwrap();
    client.sample().unwrap();
    fs::remove_dir_all(node.path("sys/class/kfd")).unwrap();
    let statuses: Vec<_> = client.sample().unwrap().gpus.iter().map(|gpu| gpu.status).collect();
    assert_eq!(statuses, [GpuStatus::Ok, GpuStatus::Failed]);
}

#[test]
fn the_agent_takes_up_a_driver_again_that_it_has_given_up() {
    let failure = fault("nvmlInit*", r#""segfault""#, "times = 3");
    let node = mixed_node(&format!("[[gpu]]\nuuid = 'GPU-a'\n{failure}"), "[[amd]]");
    let job = Job::new(&node, 1, &["GPU-a"]).begin();
    job.measure(0.5);
    assert!(job.end()["coverage"].as_f64() < Some(0.5));
}

#[test]
fn a_gpu_for_the_screen_spoils_nothing() {
    let worker = Bystander::start();
    let nvidia = format!(
        "[[gpu]]\nprocess = [{{ pid = {}, memory_bytes = 1, sm_percent = 50 }}]\n",
        worker.pid()
    );
    for screen in ["asleep = true", "busy_percent = 30"] {
        let totals = totals(&format!("{nvidia}[[amd]]\nmodel = 'radeon'\n{screen}"), &worker);
        assert_eq!(
            (totals.gpus.len(), totals.usage.sm_mean_percent.map(f64::round)),
            (1, Some(50.0))
        );
        assert!(totals.problems.iter().all(|problem| problem.gpu.is_none()), "{totals:?}");
    }

    // Without its kernel driver, NVIDIA's library is not even tried.
    let node = amd_node("[[amd]]");
    add_pci(&node, 0, "0x10de", "0x030000");
    add_pci(&node, 1, "0x1002", "0x038000");
    assert_eq!((node.run("--once").code, node.calls().len()), (Some(0), 0));

    // Beside a processor's graphics, it is tried, and Slurm's two variables mean its GPU.
    let node = beside_integrated_graphics("[[gpu]]");
    let mut run = node.cli("run --report report -- sleep 1");
    run.env("CUDA_VISIBLE_DEVICES", "0").env("ROCR_VISIBLE_DEVICES", "0").output().unwrap();
    let report: Value = serde_json::from_slice(&fs::read(node.path("report")).unwrap()).unwrap();
    assert_eq!(column(&report, "name"), json!(["Simulated H100"]));

    let node = Node::new("[[gpu]]");
    add_pci(&node, 0, "0x1002", "0x030000");
    assert_eq!(node.run("--once").code, Some(0));
}

#[test]
fn an_instinct_without_its_driver_gets_the_remedy() {
    let node = Node::new("gpu = []");
    add_pci(&node, 0, "0x1002", "0x038000");
    for ran in [node.run("--once"), node.run("doctor")] {
        assert!(ran.code == Some(3) && (ran.stdout + &ran.stderr).contains("modprobe amdgpu"));
    }
    assert_eq!(node.run("health-check --no-drain").code, Some(1));
}

/// A host may hold a lock that its logger needs, such as that of its stderr, while it waits for a sample.
#[test]
fn a_mixed_node_logs_on_the_thread_that_asked() {
    thread_local!(static LINES: Cell<u32> = const { Cell::new(0) });
    struct Counter;
    impl log::Log for Counter {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }
        fn log(&self, _: &log::Record) {
            LINES.set(LINES.get() + 1);
        }
        fn flush(&self) {}
    }
    log::set_logger(&Counter).unwrap();
    log::set_max_level(log::LevelFilter::Info);
    let node = mixed_node("[[gpu]]", "[[amd]]");
    node.builder().build().unwrap().sample().unwrap();
    assert_eq!(LINES.get(), 2);
}
