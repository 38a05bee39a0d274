//! The health check's verdicts. `tests/slurm` has it drain a node.

use std::fs;
use std::os::unix::fs::symlink;

use gpu_sampler_tests::truth::{self, fault};
use gpu_sampler_tests::{Node, Ran, built};

fn check(node: &Node) -> (Option<i32>, String) {
    let name = node.path("gpu-sampler-health-check");
    let _ = symlink(built("gpu-sampler-twin"), &name);
    let ran = Ran::of(node.command(name).arg("--no-drain").env("GPU_SAMPLER_TIMEOUT", "a typo"));
    (ran.code, ran.stdout + ran.stderr.split_once("ignoring it\n").unwrap().1)
}

#[test]
fn it_fails_a_dead_driver_and_says_why() {
    for (scenario, why) in [
        ("crash-in-init", "(crash in nvmlInit_v2)"),
        ("no-driver", "(driver_not_loaded in nvmlInit_v2)"),
        ("version-mismatch", "(version_mismatch in nvmlInit_v2)"),
        ("no-gpus", "(no_gpus)"),
    ] {
        let (code, said) = check(&Node::builtin(scenario));
        assert!(code == Some(1) && said.contains(why), "{scenario}: {said}");
    }
    let all_lost =
        Node::new(&(truth::scenario(2) + &fault("*GetHandleBy*", "{ return = 15 }", "")));
    let (code, said) = check(&all_lost);
    assert!(code == Some(1) && said.contains("gpu_lost"), "{said}");
}

#[test]
fn it_passes_a_driver_that_we_cope_with_or_that_is_switched_off() {
    let crashes_twice =
        Node::new(&(truth::scenario(1) + &fault("nvmlInit*", r#""segfault""#, "times = 2")));
    // More than the three strikes of one look.
    let crashes_briefly =
        Node::new(&(truth::scenario(1) + &fault("nvmlInit*", r#""segfault""#, "times = 4")));
    let off = Node::builtin("crash-in-init");
    off.run("off");
    let builtins =
        ["healthy", "535.54.03", "535.86.10", "flaky", "bad-gpu", "lost-gpu"].map(Node::builtin);
    for node in builtins.iter().chain([&crashes_twice, &crashes_briefly, &off]) {
        assert_eq!(check(node), (Some(0), String::new()));
    }
}

#[test]
fn its_own_trouble_is_not_blamed_on_the_driver() {
    for (missing, why) in
        [(Node::sampler as fn(&Node) -> _, "no_sampler"), (Node::library, "no_library")]
    {
        let node = Node::builtin("healthy");
        fs::remove_file(missing(&node)).unwrap();
        let (code, said) = check(&node);
        assert!(code == Some(2) && said.contains(why), "{said}");
    }
}

#[test]
fn it_passes_a_slow_driver_and_one_gpu_that_hangs_and_fails_a_driver_that_hangs() {
    for (faults, wanted) in [
        (fault("nvmlDevice*", "{ delay-ms = 400 }", ""), 0),
        (fault("*Processes*", r#""hang""#, "gpu = 0"), 0),
        (fault("*Processes*", r#""hang""#, ""), 1),
    ] {
        let ran =
            Node::new(&(truth::scenario(4) + &faults)).run("health-check --no-drain --timeout 4s");
        assert_eq!(ran.code, Some(wanted), "{faults}: {ran:?}");
    }
    let node = Node::new(&(truth::scenario(1) + &fault("nvmlInit*", r#""hang""#, "")));
    let ran = node.run("health-check --no-drain --start-timeout 4s");
    assert!(ran.code == Some(1) && ran.stdout.contains("(hang in nvmlInit_v2)"), "{ran:?}");
}
