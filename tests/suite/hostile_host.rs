//! Hosts that do what C daemons do.

use std::{fs, os::fd::AsRawFd, process::Stdio, thread, time::Duration};

use gpu_sampler_client::ProblemKind;
use gpu_sampler_os::procfs::ProcessStatus;
use gpu_sampler_tests::host::{Attempt, Host};
use gpu_sampler_tests::truth::{self, fault};
use gpu_sampler_tests::{Node, built, signal, until};
use rustix::process::Signal;

/// A sample, a crash, a hang and a sample again, each reported in full.
fn lives_through_faults(habits: &[&str]) -> (Node, Host) {
    let crash = fault("*GetCount*", r#""segfault""#, "after = 1,times = 1");
    let node = Node::new(
        &(truth::scenario(1) + &crash + &fault("*GetCount*", r#""hang""#, "after = 2,times = 1")),
    );
    let mut host = Host::with_timeout(&node, "1.5s");
    habits.iter().for_each(|habit| host.adopt(habit));
    assert_eq!(truth::check(&host.sample().outcome.unwrap(), 1), 1);
    for words in ["SIGSEGV in nvmlDeviceGetCount_v2", "1s 500ms in nvmlDeviceGetCount_v2"] {
        let problem = host.sample().outcome.unwrap_err();
        assert!(problem.message.contains(words), "{problem}");
    }
    assert_eq!(truth::check(&host.sample().outcome.unwrap(), 1), 1);
    (node, host)
}

macro_rules! hosts {
    ($($name:ident $habits:expr,)*) => {$(
        #[test]
        fn $name() {
            let (node, host) = lives_through_faults(&$habits);
            host.finish(&node);
        }
    )*};
}

hosts! {
    has_many_threads ["threads"],
    reaps_any_child ["reaps"],
    ignores_sigchld ["ignores-sigchld"],
    blocks_and_ignores_signals ["blocks-signals"],
    is_interrupted_all_the_time ["is-interrupted"],
    has_more_than_1024_descriptors ["opens-many"],
    runs_on_a_kernel_without_pidfd ["old-kernel"],
    reaps_on_a_kernel_without_pidfd ["old-kernel", "reaps", "threads"],
}

#[test]
fn has_closed_its_standard_descriptors() {
    let (node, mut host) = lives_through_faults(&["closes-stdio"]);
    assert!(!host.ask::<bool>("writes-to-stdio"), "the client took one of descriptors 0 to 2");
    host.finish(&node);
}

#[test]
fn forks_while_we_sample() {
    let (node, mut host) = lives_through_faults(&["threads", "forks"]);
    host.ask::<()>("drop");
    node.assert_nothing_left();
    host.exit();
}

#[test]
fn a_forked_copy_leaves_the_parents_sampler_alone() {
    let node = Node::new(&truth::scenario(1));
    let mut host = Host::start(&node);
    host.sample();
    assert!(host.ask::<bool>("fork-and-drop") && host.ask::<bool>("fork-and-sample"));
    let attempt = host.sample();
    assert_eq!((attempt.outcome.is_ok(), attempt.starts, node.count("nvmlInit_v2")), (true, 1, 2));
    host.ask::<()>("monitor");
    assert!((0..20).all(|_| host.ask("fork-and-drop")));
    assert_eq!((node.count("nvmlShutdown"), node.processes().len()), (1, 2));
    host.finish(&node);
}

#[test]
fn a_forked_copy_that_holds_the_pipes_does_not_keep_the_sampler() {
    let node = Node::new(&truth::scenario(1));
    let mut host = Host::start(&node);
    host.sample();
    let copy = host.ask("fork-and-linger");
    host.ask::<()>("drop");
    assert_eq!((node.count("nvmlShutdown"), node.processes()), (1, vec![]));
    signal(copy, Signal::KILL);
}

#[test]
fn is_killed_while_a_driver_call_hangs() {
    for action in [r#""hang""#, r#""stop""#] {
        let node = Node::new(&(truth::scenario(1) + &fault("*PowerUsage", action, "after = 1")));
        let mut host = Host::start(&node);
        host.sample();
        let copy = host.ask("fork-and-linger");
        host.send("sample");
        until("the hang", || (node.count("nvmlDeviceGetPowerUsage") == 2).then_some(()));
        drop(host);
        node.assert_nothing_left();
        signal(copy, Signal::KILL);
    }
}

#[test]
fn is_out_of_descriptors_or_processes() {
    let node = Node::new(&truth::scenario(1));
    let mut host = Host::start(&node);
    // Each limit fails the start at another step.
    for limit in
        (5..=11).map(|count| format!("limit-descriptors {count}")).chain(["limit-processes".into()])
    {
        host.ask::<()>(&limit);
        let attempt = host.sample();
        host.ask::<()>("lift-limits");
        assert_eq!(
            (attempt.outcome.unwrap_err().kind, attempt.strikes),
            (ProblemKind::NoResources, 0),
            "{limit}"
        );
        host.assert_untouched();
        host.ask::<()>("rearm");
    }
    host.sample().outcome.unwrap();
    host.ask::<()>("limit-descriptors 0");
    host.sample().outcome.unwrap();
    host.ask::<()>("lift-limits");
    host.finish(&node);
}

#[test]
fn is_stopped_for_longer_than_the_deadline() {
    let node = Node::new("gpu = []");
    let gate = node.path("gate");
    assert!(node.command("mkfifo").arg(&gate).status().unwrap().success());
    node.rewrite(
        &(truth::scenario(1) + &fault("*PowerUsage", &format!("{{ block-on = {gate:?} }}"), "")),
    );
    let mut host = Host::with_timeout(&node, "2s");
    host.send("sample");
    // Opens once the driver is blocked on it, and holds the driver until it is closed.
    let gate = fs::File::options().write(true).open(gate).unwrap();
    signal(host.process.id(), Signal::STOP);
    thread::sleep(Duration::from_millis(2500));
    let waits = || -> u32 {
        let status = ProcessStatus::of(host.process.id()).unwrap();
        status.field("voluntary_ctxt_switches").unwrap().parse().unwrap()
    };
    let before = waits();
    signal(host.process.id(), Signal::CONT);
    // The wait that was interrupted goes on, and only the ones after it look at the deadline.
    until("the host to go on waiting", || (waits() > before + 3).then_some(()));
    drop(gate);
    let attempt: Attempt = host.receive();
    assert_eq!((attempt.outcome.map(drop), attempt.strikes), (Ok(()), 0));
    host.finish(&node);
}

#[test]
#[allow(unsafe_code)]
fn has_its_sampler_on_a_file_system_that_hangs() {
    let node = Node::new(&truth::scenario(1));
    fs::remove_file(node.sampler()).unwrap();
    assert!(
        node.command("cp")
            .arg(built("gpu-sampler-twin"))
            .arg(node.sampler())
            .status()
            .unwrap()
            .success()
    );
    // `exec` waits for the holder of a lease, as it would for a server.
    let lease = fs::File::open(node.sampler()).unwrap();
    const F_SETSIG: i32 = 10;
    let set = |request, value: i32| {
        // SAFETY: plain requests on a descriptor of ours. SIGURG is ignored by default.
        assert_eq!(unsafe { libc::fcntl(lease.as_raw_fd(), request, value) }, 0)
    };
    set(F_SETSIG, libc::SIGURG);
    set(libc::F_SETLEASE, libc::F_WRLCK);
    let mut host = Host::with_timeout(&node, "300ms");
    let kinds = [(); 3].map(|()| host.sample().outcome.unwrap_err().kind);
    assert_eq!(kinds, [ProblemKind::Hang, ProblemKind::Hang, ProblemKind::Stuck]);
    set(libc::F_SETLEASE, libc::F_UNLCK);
    host.finish(&node);
}

#[test]
fn gives_the_samplers_pid_to_another_child() {
    let private = ["--user", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"];
    for kernel in ["blocks-signals", "old-kernel"] {
        let node = Node::new(&truth::scenario(1));
        if !node
            .command("unshare")
            .args(private)
            .arg("true")
            .stderr(Stdio::null())
            .status()
            .is_ok_and(|s| s.success())
        {
            return gpu_sampler_tests::cannot_run("a user namespace");
        }
        let mut host = Host::of(node.command("unshare").args(private).arg(built("host")));
        host.adopt(kernel);
        host.sample().outcome.unwrap();
        // In a fresh namespace the worker's pid is the next after its keeper's.
        let keeper = node.calls()[0].pid - 1;
        assert_eq!(host.ask::<u32>(&format!("recycle {keeper}")), keeper);
        assert_eq!(host.sample().outcome.unwrap_err().kind, ProblemKind::Crash);
        assert!(host.ask::<bool>(&format!("is-my-living-child {keeper}")), "{kernel}");
    }
}
