//! Runs the user's command, and stays out of its way.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{fs, io};

use libc::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, WaitOptions};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Origin;

use super::inherited;
use super::witness::{self, Witness};

/// Passed on to the command, as the real-time signals are.
const FORWARDED: [i32; 16] = [
    SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGCONT, SIGTSTP, SIGURG, SIGXCPU,
    SIGVTALRM, SIGPROF, SIGWINCH, SIGIO, SIGPWR,
];
/// The pause between chores doubles from the first to the last.
const CHORE_PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];

pub struct Running {
    pid: Pid,
    signals: SignalDelivery<UnixStream, WithOrigin>,
    /// Without one, a signal to the whole group reaches the command twice.
    witness: Option<Witness>,
}

/// Call it while this process has one thread.
pub fn start(words: &[OsString]) -> io::Result<Running> {
    // Orphans then stay our descendants, and so part of the job.
    let _ = process::set_child_subreaper(Some(process::getpid()));
    let (read, write) = UnixStream::pair()?;
    let heard = FORWARDED.into_iter().chain(SIGRTMIN()..=SIGRTMAX()).chain([SIGCHLD]);
    let signals = SignalDelivery::with_pipe(read, write, WithOrigin::default(), heard)?;
    let witness = Witness::start();
    inherited::unblock_signals();
    let mut command = Command::new(&words[0]);
    inherited::pass_on(command.args(&words[1..]));
    command.spawn().map(|child| Running { pid: Pid::from_child(&child), signals, witness })
}

impl Running {
    /// Forwards signals and reaps orphans until the command ends. Meanwhile it does `chore` now
    /// and then.
    pub fn wait(&mut self, mut chore: impl FnMut()) -> ExitStatus {
        let (mut asked_to_stop, mut stopped) = (false, false);
        let (mut chore_at, mut pause) = (Instant::now(), CHORE_PAUSES[0]);
        loop {
            let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
            while let Ok(Some((pid, status))) = process::wait(changes) {
                if pid == self.pid && (status.exited() || status.signaled()) {
                    return ExitStatus::from_raw(status.as_raw());
                } else if pid == self.pid {
                    stopped = status.stopped();
                    asked_to_stop |=
                        status.stopping_signal() == Some(SIGTSTP) && is_in_foreground();
                }
            }
            // The shell watches us, so we stop when the command does, and not if it declines to.
            if asked_to_stop && stopped {
                (asked_to_stop, stopped) = (false, false);
                let _ = signal_hook::low_level::raise(SIGSTOP);
            }
            if Instant::now() >= chore_at {
                chore();
                (chore_at, pause) = (Instant::now() + pause, CHORE_PAUSES[1].min(2 * pause));
            }
            let limit = Timespec::try_from(chore_at.saturating_duration_since(Instant::now())).ok();
            let _ =
                poll(&mut [PollFd::new(self.signals.get_read(), PollFlags::IN)], limit.as_ref());
            for signal in self.forward_signals() {
                asked_to_stop = signal == SIGTSTP || (asked_to_stop && signal != SIGCONT);
            }
        }
    }

    /// Passes on each signal that the command has not had itself, and returns them all.
    fn forward_signals(&mut self) -> Vec<i32> {
        let mut arrived: Vec<Origin> = self.signals.pending().collect();
        let mut shared = 0;
        if arrived.iter().any(|origin| origin.signal != SIGCHLD) {
            shared = self.witness.as_mut().map_or(0, Witness::ask);
            arrived.extend(self.signals.pending());
        }
        // A command that has left our group misses what was meant for the job.
        let is_with_us = witness::group_of(Some(self.pid)) == witness::group_of(None);
        for Origin { signal, process: sender, .. } in &arrived {
            let is_from_command =
                sender.is_some_and(|sender| Pid::from_raw(sender.pid) == Some(self.pid));
            let has_had_it = is_with_us && shared >> (signal - 1) & 1 == 1;
            if *signal != SIGCHLD && !is_from_command && !has_had_it {
                witness::send(self.pid, *signal);
            }
        }
        arrived.iter().map(|origin| origin.signal).collect()
    }
}

fn is_in_foreground() -> bool {
    fs::File::open("/dev/tty").is_ok_and(|tty| {
        rustix::termios::tcgetpgrp(tty)
            .is_ok_and(|group| group.as_raw_pid() == witness::group_of(None))
    })
}
