//! The worker loads the driver, and is the process that gets sacrificed.

use std::fs::File;
use std::io::{self, BufReader, PipeReader, PipeWriter, Read};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Pid, Signal};

use super::{confine, session};
use crate::backend::activity::Activity;
use crate::os;

/// The exit status after an orderly stop. Not 0, which a driver's own `exit` could give.
pub const STOPPED: i32 = 80;
/// The exit status when the pipes fail or carry nonsense.
const BROKEN: i32 = 81;

pub struct Pipes {
    pub requests: File,
    pub replies: File,
    /// Reaches its end when the keeper wants an orderly stop.
    pub stop_signal: PipeReader,
    pub driver_output: PipeWriter,
}

pub fn run(keeper: Pid, pipes: Pipes, activity: &'static Activity) -> ! {
    let Pipes { requests, replies, stop_signal, driver_output } = pipes;
    // Borrowed and never dropped: the driver may close them behind our back.
    let requests = BufReader::new(Requests { pipe: &requests, stop_signal: &stop_signal });
    let outcome = settle(keeper, driver_output)
        .and_then(|()| session::serve(requests, &replies, activity, confine::around));
    os::leave(if outcome.is_ok() { STOPPED } else { BROKEN })
}

fn settle(keeper: Pid, driver_output: PipeWriter) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if process::getppid() != Some(keeper) {
        return Err(io::ErrorKind::BrokenPipe.into());
    }
    // A driver that signals its group then hits only itself.
    process::setpgid(None, None)?;
    rustix::stdio::dup2_stdout(&driver_output)?;
    rustix::stdio::dup2_stderr(&driver_output)?;
    os::unbuffer_c_stdout();
    Ok(())
}

/// The client's requests, which also end when the keeper says so.
struct Requests<'a> {
    pipe: &'a File,
    stop_signal: &'a PipeReader,
}

impl Read for Requests<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut watched =
            [PollFd::new(self.pipe, PollFlags::IN), PollFd::new(self.stop_signal, PollFlags::IN)];
        poll(&mut watched, None)?;
        match watched.map(|watched| watched.revents()) {
            [_, stop] if stop.contains(PollFlags::NVAL) => Err(io::ErrorKind::BrokenPipe.into()),
            [_, stop] if !stop.is_empty() => Ok(0),
            _ => self.pipe.read(buffer),
        }
    }
}
