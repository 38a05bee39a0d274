//! `run`: accounts for one command, like time(1). Whatever happens to sampling, the command runs.

mod command;
mod given;
pub mod inherited;
mod launcher;
mod summary;
mod visible;
mod witness;

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, ExitCode, ExitStatus};
use std::time::{Instant, SystemTime};

use gpu_sampler_client::{
    Client, Job, Members, Monitor, Problem, ProblemKind, Settings, Status, Totals,
};

pub use inherited::was_ignored;

use given::Doubts;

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
    let (mut doubts, mut launcher) = (None, launcher::named(&options.command[0]));
    let chore = || {
        doubts = doubts.take().or_else(|| accounting.as_ref().ok()?.name_gpus());
        launcher = launcher.or_else(launcher::among_descendants);
    };
    let ending = running.as_mut().map(|running| running.wait(chore)).unwrap_or_else(|error| {
        complain(format!("cannot run {:?}: {error}", options.command[0]));
        ExitStatus::from_raw(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 } << 8)
    });

    let (mut totals, status) = accounting
        .as_ref()
        .map(|accounting| accounting.finish(doubts, ending))
        .unwrap_or_else(|error| {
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
    settings: Settings,
}

impl Accounting {
    fn start(client: Client) -> io::Result<Self> {
        let settings = client.settings().clone();
        let monitor = Monitor::start(client)?;
        Ok(Self { job: monitor.attach(Members::Tree(process::id()))?, monitor, settings })
    }

    /// Tells the job which GPUs it was given, once there is a sample to look them up in.
    fn name_gpus(&self) -> Option<Doubts> {
        if !visible::is_any_set() {
            return Some(Doubts::default());
        }
        let reading = self.monitor.latest();
        let sample = reading.sample()?;
        let is_mixed = sample.gpus.windows(2).any(|two| two[0].vendor != two[1].vendor);
        let is_amd_for_a_screen =
            is_mixed && inventory::vendors(&self.settings).is_amd_for_a_screen;
        let Some((uuids, doubts)) = visible::resolve(sample, is_amd_for_a_screen) else {
            return Some(Doubts::default());
        };
        if doubts.is_certain() {
            self.job.set_gpus(uuids)
        } else {
            self.job.include_gpus(uuids)
        }
        Some(doubts)
    }

    fn finish(&self, doubts: Option<Doubts>, ending: ExitStatus) -> (Totals, Status) {
        let doubts = doubts.or_else(|| self.name_gpus()).unwrap_or_default();
        let has_failed = !ending.success();
        let mut totals =
            if has_failed { self.job.finish_with_last_reading() } else { self.job.finish() };
        totals.problems.extend(doubts.left_by(&totals));
        (totals, self.monitor.latest().status().clone())
    }
}
