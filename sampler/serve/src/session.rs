//! The worker's side of the conversation, over any reader and writer.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;

use gpu_sampler_os::procfs::ProcessStatus;
use gpu_sampler_protocol::handshake::{self, Greeting};
use gpu_sampler_protocol::message::{Answer, Command, Reply, Request};
use gpu_sampler_protocol::{Problem, ProblemKind, Sample, frame, limits};

use super::leaks::LeakWatch;
use crate::backend::activity::Activity;
use crate::backend::nvml::probe;
use crate::backend::walk::Detail;
use crate::backend::{Started, procfs, survey};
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
    if !Greeting::OURS.shares_a_version_with(client) {
        return Ok(());
    }
    let mut session = Session {
        detail: Detail::EVERYTHING,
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
    /// Of a full sample.
    detail: Detail,
    activity: &'static Activity,
    confine: Confine,
    driver: Option<Started>,
    started: bool,
    leaks: LeakWatch,
    /// Closed only by the exit, in which a driver can get stuck too.
    gate: ManuallyDrop<Gate>,
}

impl Session {
    fn answer_all(&mut self, mut requests: impl Read, mut replies: impl Write) -> io::Result<()> {
        while let Some(Request { number, command }) = read_request(&mut requests)? {
            let answer = self.answer(command)?.with_extras_apart();
            let frame = frame::encode(&Reply { number, answer }).or_else(|error| {
                let problem = Problem::new(ProblemKind::DriverError, error);
                frame::encode(&Reply { number, answer: self.unavailable(problem) })
            });
            replies.write_all(&frame.map_err(io::Error::other)?)?;
        }
        Ok(())
    }

    fn answer(&mut self, command: Command) -> io::Result<Answer> {
        let outcome =
            if self.started { self.answer_with_driver(command) } else { self.prepare(command) };
        let outcome = outcome.ok_or_else(|| io::Error::other("a command came out of turn"))?;
        Ok(outcome.unwrap_or_else(|problem| self.unavailable(problem)))
    }

    /// The commands up to the one that loads a driver. `None` for any other.
    fn prepare(&mut self, command: Command) -> Option<Result<Answer, Problem>> {
        let activity = self.activity;
        self.started = matches!(command, Command::Inspect(_) | Command::Start(_));
        Some(match command {
            Command::Survey { wanted, sysfs } => {
                let sysfs = OsStr::from_bytes(&sysfs).as_ref();
                Ok(Answer::Drivers(survey::drivers(wanted, sysfs, activity)))
            }
            Command::Enter(run_dir) => Ok(self.enter(&run_dir, "samplers.lock")),
            Command::EnterAmd(run_dir) => Ok(self.enter(&run_dir, "amd-samplers.lock")),
            Command::LeaveOutHealth => {
                self.detail.health = false;
                Ok(Answer::Noted)
            }
            Command::Inspect(choice) => {
                let mut outcome = Ok(Default::default());
                (self.confine)(&mut || outcome = probe::inspect(&choice, activity));
                outcome.map(|library| Answer::Inspected { source: activity.source(), library })
            }
            Command::Start(choice) => {
                let mut outcome = Ok(());
                let confined = (self.confine)(&mut || {
                    outcome = Started::new(&choice, activity).map(|it| self.driver = Some(it));
                });
                outcome.map(|()| Answer::Started { source: activity.source(), confined })
            }
            _ => return None,
        })
    }

    fn enter(&mut self, run_dir: &[u8], lock: &str) -> Answer {
        *self.gate = Gate::open(OsStr::from_bytes(run_dir).as_ref(), lock);
        let is_stuck = |pid| ProcessStatus::of(pid).is_some_and(|status| status.is_stuck());
        Answer::Entered(self.gate.try_enter(limits::STUCK_SAMPLERS, is_stuck))
    }

    /// `None` for a command that this driver does not have.
    fn answer_with_driver(&mut self, command: Command) -> Option<Result<Answer, Problem>> {
        let sample: Result<Sample, Problem> = match (command, self.driver.as_mut()?) {
            (Command::Probe { function, gpu }, Started::Nvml(nvml)) => {
                return Some(Ok(Answer::Probed(nvml.backend.probe(&function, gpu))));
            }
            (Command::Timings, Started::Nvml(nvml)) => {
                return Some(Ok(Answer::Timings(nvml.backend.timings())));
            }
            (Command::Relay(call), driver) => {
                let returned = match driver {
                    Started::Nvml(nvml) => Ok(nvml.backend.relay(&call)),
                    Started::RocmSmi(library) => Ok(library.relay(&call)),
                    Started::Procfs => procfs::relay(&call),
                    Started::Amdgpu(_) => return None,
                };
                return Some(returned.map(Answer::Returned));
            }
            (Command::SampleExcept(_), Started::Procfs) => procfs::sample(),
            (Command::SampleExcept(avoid), driver) => {
                driver.walk()?.sample_except(&avoid, self.detail)
            }
            (Command::AccountExcept(avoid), driver) => {
                driver.walk()?.sample_except(&avoid, Detail { gauges: false, ..self.detail })
            }
            (Command::ListExcept(avoid), driver) => {
                driver.walk()?.sample_except(&avoid, Detail::PROCESSES)
            }
            (Command::SampleOne(index), driver) => driver.walk()?.sample_one(index, self.detail),
            _ => return None,
        };
        Some(sample.map(|sample| Answer::Sample { sample, worn_out: self.leaks.is_excessive() }))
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
