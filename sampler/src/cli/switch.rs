//! `off` and `on`: the node's switch.

use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use gpu_sampler_client::{Problem, Settings};
use gpu_sampler_node::run_dir::{OFF, RunDir};

use super::args::Off;
use super::node::{self, Process};
use super::outcome::Exit;
use super::{complain, table, usage};

const GLANCE: Duration = Duration::from_millis(200);

pub fn off(settings: &Settings, options: &Off) -> Result<Exit, Problem> {
    // Anew, because clients do not heed a file that some user left there.
    flip(settings, |folder| {
        if settings.switched_off().is_none() {
            folder.remove(OFF)?;
        }
        folder.file(OFF, 0o644).map(drop)
    })?;
    if !options.wait {
        say(format!(
            "Sampling is off for clients of {:?}. Each lets go of the driver at its next sample.",
            settings.run_dir
        ));
        return Ok(Exit::Complete);
    }
    let began = Instant::now();
    let samplers = loop {
        let samplers = node::samplers();
        if samplers.is_empty() {
            say("Sampling is off, and no sampler holds the driver.");
            return Ok(Exit::Complete);
        } else if began.elapsed() >= options.timeout {
            break samplers;
        }
        thread::sleep(GLANCE);
    };
    complain("sampling is off, but these samplers have not let go of the driver:");
    let is_sampler = |pid| samplers.iter().any(|sampler| sampler.pid == pid);
    for keeper in samplers.iter().filter(|sampler| !is_sampler(sampler.parent)) {
        let mut family =
            samplers.iter().filter(|it| it.pid == keeper.pid || it.parent == keeper.pid);
        let host =
            Process::of(keeper.parent).map_or_else(String::new, |host| format!(" under {host}"));
        complain(match family.find(|process| process.status.is_stuck()) {
            Some(stuck) => {
                format!("pid {}{host} is stuck in the kernel. Reset the GPU, or reboot", stuck.pid)
            }
            None => format!(
                "pid {0}{host} has not ended. `kill {0}` is safe; if it comes back, its host uses another run folder",
                keeper.pid
            ),
        });
    }
    Ok(Exit::Partial)
}

pub fn on(settings: &Settings) -> Result<Exit, Problem> {
    flip(settings, |folder| folder.remove(OFF))?;
    crate::agent::rearm(&settings.run_dir);
    say(format!(
        "Sampling is on for clients of {:?}. Each resumes at its next sample.",
        settings.run_dir
    ));
    Ok(Exit::Complete)
}

fn flip(settings: &Settings, change: impl FnOnce(RunDir) -> io::Result<()>) -> Result<(), Problem> {
    RunDir::claim(&settings.run_dir).and_then(change).map_err(|error| {
        usage(format!(
            "cannot use the run folder {:?}: {error}. It must be root's, and writable by nobody else{}",
            settings.run_dir,
            if rustix::process::geteuid().is_root() { "" } else { ". Run this as root" }
        ))
    })
}

fn say(what: impl AsRef<str>) {
    let _ = write!(io::stdout(), "{}", table::wrapped(what.as_ref(), "", io::stdout()));
}
