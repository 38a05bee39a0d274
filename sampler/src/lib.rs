//! The `gpu-sampler` program. It is a library only so that tests and fuzz targets can reach its
//! parts, and has no stable API: programs use `gpu-sampler-client`.

mod backend;
mod cli;
mod draft;
mod gate;
mod json;
mod os;
mod record;
mod serve;

#[doc(hidden)]
pub use {backend::nvml::records, cli::definition, serve::session};

#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    // Before anything of the command line's is touched, so that serving does not carry its weight.
    if std::env::args_os().skip(1).eq(["serve"]) {
        serve::main();
    }
    if std::env::args_os().nth(1).is_some_and(|word| word == "record") {
        return record::main();
    }
    cli::main()
}
