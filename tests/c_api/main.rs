//! The C interface, through C programs that are compiled against the header and the library.

mod contract;
mod installed;
mod probe;
mod readings;
mod resuming;
mod shepherds;
mod totals;

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use gpu_sampler_tests::{Node, Ran, built, manual};

const STRICT: [&str; 5] = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic"];

fn repository(path: &str) -> PathBuf {
    manual::root().join(path)
}

fn library() -> PathBuf {
    built("deps/libgpu_sampler_capi.so")
}

/// Its stdout.
#[track_caller]
fn succeed(command: &mut Command) -> String {
    let ran = Ran::of(command);
    assert_eq!(ran.code, Some(0), "{command:?}\n{}{}", ran.stdout, ran.stderr);
    ran.stdout
}

/// Builds a C program in the node's folder. It finds the library there, by its soname.
fn compile(node: &Node, source: &str) -> PathBuf {
    symlink(library(), node.path("libgpu_sampler.so.0")).unwrap();
    let mut cc = Command::new("cc");
    cc.args(STRICT).arg("-I").arg(repository("client/capi/include")).arg(repository(source));
    cc.arg("-Wl,--as-needed,-rpath,$ORIGIN").arg(library()).args(["-pthread", "-ldl"]);
    succeed(cc.arg("-o").arg(node.path("program")));
    node.path("program")
}
