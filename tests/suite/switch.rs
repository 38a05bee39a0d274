//! `off` and `on`. `--wait` looks at every sampler of the node, so it runs in a namespace.

use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::{Node, built, truth};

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
