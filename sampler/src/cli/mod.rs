//! The command line.

mod agent;
mod ailments;
mod args;
mod cluster_args;
mod doctor;
mod health_check;
mod inventory;
pub mod job;
pub mod mail;
mod node;
mod once;
mod outcome;
mod path_flag;
mod people;
mod progress;
mod prometheus;
mod replace;
mod report;
mod run;
mod sickness;
mod sink;
mod status;
mod sweep;
pub mod switch;
mod table;
mod top;
mod units;
mod watch;
mod when;

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use gpu_sampler_client::{Problem, ProblemKind, Settings, Source, Status};
use gpu_sampler_os::settings_file;
use gpu_sampler_protocol::message::DriverChoice;
use gpu_sampler_simulator::Scenario;

use crate::site::Site;
use args::{Cli, Command};
use cluster_args::Folder;
use outcome::{Exit, Outcome};

/// The flags and their help, for generating manual pages and completions.
pub fn definition() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

pub fn main() -> ExitCode {
    let cli = Cli::checked();
    if cli.lists_scenarios() {
        for (name, about) in gpu_sampler_simulator::builtins() {
            let _ = write!(
                io::stdout(),
                "{}",
                table::wrapped(&format!("{name:17}{about}"), &" ".repeat(17), io::stdout())
            );
        }
        return ExitCode::SUCCESS;
    }
    let settings = settings(&cli);
    if let Ok((settings, _)) = &settings {
        crate::off_switch::drop_ended_holds(&settings.run_dir);
    }
    let outcome = settings.and_then(|(settings, site)| match &cli.command {
        None => once::main(settings, &cli.format, cli.in_process).map(ExitCode::from),
        Some(Command::Watch(options)) => watch::main(settings, options).map(ExitCode::from),
        Some(Command::Run(options)) => run::main(settings, options),
        Some(Command::Job(options)) => job::main(&settings, &site, options),
        Some(Command::Top(options)) => top::main(&site, options),
        Some(Command::Sweep(options)) => sweep::main(&site, options),
        Some(Command::Report(options)) => report::main(&site, options),
        Some(Command::Doctor(options)) => Ok(doctor::main(settings, &site, options).into()),
        Some(Command::Status(options)) => {
            status::main(&settings, &site, options).map(ExitCode::from)
        }
        Some(Command::Off(options)) => switch::off(&settings, options),
        Some(Command::On(options)) => switch::on(&settings, options).map(ExitCode::from),
        Some(Command::Agent(options)) => agent::main(&settings, &site, options),
        Some(Command::HealthCheck(options)) => Ok(health_check::main(settings, site, options)),
    });
    outcome.unwrap_or_else(|problem| {
        complain(&problem);
        if cli.format.json {
            let mut status = Status::default();
            if cli.driver.simulate.is_some() || problem.kind == ProblemKind::BadScenario {
                status.source = Source::Simulated;
            }
            let _ = writeln!(io::stdout(), "{}", Outcome::new(None, vec![problem], status).json());
        }
        Exit::Usage.into()
    })
}

/// A scenario is read here too, so that a bad one is a usage error before anything starts.
fn settings(cli: &Cli) -> Result<(Settings, Site), Problem> {
    // What a site has put in the environment must not keep a job from running, or a switch stuck.
    let forgives = matches!(
        cli.command,
        Some(
            Command::Run(_)
                | Command::Job(_)
                | Command::Top(_)
                | Command::Sweep(_)
                | Command::Report(_)
                | Command::Status(_)
                | Command::Off(_)
                | Command::On(_)
                | Command::Agent(_)
                | Command::HealthCheck(_)
        )
    );
    let (environment, (from_file, complaint)) =
        (settings_file::environment(), settings_file::read());
    if let Some(complaint) = complaint {
        complain(complaint);
    }
    let mut variables = environment.clone();
    settings_file::fill_in(&mut variables, from_file);
    let placed = |complaint: String| match complaint.split_once(':') {
        Some((name, why)) if variables.contains_key(name) && !environment.contains_key(name) => {
            format!("{name} in {}:{why}", settings_file::PATH)
        }
        _ => complaint,
    };
    let settings = match forgives.then(|| cli.builder(&variables).forgiving_settings()).flatten() {
        Some((settings, complaints)) => {
            for complaint in complaints {
                complain(format!("{}; ignoring it", placed(complaint)));
            }
            settings
        }
        None => {
            cli.builder(&variables).settings().map_err(|error| usage(placed(error.to_string())))?
        }
    };
    if let DriverChoice::Simulated(name) = &settings.driver
        && (!forgives || cli.driver.simulate.is_some())
    {
        Scenario::open(OsStr::from_bytes(name).as_ref())
            .map_err(|error| Problem::new(ProblemKind::BadScenario, error))?;
    }
    Ok((settings, Site::of(&variables)))
}

/// For a command that may wait for its disk.
fn readable_report_dir<'a>(flag: &'a Folder, site: &'a Site) -> Result<&'a Path, Problem> {
    let folder = report_dir(flag, site)?;
    std::fs::read_dir(folder).map(|_| folder).map_err(|error| unreadable(folder, &error))
}

fn report_dir<'a>(flag: &'a Folder, site: &'a Site) -> Result<&'a Path, Problem> {
    flag.report_dir.as_deref().or(site.report_dir.as_deref()).ok_or_else(|| {
        usage(
            "name the folder of records with --report-dir, or with GPU_SAMPLER_REPORT_DIR in /etc/gpu-sampler.conf",
        )
    })
}

fn unreadable(report_dir: &Path, error: &io::Error) -> Problem {
    usage(format!(
        "cannot read the folder of records {report_dir:?}: {error}. Check --report-dir or GPU_SAMPLER_REPORT_DIR"
    ))
}

fn usage(why: impl std::fmt::Display) -> Problem {
    Problem::new(ProblemKind::BadSetting, why)
}

/// Unlike `eprintln!`, this survives a closed stderr.
fn complain(what: impl std::fmt::Display) {
    let _ = write!(
        io::stderr(),
        "{}",
        table::wrapped(&format!("gpu-sampler: {what}"), "  ", io::stderr())
    );
}
