//! One sampler process: starting it, talking to it under a deadline, and getting rid of it.

mod channels;
mod child;

mod launch;

use std::sync::Arc;
use std::time::Duration;

use gpu_sampler_protocol::message::{Answer, Command, Ending, Report};
use rustix::process::Signal;

pub use gpu_sampler_os::budget::Budget;
pub use gpu_sampler_protocol::conversation::{Broken, Conversation, Transport};
pub use launch::{launch, no_resources};

use crate::sys;
use channels::Channels;
use child::Child;

/// The keeper takes up to 600 ms to end its worker and report.
const REPORT_WAIT: Duration = Duration::from_millis(800);
const EXIT_WAIT: Duration = Duration::from_millis(100);
const PROGRESS_WAIT: Duration = Duration::from_millis(100);

/// Held for every sampler that exists in any state, so that its count is the number of them.
pub type Token = Arc<()>;

pub struct Sampler {
    channels: Channels,
    conversation: Conversation,
    /// `None` once it has been stopped.
    process: Option<(Child, Token)>,
}

/// How a sampler ended.
pub struct Stopped {
    pub report: Report,
    /// By somebody else, with SIGKILL, so that it could not report.
    pub keeper_was_killed: bool,
    pub in_health_query: bool,
}

impl Stopped {
    pub fn unheard() -> Self {
        let report = Report { ending: Ending::Killed, ..Report::default() };
        Self { report, keeper_was_killed: false, in_health_query: false }
    }
}

impl Sampler {
    pub fn greet(&mut self, budget: &mut Budget) -> Result<(), Broken> {
        self.conversation.greet(&mut self.channels.within(budget))
    }

    pub fn ask(&mut self, command: Command, budget: &mut Budget) -> Result<Answer, Broken> {
        self.conversation.ask(&mut self.channels.within(budget), command)
    }

    pub fn owes_answer(&self) -> bool {
        self.conversation.owes_answer()
    }

    pub fn await_answer(&mut self, budget: &mut Budget) -> Result<Answer, Broken> {
        self.conversation.await_answer(&mut self.channels.within(budget))
    }

    /// Whether a driver call has returned so `recently`. If not, the keeper ends the worker.
    pub fn has_progressed(&mut self, recently: Duration) -> bool {
        self.owes_answer()
            && self.channels.ask_keeper(recently, &mut Budget::new(PROGRESS_WAIT, None))
    }

    /// The keeper's pid, which is also the session of all the sampler's processes.
    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(|(child, _)| child.pid)
    }

    pub fn has_ended(&self) -> bool {
        self.channels.keeper_has_spoken()
    }

    /// Continues a keeper that was stopped, as Slurm does to all of a job that it suspends.
    /// Returns whether it was.
    pub fn resume(&self) -> bool {
        let stopped = self.process.as_ref().filter(|(child, _)| child.is_stopped());
        stopped.inspect(|(child, _)| child.signal(Signal::CONT)).is_some()
    }

    /// Ends the sampler within 0.9 s, and returns its keeper's report. One that will not die is
    /// left to a thread, which reaps it whenever it does.
    pub fn stop(&mut self) -> Option<Stopped> {
        let (child, token) = self.process.take()?;
        let mut budget = Budget::new(REPORT_WAIT, None);
        let report = self.channels.hang_up(&mut budget);
        let is_silent = report.as_ref().is_err_and(String::is_empty) && self.has_ended();
        // A keeper that has reported is clearing up, and is best left to it.
        let gone = match &report {
            Ok((report, _)) if report.ending == Ending::Unkillable => false,
            Ok(_) => child.reap(&mut budget),
            Err(_) => {
                child.signal(Signal::KILL);
                child.reap(&mut Budget::new(EXIT_WAIT, None))
            }
        };
        let keeper_was_killed = is_silent && !child.has_ended_by_itself();
        if !gone {
            let _ = sys::spawn_thread(move || {
                child.reap_eventually();
                drop(token);
            });
        }
        let (report, in_health_query) =
            report.unwrap_or_else(|output| (Report { output, ..Stopped::unheard().report }, false));
        Some(Stopped { report, keeper_was_killed, in_health_query })
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.stop();
    }
}
