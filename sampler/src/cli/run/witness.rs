//! Tells a signal that was sent to us alone from one that the command got as well.
//!
//! The kernel does not say whether a signal went to a process, its group or its whole cgroup. So
//! a small child waits beside the command with every signal blocked, and says which it has had.
#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{mem, ptr, thread};

use rustix::process::{Pid, Signal, WaitOptions, waitpid};

/// Lets a scheduler that signals one process after another get to the witness.
const SWEEP: Duration = Duration::from_millis(10);
const ANSWER_WAIT: Duration = Duration::from_secs(1);

/// It ends when this is dropped, or with us.
pub struct Witness(UnixStream, Pid);

impl Witness {
    /// Call it while this process has one thread. It leaves every signal blocked.
    pub fn start() -> Option<Self> {
        let (ours, theirs) = UnixStream::pair().ok()?;
        ours.set_read_timeout(Some(ANSWER_WAIT)).ok()?;
        // Before the fork: until the child first runs, our handlers would swallow its signals.
        // SAFETY: the set is initialised before use.
        let all = unsafe {
            let mut all = mem::zeroed();
            libc::sigfillset(&mut all);
            libc::sigprocmask(libc::SIG_SETMASK, &all, ptr::null_mut());
            all
        };
        // SAFETY: with one thread, the child inherits no lock. It never returns.
        match unsafe { libc::fork() } {
            -1 => None,
            0 => {
                drop(ours);
                testify(theirs, all)
            }
            pid => Some(Self(ours, Pid::from_raw(pid)?)),
        }
    }

    /// The signals that it has had since it was last asked, with bit 0 for signal 1.
    pub fn ask(&mut self) -> u64 {
        thread::sleep(SWEEP);
        let mut signals = [0; 8];
        let answered = self.0.write_all(&[0]).and_then(|()| self.0.read_exact(&mut signals));
        answered.map_or(0, |()| u64::from_ne_bytes(signals))
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // If it has been reaped with the job's orphans, its pid is no longer ours to signal.
        if let Ok(None) = waitpid(Some(self.1), WaitOptions::NOHANG) {
            send(self.1, libc::SIGKILL);
            let _ = waitpid(Some(self.1), WaitOptions::empty());
        }
    }
}

fn testify(mut asker: UnixStream, all: libc::sigset_t) -> ! {
    // SAFETY: the set is initialised, and nothing here uses the closed descriptors.
    unsafe {
        // Under our own name, `pkill gpu-sampler` would look like a signal to the whole job.
        libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
        (0..3).for_each(|descriptor| _ = libc::close(descriptor));
        while asker.read_exact(&mut [0]).is_ok() {
            let mut signals = 0_u64;
            while let signal @ 1..=64 = libc::sigtimedwait(&all, ptr::null_mut(), &mem::zeroed()) {
                signals |= 1 << (signal - 1);
            }
            let _ = asker.write_all(&signals.to_ne_bytes());
        }
        libc::_exit(0)
    }
}

/// Sends any signal by its number, real-time ones included.
pub fn send(pid: Pid, signal: i32) {
    // SAFETY: it goes to another process, so it cannot disturb our libc.
    let _ = rustix::process::kill_process(pid, unsafe { Signal::from_raw_unchecked(signal) });
}

/// A process's group, which is 0 if that lies outside our PID namespace. rustix does not allow for 0.
pub fn group_of(pid: Option<Pid>) -> i32 {
    // SAFETY: `getpgid` has no preconditions.
    unsafe { libc::getpgid(Pid::as_raw(pid)) }
}
