//! `off` and `on`. `--wait` looks at every sampler of the node, so it runs in a namespace.

use std::fs;
use std::io::Read;
use std::process::{Child, Stdio};

use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::{Node, Ran, built, truth};

#[test]
fn off_and_on_can_be_repeated_and_show_in_status() {
    let node = Node::new(&truth::scenario(1));
    let mut host = Host::start(&node);
    for (command, state) in [("on", "running"), ("off", "off"), ("off", "off"), ("on", "running")] {
        assert_eq!(node.run(command).code, Some(0));
        assert_eq!(host.sample().state, state);
        let status = node.run("status --json").json();
        assert!(
            status["off"] == (state == "off") && status["clients"][0]["state"] == state,
            "{status}"
        );
    }
}

#[test]
fn wait_returns_only_when_no_process_has_the_driver() {
    let script = r#"mkfifo ready; "$0" watch --json --interval 2s >ready & exec 3<ready; read -r _ <&3
        mapped() { grep -l simulator /proc/[0-9]*/maps 2>/dev/null | wc -l; }
        mapped; "$0" off --wait && mapped"#;
    let Some(ran) = Node::new(&truth::scenario(1)).in_pid_namespace(script) else { return };
    assert_eq!(ran.stdout, "1\nSampling is off, and no sampler holds the driver.\n0\n", "{ran:?}");
}

#[test]
fn wait_names_a_sampler_that_stays_and_its_remedy_works() {
    // This host samples once, and never looks at the switch again.
    let script = format!(
        r#"mkfifo ready; (echo sample; exec sleep 1000) | {} >ready & read -r _ <ready
        "$0" off --wait --timeout 100ms 2>said; echo $?; cat said
        $(grep -o 'kill [0-9]*' said) && "$0" off --wait"#,
        built("host").display()
    );
    let Some(ran) = Node::new(&truth::scenario(1)).in_pid_namespace(&script) else { return };
    assert!(
        ran.code == Some(0)
            && ran.stdout.starts_with("1\n")
            && ran.stdout.contains("under host (pid"),
        "{ran:?}"
    );
}

#[test]
fn a_bad_variable_neither_stops_the_switch_nor_moves_it() {
    let node = Node::new(&truth::scenario(1));
    let variables = [("GPU_SAMPLER_TIMEOUT", "soon"), ("GPU_SAMPLER_SIMULATE", "healthy")];
    assert!(node.cli("off").envs(variables).output().unwrap().status.success());
    assert!(node.path("off").exists());
}

/// A shell that has run `off`, and runs `on` when its input ends.
fn task(node: &Node) -> Child {
    let mut shell = node.command("sh");
    // With `exec`, the shell becomes the `on`, as bash does unasked behind ssh.
    shell
        .args(["-c", r#"timeout 60 "$0" off; read -r _; exec "$0" on"#])
        .arg(built("gpu-sampler-twin"));
    let mut task = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    task.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    task
}

fn said_at_its_end(task: Child) -> String {
    Ran::from(task.wait_with_output().unwrap()).stdout
}

#[test]
fn overlapping_tasks_keep_sampling_off_until_the_last_is_done() {
    let node = Node::new(&truth::scenario(1));
    let (first, second) = (task(&node), task(&node));
    let said = said_at_its_end(first);
    assert!(said.contains(&format!("sh (pid {})", second.id())), "{said}");
    assert!(node.path("off").exists());
    assert!(said_at_its_end(second).contains("Sampling is on"));
    assert!(!node.path("off").exists());
}

#[test]
fn on_ends_the_hold_of_a_task_that_has_gone_and_by_force_any() {
    let node = Node::new(&truth::scenario(1));
    let mut killed = task(&node);
    killed.kill().unwrap();
    killed.wait().unwrap();
    assert_eq!(node.run("status --json").json()["off"], true);
    node.run("on");
    assert!(!node.path("off").exists());

    fs::write(node.path("off"), "").unwrap();
    node.run("on");
    assert!(!node.path("off").exists());

    let living = task(&node);
    node.run("on --force");
    assert!(!node.path("off").exists());
    said_at_its_end(living);
}

#[test]
fn a_command_runs_while_the_driver_is_free_and_its_hold_ends_however_it_does() {
    let script = r#"mkfifo ready; "$0" watch --json --interval 100ms >ready & exec 3<ready; read -r _ <&3
        cat <&3 >/dev/null &
        await_on() { while [ -e off ]; do sleep 0.1; done; }
        "$0" off -- sh -c 'grep -l simulator /proc/[0-9]*/maps 2>/dev/null | wc -l; "$0" on >/dev/null; ls off; exit 7' "$0"
        echo $?; await_on
        "$0" off -- sh -c 'kill -9 $$'; echo $?; await_on
        "$0" off -- ./absent; echo $?; await_on
        "$0" off >/dev/null; "$0" off -- true; "$0" status --json | grep -c '"off":true'"#;
    let Some(ran) = Node::new(&truth::scenario(1)).in_pid_namespace(script) else { return };
    assert_eq!(ran.stdout, "0\noff\n7\n137\n127\n1\n", "{ran:?}");
}

#[test]
fn a_hold_ends_even_if_its_watcher_is_killed_with_the_command() {
    // In this namespace, -1 stands for just the watcher and the command.
    let script = r#""$0" off -- sh -c 'kill -9 -1; kill -9 $$'; ls off; "$0" status --json | grep -c '"off":false'"#;
    let Some(ran) = Node::new(&truth::scenario(1)).in_pid_namespace(script) else { return };
    assert_eq!(ran.stdout, "off\n1\n", "{ran:?}");
}

#[test]
fn a_command_does_not_run_while_a_sampler_stays() {
    let script = format!(
        r#"mkfifo ready; (echo sample; exec sleep 1000) | {} >ready & read -r _ <ready
        "$0" off --timeout 100ms -- echo ran; echo $?"#,
        built("host").display()
    );
    let Some(ran) = Node::new(&truth::scenario(1)).in_pid_namespace(&script) else { return };
    assert_eq!(ran.stdout, "1\n", "{ran:?}");
}
