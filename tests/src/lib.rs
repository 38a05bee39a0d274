//! What the tests share: simulated nodes, a host to drive, and the truth to compare with.
#![allow(missing_docs)]

pub mod host;
pub mod job;
pub mod manual;
mod node;
pub mod records;
pub mod site;
pub mod truth;

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use node::{Call, Node, Ran};

/// Longer than anything takes on a busy machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(80);

/// A file that Cargo built, by its path under the profile's folder.
pub fn built(name: &str) -> PathBuf {
    let program = env::current_exe().unwrap();
    let folder = program.parent().unwrap();
    if folder.ends_with("deps") { folder.parent().unwrap() } else { folder }.join(name)
}

/// Waits for something that has no descriptor to wait on, such as a process leaving `/proc`.
#[track_caller]
pub fn until<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        // A look may start a process or read all of `/proc`, so a long wait looks less often.
        thread::sleep((began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}

/// For a test that lacks what it `takes` here. In CI that is a failure.
#[track_caller]
pub fn cannot_run(takes: &str) {
    assert!(env::var_os("EVERY_TEST_MUST_RUN").is_none(), "this test takes {takes}");
    eprintln!("not run: it takes {takes}");
}

pub fn signal(pid: u32, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap(), signal)
        .unwrap();
}

/// The state letter and the parent of a process.
pub fn state_and_parent(pid: u32) -> Option<(char, u32)> {
    let stat =
        String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/stat")).ok()?).into_owned();
    let mut fields = stat.rsplit(") ").next()?.split(' ');
    Some((fields.next()?.chars().next()?, fields.next()?.parse().ok()?))
}

/// A real process for a scenario to list. It ends when dropped.
pub struct Bystander(Child);

impl Bystander {
    pub fn start() -> Self {
        Self::of(&mut Command::new("cat"))
    }

    pub fn of(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap())
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
