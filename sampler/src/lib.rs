//! The `gpu-sampler` program. It is a library only so that tests and fuzz targets can reach its
//! parts, and has no stable API: programs use `gpu-sampler-client`.

mod agent;
mod cli;
mod deadline;
mod detach;
mod off_switch;
mod outbox;
mod process_id;
mod running;
mod site;
mod slurm;

use agent::hook::Hook;
use gpu_sampler_client::json;
use gpu_sampler_protocol::agent::Library;
use gpu_sampler_serve::{backend, os};

pub use {agent::wire, cli::definition};

/// Runs the command, or the role that its name or first word gives.
pub fn main() -> std::process::ExitCode {
    // Before anything of the command line's is touched, so that these do not carry its weight.
    let mut words = std::env::args_os();
    // Slurm passes its hooks no arguments, so those are links to this program.
    match words.next().unwrap_or_default().to_string_lossy() {
        name if name.ends_with("-prolog") => agent::hook::main(Hook::Prolog),
        name if name.ends_with("-epilog") => agent::hook::main(Hook::Epilog),
        name if name.ends_with("-mail") => return cli::mail::main(),
        _ => {}
    }
    let words: Vec<_> = words.collect();
    match (words.first().and_then(|word| word.to_str()), words.len()) {
        (Some("serve"), 1) => gpu_sampler_serve::main(),
        (Some("guard"), 1) => agent::guard::main(),
        (Some("private-agent"), 1) => agent::run_private(),
        (Some("relay"), 1) => agent::relay::main(Library::Nvml),
        (Some("relay-rocm-smi"), 1) => agent::relay::main(Library::RocmSmi),
        (Some(outbox::COURIER), 3) => outbox::courier::main(),
        (Some(cli::job::reader::ROLE), 3..) => cli::job::reader::main(),
        (Some(cli::switch::WATCHER), 3) => cli::switch::watch_command(),
        _ => cli::main(),
    }
}
