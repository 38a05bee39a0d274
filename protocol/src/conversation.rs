//! The client's side of the protocol, apart from pipes and time. Every byte is untrusted.

use crate::handshake::{self, Greeting};
use crate::message::{Answer, Command, Reply, Request};
use crate::{GpuStatus, ProblemKind, frame};

/// Moves bytes to and from a sampler.
pub trait Transport {
    /// Sends all of `bytes`.
    fn send(&mut self, bytes: &[u8]) -> Result<(), Broken>;
    /// Appends exactly `count` bytes to `into`.
    fn receive(&mut self, into: &mut Vec<u8>, count: usize) -> Result<(), Broken>;
}

/// Why a conversation cannot go on.
#[derive(Debug, PartialEq, Eq)]
pub enum Broken {
    /// The sampler has gone.
    Ended,
    /// The deadline has passed.
    Late,
    /// The sampler sent this nonsense.
    BadFrame(String),
    /// The sampler speaks only these versions.
    Incompatible(Greeting),
}

impl From<crate::Error> for Broken {
    fn from(error: crate::Error) -> Self {
        Self::BadFrame(error.to_string())
    }
}

/// Matches replies to requests.
#[derive(Default)]
pub struct Conversation {
    last_number: u32,
    /// The request that has no reply yet, and what has arrived of that.
    outstanding: Option<(Request, Vec<u8>)>,
}

impl Conversation {
    /// Shakes hands.
    pub fn greet(&mut self, transport: &mut impl Transport) -> Result<(), Broken> {
        let mut bytes = Vec::new();
        transport.send(&Greeting::OURS.encode())?;
        transport.receive(&mut bytes, handshake::LENGTH)?;
        let peer = Greeting::decode(&bytes)?;
        if Greeting::OURS.shares_a_version_with(peer) {
            Ok(())
        } else {
            Err(Broken::Incompatible(peer))
        }
    }

    /// Sends `command`, and returns a plausible answer to it.
    pub fn ask(
        &mut self,
        transport: &mut impl Transport,
        command: Command,
    ) -> Result<Answer, Broken> {
        self.last_number = self.last_number.wrapping_add(1);
        let request = Request { number: self.last_number, command };
        transport.send(&frame::encode(&request)?)?;
        self.outstanding = Some((request, Vec::new()));
        self.await_answer(transport)
    }

    /// Whether the last wait ended before its answer had come.
    pub fn owes_answer(&self) -> bool {
        self.outstanding.is_some()
    }

    /// Goes on waiting for that answer.
    pub fn await_answer(&mut self, transport: &mut impl Transport) -> Result<Answer, Broken> {
        let (_, bytes) = self.outstanding.as_mut().ok_or(Broken::Ended)?;
        while let missing @ 1.. = frame::missing(bytes)? {
            transport.receive(bytes, missing)?;
        }
        let (request, bytes) = self.outstanding.take().ok_or(Broken::Ended)?;
        let Reply { number, answer } = frame::decode(&bytes)?;
        let answer = answer.with_extras_joined()?;
        if number != request.number {
            Err(Broken::BadFrame(format!("reply {number} to request {}", request.number)))
        } else if !answers(&request.command, &answer) {
            Err(Broken::BadFrame("it answers another question".into()))
        } else {
            Ok(answer)
        }
    }
}

fn answers(command: &Command, answer: &Answer) -> bool {
    use ProblemKind::*;
    match (command, answer) {
        (Command::Start(_), Answer::Started { .. })
        | (Command::Enter(_) | Command::EnterAmd(_), Answer::Entered(_))
        | (Command::Inspect(_), Answer::Inspected { .. })
        | (Command::Probe { .. }, Answer::Probed(_))
        | (Command::LeaveOutHealth, Answer::Noted)
        | (Command::Survey { .. }, Answer::Drivers(_))
        | (Command::Timings, Answer::Timings(_)) => true,
        (Command::Relay(call), Answer::Returned(returned)) => call.is_answered_by(returned),
        (
            Command::SampleExcept(avoid)
            | Command::ListExcept(avoid)
            | Command::AccountExcept(avoid),
            Answer::Sample { sample, .. },
        ) => {
            let left_out = sample.gpus.iter().filter(|gpu| gpu.status == GpuStatus::Quarantined);
            left_out
                .map(|gpu| gpu.id())
                .all(|gpu| avoid.iter().any(|avoided| avoided.matches(&gpu)))
        }
        (Command::SampleOne(index), Answer::Sample { sample, .. }) => sample
            .gpus
            .iter()
            .all(|gpu| gpu.index == *index && gpu.status != GpuStatus::Quarantined),
        (_, Answer::Unavailable { problem, .. }) => {
            matches!(
                problem.kind,
                NoLibrary | BadScenario | DriverNotLoaded | VersionMismatch | DriverError
            )
        }
        _ => false,
    }
}
