//! Every fault at every stage. In each cell the host lives, returns by its deadline, is told
//! nothing false, and is left as it was.

use std::{thread, time::Duration};

use gpu_sampler_client::ProblemKind::{self, *};
use gpu_sampler_tests::Node;
use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::truth::{self, FAULTS};

const GPUS: usize = 3;
const OFTEN: [&str; 3] = ["times = 1", "every = 2", ""];

/// Every call that concerns one GPU outside MIG.
const QUERIES: [&str; 14] = [
    "nvmlDeviceGetHandleByIndex_v2",
    "nvmlDeviceGetUUID",
    "nvmlDeviceGetMigMode",
    "nvmlDeviceGetName",
    "nvmlDeviceGetMinorNumber",
    "nvmlDeviceGetPciInfo_v3",
    "nvmlDeviceGetMemoryInfo_v2",
    "nvmlDeviceGetPowerUsage",
    "nvmlDeviceGetTotalEnergyConsumption",
    "nvmlDeviceGetComputeRunningProcesses_v2",
    "nvmlDeviceGetGraphicsRunningProcesses_v2",
    "nvmlDeviceGetMPSComputeRunningProcesses_v2",
    "nvmlDeviceGetProcessUtilization",
    "nvmlDeviceGetUtilizationRates",
];

/// The same for its health.
const HEALTH: [&str; 9] = [
    "nvmlDeviceGetEnforcedPowerLimit",
    "nvmlDeviceGetTotalEccErrors",
    "nvmlDeviceGetRemappedRows",
    "nvmlDeviceGetFieldValues",
    "nvmlDeviceRegisterEvents",
    "nvmlDeviceGetTemperatureV",
    "nvmlDeviceGetClockInfo",
    "nvmlDeviceGetCurrentClocksEventReasons",
    "nvmlGpmQueryDeviceSupport",
];

/// What the host should notice of a fault.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    /// It ends the sampler, with this kind and these words in the report.
    Fatal(ProblemKind, &'static str),
    /// Every sample is complete.
    Harmless,
    /// It depends on the stage.
    Varies,
}

fn cell(action: &str, effect: Effect, call: &str, more: &str) {
    let node = Node::new(&(truth::scenario(GPUS) + &truth::fault(call, action, more)));
    let timeout = if matches!(effect, Effect::Fatal(Hang, _)) { 1500 } else { 20_000 };
    let mut host = Host::with_timeout(&node, &format!("{timeout}ms"));
    let on_the_way_out = ["nvmlShutdown", "unload"].contains(&call);
    let (mut problems, mut complete) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let attempt = host.sample();
        // Two deadlines and the ending of a sampler, with room for a busy machine.
        assert!(attempt.took < Duration::from_millis(2 * timeout + 15_000));
        complete.push(attempt.outcome.as_ref().map_or(0, |sample| truth::check(sample, GPUS)));
        problems
            .extend(attempt.outcome.map_or_else(|problem| vec![problem], |sample| sample.problems));
    }
    host.finish(&node);
    assert_eq!(node.count(call) > 0, call != "unload", "the driver's destructors must never run");

    let runs_once = ["load", "nvmlInit_v2"]
        .iter()
        .chain(&QUERIES[..2])
        .chain(&QUERIES[3..6])
        .any(|c| *c == call);
    match effect {
        Effect::Harmless => assert_eq!(complete, [GPUS; 3], "{problems:?}"),
        _ if on_the_way_out => assert_eq!(complete, [GPUS; 3], "{problems:?}"),
        Effect::Fatal(..) if runs_once && more.contains("every") => {}
        Effect::Fatal(kind, words) => {
            let call = if call == "load" { "dlopen" } else { call };
            let named = |p: &&gpu_sampler_client::Problem| {
                p.kind == kind && p.call.as_deref() == Some(call)
            };
            assert!(
                problems.iter().filter(named).any(|p| p.message.contains(words)),
                "{problems:?}"
            );
            match (more.contains("times"), more.contains("gpu")) {
                // On a busy machine, the GPU's own probe can take more than its second.
                (true, _) if kind == Hang && complete[0] == 0 && complete[1] == GPUS - 1 => {}
                (true, _) => {
                    assert_eq!(complete, [0, GPUS, GPUS], "a single fault costs a single sample")
                }
                (false, true) => assert!(complete[2] >= GPUS - 1, "one bad GPU costs one GPU"),
                (false, false) => {}
            }
        }
        Effect::Varies => {}
    }
}

/// The queries take turns, so that the rows together meet each of them in every way.
fn row(number: usize, effect: Effect) {
    let mut cells = vec![("nvmlShutdown", String::new()), ("unload", String::new())];
    for (turn, often) in OFTEN.into_iter().enumerate() {
        cells.extend(
            ["load", "nvmlInit_v2", "nvmlDeviceGetCount_v2"].map(|call| (call, often.into())),
        );
        cells.push((QUERIES[(number + 5 * turn) % QUERIES.len()], often.into()));
        cells.push((
            QUERIES[(number + 5 * turn + 7) % QUERIES.len()],
            format!("{often},gpu = {turn}"),
        ));
    }
    // A crowd of spinning samplers would starve the healthy ones past their deadline.
    let at_once = if FAULTS[number].contains("spin") { 4 } else { cells.len() };
    for batch in cells.chunks(at_once) {
        thread::scope(|scope| {
            for (call, more) in batch {
                let thread = thread::Builder::new()
                    .name(format!("{} in {call} with {more}", FAULTS[number]));
                thread
                    .spawn_scoped(scope, move || cell(FAULTS[number], effect, call, more))
                    .unwrap();
            }
        });
    }
}

macro_rules! rows {
    ($($number:literal $name:ident $effect:expr,)*) => {
        const _: () = assert!([$($number),*].len() == FAULTS.len());
        $(#[test] fn $name() { use Effect::*; row($number, $effect) })*
    };
}

rows! {
    0 segfault Fatal(Crash, "SIGSEGV"),
    1 abort Fatal(Crash, "SIGABRT"),
    2 exit Fatal(Crash, "status 0"),
    3 corrupt_heap Fatal(Crash, "invalid pointer"),
    4 small_overrun Harmless,
    5 large_overrun Varies,
    6 stack_overflow Fatal(Crash, "SIGSEGV"),
    7 sleep_with_signals_blocked Fatal(Hang, "1s 500ms"),
    8 spin Fatal(Hang, "Spin"),
    9 stop_itself Fatal(Hang, "Stop"),
    10 slow_answer Harmless,
    11 memory_leak Harmless,
    12 descriptor_leak Harmless,
    13 close_descriptors Varies,
    14 scribble_on_descriptors Varies,
    15 flood_output Harmless,
    16 fork_a_child Harmless,
    17 kill_its_group Harmless,
    18 kill_its_parent Harmless,
    19 stop_its_parent Harmless,
    20 nonsense Varies,
    21 error_code Varies,
}

#[test]
fn each_query_fails_alone() {
    for action in [r#""nonsense""#, "{ return = 999 }", "{ return = 0 }"] {
        for call in QUERIES {
            let node = Node::new(&(truth::scenario(2) + &truth::fault(call, action, "gpu = 1")));
            let sample = node.builder().build().unwrap().sample().unwrap();
            assert_eq!(truth::check(&sample, 2), 1, "{action} in {call}");
            let costs_the_gpu = QUERIES[..2].contains(&call);
            assert_eq!(
                (sample.problems.len(), sample.gpus[1].uuid.is_none()),
                (1, costs_the_gpu),
                "{sample:?}"
            );
        }
    }
}

#[test]
fn a_fatal_health_query_costs_one_sample_and_the_health_figures() {
    let check = |call: &str, action: &str, timeout: &str| {
        let node = Node::new(&(truth::scenario(2) + &truth::fault(call, action, "")));
        let mut host = Host::with_timeout(&node, timeout);
        assert_eq!(host.sample().outcome.unwrap_err().call.as_deref(), Some(call));
        for _ in 0..3 {
            let attempt = host.sample();
            let sample = attempt.outcome.unwrap();
            assert_eq!((truth::check(&sample, 2), attempt.strikes), (2, 0));
            assert!(sample.problems[0].message.starts_with("the health of the GPUs is unknown"));
        }
        host.finish(&node);
        assert_eq!(node.count(call), 1);
        let check = node.run(&format!("health-check --no-drain --timeout {timeout}"));
        assert_eq!((check.code, &*check.stdout), (Some(0), ""));
    };
    thread::scope(|scope| {
        for call in HEALTH.into_iter().chain(["nvmlEventSetWait_v2"]) {
            scope.spawn(move || check(call, r#""segfault""#, "20s"));
        }
    });
    check(HEALTH[0], r#""hang""#, "2s");
}

#[test]
fn the_list_of_queries_is_complete() {
    let node = Node::new(&truth::scenario(1));
    node.builder().build().unwrap().sample().unwrap();
    let calls = node.calls().into_iter().filter(|call| call.gpu.is_some()).map(|call| call.name);
    let (health, others): (Vec<_>, Vec<_>) = calls.partition(|it| HEALTH.contains(&it.as_str()));
    assert_eq!(others, QUERIES);
    assert!(HEALTH.iter().all(|call| health.iter().any(|made| made == call)), "{health:?}");
}
