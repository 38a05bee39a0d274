//! One connection to an agent. Nothing here blocks: every wait is on a budget.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use gpu_sampler_os::budget::Budget;
use gpu_sampler_os::device_files;
use gpu_sampler_protocol::agent::{Reply, Request, Version};
use gpu_sampler_protocol::frame;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, Shutdown};

use crate::complain;
use crate::host::Host;

/// The deadline of a caller that can wait, until the agent has named its own.
pub const FIRST_DEADLINE: Duration = Duration::from_secs(10);
const CLOSE_WAIT: Duration = Duration::from_millis(800);

/// Why there is no answer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Broken {
    /// The budget has run out. The answer may still come.
    Late,
    /// The agent has gone, or sent nonsense.
    Ended,
    /// This caller may not share the node's agent.
    Refused,
    /// No agent can be started.
    NoAgent,
}

pub struct Link {
    socket: OwnedFd,
    /// What has arrived of the next frames.
    received: Vec<u8>,
    /// The longest that an answer which needs the driver can take.
    pub deadline: Duration,
}

impl Link {
    /// Sends the version, the host's settings, and for a step the GPUs that are closed to it.
    pub fn open(socket: OwnedFd, host: &Host, budget: &mut Budget) -> Result<Self, Broken> {
        let link = Self { socket, received: Vec::new(), deadline: FIRST_DEADLINE };
        let mut variables = host.variables.clone();
        if host.is_slurmstepd() {
            device_files::add_to_variables(&mut variables, &device_files::denied_minors());
        }
        let pairs =
            variables.iter().map(|(name, value)| (name.clone().into(), value.as_bytes().into()));
        let frames =
            [frame::encode(&Version::OURS), frame::encode(&Request::Hello(pairs.collect()))];
        let [Ok(version), Ok(hello)] = frames else { return Err(Broken::NoAgent) };
        link.write(&[version, hello].concat(), budget)?;
        Ok(link)
    }

    /// If this fails, the agent has not acted on `request` and never will.
    pub fn send(&self, request: &Request, budget: &mut Budget) -> Result<(), Broken> {
        self.write(&frame::encode(request).map_err(|_| Broken::Ended)?, budget)
    }

    /// The answer to the last request. For a caller that `can_wait`, the agent's own deadline
    /// replaces `budget` as soon as it is known.
    pub fn answer(&mut self, budget: &mut Budget, can_wait: bool) -> Result<Reply, Broken> {
        // Bounded, so that a flood of notes cannot hold the caller.
        for _ in 0..64 {
            match self.receive(budget)? {
                Reply::Refused => return Err(Broken::Refused),
                Reply::Note(line) => complain(&line),
                Reply::Welcome { deadline_seconds } => {
                    self.deadline = Duration::from_secs(deadline_seconds.into());
                    if can_wait {
                        *budget = Budget::new(self.deadline, None);
                    }
                }
                reply => return Ok(reply),
            }
        }
        Err(Broken::Ended)
    }

    /// Hangs up, and waits briefly for the agent to let go of the driver.
    pub fn close(mut self) {
        let _ = net::shutdown(&self.socket, Shutdown::Write);
        let _ = self.answer(&mut Budget::new(CLOSE_WAIT, None), false);
    }

    fn write(&self, mut bytes: &[u8], budget: &mut Budget) -> Result<(), Broken> {
        while !bytes.is_empty() {
            match net::send(&self.socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Ok(count) => bytes = bytes.get(count..).unwrap_or_default(),
                Err(Errno::AGAIN | Errno::INTR) if self.wait(PollFlags::OUT, budget) => {}
                // Also when late, since half a frame cannot be taken back.
                Err(_) => return Err(Broken::Ended),
            }
        }
        Ok(())
    }

    fn receive(&mut self, budget: &mut Budget) -> Result<Reply, Broken> {
        loop {
            let prefix = self.received.get(..frame::PREFIX_BYTES).unwrap_or(&self.received);
            let length = prefix.len() + frame::missing(prefix).map_err(|_| Broken::Ended)?;
            if self.received.len() >= length {
                let rest = self.received.split_off(length);
                let whole = std::mem::replace(&mut self.received, rest);
                return frame::decode(&whole).map_err(|_| Broken::Ended);
            }
            self.received.reserve(4096);
            match net::recv(&self.socket, spare_capacity(&mut self.received), RecvFlags::DONTWAIT) {
                Ok((1.., _)) => {}
                Err(Errno::AGAIN | Errno::INTR) if self.wait(PollFlags::IN, budget) => {}
                Err(Errno::AGAIN | Errno::INTR) => return Err(Broken::Late),
                _ => return Err(Broken::Ended),
            }
        }
    }

    fn wait(&self, event: PollFlags, budget: &mut Budget) -> bool {
        budget.wait(&mut [PollFd::new(&self.socket, event)])
    }
}
