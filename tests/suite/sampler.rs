//! How the sampler sets itself up, and how it ends.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::{Duration, Instant};

use gpu_sampler_client::ProblemKind;
use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::truth::{self, fault};
use gpu_sampler_tests::{Node, built, signal, state_and_parent, until};
use rustix::process::{Pid, Signal, getpgid, getsid};

fn field(pid: u32, file: &str, name: &str) -> String {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    text.lines()
        .find_map(|line| line.strip_prefix(name))
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .into()
}

#[test]
fn the_sampler_is_cut_off_from_its_host() {
    for kernel in ["threads", "old-kernel"] {
        let node = Node::new(&truth::scenario(1));
        let mut host = Host::start(&node);
        [kernel, "blocks-signals", "opens-many"].into_iter().for_each(|habit| host.adopt(habit));
        assert_eq!(host.sample().confined, Some(true));
        let (worker, keeper) = node.worker_and_keeper();
        let pid = |pid: u32| Pid::from_raw(pid as i32);
        assert_eq!(
            (getsid(pid(worker)).ok(), getpgid(pid(worker)).ok()),
            (pid(keeper), pid(worker))
        );
        for process in [worker, keeper] {
            assert_eq!(field(process, "status", "SigBlk:"), "0000000000000000");
            assert_eq!(field(process, "status", "Threads:"), "1");
            assert_eq!(field(process, "limits", "Max core file size"), "0");
            assert_eq!(field(process, "oom_score_adj", ""), "1000");
        }
        // A forked process gets a table no larger than its open descriptors need.
        assert_eq!(field(worker, "status", "FDSize:"), "64");
        host.finish(&node);
    }
}

#[test]
fn signals_meant_for_the_job_cost_nothing() {
    let node = Node::new(&truth::scenario(1));
    let mut host = Host::start(&node);
    host.sample();
    let (worker, keeper) = node.worker_and_keeper();
    for number in [Signal::USR1, Signal::USR2, Signal::HUP, Signal::INT, Signal::QUIT, Signal::TSTP]
    {
        [worker, keeper].into_iter().for_each(|pid| signal(pid, number));
    }
    assert_eq!(host.sample().starts, 1);
    [worker, keeper].into_iter().for_each(|pid| signal(pid, Signal::TERM));
    node.assert_nothing_left();
    let attempt = host.sample();
    assert_eq!(
        (attempt.outcome.is_ok(), attempt.starts, attempt.strikes, node.count("nvmlShutdown")),
        (true, 2, 0, 1)
    );
    host.finish(&node);
}

#[test]
fn being_suspended_with_the_job_is_no_hang() {
    let node = Node::new(&truth::scenario(1));
    let mut host = Host::with_timeout(&node, "1.5s");
    host.sample();
    let (worker, keeper) = node.worker_and_keeper();
    [worker, keeper].into_iter().for_each(|pid| signal(pid, Signal::STOP));
    let attempt = host.sample();
    assert_eq!(
        (attempt.outcome.is_ok(), attempt.strikes, node.count("nvmlShutdown")),
        (true, 0, 1)
    );
    host.finish(&node);
}

#[test]
fn the_worker_dies_with_its_keeper() {
    let node = Node::new(&(truth::scenario(1) + &fault("*Power*", r#""hang""#, "")));
    let mut host = Host::start(&node);
    host.send("sample");
    until("the hang", || (node.count("nvmlDeviceGetPowerUsage") > 0).then_some(()));
    signal(node.worker_and_keeper().1, Signal::KILL);
    assert_eq!(
        host.receive::<gpu_sampler_tests::host::Attempt>().outcome.unwrap_err().kind,
        ProblemKind::Crash
    );
    host.finish(&node);
}

#[test]
fn a_crash_is_seen_at_once_although_the_drivers_child_holds_the_pipe() {
    let faults = fault("*Memory*", r#""fork""#, "") + &fault("*Power*", r#""segfault""#, "");
    let node = Node::new(&(truth::scenario(1) + &faults));
    let mut host = Host::start(&node);
    assert!(host.sample().outcome.unwrap_err().message.contains("SIGSEGV"));
    host.finish(&node);
}

#[test]
fn a_crash_is_seen_at_once_although_the_pipe_never_closes() {
    let node =
        Node::new(&(truth::scenario(1) + &fault("*PowerUsage", r#""segfault""#, "after = 1")));
    let mut host = Host::start(&node);
    host.sample().outcome.unwrap();
    // Writers that even the keeper cannot end.
    let descriptors = (3..16).map(|number| format!("/proc/{}/fd/{number}", host.process.id()));
    let pipes = descriptors.filter(|path| {
        fs::read_link(path).is_ok_and(|to| to.to_string_lossy().starts_with("pipe"))
    });
    let writers: Vec<_> =
        pipes.map(|path| fs::File::options().write(true).open(path).unwrap()).collect();
    assert!(!writers.is_empty() && host.sample().outcome.unwrap_err().message.contains("SIGSEGV"));
}

#[test]
fn an_overrun_meets_the_guard_page_inside_the_call() {
    let node = Node::new(&(truth::scenario(1) + &fault("*Power*", "{ overrun = 2000 }", "")));
    let problem = node.builder().build().unwrap().sample().unwrap_err().problem();
    assert!(problem.message.contains("SIGSEGV in nvmlDeviceGetPowerUsage"), "{problem}");
}

#[test]
fn where_seccomp_is_refused_sampling_goes_on_and_the_host_is_still_safe() {
    for (action, outcome) in [
        ("{ delay-ms = 0 }", "ok"),
        ("{ signal-group = 9 }", "SIGKILL"),
        ("{ signal-parent = 9 }", ""),
        ("{ signal-parent = 19 }", "ok"),
    ] {
        let node = Node::new(&(truth::scenario(1) + &fault("*Power*", action, "")));
        let mut host = Host::start(&node);
        host.adopt("no-seccomp");
        let attempt = host.sample();
        assert_eq!(attempt.confined, Some(false));
        assert!(
            attempt
                .outcome
                .map_or_else(|problem| problem.message, |_| "ok".into())
                .contains(outcome),
            "{action}"
        );
        host.finish(&node);
    }
}

#[test]
fn the_binary_is_found_beside_its_host_and_never_through_path_or_the_working_directory() {
    let node = Node::new(&truth::scenario(1));
    let copied =
        node.command("install").arg("-D").arg(built("host")).arg("prefix/sbin/host").status();
    assert!(copied.unwrap().success());
    symlink(node.sampler(), node.path("gpu-sampler")).unwrap();
    let first_sample = || {
        let mut command = node.command(node.path("prefix/sbin/host"));
        Host::of(command.env_remove("GPU_SAMPLER_BINARY").env("PATH", node.path("")))
            .sample()
            .outcome
    };
    if !["/usr/bin/gpu-sampler", "/usr/local/bin/gpu-sampler"]
        .iter()
        .any(|path| fs::exists(path).unwrap())
    {
        assert_eq!(first_sample().unwrap_err().kind, ProblemKind::NoSampler);
    }
    fs::create_dir(node.path("prefix/bin")).unwrap();
    fs::rename(node.path("gpu-sampler"), node.path("prefix/bin/gpu-sampler")).unwrap();
    assert!(first_sample().is_ok());
}

#[test]
fn only_the_program_in_a_trees_bin_is_replaced_by_that_trees_small_sampler() {
    let node = Node::new(&truth::scenario(1));
    let install = |name: &str| {
        let script = format!(
            "#!/bin/sh\necho {name} >'{}'\nexec '{}' \"$@\"\n",
            node.path("ran").display(),
            node.sampler().display()
        );
        fs::write(node.path("draft"), script).unwrap();
        assert!(node.command("install").args(["-D", "draft", name]).status().unwrap().success());
    };
    let ran_for = |program: &str| {
        node.builder().binary(node.path(program)).build().unwrap().sample().unwrap();
        fs::read_to_string(node.path("ran")).unwrap().trim().to_owned()
    };
    let (program, small) = ("tree/bin/gpu-sampler", "tree/lib/gpu-sampler/serve/gpu-sampler");
    install(program);
    assert_eq!(ran_for(program), program);
    install(small);
    symlink(node.path(program), node.path("link")).unwrap();
    assert_eq!([ran_for(program), ran_for("link")], [small; 2]);
    for other in ["tree/bin/wrapper", "tree/downloads/gpu-sampler"] {
        install(other);
        assert_eq!(ran_for(other), other);
    }
    fs::set_permissions(node.path("tree"), fs::Permissions::from_mode(0o1777)).unwrap();
    assert_eq!(ran_for(program), program);
}

/// A v1 freezer holds even a process that has been sent SIGKILL.
struct Freezer(std::path::PathBuf);

impl Drop for Freezer {
    fn drop(&mut self) {
        fs::write(self.0.join("freezer.state"), "THAWED").unwrap();
        for pid in fs::read_to_string(self.0.join("cgroup.procs")).unwrap().lines() {
            let _ = fs::write(self.0.with_file_name("cgroup.procs"), pid);
        }
        until("the cgroup to empty", || fs::remove_dir(&self.0).ok());
    }
}

#[test]
fn a_sampler_that_sigkill_cannot_end_is_not_waited_for_and_at_most_two_exist() {
    let folder = format!("/sys/fs/cgroup/freezer/gpu-sampler-test-{}", std::process::id());
    if fs::create_dir(&folder).is_err() {
        return gpu_sampler_tests::cannot_run("root and a v1 freezer");
    }
    let freezer = Freezer(folder.into());
    let node = Node::new(&truth::scenario(1));
    let mut host = Host::with_timeout(&node, "1.5s");
    for stuck in 1..=2 {
        host.sample().outcome.unwrap();
        let (worker, _) = node.worker_and_keeper();
        fs::write(freezer.0.join("cgroup.procs"), worker.to_string()).unwrap();
        fs::write(freezer.0.join("freezer.state"), "FROZEN").unwrap();
        until("the freeze", || state_and_parent(worker).filter(|(state, _)| *state == 'D'));
        let attempt = host.sample();
        assert_eq!(attempt.stuck, stuck);
        assert!(attempt.outcome.unwrap_err().message.contains("SIGKILL has not ended it"));
    }
    let attempt = host.sample();
    assert_eq!((attempt.outcome.unwrap_err().kind, attempt.starts), (ProblemKind::Stuck, 2));
    drop(freezer);
    until("sampling to resume", || host.sample().outcome.ok());
    host.finish(&node);
}

#[test]
fn a_hang_costs_the_timeout_and_at_most_a_second_more() {
    // A deadline stretches while the host is starved, so one attempt on time is enough.
    let is_on_time = |_| {
        let node =
            Node::new(&(truth::scenario(1) + &fault("*GetCount*", r#""hang""#, "after = 1")));
        let mut client = node.builder().timeout(Duration::from_secs(1)).build().unwrap();
        let _ = client.sample();
        let began = Instant::now();
        let is_hang = client.sample().is_err_and(|error| error.problem().kind == ProblemKind::Hang);
        is_hang && (1000..2000).contains(&began.elapsed().as_millis())
    };
    assert!((0..10).any(is_on_time));
}
