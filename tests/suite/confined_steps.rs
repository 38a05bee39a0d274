//! A step gets the GPUs and the pids that it would get without us. `tests/slurm` has real Slurm confine them.

use std::fs;
use std::os::unix::fs::symlink;

use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::{Node, built, until};

use crate::proxy::{PROXY, Polled, caller, code, until_booked};

/// A slurmstepd behind `unshare` with these `words`. `None` without user namespaces.
fn step_behind(node: &Node, words: &[&str]) -> Option<Host> {
    node.in_pid_namespace("true")?;
    let _ = symlink(built("nvml-caller"), node.path("slurmstepd"));
    let mut command = node.command("unshare");
    command.args(["--user", "--map-root-user"]).args(words);
    let mut step = Host::of(command.arg(node.path("slurmstepd")).arg(built(PROXY)));
    assert_eq!(code(&mut step, "nvmlInit_v2"), 0);
    Some(step)
}

fn step_in_pid_namespace(node: &Node) -> Option<Host> {
    step_behind(node, &["--pid", "--kill-child", "--mount-proc"])
}

/// As a job's extern step does, which is outside its namespaces.
fn start_agent(node: &Node) -> Host {
    let mut outside = caller(node, "slurmstepd", &[]);
    until("the agent", || {
        outside.ask::<Polled>("poll 1 1");
        node.running("agent").pop()
    });
    outside
}

fn only_child(pid: u32) -> u32 {
    fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap().trim().parse().unwrap()
}

#[test]
fn a_step_in_a_pid_namespace_gets_its_tasks_under_the_pids_that_it_knows() {
    let node = Node::new("[[gpu]]");
    let Some(mut step) = step_in_pid_namespace(&node) else { return };
    let _outside = start_agent(&node);
    let inner: u32 = step.ask::<String>("task echo $$; exec cat").parse().unwrap();
    let outer = only_child(only_child(step.process.id()));
    // The other process is outside, and its pid is the one that the step itself has inside.
    node.rewrite(&format!(
        "[[gpu]]\nprocess = [{{ pid = 1, memory_bytes = 7 }}, {{ pid = {outer}, memory_bytes = 4096, sm_percent = 40 }}]"
    ));
    until_booked(&mut step, inner, [4096, 40]);
    assert_eq!(step.ask::<Polled>("poll 1 1"), [Ok([0, 0])]);
    assert_eq!(node.running("agent").len(), 1);
}

#[test]
fn a_step_in_a_pid_namespace_starts_no_agent_there() {
    let node = Node::new("[[gpu]]");
    let Some(mut step) = step_in_pid_namespace(&node) else { return };
    until("a guard to have come and gone", || {
        assert_eq!(step.ask::<Polled>("poll 1 1"), [Ok([0, 0])]);
        let lock = fs::File::open(node.path("agent-start.lock")).ok()?;
        rustix::fs::flock(&lock, rustix::fs::FlockOperation::NonBlockingLockExclusive).ok()
    });
    assert!(!node.path("agent.lock").exists() && node.calls().is_empty());
}

#[test]
fn a_step_is_shown_only_the_gpus_that_it_may_open() {
    let node = Node::new(
        "[[gpu]]\nminor = 2\nprocess = [{ pid = 100, memory_bytes = 1 }]
         [[gpu]]\nminor = 0\nprocess = [{ pid = 100, memory_bytes = 10, sm_percent = 40 }]
         [[gpu]]\nminor = 1\nprocess = [{ pid = 100, memory_bytes = 100 }]",
    );
    // Without its capabilities, root is refused these files as a cgroup would refuse them.
    let confine = "mount -t tmpfs none /dev && cd /dev && : >null >nvidia0 >nvidia1 >nvidia2 && \
                   chmod 0 nvidia1 nvidia2 && exec setpriv --bounding-set=-all \"$0\" \"$@\"";
    let Some(mut step) = step_behind(&node, &["--mount", "sh", "-c", confine]) else { return };
    let mut outside = start_agent(&node);
    until_booked(&mut outside, 100, [111, 40]);
    until_booked(&mut step, 100, [10, 40]);
    // Slurm 23.11 keeps the figures of only the last GPU.
    assert_eq!(step.ask::<(u32, Vec<u32>)>("nvmlDeviceGetCount_v2 out").1[0], 1);
}
