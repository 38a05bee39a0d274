//! Drives the `host` program: a process of its own that holds one client and obeys commands.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{fs, thread, time::Duration};

use gpu_sampler_client::{Problem, Sample};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Node, built, until};

/// One call of `Client::sample`, and the status after it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub outcome: Result<Sample, Problem>,
    pub is_fault: bool,
    pub retry_in: Duration,
    pub took: Duration,
    pub state: String,
    pub starts: u64,
    pub strikes: u32,
    pub stuck: u32,
    pub confined: Option<bool>,
}

/// What a client could leave behind in its host.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Audit {
    pub descriptors: usize,
    pub threads: usize,
    pub has_children: bool,
    /// The lines of `/proc/self/status` on blocked, ignored and caught signals.
    pub signals: Vec<String>,
    pub maps_driver: bool,
}

impl Audit {
    pub fn of_this_process() -> Self {
        use rustix::process::{WaitId, WaitIdOptions as Options, waitid};
        let count = |folder| fs::read_dir(folder).unwrap().count();
        let status = fs::read_to_string("/proc/thread-self/status").unwrap();
        let signals = status.lines().filter_map(|line| {
            let (name, mask) = line
                .split_once(":\t")
                .filter(|(name, _)| ["SigBlk", "SigIgn", "SigCgt"].contains(name))?;
            // glibc takes signals 32 and 33 for itself when a first thread starts.
            Some(format!("{name} {:x}", u64::from_str_radix(mask, 16).ok()? & !(3 << 31)))
        });
        Self {
            descriptors: count("/proc/self/fd"),
            threads: count("/proc/self/task"),
            has_children: waitid(WaitId::All, Options::EXITED | Options::NOHANG | Options::NOWAIT)
                .is_ok(),
            signals: signals.collect(),
            maps_driver: maps_driver("self"),
        }
    }
}

/// Whether the simulated library is mapped into a process.
pub fn maps_driver(pid: impl std::fmt::Display) -> bool {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    maps.contains("libgpu_sampler_simulator.so") || maps.contains("libnvidia-ml")
}

pub struct Host {
    pub process: Child,
    answers: BufReader<ChildStdout>,
    before: Option<Audit>,
}

impl Host {
    /// A host with deadlines that a healthy driver never misses.
    pub fn start(node: &Node) -> Self {
        Self::with_timeout(node, "30s")
    }

    pub fn with_timeout(node: &Node, timeout: &str) -> Self {
        let mut command = node.command(built("host"));
        Self::of(
            command.env("GPU_SAMPLER_TIMEOUT", timeout).env("GPU_SAMPLER_START_TIMEOUT", timeout),
        )
    }

    pub fn of(command: &mut Command) -> Self {
        let mut host = Self::unaudited(command);
        host.before = host.ask("audit");
        host
    }

    pub fn unaudited(command: &mut Command) -> Self {
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        Self { process, answers, before: None }
    }

    pub fn send(&mut self, command: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{command}").unwrap();
    }

    #[track_caller]
    pub fn receive<T: DeserializeOwned>(&mut self) -> T {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap_or_else(|_| panic!("the host died or printed {line:?}"))
    }

    #[track_caller]
    pub fn ask<T: DeserializeOwned>(&mut self, command: &str) -> T {
        self.send(command);
        self.receive()
    }

    /// Gives the host a habit, which is then part of what it must be left with.
    pub fn adopt(&mut self, habit: &str) {
        self.ask::<()>(habit);
        self.before = self.ask("audit");
    }

    /// The next attempt that is not put off by a short backoff, or by a slow sample.
    #[track_caller]
    pub fn sample(&mut self) -> Attempt {
        loop {
            let attempt: Attempt = self.ask("sample");
            let was_put_off = attempt.outcome.as_ref().is_err_and(|problem| {
                ["crash", "hang", "bad_frame", "gap"].contains(&problem.kind.name())
                    && !attempt.is_fault
            });
            if !was_put_off {
                return attempt;
            }
            thread::sleep(attempt.retry_in);
        }
    }

    /// Waits until the host holds just what it held before it sampled.
    #[track_caller]
    pub fn assert_untouched(&mut self) {
        let before = self.before.take();
        until(&format!("the host to be back at {before:?}"), || {
            (self.ask::<Option<Audit>>("audit") == before).then_some(())
        });
        self.before = before;
    }

    /// Drops the client, and checks that the host is as it was, lives, and printed nothing.
    #[track_caller]
    pub fn finish(mut self, node: &Node) {
        self.ask::<()>("drop");
        self.assert_untouched();
        node.assert_nothing_left();
        self.exit();
    }

    #[track_caller]
    pub fn exit(mut self) {
        drop(self.process.stdin.take());
        let stdout = std::io::read_to_string(&mut self.answers).unwrap();
        let stderr = std::io::read_to_string(self.process.stderr.take().unwrap()).unwrap();
        assert_eq!((self.process.wait().unwrap().code(), &*stdout, &*stderr), (Some(0), "", ""));
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}
