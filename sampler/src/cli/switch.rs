//! `off` and `on`: the node's switch.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, iter, thread};

use gpu_sampler_client::{Problem, Settings};

use super::args::{Off, On};
use super::node::{self, Process};
use super::outcome::Exit;
use super::run::inherited;
use super::{complain, table, usage};
use crate::off_switch::holds::{self, Hold};
use crate::process_id::ProcessId;
use crate::{agent, detach, off_switch};

/// `gpu-sampler watch-hold RUN_DIR PID` ends the hold of that command when the command has ended.
pub const WATCHER: &str = "watch-hold";
const GLANCE: Duration = Duration::from_millis(200);

pub fn off(settings: &Settings, options: &Off) -> Result<ExitCode, Problem> {
    if let [program, arguments @ ..] = &options.command[..] {
        return run_while_off(settings, options.timeout, program, arguments);
    }
    let hold = Hold::UntilOn(lineage().get(1).copied());
    change(settings, |holds| {
        if !holds.contains(&hold) {
            holds.push(hold);
        }
    })?;
    if !options.wait {
        say(format!(
            "Sampling is off for clients of {:?}. Each lets go of the driver at its next sample.",
            settings.run_dir
        ));
    } else if is_free_within(options.timeout) {
        say("Sampling is off, and no sampler holds the driver.");
    } else {
        return Ok(Exit::Partial.into());
    }
    Ok(Exit::Complete.into())
}

pub fn on(settings: &Settings, options: &On) -> Result<Exit, Problem> {
    let lineage = lineage();
    let left = change(settings, |holds| match options.force {
        true => holds.clear(),
        false => holds::switch_on(holds, &lineage, ProcessId::has_ended),
    })?;
    if left.is_empty() {
        agent::rearm(&settings.run_dir);
        say(format!(
            "Sampling is on for clients of {:?}. Each resumes at its next sample.",
            settings.run_dir
        ));
    } else {
        let holders = left.iter().filter_map(|hold| Process::of(hold.holder()?.pid));
        let names: Vec<String> = holders.map(|process| process.to_string()).collect();
        say(format!(
            "Sampling stays off for the sake of {}. `gpu-sampler on --force` switches it on now.",
            names.join(", ")
        ));
    }
    Ok(Exit::Complete)
}

/// This process becomes the command, which so has its own signals, terminal and exit status.
fn run_while_off(
    settings: &Settings,
    timeout: Duration,
    program: &OsString,
    arguments: &[OsString],
) -> Result<ExitCode, Problem> {
    let holder = ProcessId::of(process::id()).ok_or_else(|| usage("cannot read /proc"))?;
    detach::start(WATCHER, &[settings.run_dir.as_ref(), holder.pid.to_string().as_ref()])
        .map_err(|error| usage(format!("cannot start the process that ends the hold: {error}")))?;
    change(settings, |holds| holds.push(Hold::WhileRunning(holder)))?;
    if !is_free_within(timeout) {
        complain("so the command is not run, and its hold ends");
        return Ok(Exit::Partial.into());
    }
    let mut command = Command::new(program);
    inherited::pass_on(command.args(arguments));
    let error = command.exec();
    complain(format!("cannot run {program:?}: {error}"));
    Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }))
}

pub fn watch_command() -> ExitCode {
    let run_dir = env::args_os().nth(2);
    let holder = env::args_os().nth(3).and_then(|pid| ProcessId::of(pid.to_str()?.parse().ok()?));
    let (Some(run_dir), Some(holder)) = (run_dir, holder) else { return ExitCode::FAILURE };
    detach::forget_host();
    detach::fork();
    while !holder.has_ended() {
        thread::sleep(GLANCE);
    }
    off_switch::drop_ended_holds(run_dir.as_ref());
    agent::rearm(run_dir.as_ref());
    ExitCode::SUCCESS
}

/// This process, and then those that it descends from. A wrapper only stands for its caller.
fn lineage() -> Vec<ProcessId> {
    let all = iter::successors(Process::of(process::id()), |child| Process::of(child.parent));
    let callers = all.filter(|process| !["sudo", "timeout"].contains(&process.name.as_str()));
    callers.filter_map(|process| ProcessId::of(process.pid)).collect()
}

/// Waits for every sampler to end, and names those that do not.
fn is_free_within(timeout: Duration) -> bool {
    let began = Instant::now();
    let samplers = loop {
        let samplers = node::samplers();
        if samplers.is_empty() {
            return true;
        } else if began.elapsed() >= timeout {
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
    false
}

fn change(settings: &Settings, edit: impl FnOnce(&mut Vec<Hold>)) -> Result<Vec<Hold>, Problem> {
    off_switch::change(&settings.run_dir, edit).map_err(|error| {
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
