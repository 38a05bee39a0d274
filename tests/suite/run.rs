//! `run`: the command's totals, and a command that cannot tell that it is watched.

use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Stdio};
use std::time::Instant;
use std::{fs, thread};

use gpu_sampler_tests::truth::{self, FAULTS, fault, uuid};
use gpu_sampler_tests::{Bystander, Node, Ran, built, signal, until};
use rustix::process::Signal;
use serde_json::{Value, json};

const GIB: u64 = 1 << 30;

/// A shell script under `run`, which ends when its input does.
pub struct Job<'a> {
    node: &'a Node,
    pub run: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl<'a> Job<'a> {
    pub fn start(node: &'a Node, script: &str, environment: &[(&str, &str)]) -> Self {
        let mut command = node.cli("run --report report.json -- sh -c");
        command.arg(script).env("GPU_SAMPLER_INTERVAL", "100ms").envs(environment.iter().copied());
        let mut run = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Self { node, output: BufReader::new(run.stdout.take().unwrap()).lines(), run }
    }

    pub fn line(&mut self) -> String {
        self.output.next().unwrap().unwrap()
    }

    /// Changes the driver, and waits until a whole sample of it has been booked.
    pub fn see(&self, scenario: &str) {
        self.node.show(scenario);
    }

    pub fn finish(self) -> (Value, Ran) {
        let ran = self.run.wait_with_output().unwrap().into();
        self.node.assert_nothing_left();
        (serde_json::from_slice(&fs::read(self.node.path("report.json")).unwrap()).unwrap(), ran)
    }
}

pub fn gpu(joules: u64, processes: &str) -> String {
    format!(
        "[[gpu]]\npower_milliwatts = 0\nenergy_millijoules = {}\nprocess = [{processes}]\n",
        joules * 1000
    )
}

pub fn holds(pid: impl std::fmt::Display, gib: u64, more: &str) -> String {
    format!("{{ pid = {pid}, memory_bytes = {}, {more} }},", gib * GIB)
}

#[test]
fn several_gpus_a_daemon_a_stranger_and_a_counter_reset() {
    let (node, stranger) = (Node::new(&(gpu(1000, "") + &gpu(500, ""))), Bystander::start());
    let mut job = Job::start(
        &node,
        "exec 3<&0; echo $$; (setsid cat <&3 >/dev/null 2>&1 & echo $!); echo; read x; exit 7",
        &[],
    );
    let (shell, daemon, _orphaned) = (job.line(), job.line(), job.line());
    job.see(&(gpu(1000, "") + &gpu(500, "")));
    let step = |joules: [u64; 2], gib: [u64; 2]| {
        let both_lists =
            holds(&shell, gib[0], "sm_percent = 30, kinds = [\"compute\", \"graphics\"]");
        gpu(joules[0], &(both_lists + &holds(stranger.pid(), 40, "sm_percent = 50")))
            + &gpu(joules[1], &holds(&daemon, gib[1], "sm_percent = 70"))
    };
    job.see(&step([1200, 600], [8, 1]));
    job.see(&step([50, 700], [2, 6]));
    let (report, ran) = job.finish();

    let keys = ["schema", "source", "exit_code", "signal", "memory_peak_bytes", "energy_joules"];
    assert_eq!(
        json!(keys.map(|key| &report[key])),
        json!([1, "simulated", 7, null, 9 * GIB, 450.0])
    );
    let keys = ["uuid", "memory_peak_bytes", "energy_joules", "energy_method", "shared"];
    let each = json!([0, 1].map(|gpu| keys.map(|key| &report["gpus"][gpu][key])));
    assert_eq!(
        each,
        json!([
            [uuid(0), 8 * GIB, 250.0, "counter", true],
            [uuid(1), 6 * GIB, 200.0, "counter", false]
        ])
    );
    let [mean, measured, idle] = ["sm_mean_percent", "sm_measured_seconds", "idle_seconds"]
        .map(|key| report[key].as_f64().unwrap());
    assert!((mean - 100.0 * (measured - idle) / measured).abs() < 1.0, "{report}");
    assert_eq!(
        (&report["sampler"]["starts"], &report["sampler"]["state"]),
        (&json!(1), &json!("running"))
    );
    assert!(
        ran.code == Some(7)
            && ["simulated", "9.0 GiB", "450 J", "shared", "SM use"]
                .iter()
                .all(|words| ran.stderr.contains(words)),
        "{ran:?}"
    );
}

#[test]
fn a_crash_halfway_gives_a_coverage_near_one_half() {
    let healthy = gpu(0, &holds("\"job\"", 3, "sm_percent = 80"));
    let node = Node::new(&healthy);
    let began = Instant::now();
    let job = Job::start(&node, "read x", &[]);
    until("twenty samples", || (node.count("nvmlDeviceGetCount_v2") > 20).then_some(()));
    node.rewrite(&(healthy + &fault("*GetCount*", r#""segfault""#, "")));
    thread::sleep(began.elapsed());
    let (report, ran) = job.finish();
    assert!((0.25..0.55).contains(&report["coverage"].as_f64().unwrap()), "{report}");
    assert_eq!(
        json!(["sm_mean_percent", "memory_mean_bytes", "idle_seconds"].map(|key| &report[key])),
        json!([80.0, 3 * GIB, 0.0])
    );
    assert!(ran.stderr.contains("▇?") && ran.stderr.contains("SIGSEGV"), "{ran:?}");
}

#[test]
fn mig_with_holes_and_mps_on_two_gpus() {
    let (node, server) = (Node::new("[[gpu]]"), Bystander::start());
    let mut job = Job::start(&node, "echo $$; read x", &[]);
    let shell = job.line();
    let mps = |gib| {
        gpu(
            0,
            &(holds(server.pid(), 30, "sm_percent = 90")
                + &holds(&shell, gib, "kinds = [\"mps\"]")),
        )
    };
    let mig = gpu(0, &(holds(&shell, 1, "slice = 2") + &holds(&shell, 2, "slice = 6")))
        + "slice = [{ index = 2 }, { index = 6 }]\n";
    job.see(&(mps(4) + &mps(8) + &mig));
    let (report, ran) = job.finish();
    assert_eq!(
        json!([0, 1, 2].map(|gpu| &report["gpus"][gpu]["memory_peak_bytes"])),
        json!([4 * GIB, 8 * GIB, 3 * GIB])
    );
    assert_eq!(
        json!(["memory_peak_bytes", "sm_mean_percent", "idle_seconds"].map(|key| &report[key])),
        json!([15 * GIB, null, null])
    );
    assert!(!ran.stderr.contains("sat idle"));
}

#[test]
fn given_gpus_are_listed_as_idle_where_they_can_be_told() {
    let cases: [(&str, &str, &[usize], bool); 8] = [
        ("GPU-00000001", "", &[1], false),
        ("1, 0", "", &[0, 1], false),
        ("1", "PCI_BUS_ID", &[1], false),
        ("1", "", &[], true),
        ("GPU-0000000", "", &[], true),
        ("0,7", "PCI_BUS_ID", &[0], true),
        ("7,0", "PCI_BUS_ID", &[], true),
        ("-1", "", &[], false),
    ];
    for (list, order, expected, doubted) in cases {
        let node = Node::new("[[gpu]]\n[[gpu]]");
        let job = Job::start(
            &node,
            "read x",
            &[("CUDA_VISIBLE_DEVICES", list), ("CUDA_DEVICE_ORDER", order)],
        );
        job.see("[[gpu]]\n[[gpu]]");
        let (report, ran) = job.finish();
        let listed = report["gpus"]
            .as_array()
            .unwrap()
            .iter()
            .map(|gpu| json!([gpu["uuid"], gpu["used"], gpu["sm_mean_percent"]]));
        assert!(
            listed.eq(expected.iter().map(|gpu| json!([uuid(*gpu), false, 0.0]))),
            "{list}: {report}"
        );
        assert_eq!(
            (ran.stderr.contains("cannot be tied"), ran.stderr.contains("sat idle")),
            (doubted, !expected.is_empty()),
            "{list}"
        );
    }
}

#[test]
fn under_every_fault_the_command_keeps_its_output_and_status() {
    let cell = |action: &str, call: &str| {
        let node = Node::new(&(truth::scenario(2) + &fault(call, action, "")));
        let deadlines = [("GPU_SAMPLER_TIMEOUT", "1h"), ("GPU_SAMPLER_START_TIMEOUT", "1h")];
        let mut job = Job::start(&node, "read x; echo out $x; echo err >&2; exit 42", &deadlines);
        let awaited = if call == "nvmlShutdown" { "nvmlDeviceGetCount_v2" } else { call };
        until("the fault", || (node.count(awaited) > 0).then_some(()));
        writeln!(job.run.stdin.as_ref().unwrap(), "in").unwrap();
        assert_eq!((job.line(), job.output.next().is_none()), ("out in".into(), true));
        let (report, ran) = job.finish();
        assert_eq!((ran.code, &report["exit_code"]), (Some(42), &json!(42)));
        assert!(
            ran.stderr.starts_with("err\ngpu-sampler: ")
                && ran.stderr.len() < 5000
                && !ran.stderr.contains('\x1b'),
            "{ran:?}"
        );
    };
    for call in ["load", "nvmlInit_v2", "nvmlDeviceGetComputeRunningProcesses_v2", "nvmlShutdown"] {
        thread::scope(|scope| {
            FAULTS.iter().for_each(|action| _ = scope.spawn(move || cell(action, call)))
        });
    }
}

#[test]
fn the_command_inherits_what_it_would_have_without_us() {
    let node = Node::new("[[gpu]]");
    let probe = "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; env | grep -v ^_=";
    for setup in ["", "env --ignore-signal=PIPE,HUP,INT,CHLD --block-signal=USR1,CHLD"] {
        let seen = |through: &str| {
            let line = format!("{setup} {through} bash -c \"$0\" <&-");
            Ran::of(node.command("sh").args(["-c", &line, probe]).arg(built("gpu-sampler-twin")))
                .stdout
        };
        assert_eq!(seen("\"$1\" run --"), seen(""));
        assert!(seen("").contains("SigIgn"));
    }
}

#[test]
fn it_exits_as_the_command_did() {
    let node = Node::new("[[gpu]]");
    let status = |command: &str| {
        node.cli(&format!("run --report report.json {command}"))
            .stderr(Stdio::null())
            .status()
            .unwrap()
    };
    assert_eq!(
        ["true", "-- false", "./no-such-command", "/dev/null"]
            .map(|command| status(command).code()),
        [0, 1, 127, 126].map(Some)
    );
    fs::write(node.path("crash"), "ulimit -c 0; kill -SEGV $$").unwrap();
    assert_eq!(
        (status("sh crash").signal(), status("sh crash").core_dumped()),
        (Some(libc::SIGSEGV), false)
    );
    let ran = node.run("run --library /nonexistent -- echo --json --timeout");
    assert_eq!((ran.code, &*ran.stdout), (Some(0), "--json --timeout\n"));
}

#[test]
fn a_schedulers_sigterm_reaches_the_command_and_the_report_is_still_written() {
    let node = Node::new("[[gpu]]");
    let mut job = Job::start(&node, "trap 'echo warned' USR1; echo; while :; do read x; done", &[]);
    job.line();
    signal(job.run.id(), Signal::USR1);
    assert_eq!(job.line(), "warned");
    signal(job.run.id(), Signal::TERM);
    let (report, ran) = job.finish();
    assert_eq!(
        (ran.code, &report["exit_code"], &report["signal"]),
        (None, &json!(null), &json!(15))
    );
}

#[test]
fn each_signal_reaches_the_command_once_however_it_was_aimed() {
    let node = Node::new("[[gpu]]");
    // Real-time signals queue, so a double delivery cannot hide by merging.
    let source = r#"#include <signal.h>
        #include <stdio.h>
        int main(void) {
            sigset_t all; sigfillset(&all); sigprocmask(SIG_BLOCK, &all, 0);
            for (int number = 0; number != SIGTERM; sigwait(&all, &number)) printf("%d\n", number), fflush(stdout);
        }"#;
    fs::write(node.path("listener.c"), source).unwrap();
    assert!(node.command("cc").args(["-o", "listener", "listener.c"]).status().unwrap().success());
    let mut run = node
        .cli("run ./listener")
        .process_group(0)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(run.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "0");
    for (number, aim) in [("40", "-"), ("41", ""), ("42", "-"), ("43", "")] {
        let kill = format!("kill -s {number} -- {aim}{}", run.id());
        assert!(node.command("bash").args(["-c", &kill]).status().unwrap().success());
        assert_eq!(lines.next().unwrap(), number);
    }
    signal(run.id(), Signal::TERM);
    assert_eq!((lines.next(), run.wait().unwrap().code()), (None, Some(0)));
}

#[test]
fn a_bad_environment_does_not_keep_the_command_from_running() {
    let node = Node::new("[[gpu]]");
    let ran = Ran::of(
        node.cli("run echo hi").env("GPU_SAMPLER_INTERVAL", "1ms").env("GPU_SAMPLER_DISABLE", "2"),
    );
    assert!(ran.stdout == "hi\n" && ran.stderr.matches("ignoring it").count() == 2, "{ran:?}");
    assert_eq!(
        ["run --interval 1ms true", "--simulate list run true"].map(|flags| node.run(flags).code),
        [Some(2); 2]
    );
}

#[test]
fn an_entry_in_doubt_keeps_an_unreadable_gpu_in_the_account() {
    let scenario =
        format!("[[gpu]]\n[[gpu]]\n{}", fault("*Processes*", "{ return = 999 }", "gpu = 0"));
    let node = Node::new(&scenario);
    let job = Job::start(&node, "read x", &[("CUDA_VISIBLE_DEVICES", "0")]);
    (0..2).for_each(|_| job.see(&scenario));
    let (report, _) = job.finish();
    assert!(
        report["memory_peak_bytes"].is_null() && report["coverage"].as_f64() <= Some(0.5),
        "{report}"
    );
}

#[test]
fn an_unwritable_report_is_refused_before_the_command_starts() {
    let node = Node::new("[[gpu]]");
    for path in ["no/such/report", ".", "folder/", "/proc/report", "/dev/null"] {
        let ran = node.run(&format!("run --report {path} -- echo started"));
        assert!(
            ran.code == Some(2) && ran.stdout.is_empty() && ran.stderr.contains("cannot write"),
            "{ran:?}"
        );
    }
    fs::create_dir(node.path("gone")).unwrap();
    let ran = node.run("run --report gone/report -- rmdir gone");
    assert!(ran.code == Some(0) && ran.stderr.contains("\"elapsed_seconds\""), "{ran:?}");
}

/// Project-HAMi/HAMi-core#112
#[test]
fn in_a_pid_namespace_a_recycled_pid_is_not_charged_and_host_pids_are_not_idleness() {
    let node = Node::new("[[gpu]]");
    let in_namespace = |listed: u32, script: &str| {
        node.rewrite(&gpu(0, &holds(listed, 5, "sm_percent = 50")));
        let mut command = node.command("unshare");
        command.args([
            "--user",
            "--map-root-user",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-c",
            script,
        ]);
        let ran = Ran::of(command.arg(built("gpu-sampler-twin")));
        (!ran.stderr.starts_with("unshare")).then(|| ran.json())
    };
    let prelude = r#"
        polls() { cat journal 2>/dev/null | grep -c GetCount; }
        settle() { n=$(polls); until [ "$(polls)" -gt $((n + 2)) ]; do sleep 0.01; done; }
        as_5000() { echo 4999 > /proc/sys/kernel/ns_last_pid; sleep 100 >/dev/null 2>&1 & }"#;
    fs::write(node.path("prelude"), prelude).unwrap();
    let run = |job: &str| {
        format!(r#""$0" run --interval 100ms --report r -- sh -c '. ./prelude; {job}'; cat r"#)
    };

    let Some(report) = in_namespace(645_400, &run("settle")) else {
        return gpu_sampler_tests::cannot_run("a user namespace");
    };
    assert_eq!(
        json!(["coverage", "memory_peak_bytes", "idle_seconds"].map(|key| &report[key])),
        json!([0.0, null, null])
    );

    // A stranger has the pid, exits, and stays in the driver's list while the job takes the pid.
    let job = "settle; kill 5000; while kill -0 5000; do sleep 0.01; done; as_5000; [ $! = 5000 ] && settle";
    let report = in_namespace(
        5000,
        &format!(
            ". ./prelude; (as_5000; touch up; wait) & until [ -e up ]; do sleep 0.01; done; {}",
            run(job)
        ),
    )
    .unwrap();
    assert_eq!(
        json!(["exit_code", "memory_peak_bytes", "gpus"].map(|key| &report[key])),
        json!([0, 0, []])
    );
}
