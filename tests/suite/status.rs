//! What clients publish, and who may write to the run folder.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown, symlink};

use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::truth::{self, fault};
use gpu_sampler_tests::{Node, Ran, built, until};
use serde_json::{Value, json};

use crate::record::Step;

pub fn clients(node: &Node) -> Vec<Value> {
    node.run("status --json").json()["clients"].as_array().unwrap().clone()
}

fn entries(node: &Node) -> Vec<String> {
    let names = fs::read_dir(node.path(""))
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with("client")).collect()
}

#[test]
fn it_shows_each_clients_health_without_touching_the_driver() {
    let crash = |more| fault("*RunningProcesses*", r#""segfault""#, more);
    let node = Node::new(&(truth::scenario(2) + &crash("gpu = 1")));
    let (mut careful, mut disabled) = (Host::start(&node), Host::start(&node));
    (0..3).for_each(|_| drop(careful.sample()));
    node.rewrite(&(truth::scenario(2) + &crash("")));
    until("it to give up", || (disabled.sample().state == "disabled").then_some(()));

    let calls = node.calls().len();
    let listed = clients(&node);
    let of = |host: &Host| {
        let client = listed.iter().find(|client| client["pid"] == host.process.id()).unwrap();
        json!([client["program"], client["state"], client["strikes"], client["last_fault"]["kind"]])
    };
    assert_eq!(
        [of(&careful), of(&disabled)],
        [json!(["host", "running", 0, "crash"]), json!(["host", "disabled", 3, "crash"])]
    );
    assert!(listed.iter().any(|client| client["quarantined"][0]["uuid"] == truth::uuid(1)));
    let (table, metrics) = (node.run("status").stdout, node.run("status --prometheus").stdout);
    assert!(
        ["simulated", "disabled", "SIGSEGV", "is quarantined"]
            .iter()
            .all(|part| table.contains(part)),
        "{table}"
    );
    let pid = disabled.process.id();
    assert!(
        metrics.contains(&format!("gpu_sampler_client_disabled{{client=\"{pid}.0\"}} 1")),
        "{metrics}"
    );
    assert_eq!(node.calls().len(), calls);
}

#[test]
fn a_client_is_listed_while_its_first_start_hangs() {
    let node = Node::new(&(truth::scenario(1) + &fault("nvmlInit*", r#""hang""#, "")));
    let mut host = Host::with_timeout(&node, "1h");
    host.send("sample");
    assert_eq!(until("its entry", || clients(&node).pop())["state"], "starting");
}

#[test]
fn a_step_has_its_ids_and_current_figures() {
    let mut step = Step::start(&[]);
    step.await_figures();
    // A second sampler reads the energy counter a second time, which must not pass for a total.
    step.crash_once();
    let client = &clients(&step.node)[0];
    let usage = &client["usage"];
    assert_eq!(
        json!([
            client["job_id"],
            client["step_id"],
            usage["memory_bytes"],
            usage["sm_percent"],
            usage["energy_joules"]
        ]),
        json!(["17", "batch", 4096, 40, null])
    );
    let metrics = step.node.run("status --prometheus").stdout;
    assert!(
        metrics.contains(r#"gpu_sampler_step_memory_bytes{job_id="17",step_id="batch","#),
        "{metrics}"
    );
}

#[test]
fn no_entry_outlives_its_client_or_a_crash_of_its_host() {
    let node = Node::new(&truth::scenario(1));
    let [mut dropped, mut killed, mut next] = [(); 3].map(|()| Host::start(&node));
    dropped.sample();
    killed.sample();
    dropped.ask::<()>("drop");
    assert_eq!(entries(&node).len(), 1);
    drop(killed);
    next.sample();
    assert_eq!(entries(&node).len(), 1, "a new client sweeps");
    // As if a dead process had left it, whose pid is now another's.
    let (real, pid) = (&entries(&node)[0], next.process.id());
    fs::copy(node.path(real), node.path(&format!("client1-{pid}-1-0"))).unwrap();
    assert_eq!(clients(&node).len(), 1);
    drop(next);
    assert_eq!((clients(&node), entries(&node)), (vec![], vec![]));
}

#[test]
fn nothing_is_written_to_a_folder_that_others_can_write_to_or_through_a_link() {
    let node = Node::new(&truth::scenario(1));
    ["open", "target"].iter().for_each(|name| fs::create_dir(node.path(name)).unwrap());
    for (name, mode) in [("open", 0o1777), ("target", 0o755)] {
        fs::set_permissions(node.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    symlink("target", node.path("link")).unwrap();
    for name in ["open", "link", "link/"] {
        let mut host =
            Host::of(node.command(built("host")).env("GPU_SAMPLER_RUN_DIR", node.path(name)));
        assert!(host.sample().outcome.is_ok());
        let refused = node.run(&format!("off --run-dir {name}"));
        assert!(refused.code == Some(2) && refused.stderr.contains("root's"), "{refused:?}");
        assert_eq!(node.run(&format!("status --run-dir {name}")).code, Some(2));
        assert_eq!(fs::read_dir(node.path(name)).unwrap().count(), 0, "{name}");
    }
}

#[test]
fn another_users_files_neither_switch_off_nor_speak_for_a_client() {
    let node = Node::new(&truth::scenario(1));
    let mut host = Host::start(&node);
    host.sample();
    fs::write(node.path("off"), "").unwrap();
    if [&entries(&node)[0], "off"]
        .iter()
        .any(|name| chown(node.path(name), Some(4242), None).is_err())
    {
        return gpu_sampler_tests::cannot_run("root");
    }
    assert!(host.sample().outcome.is_ok() && clients(&node).is_empty());
    node.run("off");
    assert_eq!(host.sample().state, "off");
}

#[test]
fn a_new_folder_is_readable_whatever_the_umask_and_a_size_limit_harms_no_host() {
    let node = Node::new(&format!("# no journal\n{}", truth::scenario(1)));
    let script = r#"umask 077; ulimit -f 0; exec "$0" --once --run-dir new"#;
    let ran = Ran::of(node.command("sh").args(["-c", script]).arg(built("gpu-sampler-twin")));
    assert_eq!(ran.code, Some(0), "{ran:?}");
    let mode = |name| fs::metadata(node.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("new"), mode("new/samplers.lock")], [0o755, 0o600]);
}
