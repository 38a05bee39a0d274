//! `run`: accounts for one command, like time(1). Whatever happens to sampling, the command runs.

mod command;
pub mod inherited;
mod launcher;
mod summary;
mod witness;

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, ExitCode, ExitStatus};
use std::time::{Instant, SystemTime};

use gpu_sampler_client::{
    Client, Job, Members, Monitor, Problem, ProblemKind, Scope, Settings, Status, Totals, Variables,
};

pub use inherited::was_ignored;

use super::args::Run;
use super::replace::Replaceable;
use super::{complain, inventory};
use crate::json;

pub fn main(settings: Settings, options: &Run) -> Result<ExitCode, Problem> {
    let report =
        options.report.as_deref().map(|path| Replaceable::check("--report", path)).transpose()?;
    let client = Client::from(settings);
    let (began, started, unstarted) = (Instant::now(), SystemTime::now(), client.status());
    // The command goes first, so that sampling can neither delay it nor use up its last process.
    let mut running = command::start(&options.command);
    let accounting = Accounting::start(client);
    let mut launcher = launcher::named(&options.command[0]);
    let chore = || launcher = launcher.or_else(launcher::among_descendants);
    let ending = running.as_mut().map(|running| running.wait(chore)).unwrap_or_else(|error| {
        complain(format!("cannot run {:?}: {error}", options.command[0]));
        ExitStatus::from_raw(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 } << 8)
    });

    let (mut totals, status) =
        accounting.as_ref().map(|accounting| accounting.finish(ending)).unwrap_or_else(|error| {
            let mut totals = Totals::default();
            totals.elapsed_seconds = began.elapsed().as_secs_f64();
            totals
                .problems
                .push(Problem::new(ProblemKind::NoResources, format!("cannot sample: {error}")));
            (totals, unstarted)
        });
    if let (Some(launcher), true) = (launcher, running.is_ok()) {
        launcher::own_up(&mut totals, launcher);
    }
    if let Some(report) = report {
        totals.source = status.source;
        let about = serde_json::json!({
            "command": options.command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>(),
            "host": rustix::system::uname().nodename().to_string_lossy(),
            "started": json::timestamp(started),
            "exit_code": ending.code(),
            "signal": ending.signal(),
        });
        let json = json::joined([json::totals(&totals, &status), about]);
        if let Err(error) = report.replace(&format!("{json:#}\n")) {
            complain(format!("cannot write the report: {error}. It is: {json}"));
        }
    }
    if running.is_ok() {
        let _ = write!(anstream::stderr(), "{}", summary::render(&totals, status.source));
    }
    drop((accounting, running));
    if let Some(signal) = ending.signal() {
        inherited::die_of(signal);
    }
    Ok(ExitCode::from(
        ending.code().or(ending.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
    ))
}

struct Accounting {
    monitor: Monitor,
    job: Job,
}

impl Accounting {
    fn start(client: Client) -> io::Result<Self> {
        let mut variables = Variables::read(std::env::var_os);
        variables.is_amd_for_a_screen = inventory::vendors(client.settings()).is_amd_for_a_screen;
        let monitor = Monitor::start(client)?;
        let job = monitor.attach_in(Members::Tree(process::id()), Scope::named(variables))?;
        Ok(Self { monitor, job })
    }

    fn finish(&self, ending: ExitStatus) -> (Totals, Status) {
        let has_failed = !ending.success();
        let totals =
            if has_failed { self.job.finish_with_last_reading() } else { self.job.finish() };
        (totals, self.monitor.latest().status().clone())
    }
}
