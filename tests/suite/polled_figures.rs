//! What a poll through the proxy says of the time since the one before, and of what is unknown.

use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::truth::fault;
use gpu_sampler_tests::{Bystander, Node, signal, state_and_parent, until};
use rustix::process::Signal;

use crate::proxy::{Polled, caller, code, until_booked};

type Records = Result<Vec<Vec<u64>>, u32>;

const GIB: u64 = 1 << 30;

fn holding(pid: u32, gib: u64, sm: u32) -> String {
    format!(
        "[[gpu]]\nprocess = [{{ pid = {pid}, memory_bytes = {}, sm_percent = {sm} }}]\n",
        gib * GIB
    )
}

/// The memory and SM use that Slurm would book for a task with these living processes.
fn poll(host: &mut Host, pids: &[u32]) -> [u64; 2] {
    let each = pids.iter().map(|pid| host.ask::<Polled>(&format!("poll {pid} {pid}"))[0].unwrap());
    each.fold([0; 2], |sum, one| [sum[0] + one[0], sum[1] + one[1]])
}

#[test]
fn a_task_gets_the_peak_and_the_work_of_children_that_have_exited() {
    let node = Node::new("[[gpu]]");
    let mut host = caller(&node, "slurmstepd", &[]);
    let script = "exec 3<&0; cat <&3 & first=$!; cat <&3 & echo $$ $first $!; wait; read x";
    let line: String = host.ask(&format!("task {script}"));
    let [task, first, second] =
        line.split(' ').map(|pid| pid.parse().unwrap()).collect::<Vec<u32>>()[..]
    else {
        panic!("{line}")
    };
    node.rewrite(&holding(task, 1, 0));
    until_booked(&mut host, task, [GIB, 0]);

    for (child, gib) in [(first, 5), (second, 3)] {
        node.show(&holding(child, gib, 100));
        signal(child, Signal::KILL);
    }
    until("the children to end", || state_and_parent(second).is_none().then_some(()));
    node.show("[[gpu]]");
    let [memory, sm] = poll(&mut host, &[task]);
    assert!(memory == 5 * GIB && (1..100).contains(&sm), "{memory} bytes, {sm}%");
    until_booked(&mut host, task, [0, 0]);
}

/// DataDog/datadog-agent#53443
#[test]
fn a_process_in_no_list_has_its_row() {
    let process = Bystander::start();
    let node = Node::new(&format!(
        "[[gpu]]\nextra_rows = [{{ pid = {}, sm_percent = 90 }}]",
        process.pid()
    ));
    for name in ["slurmstepd", "monitor"] {
        until_booked(&mut caller(&node, name, &[]), process.pid(), [0, 90]);
    }
}

fn monitor(scenario: &str) -> (Node, Host) {
    let node = Node::new(scenario);
    let mut host = caller(&node, "monitor", &[]);
    assert_eq!(host.ask::<u32>("handle 0"), 0);
    (node, host)
}

#[test]
fn a_row_has_all_its_figures() {
    let (_node, mut host) = monitor(
        "[[gpu]]\nprocess = [{ pid = 100, memory_bandwidth_percent = 22, encoder_percent = 11, decoder_percent = 5 }]",
    );
    let row = host.ask::<Records>("rows").unwrap().remove(0);
    assert_eq!([row[0] & 0xffff_ffff, row[2], row[3]], [100, 22 << 32, 11 | 5 << 32]);
}

#[test]
fn what_is_unknown_is_not_zero_and_costs_nothing_else() {
    let list = "list nvmlDeviceGetComputeRunningProcesses_v2 24";
    let one = "[[gpu]]\nprocess = [{ pid = 100, sm_percent = 40 }]\n";
    let (_node, mut host) =
        monitor(&(one.to_owned() + &fault("*ProcessUtilization", "{ return = 999 }", "")));
    assert_eq!(host.ask::<Records>(list).unwrap()[0][..2], [100, u64::MAX]);
    assert_eq!(host.ask::<Records>("rows"), Err(3));

    let (_node, mut host) =
        monitor(&(one.to_owned() + &fault("*RunningProcesses*", "{ return = 999 }", "")));
    assert_eq!(host.ask::<Records>(list), Err(999));
    assert_eq!(host.ask::<Records>("rows").unwrap()[0][2], 40);
    assert_eq!(code(&mut host, "nvmlDeviceGetPowerUsage device out"), 0);
}
