//! The two pipes and the lifeline. All are close-on-exec from birth, and never block.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use gpu_sampler_os::sys::above_stdio;
use gpu_sampler_protocol::message::{IN_HEALTH_QUERY, Report, STILL_WORKING};
use gpu_sampler_protocol::{frame, limits, text};
use interprocess::os::unix::unnamed_pipe::UnnamedPipeExt;
use interprocess::unnamed_pipe::{Recver, Sender};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{self, RecvFlags, SendFlags};

use super::{Broken, Budget, Transport};

/// No report is longer.
const REPORT_BYTES: usize = 8192;

pub struct Channels {
    requests: Sender,
    /// While a reader exists, a write to a dead sampler cannot raise SIGPIPE in the host.
    _spare_reader: OwnedFd,
    replies: Recver,
    lifeline: UnixStream,
}

fn both<A: Into<OwnedFd>, B: Into<OwnedFd>>((a, b): (A, B)) -> io::Result<(OwnedFd, OwnedFd)> {
    Ok((above_stdio(a)?, above_stdio(b)?))
}

impl Channels {
    /// Also returns the sampler's descriptors 0, 1 and 2.
    pub fn open() -> io::Result<(Self, [OwnedFd; 3])> {
        let (their_requests, requests) = both(io::pipe()?)?;
        let (replies, their_replies) = both(io::pipe()?)?;
        let (lifeline, their_lifeline) = both(UnixStream::pair()?)?;
        let channels = Self {
            requests: requests.into(),
            _spare_reader: their_requests.try_clone()?,
            replies: replies.into(),
            lifeline: lifeline.into(),
        };
        channels.requests.set_nonblocking(true)?;
        channels.replies.set_nonblocking(true)?;
        channels.lifeline.set_nonblocking(true)?;
        Ok((channels, [their_requests, their_replies, their_lifeline]))
    }

    pub fn within<'a>(&'a mut self, budget: &'a mut Budget) -> impl Transport {
        Timed { channels: self, budget }
    }

    /// Whether the keeper has reported or died.
    pub fn keeper_has_spoken(&self) -> bool {
        poll(&mut [PollFd::new(&self.lifeline, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    /// Whether the keeper says that a driver call has returned so `recently`. Any other answer is
    /// the start of its report, and is left unread.
    pub fn ask_keeper(&mut self, recently: Duration, budget: &mut Budget) -> bool {
        let milliseconds = u32::try_from(recently.as_millis()).unwrap_or(u32::MAX);
        net::send(&self.lifeline, &milliseconds.to_le_bytes(), SendFlags::NOSIGNAL).is_ok()
            && budget.wait(&mut [PollFd::new(&self.lifeline, PollFlags::IN)])
            && self.take_still_working()
    }

    fn take_still_working(&self) -> bool {
        let mut answer = [1; STILL_WORKING.len()];
        net::recv(&self.lifeline, &mut answer, RecvFlags::PEEK).is_ok()
            && answer == STILL_WORKING
            && (&self.lifeline).read_exact(&mut answer).is_ok()
    }

    /// Tells the keeper to stop, and waits for its report. Unlike `close`, `shutdown` is heard
    /// even while a forked copy of the host holds the socket.
    ///
    /// Also tells whether the report's call was about a GPU's health. Without a report, returns the text that came instead, such as the dynamic loader's.
    pub fn hang_up(&mut self, budget: &mut Budget) -> Result<(Report, bool), String> {
        let _ = self.lifeline.shutdown(Shutdown::Write);
        let mut bytes = Vec::new();
        while frame::split_first(&bytes).is_none()
            && budget.wait(&mut [PollFd::new(&self.lifeline, PollFlags::IN)])
        {
            // An answer that came too late.
            if bytes.is_empty() && self.take_still_working() {
                continue;
            }
            let room = REPORT_BYTES.saturating_sub(bytes.len());
            if !read_available(&self.lifeline, &mut bytes, room)
                .is_err_and(|e| e.kind() == ErrorKind::WouldBlock)
            {
                break;
            }
        }
        let (report, rest) = frame::split_first(&bytes).unwrap_or((&bytes, &[]));
        match frame::decode(report) {
            Ok(report) => Ok((report, rest.starts_with(&IN_HEALTH_QUERY))),
            Err(_) => Err(text::printable(bytes.trim_ascii(), limits::NAME_BYTES)),
        }
    }
}

/// Appends up to `count` bytes. Memory grows with what arrives, not with what was announced.
fn read_available(from: impl Read, into: &mut Vec<u8>, count: usize) -> io::Result<usize> {
    into.reserve(count.min(64 << 10));
    from.take(count as u64).read_to_end(into)
}

struct Timed<'a> {
    channels: &'a mut Channels,
    budget: &'a mut Budget,
}

impl Transport for Timed<'_> {
    fn send(&mut self, mut bytes: &[u8]) -> Result<(), Broken> {
        let requests = &mut self.channels.requests;
        loop {
            match requests.write(bytes) {
                Ok(written) => bytes = bytes.get(written..).unwrap_or_default(),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(_) => return Err(Broken::Ended),
            }
            if bytes.is_empty() {
                return Ok(());
            }
            if !self.budget.wait(&mut [PollFd::new(requests, PollFlags::OUT)]) {
                return Err(Broken::Late);
            }
        }
    }

    fn receive(&mut self, into: &mut Vec<u8>, count: usize) -> Result<(), Broken> {
        let Channels { replies, lifeline, .. } = &mut *self.channels;
        let wanted = into.len() + count;
        // The pipe alone does not tell of a death: a child of the driver may hold it open.
        let mut ended = false;
        loop {
            let outcome = read_available(&mut *replies, into, wanted.saturating_sub(into.len()));
            if into.len() >= wanted {
                return Ok(());
            }
            if ended || !outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                return Err(Broken::Ended);
            }
            let mut watched =
                [PollFd::new(replies, PollFlags::IN), PollFd::new(lifeline, PollFlags::IN)];
            if !self.budget.wait(&mut watched) {
                return Err(Broken::Late);
            }
            let [_, keeper] = watched;
            ended = !keeper.revents().is_empty();
        }
    }
}
