//! The node's cap on samplers inside the driver. `tests/slurm` tries it with unkillable ones.

use gpu_sampler_client::internals::MOST_IN_THE_DRIVER;
use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::truth::{self, fault};
use gpu_sampler_tests::{Node, until};

const LIST: &str = "nvmlDeviceGetComputeRunningProcesses_v2";

fn hanging() -> String {
    truth::scenario(1) + &fault(LIST, r#""hang""#, "")
}

#[track_caller]
fn assert_refused(node: &Node) {
    let inits = node.count("nvmlInit_v2");
    let ran = node.run("--once --json --start-timeout 4s");
    assert_eq!((ran.code, ran.json()["problems"][0]["kind"].as_str()), (Some(4), Some("stuck")));
    assert_eq!(node.count("nvmlInit_v2"), inits);
}

#[test]
fn of_a_crowd_that_starts_together_only_so_many_get_in() {
    let node = Node::new(&hanging());
    let mut hosts: Vec<_> =
        (0..2 * MOST_IN_THE_DRIVER).map(|_| Host::with_timeout(&node, "1h")).collect();
    hosts.iter_mut().for_each(|host| host.send("sample"));
    until("the places to fill", || (node.count(LIST) >= MOST_IN_THE_DRIVER).then_some(()));
    assert_refused(&node);
    assert_eq!(node.count("nvmlInit_v2"), MOST_IN_THE_DRIVER);
    drop(hosts);
    node.rewrite(&truth::scenario(1));
    assert_eq!(node.run("--once").code, Some(0));
}

#[test]
fn samplers_count_only_while_they_hang_and_never_stop_one_that_works() {
    let node = Node::new(&truth::scenario(1));
    let mut hosts: Vec<_> =
        (0..=MOST_IN_THE_DRIVER).map(|_| Host::with_timeout(&node, "1h")).collect();
    hosts.iter_mut().for_each(|host| assert!(host.sample().outcome.is_ok()));
    let (mut spared, before) = (hosts.pop().unwrap(), node.count(LIST));
    node.rewrite(&hanging());
    hosts.iter_mut().for_each(|host| host.send("sample"));
    until("the hangs", || (node.count(LIST) == before + MOST_IN_THE_DRIVER).then_some(()));
    node.rewrite(&truth::scenario(1));
    assert_refused(&node);
    assert!(spared.sample().outcome.is_ok());
}
