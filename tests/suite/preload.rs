//! Only Slurm's daemons get the proxy from the drop-in's `LD_PRELOAD`.

use std::fs;
use std::os::unix::fs::symlink;

use gpu_sampler_tests::{Node, Ran, built};

use crate::proxy::PROXY;

/// Whether a shell of this `name` has the proxy, whether its child has, and the child's variable.
fn loaded(name: &str, preload: &[&str]) -> String {
    let node = Node::new("gpu = []");
    fs::create_dir(node.path("proxy")).unwrap();
    symlink(built("deps/libgpu_sampler_preload.so"), node.path("proxy/slurm-preload.so")).unwrap();
    for name in ["proxy/libnvidia-ml.so.1", "proxy/libnvidia-ml.so"] {
        symlink(built(PROXY), node.path(name)).unwrap();
    }
    symlink("/bin/sh", node.path(name)).unwrap();
    let folder = node.path("proxy/").display().to_string();
    let preload: Vec<_> = preload.iter().map(|name| format!("{folder}{name}")).collect();
    let script = "grep -q sampler_proxy /proc/$$/maps && echo itself
        grep -q sampler_proxy /proc/self/maps && echo child
        printenv LD_PRELOAD; echo \"$0\"";
    let mut command = node.command(node.path(name));
    command.env("LD_PRELOAD", preload.join(":") + " libm.so.6").args(["-c", script, "an argument"]);
    let ran = Ran::of(&mut command);
    assert_eq!(ran.stderr, "");
    ran.stdout.replace(&folder, "").replace('\n', "; ")
}

#[test]
fn the_daemons_get_the_proxy_and_their_children_do_not() {
    for preload in [&["slurm-preload.so"][..], &["libnvidia-ml.so.1", "libnvidia-ml.so"]] {
        for name in ["slurmd", "slurmstepd", "slurmd-wlm"] {
            assert_eq!(loaded(name, preload), "itself; slurm-preload.so:libm.so.6; an argument; ");
        }
    }
}

#[test]
fn any_other_program_gets_it_only_on_purpose() {
    for name in ["nvidia-smi", "slurmdbd"] {
        assert_eq!(
            loaded(name, &["slurm-preload.so"]),
            "slurm-preload.so libm.so.6; an argument; "
        );
        let on_purpose = loaded(name, &["libnvidia-ml.so.1"]);
        assert_eq!(on_purpose, "itself; child; libnvidia-ml.so.1 libm.so.6; an argument; ");
    }
}
