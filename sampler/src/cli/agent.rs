//! `agent`: runs the node's agent.

use std::io::ErrorKind;
use std::process::ExitCode;

use gpu_sampler_client::{Problem, Settings};

use super::args::Agent;
use super::{complain, usage};

/// `EX_TEMPFAIL`. The guard replaces an agent that exits with anything but 0.
const SUCCESSOR_NEEDED: u8 = 75;

pub fn main(settings: &Settings, options: &Agent) -> Result<ExitCode, Problem> {
    match crate::agent::run(settings, options.on_demand) {
        Ok(leaves_steps) if leaves_steps && options.on_demand => Ok(SUCCESSOR_NEEDED.into()),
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
