//! The command line's flags.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{ArgGroup, Args, CommandFactory, Parser, Subcommand};
use gpu_sampler_client::parse_duration;
use gpu_sampler_client::{Builder, Client, Fallback};
use gpu_sampler_os::settings_file::Variables;
use gpu_sampler_os::settings_table::{SETTINGS, Setting};

use super::cluster_args::{JobOptions, ReportOptions, SweepOptions, TopOptions};
use super::path_flag::trimmed;

const AFTERWORD: &str = "\
Exit status (`run` exits as its command did):
  0  every GPU answered
  1  a partial sample; for `doctor`, a warning
  2  wrong usage
  3  no library, no driver, or switched off
  4  the sampler crashed or hung";

const VERDICTS: &str = "\
Exit status:
  0  no warning
  1  a program that calls NVML directly would be hurt
  3  no library, no driver, or switched off
  4  the driver crashes or hangs";

const HEALTH: &str = "\
Exit status:
  0  the driver works, or there is nothing to check
  1  the driver is dead or hung
  2  it could not be checked";

fn with_settings() -> String {
    let mut text = format!(
        "{AFTERWORD}\n\nSettings, each as GPU_SAMPLER_NAME in the environment or in /etc/gpu-sampler.conf:"
    );
    for Setting { name, default, meaning, .. } in SETTINGS {
        let default =
            if default.is_empty() { String::new() } else { format!(" [default: {default}]") };
        text += &format!("\n  {name:18}{meaning}{default}");
    }
    text
}

/// Samples GPU use in a sacrificial process, so that a driver can never kill a job.
#[derive(Parser)]
#[command(name = "gpu-sampler", version, arg_required_else_help = true, after_help = AFTERWORD, after_long_help = with_settings())]
pub struct Cli {
    /// Take one sample
    #[arg(long)]
    pub once: bool,
    /// Call the driver without isolation, for gdb and valgrind
    #[arg(long, requires = "once")]
    pub in_process: bool,
    /// If the driver cannot be used, `procfs` lists the GPUs from the kernel's files
    #[arg(long, requires = "once", value_name = "SOURCE", value_parser = fallback)]
    pub fallback: Option<Fallback>,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub driver: DriverOptions,
    /// The folder of the off switch and of clients' status [default: /run/gpu-sampler]
    #[arg(long, global = true, value_name = "DIR", value_parser = trimmed().try_map(plain_folder), help_heading = None)]
    pub run_dir: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print a sample at every interval
    Watch(Watch),
    /// Run a command and account for its GPU use, like time(1)
    Run(Run),
    /// Show what a Slurm job held, used and drew, and why it was slow
    Job(JobOptions),
    /// Show what the cluster's GPUs are doing now, the most idle jobs first
    Top(TopOptions),
    /// Add up GPU time, idleness, energy and cost over a period
    Report(ReportOptions),
    /// Fold ended jobs into the history, and run the site's actions
    Sweep(SweepOptions),
    /// Check whether this node's driver is safe to call
    #[command(after_help = VERDICTS)]
    Doctor(Doctor),
    /// Show every client on this node, without touching the driver
    Status(StatusOptions),
    /// Switch sampling off on this node, so that the driver is released
    Off(Off),
    /// Switch sampling on again
    On(On),
    /// Run this node's agent in the foreground; Slurm's proxy otherwise starts it when needed
    Agent(Agent),
    /// Drain this Slurm node if its GPU driver is dead or hung
    #[command(after_help = HEALTH)]
    HealthCheck(HealthCheck),
}

#[derive(Args, Clone, Default, PartialEq)]
pub struct Format {
    /// Print JSON, one object a line
    #[arg(long, conflicts_with = "prometheus")]
    pub json: bool,
    /// Print Prometheus metrics
    #[arg(long)]
    pub prometheus: bool,
    /// Replace FILE atomically instead of printing
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Driver options")]
pub struct DriverOptions {
    /// The NVML library to load [default: libnvidia-ml.so.1]
    #[arg(long, value_name = "PATH", value_parser = trimmed())]
    pub library: Option<PathBuf>,
    /// Use a simulated driver: a built-in name or a file; `list` shows the names
    #[arg(long, value_name = "SCENARIO", value_parser = trimmed(), num_args = 0..=1, default_missing_value = "healthy")]
    pub simulate: Option<PathBuf>,
    /// The deadline for one sample, such as 500ms or 2s [default: 10s]
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_hyphen_values = true)]
    pub timeout: Option<Duration>,
    /// The deadline for starting the driver [default: 60s]
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_hyphen_values = true)]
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
    #[command(flatten)]
    driver: DriverOptions,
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
    #[command(flatten)]
    driver: DriverOptions,
}

#[derive(Args)]
pub struct Doctor {
    /// Print JSON, for a bug report
    #[arg(long)]
    pub json: bool,
    /// Fail unless slurmd and every GPU step use the proxy and no vendor library
    #[arg(long)]
    pub require_proxy: bool,
    #[command(flatten)]
    driver: DriverOptions,
}

#[derive(Args)]
pub struct StatusOptions {
    #[command(flatten)]
    pub format: Format,
    /// Put private jobs and steps into the metrics too
    #[arg(long, requires = "prometheus")]
    pub with_private: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("waiting").args(["wait", "command"]).multiple(true)))]
pub struct Off {
    /// Return only when every sampler has let go of the driver
    #[arg(long)]
    pub wait: bool,
    /// How long to wait
    #[arg(long, requires = "waiting", value_name = "D", value_parser = parse_duration, default_value = "30s")]
    pub timeout: Duration,
    /// Wait, and then run this. Sampling stays off until it has ended
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct On {
    /// Even if another task still needs the driver free
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub struct Agent {
    /// Exit when nothing needs it, and with status 75 when a successor is needed
    #[arg(long, hide = true)]
    pub on_demand: bool,
}

#[derive(Args)]
pub struct HealthCheck {
    /// Leave the node's state alone, as for NHC
    #[arg(long)]
    pub no_drain: bool,
    #[command(flatten)]
    driver: DriverOptions,
}

/// Quotes or a comment would name a folder of their own, in which no switch is ever off.
fn plain_folder(path: PathBuf) -> Result<PathBuf, &'static str> {
    let text = path.to_string_lossy();
    let is_plain = !text.starts_with(['"', '\'']) && !text.contains(" #");
    is_plain.then_some(path).ok_or("give the path without quotes or a comment")
}

fn fallback(text: &str) -> Result<Fallback, &'static str> {
    Fallback::named(text).ok_or("use procfs or none")
}

/// Left to clap, `once` would get the tip to type `on`, and `--simulate watch` name a scenario.
fn as_meant(mut words: Vec<OsString>) -> Vec<OsString> {
    // Slurm passes its health check no arguments, so that is a link to this program.
    if words.first().is_some_and(|name| name.as_bytes().ends_with(b"-health-check")) {
        words.splice(..1, ["gpu-sampler".into(), "health-check".into()]);
    }
    if let Some(word) = words.get_mut(1).filter(|word| *word == "once") {
        *word = "--once".into();
    }
    let subcommand =
        words.iter().position(|word| word.to_str().is_some_and(Command::has_subcommand));
    if let Some(before) = subcommand
        .and_then(|at| words.get_mut(at.checked_sub(1)?))
        .filter(|word| *word == "--simulate")
    {
        *before = "--simulate=healthy".into();
    }
    words
}

impl Format {
    pub fn is_table(&self) -> bool {
        !self.json && !self.prometheus
    }
}

impl DriverOptions {
    fn or(self, other: Self) -> Self {
        Self {
            library: self.library.or(other.library),
            simulate: self.simulate.or(other.simulate),
            timeout: self.timeout.or(other.timeout),
            start_timeout: self.start_timeout.or(other.start_timeout),
        }
    }
}

impl Cli {
    /// Exits with status 2 on wrong usage.
    pub fn checked() -> Self {
        let mut cli = Self::parse_from(as_meant(std::env::args_os().collect()));
        if let Some(
            Command::Watch(Watch { driver, .. })
            | Command::Run(Run { driver, .. })
            | Command::Doctor(Doctor { driver, .. })
            | Command::HealthCheck(HealthCheck { driver, .. }),
        ) = &cli.command
        {
            cli.driver = driver.clone().or(cli.driver);
        }
        let complaint = match &cli.command {
            Some(_) if cli.once => "--once cannot be used with a subcommand",
            Some(_) if cli.lists_scenarios() => "--simulate list takes no subcommand",
            Some(Command::Status(_) | Command::Off(_) | Command::On(_))
                if cli.driver != DriverOptions::default() =>
            {
                "`status`, `off` and `on` never load a driver, and take no driver options"
            }
            Some(Command::Job(_) | Command::Top(_) | Command::Report(_) | Command::Sweep(_))
                if cli.driver != DriverOptions::default() =>
            {
                "`job`, `top`, `report` and `sweep` read records, and take no driver options"
            }
            Some(Command::Agent(_)) if cli.driver != DriverOptions::default() => {
                "`agent` takes its settings from each caller, and no driver options"
            }
            Some(Command::Run(_)) if cli.format != Format::default() => {
                "`run` writes JSON with --report FILE"
            }
            Some(_) if cli.format != Format::default() => {
                "put --json, --prometheus and --output after the subcommand"
            }
            None if !cli.once && !cli.lists_scenarios() => {
                "say what to do: --once, or a subcommand such as `watch`, `run` or `doctor`"
            }
            _ => return cli,
        };
        Self::command().error(ErrorKind::ArgumentConflict, complaint).exit()
    }

    pub fn lists_scenarios(&self) -> bool {
        self.driver.simulate.as_ref().is_some_and(|name| name.as_os_str() == "list")
    }

    /// The flags as client options. `variables` fill in the rest.
    pub fn builder(&self, variables: &Variables) -> Builder {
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
            _ => Some(Duration::from_secs(1)),
        };
        let is_chosen = variables.contains_key("GPU_SAMPLER_BINARY");
        let mut builder = Client::builder().variables(variables.clone());
        builder =
            set(builder, std::env::current_exe().ok().filter(|_| !is_chosen), Builder::binary);
        builder = set(builder, self.driver.library.clone(), Builder::library);
        builder = set(builder, self.driver.simulate.clone(), Builder::simulate);
        builder = set(builder, self.run_dir.clone(), Builder::run_dir);
        builder = set(builder, self.driver.timeout, Builder::timeout);
        builder = set(builder, self.driver.start_timeout, Builder::start_timeout);
        builder = set(builder, self.fallback, Builder::fallback);
        set(builder, interval, Builder::interval)
    }
}
