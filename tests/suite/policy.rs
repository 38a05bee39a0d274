//! The restart policy, carried out on real samplers.

use std::{fs, time::Duration};

use gpu_sampler_client::{Error, FaultKind, GpuStatus, ProblemKind, State};
use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::truth::{self, fault};
use gpu_sampler_tests::{Node, built};

const SEGFAULT: &str = r#""segfault""#;

#[test]
fn a_fault_names_the_signal_call_gpu_driver_and_output() {
    let noise = fault("*Power*", "{ flood = 100000 }", "gpu = 1");
    let node = Node::new(&(truth::scenario(2) + &noise + &fault("*Energy*", SEGFAULT, "gpu = 1")));
    let Err(Error::Fault(fault)) = node.builder().build().unwrap().sample() else { panic!() };
    assert_eq!(fault.kind, FaultKind::Signal(libc::SIGSEGV));
    assert_eq!(fault.call.as_deref(), Some("nvmlDeviceGetTotalEnergyConsumption"));
    assert_eq!(
        (fault.gpu.unwrap().uuid, fault.driver_version.as_deref()),
        (Some(truth::uuid(1)), Some("550.163.01"))
    );
    assert!(fault.output.ends_with("Segfault in nvmlDeviceGetTotalEnergyConsumption"));
    assert!(fault.output.len() < 1000 && !fault.output.contains(['\n', '\x1b']));
}

#[test]
fn three_strikes_disable_until_rearmed_and_a_disabled_client_holds_nothing() {
    let node = Node::new(&(truth::scenario(1) + &fault("nvmlInit*", SEGFAULT, "times = 3")));
    let mut host = Host::start(&node);
    let kinds = [(); 4].map(|()| host.sample().outcome.unwrap_err().kind);
    assert_eq!(
        kinds,
        [ProblemKind::Crash, ProblemKind::Crash, ProblemKind::Crash, ProblemKind::Disabled]
    );
    host.assert_untouched();
    assert_eq!((node.count("load"), node.processes()), (3, vec![]));
    host.ask::<()>("rearm");
    assert_eq!(truth::check(&host.sample().outcome.unwrap(), 1), 1);
    host.finish(&node);
}

#[test]
fn a_bad_gpu_is_quarantined_wherever_it_stands_and_is_never_asked_again() {
    for (bad, call) in
        [(&[0][..], "*Processes*"), (&[3], "*Handle*"), (&[0, 1], "*UUID"), (&[1, 2, 3], "*Power*")]
    {
        let faults: String =
            bad.iter().map(|gpu| fault(call, SEGFAULT, &format!("gpu = {gpu}"))).collect();
        let node = Node::new(&(truth::scenario(4) + &faults));
        let mut host = Host::start(&node);
        (0..2 * bad.len()).for_each(|_| drop(host.sample()));
        let earlier = node.calls().len();
        for _ in 0..5 {
            let attempt = host.sample();
            let sample = attempt.outcome.unwrap();
            assert_eq!(truth::check(&sample, 4), 4 - bad.len());
            assert!(bad.iter().all(|gpu| sample.gpus[*gpu].status == GpuStatus::Quarantined));
            assert_eq!((attempt.strikes, attempt.starts as usize), (0, 2 * bad.len() + 1));
        }
        assert!(
            node.calls()[earlier..]
                .iter()
                .all(|call| call.gpu.is_none_or(|gpu| !bad.contains(&gpu)))
        );
        host.finish(&node);
    }
}

#[test]
fn quarantine_follows_the_uuid_when_indexes_change() {
    let scenario = |order: [&str; 2]| {
        let bad = order.iter().position(|uuid| *uuid == "bad").unwrap();
        order.map(|uuid| format!("[[gpu]]\nuuid = \"{uuid}\"\n")).concat()
            + &fault("*Power*", SEGFAULT, &format!("gpu = {bad}"))
    };
    let node = Node::new(&scenario(["good", "bad"]));
    let mut client = node.builder().build().unwrap();
    assert_eq!([client.sample().is_ok(), client.sample().is_ok()], [false, true]);
    node.rewrite(&scenario(["bad", "good"]));
    let gpus = client.sample().unwrap().gpus;
    let found: Vec<_> = gpus.iter().map(|gpu| (gpu.uuid.as_deref().unwrap(), gpu.status)).collect();
    assert_eq!(found, [("bad", GpuStatus::Quarantined), ("good", GpuStatus::Ok)]);
}

#[test]
fn a_quarantined_gpu_that_drops_out_does_not_hide_the_next() {
    let gpus = |uuids: &[&str]| -> String {
        uuids.iter().map(|uuid| format!("[[gpu]]\nuuid = \"{uuid}\"\n")).collect()
    };
    let node = Node::new(&(gpus(&["a", "bad", "c"]) + &fault("*Power*", SEGFAULT, "gpu = 1")));
    let mut client = node.builder().build().unwrap();
    (0..3).for_each(|_| drop(client.sample()));
    assert_eq!(client.status().quarantined.len(), 1);
    node.rewrite(&gpus(&["a", "c"]));
    for _ in 0..2 {
        assert!(
            client
                .sample()
                .unwrap()
                .gpus
                .iter()
                .map(|gpu| gpu.uuid.as_deref().unwrap())
                .eq(["a", "c"])
        );
    }
}

#[test]
fn a_driver_that_is_bad_everywhere_costs_a_handful_of_samplers() {
    for (gpus, more, most) in [
        (1, "", 3),
        (2, "", 3),
        (32, "", 3),
        (32, "every = 2", 10),
        (32, "every = 45", 10),
        (2, "every = 3", 10),
    ] {
        let node = Node::new(&(truth::scenario(gpus) + &fault("*Power*", SEGFAULT, more)));
        let mut host = Host::start(&node);
        let last = (0..60).map(|_| host.sample()).find(|attempt| attempt.state == "disabled");
        assert!(
            last.as_ref().is_some_and(|last| last.starts <= most),
            "{gpus} GPUs, {more}: {last:?}"
        );
        host.finish(&node);
    }
}

#[test]
fn an_answer_just_inside_the_deadline_counts() {
    let node = Node::new(&(truth::scenario(1) + &fault("*GetCount*", "{ delay-ms = 4000 }", "")));
    let mut client = node.builder().timeout(Duration::from_secs(5)).build().unwrap();
    assert_eq!(truth::check(&client.sample().unwrap(), 1), 1);
}

#[test]
fn what_is_missing_for_good_disables_at_once_with_the_remedy() {
    let node = Node::new("gpu = []");
    let cases = [
        (node.builder().binary("/nonexistent"), "GPU_SAMPLER_BINARY"),
        (node.builder().binary(node.scenario()), "GPU_SAMPLER_BINARY"),
        (node.builder().library("/nonexistent.so"), "GPU_SAMPLER_LIBRARY"),
        (node.builder().library("libc.so.6"), "it is not NVML"),
    ];
    for (builder, remedy) in cases {
        let mut client = builder.build().unwrap();
        let error = client.sample().unwrap_err();
        assert!(
            matches!(error, Error::Disabled(_)) && error.to_string().contains(remedy),
            "{error:?}"
        );
        assert_eq!((client.status().state, client.status().strikes), (State::Disabled, 0));
    }
}

#[test]
fn the_off_file_releases_the_driver_until_it_is_removed() {
    let node = Node::new(&truth::scenario(1));
    let mut host = Host::start(&node);
    host.sample().outcome.unwrap();
    fs::write(node.path("off"), "").unwrap();
    assert_eq!(host.sample().outcome.unwrap_err().kind, ProblemKind::Off);
    host.assert_untouched();
    assert_eq!((node.count("nvmlShutdown"), node.processes()), (1, vec![]));
    fs::remove_file(node.path("off")).unwrap();
    let attempt = host.sample();
    assert_eq!((attempt.outcome.is_ok(), attempt.strikes), (true, 0));
    host.finish(&node);
}

#[test]
fn the_disable_variable_starts_nothing() {
    let node = Node::new(&truth::scenario(1));
    let mut host = Host::of(node.command(built("host")).env("GPU_SAMPLER_DISABLE", "1"));
    let attempt = host.sample();
    assert_eq!(
        (attempt.outcome.unwrap_err().kind, &*attempt.state, attempt.starts),
        (ProblemKind::Off, "off", 0)
    );
}

#[test]
fn a_million_failing_polls_log_a_handful_of_lines() {
    for (scenario, polls) in [("segfault", 1_000_000), ("no-driver", 20_000), ("lost-gpu", 200)] {
        let node = Node::builtin(scenario);
        let mut host = Host::start(&node);
        let failed: usize = host.ask(&format!("poll {polls}"));
        assert_eq!(failed, if scenario == "lost-gpu" { 0 } else { polls });
        let log: Vec<String> = host.ask("log");
        assert!((1..=4).contains(&log.len()), "{log:?}");
    }
}

#[test]
fn a_state_that_flaps_cannot_flood_the_log() {
    let node =
        Node::new(&(truth::scenario(1) + &fault("*Power*", "{ return = 999 }", "every = 2")));
    let mut host = Host::start(&node);
    host.ask::<usize>("poll 200");
    let log: Vec<String> = host.ask("log");
    assert!(log.len() == 10 && log[9].contains("no more changes are logged"), "{log:?}");
}
