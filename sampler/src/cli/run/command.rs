//! Runs the user's command, and stays out of its way.

use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, Signal, WaitOptions};
use signal_hook::consts::*;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::{Cause, Origin};

use super::inherited;

/// Passed on to the command. Real-time signals are not.
const FORWARDED: [i32; 12] = [
    SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGCONT, SIGTSTP, SIGURG, SIGXCPU,
    SIGWINCH,
];
const CHORE_PERIOD: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub struct Running {
    pid: Pid,
    signals: SignalDelivery<UnixStream, WithOrigin>,
}

pub fn start(words: &[OsString]) -> io::Result<Running> {
    // Orphans then stay our descendants, and so part of the job.
    let _ = process::set_child_subreaper(Some(process::getpid()));
    let (read, write) = UnixStream::pair()?;
    let heard = FORWARDED.into_iter().chain([SIGCHLD]);
    let signals = SignalDelivery::with_pipe(read, write, WithOrigin::default(), heard)?;
    inherited::unblock_signals();
    let mut command = Command::new(&words[0]);
    inherited::pass_on(command.args(&words[1..]));
    command.spawn().map(|child| Running { pid: Pid::from_child(&child), signals })
}

impl Running {
    /// Forwards signals and reaps orphans until the command ends. Meanwhile it tries `chore` now
    /// and then, until that returns true.
    pub fn wait(&mut self, mut chore: impl FnMut() -> bool) -> ExitStatus {
        let (mut asked_to_stop, mut stopped, mut done) = (false, false, false);
        loop {
            let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
            while let Ok(Some((pid, status))) = process::wait(changes) {
                if pid == self.pid && (status.exited() || status.signaled()) {
                    return ExitStatus::from_raw(status.as_raw());
                } else if pid == self.pid {
                    stopped = status.stopped();
                }
            }
            // The shell watches us, so we stop when the command does, and not if it declines to.
            if asked_to_stop && stopped {
                asked_to_stop = false;
                let _ = signal_hook::low_level::raise(SIGSTOP);
            }
            done = done || chore();
            let limit = (!done).then_some(&CHORE_PERIOD);
            let _ = poll(&mut [PollFd::new(self.signals.get_read(), PollFlags::IN)], limit);
            for origin in self.signals.pending() {
                asked_to_stop =
                    origin.signal == SIGTSTP || (asked_to_stop && origin.signal != SIGCONT);
                if let Some(signal) = Signal::from_named_raw(origin.signal)
                    .filter(|_| needs_forwarding(&origin, self.pid))
                {
                    let _ = process::kill_process(self.pid, signal);
                }
            }
        }
    }
}

/// A terminal signals the whole group, and so does the command when it signals us.
fn needs_forwarding(origin: &Origin, command: Pid) -> bool {
    let from_command =
        origin.process.is_some_and(|sender| Pid::from_raw(sender.pid) == Some(command));
    // A hang-up goes to the session leader alone, and a timer that we inherited to us alone.
    let leads_session = || process::getsid(None) == Ok(process::getpid());
    let only_to_us = origin.signal == SIGALRM || (origin.signal == SIGHUP && leads_session());
    origin.signal != SIGCHLD && !from_command && (origin.cause != Cause::Kernel || only_to_us)
}
