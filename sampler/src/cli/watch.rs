//! `watch`: a sample at every interval.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use gpu_sampler_client::{Client, Error, Monitor, Problem, ProblemKind, Settings, State};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::args::Watch;
use super::outcome::{Exit, Outcome};
use super::sink::{Sink, Written};

/// How soon a signal is noticed.
const GLANCE: Duration = Duration::from_millis(100);

/// Exits with the status of its last sample.
pub fn main(settings: Settings, options: &Watch) -> Result<Exit, Problem> {
    let mut sink = Sink::open(&options.format, true)?;
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in
        [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|signal| !super::run::was_ignored(*signal))
    {
        // A second signal ends it even while a full pipe blocks the output.
        let _ = signal_hook::flag::register_conditional_default(signal, interrupted.clone());
        let _ = signal_hook::flag::register(signal, interrupted.clone());
    }
    let for_good = settings.disable;
    let monitor = Monitor::start(Client::from(settings)).map_err(|error| {
        Problem::new(ProblemKind::NoResources, format!("cannot start a thread: {error}"))
    })?;

    let (mut seen, mut left, mut exit) =
        (0, options.count.unwrap_or(u64::MAX), Exit::NothingToSample);
    while left > 0 && !interrupted.load(Ordering::Relaxed) {
        let reading = monitor.wait(seen, GLANCE);
        if reading.number() == seen {
            continue;
        }
        (seen, left) = (reading.number(), left - 1);
        let sample = reading.sample().filter(|_| reading.error().is_none()).cloned();
        let problems = reading.error().map(Error::problem).into_iter().collect();
        let outcome = Outcome::new(sample, problems, reading.status().clone());
        let written = sink.write(&outcome);
        exit = written.exit(outcome.exit());
        if written != Written::Yes || for_good || reading.status().state == State::Disabled {
            break;
        }
    }
    // Metrics and files would end without a word, and a last fault does not say that it was the last.
    let last = monitor.latest();
    let gave_up = last.status().state == State::Disabled;
    if let Some(error) = last
        .error()
        .filter(|_| gave_up || options.format.prometheus || options.format.output.is_some())
    {
        super::complain(format!("{}{error}", if gave_up { "giving up: " } else { "" }));
    }
    Ok(exit)
}
