//! Driver behaviour reported from the field, each under the name of its report. Those about record
//! layouts are in `layouts.rs`, about totals in `accounting.rs`, and about hangs in `sampler.rs`.

use std::time::Duration;

use gpu_sampler_client::{Client, Error, GpuStatus, ProblemKind, Sample, State};
use gpu_sampler_tests::Node;
use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::truth::{self, fault};

fn start(scenario: &str) -> (Node, Client) {
    let node = Node::new(scenario);
    let client = node.builder().build().unwrap();
    (node, client)
}

fn once(scenario: &str) -> Sample {
    let (_node, mut client) = start(scenario);
    client.sample().unwrap()
}

/// The pid, memory and SM use of each process on a GPU.
fn processes(sample: &Sample, gpu: usize) -> Vec<(u32, Option<u64>, Option<u8>)> {
    sample.gpus[gpu]
        .processes
        .as_ref()
        .unwrap()
        .iter()
        .map(|p| (p.pid, p.memory_bytes, p.sm_percent))
        .collect()
}

/// lyulyul/shine-cluster#30
#[test]
fn an_upgrade_spares_a_running_sampler_and_a_new_one_backs_off() {
    let (node, mut running) = start(&truth::scenario(1));
    running.sample().unwrap();
    node.rewrite(&(truth::scenario(1) + &fault("nvmlInit*", "{ return = 18 }", "")));
    let mut new = Host::start(&node);
    let attempts = [(); 5].map(|()| new.sample());
    assert!(
        attempts
            .iter()
            .all(|a| a.outcome.as_ref().unwrap_err().kind == ProblemKind::VersionMismatch)
    );
    assert!(
        attempts[0].retry_in == Duration::from_secs(60)
            && attempts[4].strikes == 0
            && attempts[4].starts == 1
    );
    assert_eq!(new.ask::<Vec<String>>("log").len(), 1);
    assert_eq!(truth::check(&running.sample().unwrap(), 1), 1);
}

/// NVIDIA/nvidia-container-toolkit#48
#[test]
fn lost_access_is_retried_ever_more_slowly() {
    let (node, mut client) =
        start(&(truth::scenario(1) + &fault("nvmlInit*", "{ return = 999 }", "times = 2")));
    for expected in [250, 500] {
        let Err(Error::Unavailable { cause, retry_in }) = client.sample() else { panic!() };
        assert_eq!(
            (cause.kind, retry_in),
            (ProblemKind::DriverError, Duration::from_millis(expected))
        );
        std::thread::sleep(retry_in);
    }
    assert_eq!(
        (client.sample().is_ok(), client.status().strikes, node.count("load")),
        (true, 0, 3)
    );
}

/// NVIDIA/cuCascade#138. The simulated driver always refuses a process that did not initialise it.
#[test]
fn failed_enumeration_is_not_zero_gpus() {
    for action in ["{ return = 1 }", r#""nonsense""#, "{ return = 0 }"] {
        let (_node, mut client) = start(&(truth::scenario(1) + &fault("*GetCount*", action, "")));
        assert_eq!(client.sample().unwrap_err().problem().kind, ProblemKind::DriverError);
    }
}

/// NVIDIA/go-nvml#152
#[test]
fn a_respawn_has_a_deadline_too() {
    let faults = fault("*GetCount*", r#""abort""#, "times = 1")
        + &fault("nvmlInit*", r#""hang""#, "after = 1");
    let node = Node::new(&(truth::scenario(1) + &faults));
    let mut client = node.builder().start_timeout(Duration::from_millis(1500)).build().unwrap();
    client.sample().unwrap_err();
    assert!(
        client.sample().unwrap_err().to_string().contains("deadline of 1s 500ms in nvmlInit_v2")
    );
}

/// NVIDIA/dcgm-exporter#84
#[test]
fn a_sampler_that_is_only_slow_gets_to_shut_the_driver_down() {
    let node = Node::new(&(truth::scenario(1) + &fault("*GetCount*", "{ delay-ms = 100 }", "")));
    let mut client = node.builder().timeout(Duration::from_millis(20)).build().unwrap();
    assert_eq!(client.sample().unwrap_err().problem().kind, ProblemKind::Hang);
    assert_eq!(node.count("nvmlShutdown"), 1);
}

/// getainode/ainode#238 and lablup/all-smi#118
#[test]
fn init_happens_once_under_its_own_deadline_and_its_leaks_stay_in_the_sampler() {
    let faults = fault("nvmlInit*", "{ delay-ms = 2000 }", "")
        + &fault("nvmlInit*", "{ leak-descriptors = 1 }", "");
    let node = Node::new(&(truth::scenario(1) + &faults));
    let mut host =
        Host::of(node.command(gpu_sampler_tests::built("host")).env("GPU_SAMPLER_TIMEOUT", "1.5s"));
    assert_eq!((host.ask::<usize>("poll 50"), node.count("nvmlInit_v2")), (0, 1));
    host.finish(&node);
}

/// flightlessmango/MangoHud#2104
#[test]
fn calls_do_not_grow_with_pids_and_the_interval_has_a_floor() {
    for pids in [1, 900] {
        let listed: String =
            (0..pids).map(|n| format!("{{ pid = {}, sm_percent = 1 }},", 100 + n)).collect();
        let (node, mut client) = start(&format!("[[gpu]]\nprocess = [{listed}]\n").repeat(2));
        client.sample().unwrap();
        let before = node.calls().len();
        assert_eq!(processes(&client.sample().unwrap(), 1).len(), pids);
        assert_eq!(node.calls().len() - before, 1 + 2 * 14);
    }
    assert!(
        Client::builder()
            .interval(Duration::from_millis(25))
            .build()
            .unwrap_err()
            .to_string()
            .contains("100ms")
    );
}

/// LSSI-ETH/plmfit#40
#[test]
fn a_lost_gpu_keeps_its_place_and_name_and_can_come_back() {
    for call in ["*ProcessUtilization", "nvmlDeviceGet*"] {
        let (node, mut client) = start(&truth::scenario(3));
        client.sample().unwrap();
        node.rewrite(&(truth::scenario(3) + &fault(call, "{ return = 15 }", "gpu = 1")));
        for sample in [(); 2].map(|()| client.sample().unwrap()) {
            assert_eq!(truth::check(&sample, 3), 2);
            assert_eq!(
                (sample.gpus[1].status, sample.gpus[1].uuid.clone()),
                (GpuStatus::Lost, Some(truth::uuid(1)))
            );
        }
        node.rewrite(&truth::scenario(3));
        assert_eq!(truth::check(&client.sample().unwrap(), 3), 3);
    }
}

/// NVIDIA/dcgm-exporter#702
#[test]
fn a_leaking_driver_is_recycled_without_a_strike_or_a_lost_sample() {
    for leak in ["{ leak-memory = 25000000 }", "{ leak-descriptors = 100 }"] {
        let (node, mut client) = start(&(truth::scenario(1) + &fault("*GetCount*", leak, "")));
        assert!((0..8).all(|_| truth::check(&client.sample().unwrap(), 1) == 1));
        assert_eq!(
            (client.status().starts, client.status().strikes, node.count("nvmlShutdown")),
            (2, 0, 2)
        );
    }
}

/// Syllo/nvtop#110
#[test]
fn junk_utilisation_rows_are_dropped_not_clamped() {
    let scenario = "[[gpu]]\npad_rows = true
        extra_rows = [
          { pid = 50554, sm_percent = 37100, timestamp = 217144956601725 },
          { pid = 101, sm_percent = 250 },
          { pid = 102, sm_percent = 90, timestamp = 9000000000000000000 },
          { pid = 102, sm_percent = 90, timestamp = 5 },
        ]
        process = [{ pid = 100, sm_percent = 40 }, { pid = 101 }, { pid = 102 }]\n";
    let (_node, mut client) = start(scenario);
    // The second shows that no junk timestamp has become the cursor.
    for sample in [(); 2].map(|()| client.sample().unwrap()) {
        assert_eq!(
            processes(&sample, 0),
            [(100, None, Some(40)), (101, None, None), (102, None, None)]
        );
    }
    let failed =
        once(&(scenario.to_owned() + &fault("*Process*Utilization*", "{ return = 6 }", "")));
    assert!(processes(&failed, 0).iter().all(|(_, _, sm)| sm.is_none()));
}

/// rust-nvml/nvml-wrapper#56 and NVIDIA/go-nvml#11
#[test]
fn an_idle_gpu_is_no_error() {
    let (_node, mut client) = start("[[gpu]]\nprocess = [{ pid = 100, memory_bytes = 4096 }]");
    let sample = client.sample().unwrap();
    assert_eq!(
        (processes(&sample, 0), sample.problems),
        (vec![(100, Some(4096), Some(0))], vec![])
    );
    assert_eq!((client.status().state, client.status().strikes), (State::Running, 0));
}

/// Syllo/nvtop#432
#[test]
fn unavailable_or_impossible_memory_is_unknown() {
    let sample = once(
        "[[gpu]]\nmemory_used_bytes = 1\nprocess = [{ pid = 100 }, { pid = 101, memory_bytes = 999000000000 }]",
    );
    assert_eq!(processes(&sample, 0), [(100, None, Some(0)), (101, None, Some(0))]);
    assert_eq!(sample.gpus[0].memory_unattributed_bytes(), None);
}

/// gpuopenanalytics/pynvml#63
#[test]
fn managed_memory_shows_as_unattributed() {
    let gpu = &once("[[gpu]]\nmemory_used_bytes = 60000000000\nprocess = [{ pid = 100, memory_bytes = 5000000000 }]").gpus[0];
    assert_eq!(
        (gpu.memory_used_bytes, gpu.memory_unattributed_bytes()),
        (Some(60_000_000_000), Some(55_000_000_000))
    );
}

/// Project-HAMi/HAMi-core#112
#[test]
fn use_under_a_host_pid_is_charged_to_nobody_and_is_not_idleness() {
    let sample = once(
        "[[gpu]]\nextra_rows = [{ pid = 645400, sm_percent = 13 }]\nprocess = [{ pid = 324, memory_bytes = 0 }]",
    );
    assert_eq!(
        (processes(&sample, 0), sample.problems[0].kind),
        (vec![(324, Some(0), None)], ProblemKind::Unattributed)
    );
}

#[test]
fn the_last_row_of_an_exited_process_does_not_blind_the_others() {
    let (node, mut client) =
        start("[[gpu]]\nprocess = [{ pid = 100 }, { pid = 101, sm_percent = 50 }]");
    client.sample().unwrap();
    node.rewrite(
        "[[gpu]]\nprocess = [{ pid = 100 }]\nextra_rows = [{ pid = 101, sm_percent = 50 }]",
    );
    assert_eq!(processes(&client.sample().unwrap(), 0), [(100, None, Some(0))]);
}

/// Syllo/nvtop#256, and Slurm's MIG switched on and off between jobs
#[test]
fn mig_slices_are_found_across_holes_and_again_after_a_change() {
    let layout = |gpm, slices: &str| {
        format!(
            "[[gpu]]\ngpm = {gpm}\nslice = [{slices}]\nprocess = [{{ pid = 100, slice = 5, memory_bytes = 4096, sm_percent = 99 }}]"
        )
    };
    let slices = |sample: &Sample| -> Vec<_> {
        sample.gpus[0]
            .mig
            .as_ref()
            .unwrap()
            .iter()
            .map(|s| (s.uuid.clone(), s.utilization_percent))
            .collect()
    };
    let (node, mut client) = start("[[gpu]]");
    assert_eq!(slices(&client.sample().unwrap()), []);

    node.rewrite(&layout(
        true,
        r#"{ index = 1, uuid = "a" }, { index = 5, uuid = "b", utilization_percent = 85 }"#,
    ));
    let sample = client.sample().unwrap();
    assert_eq!(slices(&sample), [("a".into(), None), ("b".into(), None)]);
    assert_eq!((processes(&sample, 0), &sample.problems), (vec![(100, Some(4096), None)], &vec![]));
    assert_eq!(sample.gpus[0].processes.as_ref().unwrap()[0].mig_uuid.as_deref(), Some("b"));
    let measured = [("a".into(), Some(0)), ("b".into(), Some(85))];
    gpu_sampler_tests::until("a second reading", || {
        (slices(&client.sample().unwrap()) == measured).then_some(())
    });

    node.rewrite(&layout(true, r#"{ index = 5, uuid = "c" }"#));
    assert_eq!(slices(&client.sample().unwrap()), [("c".into(), None)]);
    assert_eq!(
        (
            node.count("nvmlGpmSampleAlloc") - node.count("nvmlGpmSampleFree"),
            client.status().starts
        ),
        (1, 1)
    );

    for (gpm, shared) in [(false, ""), (true, r#", { index = 6, uuid = "d", instance = 6 }"#)] {
        node.rewrite(&layout(
            gpm,
            &format!(r#"{{ index = 5, uuid = "c", utilization_percent = 85 }}{shared}"#),
        ));
        let ran = node.run("--once --json");
        assert!(
            ran.code == Some(0) && ran.json()["gpus"][0]["mig"][0]["utilization_percent"].is_null()
        );
    }
}

/// NVIDIA/dcgm-exporter#478
#[test]
fn mps_clients_are_merged_and_their_use_is_unknown() {
    let node = Node::builtin("mps");
    let sample = node.builder().build().unwrap().sample().unwrap();
    assert_eq!(
        processes(&sample, 0),
        [(900, Some(30 << 20), Some(80)), (3342, Some(4 << 30), None), (3545, Some(2 << 30), None)]
    );
    assert!(sample.gpus[0].processes.as_ref().unwrap()[2].kinds.names().eq(["compute", "mps"]));
}

/// guilbaults/slurm-job-exporter#63 and PrincetonUniversity/jobstats#34
#[test]
fn index_minor_and_uuid_are_three_things() {
    let scenario = "[[gpu]]\nuuid = \"GPU-b\"\nminor = 6\n[[gpu]]\nuuid = \"GPU-a\"\nminor = 0\n[[gpu]]\n[[gpu]]\nuuid = \"GPU-a\"\n";
    let sample =
        once(&(scenario.to_owned() + &fault("*HandleByIndex*", "{ return = 4 }", "gpu = 2")));
    let found: Vec<_> =
        sample.gpus.iter().map(|gpu| (gpu.uuid.as_deref(), gpu.minor, gpu.status)).collect();
    let (ok, forbidden, twin) = (GpuStatus::Ok, GpuStatus::NoPermission, GpuStatus::Failed);
    assert_eq!(
        found,
        [
            (Some("GPU-b"), Some(6), ok),
            (Some("GPU-a"), Some(0), ok),
            (None, None, forbidden),
            (None, None, twin)
        ]
    );
}

/// slurm-users, May 2025
#[test]
fn a_crash_on_the_way_out_does_not_void_the_sample() {
    for call in ["nvmlShutdown", "unload"] {
        let ran = Node::new(&(truth::scenario(1) + &fault(call, r#""segfault""#, "")))
            .run("--once --json");
        assert_eq!(
            (ran.code, &*ran.stderr, ran.json()["gpus"][0]["utilization_percent"].as_u64()),
            (Some(0), "", Some(64))
        );
    }
}

/// Slurm ticket 17296
#[test]
fn a_list_that_grows_is_fetched_again_a_bounded_number_of_times() {
    let grows =
        |more| start(&(truth::scenario(1) + &fault("*ComputeRunning*", "{ return = 7 }", more)));
    let (_node, mut client) = grows("times = 3");
    assert_eq!(truth::check(&client.sample().unwrap(), 1), 1);
    let (node, mut client) = grows("");
    assert_eq!(client.sample().unwrap().gpus[0].processes, None);
    assert_eq!(node.count("nvmlDeviceGetComputeRunningProcesses_v2"), 8);
}

/// Slurm's "gres count underflow", 2015
#[test]
fn a_change_in_the_number_of_gpus_is_followed_and_logged_once() {
    let node = Node::new(&truth::scenario(3));
    let mut host = Host::start(&node);
    for gpus in [3, 1, 4] {
        node.rewrite(&truth::scenario(gpus));
        assert!((0..10).all(|_| truth::check(&host.sample().outcome.unwrap(), gpus) == gpus));
    }
    assert_eq!(host.ask::<Vec<String>>("log").len(), 3);
}

#[test]
fn text_from_the_driver_stays_text() {
    let name = |action: &str| {
        once(&format!("[[gpu]]\n{}", fault("*GetName", action, ""))).gpus.remove(0).name
    };
    assert_eq!(name("{ text = [65, 255, 27, 91, 10, 34] }").as_deref(), Some(r#"A\xff\u{1b}[\n""#));
    assert_eq!(name(&format!("{{ text = {:?} }}", [65; 200])), None);
}

/// Project-HAMi/HAMi#2015
#[test]
fn a_busy_gpu_without_rows_is_not_idle_and_doctor_warns() {
    let busy = "[[gpu]]\nutilization_percent = 100\nprocess = [{ pid = 100, memory_bytes = 4096 }]";
    assert_eq!(processes(&once(busy), 0), [(100, Some(4096), None)]);
    let findings = Node::new(busy).run("doctor --json").json()["findings"].take();
    let is_it = |it: &&serde_json::Value| it.to_string().contains("while the GPU was busy");
    assert_eq!(findings.as_array().unwrap().iter().find(is_it).unwrap()["level"], "warning");
}

/// Project-HAMi/HAMi-core#218
#[test]
fn the_newer_call_gives_the_rows_that_the_older_does_not() {
    let three = "[[gpu]]\nprocess = [{ pid = 1, sm_percent = 30 }, { pid = 2, sm_percent = 12 }, { pid = 3, sm_percent = 7 }]\n";
    for code in [3, 6] {
        let sample = once(
            &(three.to_owned()
                + &fault("*ProcessUtilization", &format!("{{ return = {code} }}"), "")),
        );
        assert_eq!(
            (processes(&sample, 0), sample.problems),
            (vec![(1, None, Some(30)), (2, None, Some(12)), (3, None, Some(7))], vec![])
        );
    }
}

/// flightlessmango/MangoHud#2144
#[test]
fn a_power_draw_far_above_the_boards_limit_is_unknown() {
    let power = |watts: u32, more: &str| {
        once(&format!("[[gpu]]\npower_milliwatts = {watts}000\n{more}")).gpus[0].power_milliwatts
    };
    let no_limit = fault("*PowerLimit", "{ return = 3 }", "");
    assert_eq!([power(3700, ""), power(1500, ""), power(3700, &no_limit)], [None; 3]);
    assert_eq!([power(760, ""), power(1500, &no_limit)], [Some(760_000), Some(1_500_000)]);
}
