//! The tree that `make install` lays out, and the C example built from it.
//!
//! `cargo test --workspace --test c_api -- --ignored` runs this. `PROFILE=dev` saves the release build.

use std::cell::Cell;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use gpu_sampler_tests::truth::{FAULTS, fault};
use gpu_sampler_tests::{Node, truth};

use crate::shepherds::{MEASURED, SCENARIO, herd, was_sampled};
use crate::{STRICT, repository, succeed};

const STAGES: [&str; 4] =
    ["load", "nvmlInit_v2", "nvmlDeviceGetComputeRunningProcesses_v2", "nvmlShutdown"];
/// As `docs/libraries.md` gives them.
const SHARED: &str = "$(pkg-config --cflags --libs gpu-sampler) -Wl,-rpath,'$ORIGIN/../lib'";
const STATIC: &str =
    "$(pkg-config --static --cflags --libs gpu-sampler | sed s/-lgpu_sampler/-l:libgpu_sampler.a/)";
/// "Possibly lost" is the storage of a thread that has done its work and not yet exited.
const VALGRIND: [&str; 6] = [
    "valgrind",
    "--leak-check=full",
    "--errors-for-leak-kinds=definite,indirect",
    "--error-exitcode=99",
    "--log-file=valgrind",
    "--vgdb=no",
];

#[test]
#[ignore = "takes minutes, and needs make, pkg-config, man and valgrind"]
fn the_installed_tree_works_wherever_it_is_moved() {
    let folder = tempfile::tempdir().unwrap();
    let (staged, moved) = (folder.path().join("a stage"), folder.path().join("moved"));
    let make = |target: &str, prefix: &str, destdir: &Path| {
        let mut make = Command::new("make");
        make.current_dir(repository("")).args([target, prefix]);
        succeed(make.arg(format!("DESTDIR={}", destdir.display())));
    };
    make("install", "PREFIX=/opt/gs", &staged);
    fs::rename(staged.join("opt/gs"), &moved).unwrap();
    assert!(files(&staged).is_empty());
    has_its_manual_and_completions(&moved);

    fs::create_dir(moved.join("libexec")).unwrap();
    let example = "client/capi/examples/shepherd.c";
    let shepherds = [("shared", SHARED), ("static", STATIC)].map(|(name, flags)| {
        let program = link(&moved, example, name, flags);
        let needs = succeed(Command::new("readelf").arg("--dynamic").arg(&program));
        assert_eq!(needs.contains("libgpu_sampler.so.0"), name == "shared");
        program
    });
    let contract = link(&moved, "tests/c_api/programs/contract.c", "contract", SHARED);
    keeps_the_contract_under_valgrind(&contract);
    for shepherd in &shepherds {
        finds_the_sampler_of_its_own_tree(&moved, shepherd);
    }
    survive_every_fault(&moved, &shepherds);

    fs::remove_dir_all(moved.join("libexec")).unwrap();
    fs::write(moved.join("bin/neighbour"), "").unwrap();
    make("uninstall", "PREFIX=/moved", folder.path());
    assert_eq!(files(&moved), ["bin/neighbour"]);
}

fn files(tree: &Path) -> Vec<String> {
    let found =
        succeed(Command::new("find").arg(tree).args(["!", "-type", "d", "-printf", "%P\n"]));
    found.lines().map(String::from).collect()
}

fn link(tree: &Path, source: &str, name: &str, flags: &str) -> PathBuf {
    let program = tree.join("libexec").join(name);
    let mut sh = Command::new("sh");
    sh.args(["-c", &format!("cc \"$@\" -pthread {flags}"), "sh"]).args(STRICT);
    sh.arg(repository(source)).arg("-o").arg(&program);
    succeed(sh.env("PKG_CONFIG_LIBDIR", tree.join("lib/pkgconfig")));
    program
}

fn has_its_manual_and_completions(tree: &Path) {
    for (page, word) in [("gpu-sampler", "--once"), ("gpu-sampler-run", "--report")] {
        let mut man = Command::new("man");
        man.arg("-M").arg(tree.join("share/man")).arg(page).env("LC_ALL", "C");
        assert!(succeed(&mut man).contains(word), "{page}");
    }
    for file in ["zsh/site-functions/_gpu-sampler", "fish/vendor_completions.d/gpu-sampler.fish"] {
        assert!(fs::read_to_string(tree.join("share").join(file)).unwrap().contains("prometheus"));
    }
    let complete = "source bash-completion/completions/gpu-sampler
        COMP_WORDS=(gpu-sampler run --rep) COMP_CWORD=2
        $(complete -p gpu-sampler | grep -o '_gpu[a-z_]*') gpu-sampler --rep run; echo $COMPREPLY";
    let mut bash = Command::new("bash");
    assert_eq!(succeed(bash.args(["-c", complete]).current_dir(tree.join("share"))), "--report\n");
}

fn keeps_the_contract_under_valgrind(contract: &Path) {
    for promise in ["bad_options", "bad_arguments", "growth", "logging"] {
        let node = Node::new(&truth::scenario(1));
        let status =
            node.command(VALGRIND[0]).args(&VALGRIND[1..]).arg(contract).arg(promise).status();
        assert!(
            status.unwrap().success(),
            "{}",
            fs::read_to_string(node.path("valgrind")).unwrap()
        );
    }
}

fn finds_the_sampler_of_its_own_tree(tree: &Path, shepherd: &Path) {
    let node = Node::new(SCENARIO);
    let log = herd(&node, node.command(shepherd).env_remove("GPU_SAMPLER_BINARY"), |_| {
        let sampler = || fs::read_link(format!("/proc/{}/exe", node.worker_and_keeper().1));
        was_sampled(&node) && sampler().unwrap() == tree.join("lib/gpu-sampler/serve/gpu-sampler")
    });
    assert!(log.contains(MEASURED), "{log}");
}

/// Valgrind changes how processes are started and watched, so its runs come on top of plain ones.
/// They are slow, so each fault gets them at two stages, one with each library.
fn survive_every_fault(tree: &Path, shepherds: &[PathBuf; 2]) {
    thread::scope(|scope| {
        for (turn, stage) in STAGES.into_iter().enumerate() {
            scope.spawn(move || {
                for (place, action) in FAULTS.into_iter().enumerate() {
                    shepherds
                        .iter()
                        .for_each(|program| survives(tree, &[], program, stage, action));
                    if (place + turn) % 2 == 0 {
                        survives(tree, &VALGRIND, &shepherds[turn / 2], stage, action);
                    }
                }
            });
        }
    });
}

fn survives(tree: &Path, wrapper: &[&str], shepherd: &Path, stage: &str, action: &str) {
    let node = Node::new(&format!("{SCENARIO}{}", fault(stage, action, "times = 1")));
    let _case = Case(format!("{action} in {stage}: {wrapper:?} {shepherd:?}"), &node);
    fs::remove_file(node.sampler()).unwrap();
    symlink(tree.join("bin/gpu-sampler"), node.sampler()).unwrap();

    // Some faults signal their process group, so each case has a session of its own.
    let mut command = node.command("setsid");
    command.args(wrapper).arg(shepherd);
    command.env("GPU_SAMPLER_TIMEOUT", "1s").env("GPU_SAMPLER_START_TIMEOUT", "1s");
    let measured = Cell::new(false);
    // The job lasts until the fault has been logged or, if sampling goes on, until it is measured.
    let log = herd(&node, &mut command, |log| {
        measured.set(log.contains("sampling 1 of 1"));
        if measured.get() { was_sampled(&node) } else { node.count(stage) > 0 && !log.is_empty() }
    });
    assert!(node.count(stage) > 0, "the fault never struck: {log}");
    assert!(log.contains(if measured.get() { MEASURED } else { "peak memory" }), "{log}");
}

/// Names the case that a panic is about.
struct Case<'a>(String, &'a Node);

impl Drop for Case<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            let findings = fs::read_to_string(self.1.path("valgrind")).unwrap_or_default();
            eprintln!("with {}\n{findings}", self.0);
        }
    }
}
