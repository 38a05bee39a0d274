//! The worker's side of the conversation, over any reader and writer.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;

use gpu_sampler_node::procfs::ProcessStatus;
use gpu_sampler_protocol::handshake::{self, Greeting};
use gpu_sampler_protocol::message::{Answer, Command, DriverChoice, Reply, Request};
use gpu_sampler_protocol::{Problem, ProblemKind, Source, frame, limits};

use super::leaks::LeakWatch;
use crate::backend::activity::Activity;
use crate::backend::nvml::{Detail, Nvml, probe};
use crate::backend::procfs;
use crate::gate::Gate;

/// Runs the driver's start-up, and tells whether the process is confined afterwards.
pub type Confine = fn(start: &mut dyn FnMut()) -> bool;

/// Answers requests until they end, then shuts the driver down.
pub fn serve(
    mut requests: impl Read,
    mut replies: impl Write,
    activity: &'static Activity,
    confine: Confine,
) -> io::Result<()> {
    let mut greeting = [0; handshake::LENGTH];
    if !fill(&mut requests, &mut greeting)? {
        return Ok(());
    }
    let client = Greeting::decode(&greeting).map_err(io::Error::other)?;
    replies.write_all(&Greeting::OURS.encode())?;
    let Some(version) = Greeting::OURS.common(client) else { return Ok(()) };
    let mut session = Session {
        version,
        // Version 1 has no room for the health figures.
        detail: if version >= 2 { Detail::Everything } else { Detail::Meters },
        activity,
        confine,
        driver: None,
        started: false,
        leaks: LeakWatch::default(),
        gate: ManuallyDrop::default(),
    };
    let outcome = session.answer_all(requests, replies);
    if let Some(driver) = session.driver {
        driver.stop();
    }
    outcome
}

struct Session {
    version: u16,
    /// Of a full sample.
    detail: Detail,
    activity: &'static Activity,
    confine: Confine,
    driver: Option<Nvml>,
    started: bool,
    leaks: LeakWatch,
    /// Closed only by the exit, in which a driver can get stuck too.
    gate: ManuallyDrop<Gate>,
}

impl Session {
    fn answer_all(&mut self, mut requests: impl Read, mut replies: impl Write) -> io::Result<()> {
        while let Some(Request { number, command }) = read_request(&mut requests)? {
            let mut answer = self.answer(command)?;
            if self.version >= 2 {
                answer = answer.with_extras_apart();
            }
            let frame = frame::encode(&Reply { number, answer }).or_else(|error| {
                let problem = Problem::new(ProblemKind::DriverError, error);
                frame::encode(&Reply { number, answer: self.unavailable(problem) })
            });
            replies.write_all(&frame.map_err(io::Error::other)?)?;
        }
        Ok(())
    }

    fn answer(&mut self, command: Command) -> io::Result<Answer> {
        let is_procfs = self.activity.source() == Source::Procfs;
        let sample = match (command, &mut self.driver) {
            (Command::Enter(run_dir), _) if !self.started => {
                *self.gate = Gate::open(OsStr::from_bytes(&run_dir).as_ref(), "samplers.lock");
                let is_stuck = |pid| ProcessStatus::of(pid).is_some_and(|status| status.is_stuck());
                return Ok(Answer::Entered(self.gate.try_enter(limits::STUCK_SAMPLERS, is_stuck)));
            }
            (Command::LeaveOutHealth, _) if !self.started => {
                self.detail = Detail::Meters;
                return Ok(Answer::Noted);
            }
            (Command::Inspect(choice), _) if !self.started => {
                self.started = true;
                let mut outcome = Ok(Default::default());
                (self.confine)(&mut || outcome = probe::inspect(&choice, self.activity));
                let inspected =
                    |library| Answer::Inspected { source: self.activity.source(), library };
                return Ok(outcome.map_or_else(|problem| self.unavailable(problem), inspected));
            }
            (Command::Probe { function, gpu }, Some(driver)) => {
                return Ok(Answer::Probed(driver.probe(&function, gpu)));
            }
            (Command::Timings, Some(driver)) => return Ok(Answer::Timings(driver.timings())),
            (Command::Start(DriverChoice::Procfs), _) if !self.started => {
                self.started = true;
                self.activity.set_source(Source::Procfs);
                return Ok(Answer::Started {
                    source: Source::Procfs,
                    confined: (self.confine)(&mut || {}),
                });
            }
            (Command::Start(choice), _) if !self.started => {
                self.started = true;
                let mut outcome = Ok(());
                let confined = (self.confine)(&mut || {
                    outcome =
                        Nvml::start(&choice, self.activity).map(|nvml| self.driver = Some(nvml));
                });
                let started = Answer::Started { source: self.activity.source(), confined };
                return Ok(outcome.map_or_else(|problem| self.unavailable(problem), |()| started));
            }
            (Command::SampleExcept(avoid), Some(driver)) => {
                driver.sample_except(&avoid, self.detail)
            }
            (Command::ListExcept(avoid), Some(driver)) => {
                driver.sample_except(&avoid, Detail::Processes)
            }
            (Command::Relay(call), Some(driver)) => {
                return Ok(Answer::Returned(driver.relay(&call)));
            }
            (Command::SampleExcept(_), None) if is_procfs => procfs::sample(),
            (Command::Relay(call), None) if is_procfs => {
                return Ok(procfs::relay(&call)
                    .map_or_else(|problem| self.unavailable(problem), Answer::Returned));
            }
            (Command::SampleOne(index), Some(driver)) => driver.sample_one(index, self.detail),
            _ => return Err(io::Error::other("a command came out of turn")),
        };
        Ok(match sample {
            Ok(sample) => Answer::Sample { sample, worn_out: self.leaks.is_excessive() },
            Err(problem) => self.unavailable(problem),
        })
    }

    fn unavailable(&self, problem: Problem) -> Answer {
        Answer::Unavailable { source: self.activity.source(), problem }
    }
}

fn read_request(requests: &mut impl Read) -> io::Result<Option<Request>> {
    let mut bytes = Vec::new();
    loop {
        let (have, missing) = (bytes.len(), frame::missing(&bytes).map_err(io::Error::other)?);
        if missing == 0 {
            return frame::decode(&bytes).map(Some).map_err(io::Error::other);
        }
        bytes.resize(have + missing, 0);
        if !fill(requests, &mut bytes[have..])? {
            return Ok(None);
        }
    }
}

/// False at the end of the input.
fn fill(input: &mut impl Read, buffer: &mut [u8]) -> io::Result<bool> {
    match input.read_exact(buffer) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        outcome => outcome.map(|()| true),
    }
}
