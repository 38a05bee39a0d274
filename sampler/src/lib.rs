//! The `gpu-sampler` program. It is a library only so that tests and fuzz targets can reach its
//! parts, and has no stable API: programs use `gpu-sampler-client`.

mod agent;
mod backend;
mod cli;
mod draft;
mod gate;
mod json;
mod os;
mod serve;
mod slurm;

#[doc(hidden)]
pub use {
    agent::wire, backend::attribution, backend::nvml::records, cli::definition, serve::session,
};

#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    // Before anything of the command line's is touched, so that these do not carry its weight.
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    match (words.first().and_then(|word| word.to_str()), words.len()) {
        (Some("serve"), 1) => serve::main(),
        (Some("guard"), 1) => agent::guard::main(),
        (Some("private-agent"), 1) => agent::run_private(),
        (Some("relay"), 1) => agent::relay::main(),
        (Some("record"), _) => slurm::record::main(),
        _ => cli::main(),
    }
}
