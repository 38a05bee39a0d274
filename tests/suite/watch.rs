//! `watch`.

use std::io::{BufRead, BufReader};
use std::{fs, os::unix::fs::MetadataExt, process::Stdio};

use gpu_sampler_tests::truth::{self, fault};
use gpu_sampler_tests::{Bystander, Node, signal, until};
use rustix::process::Signal;
use serde_json::Value;

#[test]
fn json_is_one_sample_a_line_and_a_crash_costs_one_line() {
    let node = Node::new(
        &(truth::scenario(1) + &fault("*GetCount*", r#""segfault""#, "after = 1,times = 1")),
    );
    let ran = node.run("--timeout 30 watch --json --count 3 --interval 100ms");
    let lines = ran.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let seen: Vec<_> = lines
        .map(|line| (line["gpus"].is_array(), line["problems"][0]["kind"] == "crash"))
        .collect();
    assert_eq!((ran.code, seen), (Some(0), vec![(true, false), (false, true), (true, false)]));
}

#[test]
fn it_ends_when_the_client_gives_up() {
    let ran = Node::builtin("segfault").run("watch --interval 100ms");
    assert!(ran.code == Some(4) && ran.stdout.contains("SIGSEGV"), "{ran:?}");
}

#[test]
fn a_signal_stops_it_in_good_order() {
    let node = Node::new("[[gpu]]");
    let mut watch = node.cli("watch --json --interval 1h").stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(watch.stdout.as_mut().unwrap()).lines().next();
    signal(watch.id(), Signal::TERM);
    assert_eq!((watch.wait().unwrap().code(), node.count("nvmlShutdown")), (Some(0), 1));
    node.assert_nothing_left();
}

#[test]
fn metrics_replace_their_file_and_leave_out_what_is_unknown() {
    let node = Node::new(&(truth::scenario(1) + &fault("*Power*", "{ return = 3 }", "")));
    let _watch =
        Bystander::of(&mut node.cli("watch --prometheus --interval 100ms --output gpu.prom"));
    let first = until("the file", || fs::File::open(node.path("gpu.prom")).ok());
    let inode = first.metadata().unwrap().ino();
    until("a new file", || {
        (fs::metadata(node.path("gpu.prom")).unwrap().ino() != inode).then_some(())
    });
    let text = std::io::read_to_string(first).unwrap();
    let line = format!(
        "gpu_sampler_process_sm_ratio{{gpu=\"0\",uuid=\"{}\",pid=\"5010\"}} 0.34\n",
        truth::uuid(0)
    );
    assert!(
        text.ends_with(&line)
            && text.contains("\ngpu_sampler_up 1\n")
            && !text.contains("power_watts"),
        "{text}"
    );
}
