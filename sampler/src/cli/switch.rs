//! `off` and `on`: the node's switch.

use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use gpu_sampler_client::Problem;
use gpu_sampler_client::internals::{OFF, RunDir, Settings};

use super::args::Off;
use super::node::{self, Process};
use super::outcome::Exit;
use super::{complain, usage};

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
        say("Sampling is off. Each sampler lets go of the driver at its next sample.");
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
        complain(match family.find(|process| process.is_stuck()) {
            Some(stuck) => {
                format!("pid {}{host} is stuck in the kernel. Reset the GPU, or reboot", stuck.pid)
            }
            None => format!("pid {0}{host} has not ended yet. `kill {0}` is safe", keeper.pid),
        });
    }
    Ok(Exit::Partial)
}

pub fn on(settings: &Settings) -> Result<Exit, Problem> {
    flip(settings, |folder| folder.remove(OFF))?;
    say("Sampling is on. Running jobs resume at their next sample.");
    Ok(Exit::Complete)
}

fn flip(settings: &Settings, change: impl FnOnce(RunDir) -> io::Result<()>) -> Result<(), Problem> {
    RunDir::claim(&settings.run_dir).and_then(change).map_err(|error| {
        usage(format!(
            "cannot use the run folder {:?}: {error}. Run this as root; the folder must be root's, \
             no link, and writable by nobody else",
            settings.run_dir
        ))
    })
}

fn say(what: impl fmt::Display) {
    let _ = writeln!(io::stdout(), "{what}");
}
