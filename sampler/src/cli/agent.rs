//! `agent`: runs the node's agent.

use std::env;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use gpu_sampler_client::{Problem, Settings};

use super::args::Agent;
use super::{complain, usage};
use crate::agent::Departure;
use crate::site::Site;

/// `EX_TEMPFAIL`. The guard replaces an agent that exits with anything but 0.
const SUCCESSOR_NEEDED: u8 = 75;

pub fn main(settings: &Settings, site: &Site, options: &Agent) -> Result<ExitCode, Problem> {
    // The restart of a unit has ended its courier.
    if !options.on_demand {
        site.outbox(&settings.run_dir).dispatch();
    }
    match crate::agent::run(settings, options.on_demand) {
        Ok(Departure { leaves_work: true, .. }) if options.on_demand => Ok(SUCCESSOR_NEEDED.into()),
        Ok(Departure { is_outdated: true, .. }) if !options.on_demand => Err(start_anew()),
        Ok(_) => Ok(ExitCode::SUCCESS),
        Err(error) if error.kind() == ErrorKind::AlreadyExists && options.on_demand => {
            Ok(ExitCode::SUCCESS)
        }
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            complain(format!("{error}. Stop that one first"));
            Ok(ExitCode::FAILURE)
        }
        Err(error) => Err(usage(format!(
            "cannot run the agent in {:?}: {error}. Run it as root, with a run folder that nobody \
             else can write to",
            settings.run_dir
        ))),
    }
}

/// An agent in the foreground has no guard, so it becomes its own successor.
fn start_anew() -> Problem {
    let mut words = env::args_os();
    let program = words.next().unwrap_or_default();
    let error = Command::new(&program).args(words).exec();
    usage(format!("cannot run {program:?} again: {error}"))
}
