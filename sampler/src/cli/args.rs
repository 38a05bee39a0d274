//! The command line's flags.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand};
use gpu_sampler_client::{Builder, Client, Fallback, parse_duration};

const EXIT_CODES: &str = "\
Exit status (`run` exits as its command did):
  0  every GPU answered          3  no library, no driver or switched off
  1  a partial sample            4  the sampler crashed or hung
  2  wrong usage";

/// Samples GPU use in a sacrificial process, so that a driver can never kill a job.
#[derive(Parser)]
#[command(name = "gpu-sampler", version, arg_required_else_help = true, after_help = EXIT_CODES)]
pub struct Cli {
    /// Take one sample
    #[arg(long)]
    pub once: bool,
    /// Call the driver without isolation, for gdb and valgrind
    #[arg(long, requires = "once")]
    pub in_process: bool,
    /// If the driver cannot be used, list the GPUs from the kernel's files
    #[arg(long, requires = "once", value_name = "SOURCE", value_parser = ["procfs"])]
    pub fallback: Option<String>,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub driver: DriverOptions,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print a sample at every interval
    Watch(Watch),
    /// Run a command and account for its GPU use, like time(1)
    Run(Run),
}

#[derive(Args, Clone, Default, PartialEq)]
pub struct Format {
    /// Print JSON, one sample a line
    #[arg(long, conflicts_with = "prometheus")]
    pub json: bool,
    /// Print Prometheus metrics
    #[arg(long)]
    pub prometheus: bool,
    /// Replace FILE atomically instead of printing
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Driver options")]
pub struct DriverOptions {
    /// The NVML library to load [default: libnvidia-ml.so.1]
    #[arg(long, global = true, value_name = "PATH")]
    pub library: Option<PathBuf>,
    /// Use a simulated driver: a built-in name or a file; `list` shows the names
    #[arg(long, global = true, value_name = "SCENARIO", num_args = 0..=1, default_missing_value = "healthy")]
    pub simulate: Option<PathBuf>,
    /// The deadline for one sample, such as 500ms or 2s [default: 10s]
    #[arg(long, global = true, value_name = "D", value_parser = parse_duration, allow_hyphen_values = true)]
    pub timeout: Option<Duration>,
    /// The deadline for starting the driver [default: 60s]
    #[arg(long, global = true, value_name = "D", value_parser = parse_duration, allow_hyphen_values = true)]
    pub start_timeout: Option<Duration>,
}

#[derive(Args)]
pub struct Pace {
    /// The time between samples, at least 100ms [default: 1s]
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_hyphen_values = true)]
    pub interval: Option<Duration>,
}

#[derive(Args)]
pub struct Watch {
    #[command(flatten)]
    pub pace: Pace,
    /// Stop after N samples
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub pace: Pace,
    /// Write the job's totals to FILE as JSON
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

impl Cli {
    /// Exits with status 2 on wrong usage.
    pub fn checked() -> Self {
        let cli = Self::parse();
        let complaint = match &cli.command {
            Some(_) if cli.once => "--once cannot be used with a subcommand",
            Some(_) if cli.lists_scenarios() => "--simulate list takes no subcommand",
            Some(Command::Run(_)) if cli.format != Format::default() => {
                "`run` writes JSON with --report FILE"
            }
            Some(_) if cli.format != Format::default() => {
                "put --json, --prometheus and --output after `watch`"
            }
            None if !cli.once && !cli.lists_scenarios() => {
                "say what to do: --once, `watch` or `run`"
            }
            _ => return cli,
        };
        Self::command().error(ErrorKind::ArgumentConflict, complaint).exit()
    }

    pub fn lists_scenarios(&self) -> bool {
        self.driver.simulate.as_ref().is_some_and(|name| name.as_os_str() == "list")
    }

    /// The flags as client options. The environment fills in the rest.
    pub fn builder(&self) -> Builder {
        fn set<T>(
            builder: Builder,
            value: Option<T>,
            option: fn(Builder, T) -> Builder,
        ) -> Builder {
            value.into_iter().fold(builder, option)
        }
        let interval = match &self.command {
            Some(Command::Watch(Watch { pace, .. }) | Command::Run(Run { pace, .. })) => {
                pace.interval
            }
            // One sample has no interval, so a bad one in the environment is no reason to stop.
            None => Some(Duration::from_secs(1)),
        };
        let is_chosen = std::env::var_os("GPU_SAMPLER_BINARY").is_some_and(|path| !path.is_empty());
        let mut builder = Client::builder();
        builder =
            set(builder, std::env::current_exe().ok().filter(|_| !is_chosen), Builder::binary);
        builder = set(builder, self.driver.library.clone(), Builder::library);
        builder = set(builder, self.driver.simulate.clone(), Builder::simulate);
        builder = set(builder, self.driver.timeout, Builder::timeout);
        builder = set(builder, self.driver.start_timeout, Builder::start_timeout);
        builder = set(builder, self.fallback.as_ref().map(|_| Fallback::Procfs), Builder::fallback);
        set(builder, interval, Builder::interval)
    }
}
