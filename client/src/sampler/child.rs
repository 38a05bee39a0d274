//! The keeper's process, in a host that may reap any child and so free its pid at any time.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{thread, time::Duration};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};

use super::Budget;
use crate::procfs;
use crate::sys::above_stdio;

const REAP: WaitIdOptions = WaitIdOptions::EXITED.union(WaitIdOptions::NOHANG);
const PEEK: WaitIdOptions = REAP.union(WaitIdOptions::NOWAIT);

pub struct Child {
    pub pid: u32,
    identity: Identity,
    /// False if it had died before it was identified, when its pid may have been another's.
    may_signal: bool,
    ended_by_itself: AtomicBool,
}

enum Identity {
    Pidfd(OwnedFd),
    /// Before Linux 5.4: the pid, and the start time that a later owner of it would not have.
    Pid(Pid, Option<u64>),
}

fn start_time(pid: Pid) -> Option<u64> {
    procfs::stat(pid.as_raw_nonzero().get().unsigned_abs()).ok()?.map(|stat| stat.started)
}

impl Child {
    /// `is_alive` is asked after the process has been identified.
    pub fn adopt(pid: Pid, is_alive: impl FnOnce() -> bool) -> Self {
        let pidfd =
            process::pidfd_open(pid, PidfdFlags::empty()).ok().and_then(|fd| above_stdio(fd).ok());
        let identity = pidfd
            .filter(|pidfd| process::waitid(WaitId::PidFd(pidfd.as_fd()), PEEK).is_ok())
            .map_or_else(|| Identity::Pid(pid, start_time(pid)), Identity::Pidfd);
        Self {
            pid: pid.as_raw_nonzero().get().unsigned_abs(),
            identity,
            may_signal: is_alive(),
            ended_by_itself: false.into(),
        }
    }

    /// Whether it was seen to end in another way than by SIGKILL.
    pub fn has_ended_by_itself(&self) -> bool {
        self.ended_by_itself.load(Ordering::Relaxed)
    }

    pub fn is_stopped(&self) -> bool {
        matches!(procfs::stat(self.pid), Ok(Some(stat)) if stat.is_stopped) && !self.wait(PEEK)
    }

    pub fn signal(&self, signal: Signal) {
        let _ = match &self.identity {
            _ if !self.may_signal || self.wait(PEEK) => return,
            Identity::Pidfd(pidfd) => process::pidfd_send_signal(pidfd, signal),
            Identity::Pid(pid, _) => process::kill_process(*pid, signal),
        };
    }

    /// Whether it is gone before `budget` runs out, reaped by us or by the host.
    pub fn reap(&self, budget: &mut Budget) -> bool {
        while !self.wait(REAP) {
            let in_time = match &self.identity {
                Identity::Pidfd(pidfd) => budget.wait(&mut [PollFd::new(pidfd, PollFlags::IN)]),
                Identity::Pid(..) => {
                    budget.next_slice().map(|_| thread::sleep(Duration::from_millis(1))).is_some()
                }
            };
            if !in_time {
                return false;
            }
        }
        true
    }

    /// Blocks for as long as it takes. For a thread that nobody waits for.
    pub fn reap_eventually(&self) {
        if let Identity::Pidfd(pidfd) = &self.identity {
            let _ = poll(&mut [PollFd::new(pidfd, PollFlags::IN)], None);
        }
        while !self.wait(REAP) {
            thread::sleep(Duration::from_secs(1));
        }
    }

    /// Whether it has ended. Never blocks.
    fn wait(&self, options: WaitIdOptions) -> bool {
        let target = match &self.identity {
            Identity::Pidfd(pidfd) => WaitId::PidFd(pidfd.as_fd()),
            Identity::Pid(pid, ours) => match ours.zip(start_time(*pid)) {
                Some((ours, current)) if ours != current => return true,
                _ => WaitId::Pid(*pid),
            },
        };
        let outcome = process::waitid(target, options);
        if let Ok(Some(status)) = &outcome {
            let by_itself = status.terminating_signal() != Some(libc::SIGKILL);
            self.ended_by_itself.store(by_itself, Ordering::Relaxed);
        }
        !matches!(outcome, Ok(None) | Err(Errno::INTR))
    }
}
