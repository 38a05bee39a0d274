//! `--once`, and the flags and settings that every command shares.

use std::{fs, io};

use gpu_sampler_tests::truth::{self, fault};
use gpu_sampler_tests::{Bystander, Node, Ran, host, until};
use serde_json::json;

#[test]
fn the_json_is_the_contract() {
    let node = Node::new(
        &("driver = \"535.54.03\"\nrecords = { v2 = 32 }\n".to_owned() + &truth::scenario(1)),
    );
    let ran = node.run("--once --json");
    let mut sample = ran.json();
    // Whose these pids are here is chance.
    let forget_people = |sample: &mut serde_json::Value| {
        for process in sample["gpus"][0]["processes"].as_array_mut().unwrap() {
            let keys = process.as_object_mut().unwrap();
            assert!(keys.remove("user").is_some() && keys.remove("job_id").is_some());
        }
    };
    forget_people(&mut sample);
    let time = sample["time"].take();
    assert!(time.as_str().is_some_and(|time| time.len() == 24 && time.ends_with('Z')));
    let process = |(pid, bytes, sm)| {
        json!({"pid": pid, "kinds": ["compute"], "memory_bytes": bytes, "sm_percent": sm, "mig_uuid": null,
               "memory_bandwidth_percent": 0, "encoder_percent": 0, "decoder_percent": 0, "occupancy_percent": null})
    };
    let mut expected = json!({
        "schema": 1, "time": null, "source": "simulated",
        "driver": {"version": "535.54.03", "library": node.library(), "process_record_bytes": 32},
        "gpus": [{
            "uuid": truth::uuid(0), "index": 0, "minor": 0, "name": "Simulated H100",
            "pci_address": "00000000:01:00.0", "status": "ok", "memory_total_bytes": 80_u64 << 30,
            "memory_used_bytes": 359_350_272, "memory_unattributed_bytes": 0, "utilization_percent": 64,
            "power_milliwatts": 100_000, "energy_millijoules": 5000, "window_milliseconds": 1000,
            "mig": [], "processes": truth::TICKET.map(process), "unlisted_processes": [],
        }],
        "sampler": {"starts": 1, "state": "running", "strikes": 0, "stuck": 0, "confined": true},
        "problems": [],
    });
    let health = json!({
        "vendor": "nvidia", "temperature_celsius": 45, "power_limit_milliwatts": 700_000, "sm_clock_mhz": 1980,
        "memory_clock_mhz": 2619, "memory_bandwidth_percent": 0, "throttle_reasons": [], "ecc_corrected_errors": 0,
        "ecc_uncorrected_errors": 0, "remap_pending": false, "remap_failed": false, "needs_reset": false, "last_xid": null, "xid_errors": 0,
        "sm_active_percent": null, "tensor_active_percent": null, "board_index": null,
    });
    expected["gpus"][0].as_object_mut().unwrap().extend(health.as_object().unwrap().clone());
    assert_eq!((ran.code, sample, &*ran.stderr), (Some(0), expected.clone(), ""));
    let mut in_process = node.run("--once --in-process --json").json();
    forget_people(&mut in_process);
    assert_eq!(in_process["gpus"], expected["gpus"]);
    node.assert_nothing_left();
}

#[test]
fn every_built_in_scenario_exits_as_it_should_and_says_that_it_is_simulated() {
    let node = Node::new("gpu = []");
    let list = node.run("--simulate list").stdout;
    assert!(list.lines().count() > 10);
    for name in list.lines().map(|line| line.split(' ').next().unwrap()) {
        let (code, kind) = match name {
            "bad-gpu" => (1, json!("crash")),
            "lost-gpu" => (1, json!("gpu_lost")),
            "no-driver" => (3, json!("driver_not_loaded")),
            "version-mismatch" => (3, json!("version_mismatch")),
            "no-gpus" => (3, json!("no_gpus")),
            "segfault" | "crash-in-init" => (4, json!("crash")),
            "hang" => (4, json!("hang")),
            _ => (0, json!(null)),
        };
        let timeout = if name == "hang" { "200ms" } else { "30" };
        let [json, table, metrics] = ["--json", "", "--prometheus"].map(|format| {
            node.run(&format!("--once --simulate {name} --timeout {timeout} {format}"))
        });
        assert_eq!([json.code, table.code, metrics.code], [Some(code); 3], "{name}");
        assert_eq!(
            (&json.json()["source"], &json.json()["problems"][0]["kind"]),
            (&json!("simulated"), &kind)
        );
        assert!(
            (table.stdout + &table.stderr).contains("simulated")
                && metrics.stdout.contains("source=\"simulated\""),
            "{name}"
        );
    }
    node.assert_nothing_left();
}

#[test]
fn a_bad_gpu_is_named_and_the_others_are_returned() {
    for (action, kind, timeout) in [(r#""segfault""#, "crash", "30"), (r#""hang""#, "hang", "1.5")]
    {
        let node = Node::new(&(truth::scenario(3) + &fault("*ComputeRunning*", action, "gpu = 0")));
        let ran = node.run(&format!("--once --json --timeout {timeout}"));
        let (gpus, problem) = (&ran.json()["gpus"], &ran.json()["problems"][0]);
        assert_eq!(
            (ran.code, [0, 1, 2].map(|gpu| gpus[gpu]["status"].as_str().unwrap())),
            (Some(1), ["quarantined", "ok", "ok"])
        );
        assert!(gpus[0]["processes"].is_null() && gpus[2]["processes"][0]["pid"] == 3344);
        assert!(
            problem["kind"] == kind
                && problem["gpu"] == truth::uuid(0)
                && problem["call"] == "nvmlDeviceGetComputeRunningProcesses_v2"
        );
        node.assert_nothing_left();
    }
}

#[test]
fn a_driver_that_is_bad_everywhere_exits_4_after_at_most_three_samplers() {
    for (gpus, starts) in [(1, 1), (2, 2), (16, 3)] {
        let ran = Node::new(&(truth::scenario(gpus) + &fault("*Power*", r#""abort""#, "")))
            .run("--once --json");
        assert_eq!(
            (ran.code, &ran.json()["gpus"], &ran.json()["sampler"]["starts"]),
            (Some(4), &json!(null), &json!(starts))
        );
    }
}

#[test]
fn an_unsupported_field_is_null_and_a_failed_one_is_a_partial_sample() {
    for (code, exit) in [(3, 0), (999, 1)] {
        let ran = Node::new(
            &(truth::scenario(1) + &fault("*Power*", &format!("{{ return = {code} }}"), "")),
        )
        .run("--once --json");
        assert_eq!(
            (ran.code, &ran.json()["gpus"][0]["power_milliwatts"]),
            (Some(exit), &json!(null))
        );
    }
}

#[test]
fn the_library_is_mapped_into_the_caller_only_with_in_process() {
    for (flags, mapped) in [("--once", false), ("--once --in-process", true)] {
        let node = Node::new(&(truth::scenario(1) + &fault("*Power*", r#""hang""#, "")));
        let caller = Bystander::of(&mut node.cli(flags));
        until("the hang", || (node.count("nvmlDeviceGetPowerUsage") > 0).then_some(()));
        assert_eq!(host::maps_driver(caller.pid()), mapped);
        assert_eq!(node.calls().iter().any(|call| call.pid == caller.pid()), mapped);
        drop(caller);
        node.assert_nothing_left();
    }
}

#[test]
fn the_table_has_units_names_and_dashes_and_no_escapes() {
    let node = Node::new("gpu = []");
    std::os::unix::fs::symlink("/bin/sh", node.path("tr\x1b[2Jain")).unwrap();
    let process = Bystander::of(&mut node.command(node.path("tr\x1b[2Jain")));
    let scenario = format!(
        "[[gpu]]\nprocess = [{{ pid = {}, memory_bytes = 144392192, sm_percent = 30 }}]\n",
        process.pid()
    );
    node.rewrite(&(scenario + &fault("*PowerUsage", "{ return = 10 }", "")));
    let table = node.run("--once").stdout;
    let lines: Vec<_> =
        table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(lines[3], "0 GPU-00000000 Simulated H100 138 MiB 80.0 GiB 30% - 45°C");
    assert!(lines[6].starts_with(&format!("0 {} ", process.pid())));
    assert!(lines[6].ends_with(r" tr\u{1b}[2Jain compute 138 MiB 30%"), "{table}");
    assert_eq!(
        lines[8],
        "Problem: the power draw of GPU 0 is unknown: nvmlDeviceGetPowerUsage returned 10 (timed out)"
    );
    assert!(!table.contains('\x1b'));
}

#[test]
fn with_no_library_it_says_what_it_looked_for() {
    let ran = Node::new("gpu = []").run("--once --library libnot-here.so.1");
    assert_eq!((ran.code, &*ran.stdout), (Some(3), ""));
    assert!(
        ["libnot-here.so.1", "LD_LIBRARY_PATH", "--simulate"]
            .iter()
            .all(|words| ran.stderr.contains(words))
    );
}

#[test]
fn wrong_usage_exits_2_and_names_the_cause() {
    let node = Node::new("gpu = []");
    let files = [
        ("empty", ""),
        ("typo", "[[gpu]]\n\nnmae = 1"),
        ("size", "records = { v2 = 20 }"),
        ("call", "[[fault]]\ncall = \"init\"\naction = \"hang\""),
        ("action", "[[fault]]\ncall = \"load\"\naction = \"burn\""),
        ("range", "[[fault]]\ncall = \"load\"\naction = \"hang\"\ngpu = 0"),
        ("utf16", "g\0p\0"),
    ];
    files.iter().for_each(|(name, text)| fs::write(node.path(name), text).unwrap());
    let cases = [
        ("", "Usage"),
        ("--json", "--once"),
        ("--once --jsno", "--json"),
        ("--once watch", "subcommand"),
        ("--once --json --prometheus", "cannot be used with"),
        ("--once --timeout soon", "not a duration"),
        ("--once --timeout -1", "not a duration"),
        ("--once --timeout 0", "out of range"),
        ("--once --timeout 1e18", "out of range"),
        ("--once --library x --simulate healthy", "keep one"),
        ("watch --interval 10ms", "100ms"),
        ("watch --count 0", "--count"),
        ("watch --output no/such/file", "no such folder"),
        ("run", "COMMAND"),
        ("serve", "--once"),
        ("--once --simulate helthy", "--simulate list"),
        ("--once --simulate /dev/zero", "not a regular file"),
        ("--once --simulate empty", "it is empty"),
        ("--once --simulate typo", "line 3 (\"nmae = 1\"): unknown field"),
        ("--once --simulate size", "multiple of 8"),
        ("--once --simulate call", "matches no call"),
        ("--once --simulate action", "segfault"),
        ("--once --simulate range", "gpu = 0"),
        ("--once --simulate utf16", "UTF-8"),
    ];
    for (arguments, cause) in cases {
        let ran = node.run(arguments);
        assert!(
            ran.code == Some(2) && ran.stdout.is_empty() && ran.stderr.contains(cause),
            "{arguments}: {ran:?}"
        );
    }
    assert_eq!(
        node.run("--once --json --simulate typo").json()["problems"][0]["kind"],
        "bad_scenario"
    );
}

#[test]
fn flags_beat_the_environment_which_is_checked_too() {
    let node = Node::new("[[gpu]]");
    let with = |name: &str, value: &str, flags: &str| {
        Ran::of(node.cli(flags).env(format!("GPU_SAMPLER_{name}"), value))
    };
    assert!(with("TIMEOUT", "soon", "--once").stderr.contains("GPU_SAMPLER_TIMEOUT: \"soon\""));
    assert!(with("DISABLE", "maybe", "--once").stderr.contains("GPU_SAMPLER_DISABLE"));
    assert_eq!(with("TIMEOUT", "soon", "--once --timeout 1m").code, Some(0));
    for typed in ["30", " 30s\r", "30.5s", "30500ms", ".5m", "1m", "1M", "1m 30s", "30 seconds", ""]
    {
        assert_eq!(with("TIMEOUT", typed, "--once").code, Some(0), "{typed:?}");
    }
    for flags in ["--once --json", "--once --json --in-process", "watch --json"] {
        let off = with("DISABLE", "1", flags);
        assert_eq!((off.code, &off.json()["problems"][0]["kind"]), (Some(3), &json!("off")));
    }
}

#[test]
fn a_closed_stdout_ends_it_quietly_and_a_full_disk_does_not() {
    let node = Node::new("[[gpu]]");
    for flags in ["--once", "--once --json", "watch", "--simulate list"] {
        let ran = Ran::of(node.cli(flags).stdout(io::pipe().map(|(_, writer)| writer).unwrap()));
        assert_eq!((ran.code, &*ran.stderr), (Some(0), ""), "{flags}");
    }
    let ran = Ran::of(node.cli("--once").stdout(fs::File::create("/dev/full").unwrap()));
    assert!(ran.code == Some(1) && ran.stderr.contains("No space left"));
}

#[test]
fn it_takes_what_people_mean() {
    let node = Node::new("gpu = []");
    let meant: [&[&str]; 4] = [
        &["once", "--simulate"],
        &["--simulate", "watch", "--count", "1"],
        &["--once", "--simulate", "idle \r", "--fallback", "PROCFS "],
        &["--once", "--simulate", "--fallback", "none"],
    ];
    for arguments in meant {
        let ran = Ran::of(node.cli("").args(arguments));
        assert!(ran.code == Some(0) && ran.stdout.contains("Simulated H100"), "{ran:?}");
    }
    Ran::of(node.cli("off --run-dir").arg("folder\r"));
    assert!(node.path("folder/off").exists());
    for folder in ["\"/run/x\"", "/run/x # ours"] {
        let ran = Ran::of(node.cli("--once --simulate").env("GPU_SAMPLER_RUN_DIR", folder));
        assert!(ran.code == Some(2) && ran.stderr.contains("GPU_SAMPLER_RUN_DIR"), "{ran:?}");
        assert_eq!(Ran::of(node.cli("--once --simulate --run-dir").arg(folder)).code, Some(2));
    }
    assert_eq!(node.run("--once --simulate --output -").code, Some(2));
}

#[test]
fn an_exporter_that_gives_up_says_why() {
    let ran =
        Node::builtin("crash-in-init").run("watch --prometheus --output file --interval 100ms");
    assert!(
        ran.code == Some(4) && ran.stderr.contains("giving up") && ran.stderr.contains("SIGSEGV"),
        "{ran:?}"
    );
}
