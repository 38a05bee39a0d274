//! Samplers that break the protocol.

use std::fs;

use gpu_sampler_client::ProblemKind::*;
use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::{Node, built};

fn host(node: &Node, binary: &std::path::Path, mode: &str, timeout: &str) -> Host {
    let mut command = node.command(built("host"));
    command.env_remove("GPU_SAMPLER_LIBRARY").env("GPU_SAMPLER_SIMULATE", mode);
    Host::of(command.env("GPU_SAMPLER_BINARY", binary).env("GPU_SAMPLER_TIMEOUT", timeout))
}

#[test]
fn every_bad_reply_is_a_strike_and_never_a_sample() {
    let modes = [
        ("truncated", Crash),
        ("false-report", Crash),
        ("newer-report", Crash),
        ("oversized", BadFrame),
        ("empty", BadFrame),
        ("trailing", BadFrame),
        ("duplicated", BadFrame),
        ("implausible", BadFrame),
        ("wrong-answer", BadFrame),
        ("endless-list", BadFrame),
        ("stalled", Hang),
        ("late", Hang),
        ("trickle", Hang),
    ];
    let case = |(mode, kind)| {
        let node = Node::new("gpu = []");
        let mut host =
            host(&node, &built("rogue"), mode, if kind == Hang { "1.5s" } else { "30s" });
        for strikes in 1..=3 {
            assert_eq!(
                host.sample().outcome.unwrap().gpus[0].utilization_percent,
                Some(50),
                "{mode}"
            );
            let attempt = host.sample();
            let problem = attempt.outcome.unwrap_err();
            assert_eq!((problem.kind, attempt.strikes), (kind, strikes), "{mode}: {problem}");
            assert!(!problem.message.contains('\x1b'));
            assert_eq!(problem.message.contains("SIGSEGV"), mode == "newer-report");
        }
        assert_eq!(host.sample().state, "disabled");
        host.assert_untouched();
        host.exit();
    };
    std::thread::scope(|scope| {
        modes.into_iter().for_each(|mode| _ = scope.spawn(move || case(mode)))
    });
}

/// A script that stands in for the sampler. `cp` makes it, so that no thread of ours can hold it
/// open for writing while it starts.
fn script(node: &Node, text: &str) -> std::path::PathBuf {
    fs::write(node.path("text"), format!("#!/bin/sh\n{text}\n")).unwrap();
    assert!(
        node.command("sh")
            .args(["-c", "cp text script; chmod +x script"])
            .status()
            .unwrap()
            .success()
    );
    node.path("script")
}

#[test]
fn no_common_version_disables_at_once_with_the_remedy() {
    let node = Node::new("gpu = []");
    let mut host = host(
        &node,
        &script(&node, r"printf 'GPUSMPLR\007\000\011\000'; read x <&2"),
        "healthy",
        "30s",
    );
    let attempt = host.sample();
    assert_eq!((&*attempt.state, attempt.strikes), ("disabled", 0));
    assert!(attempt.outcome.unwrap_err().message.contains("protocol 7 to 9"));
    host.finish(&node);
}

#[test]
fn a_binary_that_cannot_start_is_quoted_and_its_closed_pipe_raises_no_sigpipe() {
    let node = Node::new("gpu = []");
    // It greets only after it has closed its input, so the next request has no reader there.
    let text = r"exec <&-; printf 'GPUSMPLR\003\000\003\000'; echo 'GLIBC_9 not found' >&2";
    let mut host = host(&node, &script(&node, text), "healthy", "30s");
    assert!(host.sample().outcome.unwrap_err().message.contains("GLIBC_9 not found"));
    host.finish(&node);
}
