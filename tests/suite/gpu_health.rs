//! The figures that tell a sick GPU from a healthy one, and what is done with them.

use std::thread;

use gpu_sampler_client::{Gpu, Members, Monitor};
use gpu_sampler_protocol::figures::FIGURES;
use gpu_sampler_tests::job::Job;
use gpu_sampler_tests::truth::fault;
use gpu_sampler_tests::{Bystander, Node, Ran, until};
use serde_json::{Value, json};

use crate::proxy::{Polled, caller, until_booked};

/// No two figures are alike, so that a mix-up shows.
const SICK: &str = "[[gpu]]
    temperature_celsius = 88
    power_limit_milliwatts = 450000
    sm_clock_mhz = 1005
    memory_clock_mhz = 1593
    throttle_bits = 0xa7
    ecc_corrected_errors = 11
    ecc_uncorrected_errors = 2
    ecc_earlier_errors = 500
    remap_pending = true
    xids = [48]
    gpm = true
    sm_active_percent = 17
    tensor_active_percent = 3
    process = [{ pid = 100, memory_bytes = 1, sm_percent = 99, memory_bandwidth_percent = 22 }]
";

fn wanted() -> Value {
    json!({
        "vendor": "nvidia", "temperature_celsius": 88, "power_limit_milliwatts": 450_000, "sm_clock_mhz": 1005,
        "memory_clock_mhz": 1593, "memory_bandwidth_percent": 22,
        "throttle_reasons": ["sw_power_cap", "sw_thermal", "hw_power_brake"], "ecc_corrected_errors": 11,
        "ecc_uncorrected_errors": 2, "remap_pending": true, "remap_failed": false, "last_xid": 48,
        "xid_errors": 1, "sm_active_percent": 17, "tensor_active_percent": 3, "board_index": null,
        "needs_reset": false,
    })
}

/// The table's figures at the second sample, which activity takes, and the problems of both.
fn figures(node: &Node) -> (Value, Vec<Value>) {
    let lines = node.run("watch --json --count 2 --interval 500ms").stdout;
    let samples: Vec<Value> =
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let known =
        FIGURES.iter().map(|figure| (figure.key.into(), samples[1]["gpus"][0][figure.key].clone()));
    (
        Value::Object(known.collect()),
        samples.iter().flat_map(|it| it["problems"].as_array().unwrap().clone()).collect(),
    )
}

#[test]
fn every_figure_reaches_json_and_metrics_through_the_newer_calls_or_the_older() {
    for missing in ["", "'*TemperatureV', '*ClocksEventReasons'"] {
        let node = Node::new(&format!("missing = [{missing}]\n{SICK}"));
        assert_eq!(figures(&node), (wanted(), vec![]));
        let deprecated = ["nvmlDeviceGetTemperature", "nvmlDeviceGetCurrentClocksThrottleReasons"];
        assert_eq!(deprecated.map(|call| node.count(call) > 0), [!missing.is_empty(); 2]);
    }
    let metrics = Node::new(SICK).run("--once --prometheus").stdout;
    for (name, end) in [
        ("temperature_celsius", "} 88"),
        ("power_limit_watts", "} 450"),
        ("sm_clock_hertz", "} 1005000000"),
        ("memory_bandwidth_ratio", "} 0.22"),
        ("ecc_uncorrected_errors_total", "} 2"),
        ("remap_pending", "} 1"),
        ("throttled", "\"sw_thermal\"} 1"),
        ("throttled", "\"hw_thermal\"} 0"),
    ] {
        let start = format!("gpu_sampler_gpu_{name}{{");
        assert!(
            metrics.lines().any(|line| line.starts_with(&start) && line.ends_with(end)),
            "{name}: {metrics}"
        );
    }
}

#[test]
fn a_failed_query_costs_only_its_own_figures() {
    let check = |call: &str, keys: &str| {
        for (action, is_problem) in [
            ("\"nonsense\"", true),
            ("{ return = 27 }", true),
            ("{ return = 3 }", false),
            ("{ return = 4 }", false),
        ] {
            let (found, problems) =
                figures(&Node::new(&(SICK.to_owned() + &fault(call, action, ""))));
            let mut wanted = wanted();
            keys.split(' ').for_each(|key| wanted[key] = Value::Null);
            assert_eq!((found, !problems.is_empty()), (wanted, is_problem), "{call} {action}");
        }
    };
    thread::scope(|scope| {
        for (call, keys) in [
            ("*GetTemperature*", "temperature_celsius"),
            ("*PowerLimit", "power_limit_milliwatts"),
            ("*GetClockInfo", "sm_clock_mhz memory_clock_mhz"),
            ("*Reasons", "throttle_reasons"),
            ("*EccErrors", "ecc_corrected_errors ecc_uncorrected_errors"),
            ("*EventSetWait*", "last_xid xid_errors"),
            ("*GpmMetricsGet", "sm_active_percent tensor_active_percent"),
        ] {
            scope.spawn(move || check(call, keys));
        }
    });
}

#[test]
fn slow_figures_are_read_seldom_and_at_once_after_an_xid_and_a_burst_hides_no_cause() {
    let node = Node::new("[[gpu]]");
    let mut client = node.builder().build().unwrap();
    let mut sample = || -> Gpu { client.sample().unwrap().gpus.remove(0) };
    let healthy = (0..30).map(|_| sample()).last().unwrap();
    assert_eq!((healthy.last_xid, healthy.xid_errors), (None, Some(0)));
    assert!(node.count("nvmlDeviceGetRemappedRows") < 10);
    node.rewrite("[[gpu]]\necc_uncorrected_errors = 1\nxids = [45, 48, 63, 45, 45]");
    for gpu in [sample(), sample()] {
        assert_eq!(
            (gpu.last_xid, gpu.xid_errors, gpu.ecc_uncorrected_errors),
            (Some(48), Some(3), Some(1))
        );
    }
}

#[test]
fn the_xid_that_comes_with_the_loss_of_a_gpu_reaches_its_job_and_costs_no_other_gpu() {
    let node = Node::new("[[gpu]]\nuuid = 'GPU-a'\n[[gpu]]");
    let job = Job::new(&node, 1, &["GPU-a"]).begin();
    job.measure(0.2);
    let lost = fault("*MigMode", "{ return = 15 }", "gpu = 0");
    node.rewrite(&format!("[[gpu]]\nuuid = 'GPU-a'\nxids = [79]\n[[gpu]]\n{lost}"));
    job.until("the Xid", |record| record["gpus"][0]["xids"] == json!([79]));
    job.end();

    let node = Node::new(&format!("[[gpu]]\n{}", fault("*EventSetWait*", "{ return = 15 }", "")));
    assert_eq!(node.run("--once --json").json()["gpus"][0]["status"], "ok");
}

#[test]
fn no_poll_of_slurms_asks_for_them() {
    let node = Node::new(SICK);
    let mut step = caller(&node, "slurmstepd", &[]);
    until_booked(&mut step, 100, [1, 99]);
    let of_health = ["Temperature", "Clock", "Ecc", "Remapped", "Event", "Gpm"];
    assert!(node.calls().iter().all(|call| of_health.iter().all(|part| !call.name.contains(part))));
}

#[test]
fn a_job_learns_what_happened_in_its_own_time() {
    let worker = Bystander::start();
    let gpu = |more: &str| {
        format!("[[gpu]]\nprocess = [{{ pid = {}, memory_bytes = 1 }}]\n{more}", worker.pid())
    };
    let node = Node::new(&gpu("xids = [79]\necc_uncorrected_errors = 5"));
    let monitor = Monitor::start(
        node.builder().interval(std::time::Duration::from_millis(100)).build().unwrap(),
    )
    .unwrap();
    let job = monitor.attach(Members::Tree(worker.pid())).unwrap();
    until("free running", || (job.totals().usage.sm_measured_seconds > 1.0).then_some(()));
    assert_eq!(job.totals().gpus[0].incidents.throttled_seconds, Some(0.0));
    node.rewrite(&gpu("xids = [79, 48]\necc_uncorrected_errors = 7\nthrottle_bits = 0x49"));
    until("throttling", || {
        (job.totals().gpus[0].incidents.throttled_seconds > Some(1.0)).then_some(())
    });

    let totals = job.finish();
    let incidents = &totals.gpus[0].incidents;
    assert_eq!((&incidents.xids, incidents.ecc_uncorrected_errors), (&Some(vec![48]), Some(2)));
    let seconds = incidents.throttled_seconds.unwrap();
    assert!(seconds < totals.elapsed_seconds - 1.0);
    assert_eq!(
        incidents.throttle_seconds_by_reason,
        [("hw_thermal".into(), seconds), ("hw_slowdown".into(), seconds)]
    );
}

#[test]
fn job_run_and_a_steps_record_say_so() {
    let node = Node::new("[[gpu]]\nuuid = 'GPU-a'\nthrottle_bits = 0x24");
    let job = Job::new(&node, 1, &["GPU-a"]).begin();
    job.measure(0.5);
    node.show("[[gpu]]\nuuid = 'GPU-a'\nxids = [31]");
    job.until("the first", |record| record["gpus"][0]["xids"] == json!([31]));
    node.show("[[gpu]]\nuuid = 'GPU-a'\nxids = [31, 94]\necc_uncorrected_errors = 1");
    job.until("both", |record| record["gpus"][0]["xids"] == json!([31, 94]));
    assert!(job.end()["gpus"][0]["throttle_seconds_by_reason"]["sw_thermal"].as_f64() > Some(0.0));
    let screen = Ran::of(&mut job.command("job --all")).stdout;
    for words in [
        "Xid 31. A program",
        "Xid 94. Tell",
        "1 uncorrected memory error.",
        "by heat and its power limit",
    ] {
        assert!(screen.contains(words), "{screen}");
    }

    let node = Node::builtin("sick");
    let script = "until [ $(grep -c Reasons journal) -gt 4 ]; do sleep 0.1; done 2>/dev/null";
    let ran = Ran::of(node.cli("run --report report -- sh -c").arg(script));
    let report: Value =
        serde_json::from_slice(&std::fs::read(node.path("report")).unwrap()).unwrap();
    assert!(
        ran.stderr.contains("was slowed for")
            && report["gpus"][0]["throttled_seconds"].as_f64() > Some(0.0),
        "{ran:?}"
    );
}

#[test]
fn doctor_names_each_sickness_with_its_remedy_and_passes_a_gpu_at_its_power_limit() {
    for (keys, wanted) in [
        (
            "throttle_bits = 0x07\necc_corrected_errors = 9\necc_earlier_errors = 3\nxids = [31]",
            None,
        ),
        ("throttle_bits = 0x20", Some("overheating")),
        ("throttle_bits = 0x88", Some("slowdown")),
        ("ecc_uncorrected_errors = 1", Some("ecc")),
        ("remap_pending = true", Some("remap_pending")),
        ("remap_failed = true", Some("remap_failed")),
        ("recovery_action = 1", Some("needs_reset")),
    ] {
        let ran = Node::new(&format!("[[gpu]]\n[[gpu]]\n{keys}")).run("doctor --json");
        let report = ran.json();
        let warning =
            report["findings"].as_array().unwrap().iter().find(|it| it["level"] == "warning");
        assert_eq!(
            (ran.code, warning.and_then(|it| it["check"].as_str())),
            (Some(wanted.is_some().into()), wanted)
        );
        assert!(warning.is_none_or(
            |it| it["remedy"].is_string() && it["message"].to_string().contains("GPU 1")
        ));
    }
}

#[test]
fn the_health_check_fails_a_sick_gpu_only_for_the_causes_that_are_asked_for() {
    let (lost, ecc) =
        (fault("*MigMode", "{ return = 15 }", "gpu = 1"), "ecc_uncorrected_errors = 1");
    let past = "ecc_earlier_errors = 9\nremap_failed = true\nxids = [13, 31]\nthrottle_bits = 0x40";
    let check = |more: &str, causes: &str, said: &str| {
        let node = Node::new(&format!("[[gpu]]\n[[gpu]]\n{more}"));
        let ran = Ran::of(node.cli("health-check --no-drain").env("GPU_SAMPLER_DRAIN_ON", causes));
        let names_it = ran.stdout.contains("GPU 1 ") && ran.stdout.contains(said);
        assert!(
            ran.code == Some((!said.is_empty()).into()) && (said.is_empty() || names_it),
            "{causes}: {ran:?}"
        );
        assert_eq!(ran.stderr.contains("\"los\" is ignored"), causes.contains("los,"));
    };
    let unopened = fault("*HandleByIndex*", "{ return = 999 }", "gpu = 1");
    let fails = |call, code: u32| fault(call, &format!("{{ return = {code} }}"), "gpu = 1");
    let no_meters = fails("*PowerUsage", 999) + &fails("*EnergyConsumption", 999);
    let mute = fails("*UtilizationRates", 3) + &no_meters;
    let mute_and_asks = format!("recovery_action = 1\n{mute}");
    thread::scope(|scope| {
        for (more, causes, said) in [
            (&*lost, "", ""),
            (&lost, "los,ecc", ""),
            (&lost, "ECC, Lost", "is lost"),
            (&unopened, "lost", "is lost"),
            (&mute_and_asks, "lost", "needs a reset"),
            (&mute_and_asks, "ecc,missing", ""),
            (&mute, "lost", "is lost"),
            (&no_meters, "lost", ""),
            ("recovery_action = 2", "lost", "needs a reset"),
            ("recovery_action = 4", "lost", "needs a reset"),
            ("recovery_action = 3", "lost", ""),
            (ecc, "lost", ""),
            (ecc, "los,ecc", "uncorrected"),
            (past, "lost,ecc", ""),
        ] {
            scope.spawn(move || check(more, causes, said));
        }
    });
}

#[test]
fn a_long_name_does_not_break_the_table() {
    let name = "RTX PRO 6000 Blackwell Max-Q Workstation Edition";
    let page = Node::new(&format!(
        "[[gpu]]\nname = '{name}'\npower_milliwatts = 1200000\nmemory_total_bytes = 309237645312"
    ))
    .run("--once")
    .stdout;
    assert!(page.contains("45°C") && page.lines().all(|line| line.chars().count() <= 80), "{page}");
}

#[test]
fn the_proxy_answers_them() {
    let node = Node::new(SICK);
    let mut monitor = caller(&node, "monitor", &[]);
    assert_eq!(monitor.ask::<u32>("handle 0"), 0);
    for (call, place, wanted) in [
        ("Temperature device 0 out", 2, 88),
        ("ClockInfo device 1 out", 2, 1005),
        ("EnforcedPowerLimit device out", 1, 450_000),
        ("PowerManagementLimit device out", 1, 450_000),
        ("CurrentClocksEventReasons device out", 1, 0xa7),
        ("TotalEccErrors device 1 0 out", 3, 2),
    ] {
        let (code, buffers): (u32, Vec<u32>) = monitor.ask(&format!("nvmlDeviceGet{call}"));
        assert_eq!((code, buffers[64 * place]), (0, wanted), "{call}");
    }
}

#[test]
fn another_program_gets_an_error_and_never_the_last_figure_again() {
    for failure in [fault("*Count*", "\"segfault\"", ""), fault("*MigMode", "{ return = 15 }", "")]
    {
        let node = Node::new(SICK);
        let mut monitor = caller(&node, "monitor", &[]);
        assert_eq!(monitor.ask::<u32>("handle 0"), 0);
        let mut list =
            || monitor.ask::<Result<Value, u32>>("list nvmlDeviceGetComputeRunningProcesses_v3 24");
        assert!(list().is_ok());
        node.rewrite(&(SICK.to_owned() + &failure));
        let samples = node.count("nvmlDeviceGetCount_v2");
        until("an error", || list().err());
        assert!(node.count("nvmlDeviceGetCount_v2") < samples + 5, "the old figure stood in");
    }
}

#[test]
fn one_bad_gpu_does_not_blank_the_others_in_the_first_answer() {
    let node = Node::new(&format!(
        "[[gpu]]\n{SICK}{}",
        fault("*RunningProcesses*", "\"segfault\"", "gpu = 0")
    ));
    let mut monitor = caller(&node, "monitor", &[]);
    assert_eq!(monitor.ask::<u32>("handle 1"), 0);
    let list: Result<Vec<Vec<u64>>, u32> =
        monitor.ask("list nvmlDeviceGetComputeRunningProcesses_v3 24");
    assert_eq!(list.unwrap()[0][..2], [100, 1]);
    assert!(monitor.ask::<Polled>("poll 100 100")[0].is_err(), "the bad one reads as idle");
}
