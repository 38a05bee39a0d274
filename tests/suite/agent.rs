//! The node's agent, under callers with slurmstepd's name. `tests/slurm` has it leave real cgroups.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::net::UnixStream;
use std::process::Command;

use gpu_sampler_protocol::agent::{Reply, Request, Version};
use gpu_sampler_protocol::{frame, limits};
use gpu_sampler_tests::host::{Audit, Host};
use gpu_sampler_tests::truth::fault;
use gpu_sampler_tests::{Bystander, Node, built, signal, state_and_parent, until};
use rustix::process::Signal;
use serde_json::Value;

use crate::proxy::{PROXY, Polled, caller, code, until_booked};
use crate::status::clients;

fn holding(bytes: u64) -> String {
    format!("[[gpu]]\nprocess = [{{ pid = 100, memory_bytes = {bytes} }}]\n")
}

fn measured_step(node: &Node) -> Host {
    let mut step = caller(node, "slurmstepd", &[]);
    until_booked(&mut step, 100, [4096, 0]);
    step
}

/// The path of a program that runs `first`, and then the node's own.
pub fn wrapped(node: &Node, first: &str) -> String {
    let script = format!("#!/bin/sh\n{first}\nexec {} \"$@\"\n", node.sampler().display());
    fs::write(node.path("script"), script).unwrap();
    // A file that this process has had open for writing may be busy in a child of another test.
    Command::new("install").arg(node.path("script")).arg(node.path("wrapped")).status().unwrap();
    node.path("wrapped").display().to_string()
}

#[track_caller]
fn agent(node: &Node) -> u32 {
    until("just one agent", || Some(node.running("agent")).filter(|all| all.len() == 1))[0]
}

#[test]
fn a_crowd_starts_one_agent_and_one_sampler_and_keeps_no_thread_or_child() {
    let node = Node::new(&holding(4096));
    let program = wrapped(&node, &format!("echo $1 >>{}", node.path("starts").display()));
    let mut steps: Vec<_> =
        (0..50).map(|_| caller(&node, "slurmstepd", &[("GPU_SAMPLER_BINARY", &program)])).collect();
    steps.iter_mut().for_each(|step| step.send("poll 100 100"));
    for step in &mut steps {
        assert!(step.receive::<Polled>()[0].is_ok());
        until_booked(step, 100, [4096, 0]);
        until("it to be alone", || {
            let audit: Audit = step.ask("audit");
            (audit.threads == 1 && !audit.has_children).then_some(())
        });
    }
    assert!(fs::read_to_string(node.path("starts")).unwrap().starts_with("guard\nagent\n"));
    agent(&node);
    assert_eq!(node.count("nvmlInit_v2"), 1);
    until("a row for each", || (clients(&node).len() == 50).then_some(()));
    steps.into_iter().for_each(Host::exit);
    node.assert_nothing_left();
    assert_eq!((node.count("nvmlShutdown"), node.path("agent.socket").exists()), (1, false));
}

#[test]
fn it_has_nothing_of_the_step_that_started_it() {
    let node = Node::new(&holding(4096));
    symlink(built("nvml-caller"), node.path("slurmstepd")).unwrap();
    let script = "ulimit -S -t 1000; ulimit -S -n 50; exec 9</etc/passwd; exec taskset -c $(cut -d' ' -f39 /proc/$$/stat) ./slurmstepd $0";
    let mut step =
        Host::of(node.command("sh").args(["-c", script]).arg(built(PROXY)).env("SECRET", "1"));
    code(&mut step, "nvmlInit_v2");
    until_booked(&mut step, 100, [4096, 0]);

    let read = |pid: &str, name: &str| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
    let line = |pid: &str, name, start| {
        read(pid, name).lines().find(|line| line.starts_with(start)).unwrap().to_owned()
    };
    let session = |pid| gpu_sampler_os::procfs::stat(pid).unwrap().unwrap().session;
    assert_ne!(session(agent(&node)), session(step.process.id()));
    let pid = agent(&node).to_string();
    assert!(!read(&pid, "environ").contains("SECRET"));
    assert!(!line(&pid, "limits", "Max cpu time").contains(" 1000 "));
    assert!(!line(&pid, "limits", "Max open files").contains(" 50 "));
    let processors = |pid: &str| {
        let mask = line(pid, "status", "Cpus_allowed:");
        mask.chars()
            .skip("Cpus_allowed:".len())
            .filter_map(|c| c.to_digit(16))
            .map(u32::count_ones)
            .sum::<u32>()
    };
    assert!(processors(&pid) >= processors("self"));
    let mut files = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    assert!(!files.any(|file| fs::read_link(file.path()).is_ok_and(|it| it.ends_with("passwd"))));
    assert_eq!(fs::metadata(node.path("agent.socket")).unwrap().mode() & 0o777, 0o600);
}

#[test]
fn whatever_happens_to_it_polls_succeed_and_sampling_resumes() {
    let node = Node::new(&holding(4096));
    let mut step = measured_step(&node);
    let harms: [(Signal, &[&str]); 5] = [
        (Signal::KILL, &["agent"]),
        (Signal::TERM, &["agent"]),
        (Signal::STOP, &["agent"]),
        (Signal::STOP, &["guard", "agent"]),
        (Signal::KILL, &["guard", "agent"]),
    ];
    for (round, (harm, roles)) in (1..).zip(harms) {
        agent(&node);
        until("one guard", || (node.running("guard").len() == 1).then_some(()));
        roles.iter().flat_map(|role| node.running(role)).for_each(|pid| signal(pid, harm));
        node.rewrite(&holding(round));
        until_booked(&mut step, 100, [round, 0]);
        if harm == Signal::STOP {
            let stopped = |pid: &u32| state_and_parent(*pid).is_some_and(|(state, _)| state == 'T');
            node.running("guard")
                .into_iter()
                .filter(stopped)
                .for_each(|pid| signal(pid, Signal::CONT));
        }
    }
    step.exit();
    node.assert_nothing_left();
}

#[test]
fn one_that_holds_the_lock_and_never_answers_is_replaced() {
    let node = Node::new(&holding(4096));
    let mut step = measured_step(&node);
    let deaf = agent(&node);
    // It can no longer be reached, and a second step has to do without it.
    fs::remove_file(node.path("agent.socket")).unwrap();
    let second = measured_step(&node);
    assert!(!node.running("agent").contains(&deaf));
    node.rewrite(&holding(1));
    until_booked(&mut step, 100, [1, 0]);
    step.exit();
    second.exit();
    node.assert_nothing_left();
}

#[test]
fn a_new_program_takes_over() {
    let node = Node::new(&holding(4096));
    let mut step = measured_step(&node);
    let old = agent(&node);
    Command::new("cp").arg(built("gpu-sampler-twin")).arg(node.path("new")).status().unwrap();
    fs::rename(node.path("new"), node.sampler()).unwrap();
    until("the new agent", || (agent(&node) != old).then_some(()));
    node.rewrite(&holding(1));
    until_booked(&mut step, 100, [1, 0]);
    step.exit();
    node.assert_nothing_left();
}

#[test]
fn a_peer_that_sends_junk_half_a_frame_or_nothing_costs_the_others_nothing() {
    let node = Node::new(&holding(4096));
    let mut step = measured_step(&node);
    let first = agent(&node);
    let connect = |bytes: &[u8]| {
        let mut socket = UnixStream::connect(node.path("agent.socket")).unwrap();
        // The agent may hang up before the end.
        let _ = socket.write_all(bytes);
        socket
    };
    let heard = |bytes: &[u8]| {
        let mut heard = Vec::new();
        let _ = connect(bytes).read_to_end(&mut heard);
        heard
    };
    let version = frame::encode(&Version::OURS).unwrap();
    let _idle =
        [connect(b""), connect(&version[..3]), connect(&[&version[..], &[9, 0, 0, 0, 0]].concat())];
    let out_of_turn = [
        version.clone(),
        frame::encode(&Request::Poll { meters: true, library: Default::default() }).unwrap(),
    ];
    let huge = Request::Hello(vec![(Vec::new(), vec![0; limits::REQUEST_BYTES])]);
    let oversized = [version.clone(), frame::encode(&huge).unwrap()];
    for junk in [&[0xee; 64][..], &[0; 4], &out_of_turn.concat(), &oversized.concat()] {
        assert!(heard(junk).is_empty());
    }
    assert_eq!(
        heard(&frame::encode(&Version(2)).unwrap()),
        frame::encode(&Reply::Refused).unwrap()
    );

    node.rewrite(&holding(1));
    until_booked(&mut step, 100, [1, 0]);
    assert_eq!((agent(&node), node.count("nvmlInit_v2")), (first, 1));
}

#[test]
fn a_caller_with_another_library_or_no_folder_of_its_own_gets_a_private_agent() {
    let (node, other) = (Node::new(&holding(4096)), Node::new(&holding(7)));
    let _step = measured_step(&node);
    let library = other.library().display().to_string();
    for (name, value, bytes) in
        [("GPU_SAMPLER_LIBRARY", &*library, 7), ("GPU_SAMPLER_RUN_DIR", "/dev/null", 4096)]
    {
        let mut guest = caller(&node, "slurmstepd", &[(name, value)]);
        until_booked(&mut guest, 100, [bytes, 0]);
        assert_eq!((node.running("private-agent").len(), node.running("agent").len()), (1, 1));
        guest.exit();
        until("it to end", || node.running("private-agent").is_empty().then_some(()));
    }
}

#[test]
fn each_steps_own_settings_count_whoever_started_the_agent() {
    let node = Node::new(&holding(4096));
    let foreground = Bystander::of(
        node.command(node.sampler()).env_clear().args(["agent", "--run-dir"]).arg(node.path("")),
    );
    until("its socket", || node.path("agent.socket").exists().then_some(()));
    let mut disabled = caller(&node, "slurmstepd", &[("GPU_SAMPLER_DISABLE", "1")]);
    let _step = measured_step(&node);
    assert_eq!(disabled.ask::<Polled>("poll 100 100"), [Ok([0, 0])]);
    until("both rows", || {
        let states: Vec<_> = clients(&node).iter().map(|client| client["state"].clone()).collect();
        (states.contains(&"off".into()) && states.contains(&"running".into())).then_some(())
    });
    assert_eq!(agent(&node), foreground.pid());
}

#[test]
fn a_client_that_has_given_up_is_rearmed_in_time_and_by_the_switch() {
    for command in [None, Some("on")] {
        let node = Node::new(&(holding(4096) + &fault("nvmlInit*", r#""segfault""#, "")));
        let mut step = caller(&node, "slurmstepd", &[]);
        until("it to give up", || {
            step.ask::<Polled>("poll 100 100");
            clients(&node).pop().filter(|client| client["state"] == "disabled")
        });
        // Each `on` buys three more tries. Left alone, the agent would need ten minutes for these.
        while command.is_some() && node.count("nvmlInit_v2") < 21 {
            let before = node.count("nvmlInit_v2");
            node.run("on");
            until("a new try", || (node.count("nvmlInit_v2") > before).then_some(()));
        }
        node.rewrite(&holding(4096));
        command.map(|command| node.run(command));
        until_booked(&mut step, 100, [4096, 0]);
    }
}

#[test]
fn a_successor_knows_the_gpu_that_hangs() {
    let hang = fault("*ComputeRunningProcesses_v2", r#""hang""#, "gpu = 0");
    let node = Node::new(&format!("[[gpu]]\n{}{hang}", holding(4096)));
    let mut step = caller(&node, "slurmstepd", &[("GPU_SAMPLER_TIMEOUT", "3s")]);
    until_booked(&mut step, 100, [4096, 0]);
    step.exit();
    node.assert_nothing_left();
    // With this deadline, a sampler that asked the bad GPU would never answer.
    let mut step = caller(&node, "slurmstepd", &[("GPU_SAMPLER_TIMEOUT", "1h")]);
    until_booked(&mut step, 100, [4096, 0]);
}

#[test]
fn polls_go_on_without_the_program_and_while_another_is_starting_it() {
    let node = Node::new(&holding(4096));
    let lock = File::create(node.path("agent-start.lock")).unwrap();
    rustix::fs::flock(&lock, rustix::fs::FlockOperation::LockExclusive).unwrap();
    let mut step = caller(&node, "slurmstepd", &[]);
    assert_eq!((step.ask::<Polled>("poll 100 100"), node.processes()), (vec![Ok([0, 0])], vec![]));
    rustix::fs::flock(&lock, rustix::fs::FlockOperation::Unlock).unwrap();

    fs::rename(node.sampler(), node.path("away")).unwrap();
    let mut second = caller(&node, "slurmstepd", &[]);
    assert_eq!(second.ask::<Polled>("poll 100 100"), [Ok([0, 0])]);
    fs::rename(node.path("away"), node.sampler()).unwrap();
    for step in [&mut step, &mut second] {
        until_booked(step, 100, [4096, 0]);
    }
}

#[test]
fn a_program_that_starts_slowly_interrupts_none_of_the_hosts_system_calls() {
    let node = Node::new(&holding(4096));
    let program = wrapped(&node, "sleep 2");
    let mut step = caller(&node, "slurmstepd", &[("GPU_SAMPLER_BINARY", &program)]);
    assert_eq!(step.ask::<Polled>("poll 100 100"), [Ok([0, 0])]);
    // Any signal ends this wait with -1, even one that is then ignored.
    let set = code(&mut step, "epoll_create1 0");
    assert_eq!(code(&mut step, &format!("epoll_wait {set} out 1 3000")), 0);
}

#[test]
fn a_gpu_stays_in_quarantine_when_the_agent_gives_the_driver_another_chance() {
    let crash = |more| fault("*RunningProcesses*", r#""segfault""#, more);
    let one_is_bad = holding(4096) + "[[gpu]]\n" + &crash("gpu = 1");
    let node = Node::new(&one_is_bad);
    let _step = measured_step(&node);
    let client =
        |what, check: fn(&Value) -> bool| until(what, || clients(&node).pop().filter(check));
    client("a quarantine", |it| it["quarantined"][0]["index"] == 1 && it["state"] == "running");

    node.rewrite(&(holding(4096) + "[[gpu]]\n" + &crash("")));
    let disabled = client("it to give up", |it| it["state"] == "disabled");
    node.rewrite(&one_is_bad);
    let rearmed =
        client("a quarantine", |it| it["quarantined"][0]["index"] == 1 && it["state"] == "running");
    assert_eq!(rearmed["faults"], disabled["faults"]);
}
