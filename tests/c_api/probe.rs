//! Drives `programs/probe.c`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use gpu_sampler_tests::Node;
use serde_json::Value;

pub struct Probe {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Probe {
    /// Options alone point it at the node: the environment would switch it off.
    pub fn start(node: &Node, options: &[&str]) -> Self {
        let mut command = node.command(crate::compile(node, "tests/c_api/programs/probe.c"));
        command.env("GPU_SAMPLER_DISABLE", "1").args(["ignore_environment=1", "interval=100ms"]);
        command.arg(format!("binary={}", node.sampler().display())).arg("run_dir=.");
        if !options.iter().any(|option| option.starts_with("simulate")) {
            command.arg(format!("library={}", node.library().display()));
        }
        command.args(options).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    #[track_caller]
    pub fn ask(&mut self, line: &str) -> Value {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        serde_json::from_str(&answer).unwrap_or_else(|error| panic!("{line}: {error}: {answer}"))
    }

    /// The reading that comes `count` after the latest.
    pub fn readings(&mut self, count: u64) -> Value {
        let latest = self.ask("latest")["number"].as_u64().unwrap();
        self.ask(&format!("wait {} 60000", latest + count - 1))
    }

    /// Waits for two samples that began after this call.
    pub fn settle(&mut self) -> Value {
        self.readings(3)
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        let status = self.child.wait().unwrap();
        assert!(status.success() || std::thread::panicking(), "{status}");
    }
}

/// Panics unless `actual` has all that `expected` has. Objects may have further keys.
#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    fn has(actual: &Value, expected: &Value) -> bool {
        match (actual, expected) {
            (Value::Object(all), Value::Object(some)) => {
                some.iter().all(|(key, value)| all.get(key).is_some_and(|found| has(found, value)))
            }
            (Value::Array(all), Value::Array(same)) => {
                all.len() == same.len() && all.iter().zip(same).all(|(a, b)| has(a, b))
            }
            _ => actual == expected,
        }
    }
    assert!(has(actual, &expected), "expected {expected}\nin {actual}");
}
