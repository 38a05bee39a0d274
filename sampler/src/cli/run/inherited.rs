//! What this process was started with, so that the command can start with the same.
//!
//! Before `main`, Rust's runtime ignores SIGPIPE and opens any closed standard descriptor.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;
use std::{mem, ptr};

#[derive(Clone, Copy)]
struct Inherited {
    ignored: libc::sigset_t,
    blocked: libc::sigset_t,
    closed: [bool; 3],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = record;

extern "C" fn record() {
    // SAFETY: all zeros is a valid set and a valid action, and every call only reads our state.
    INHERITED.get_or_init(|| unsafe {
        let (mut ignored, mut blocked) = (mem::zeroed(), mem::zeroed());
        libc::sigprocmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
        for signal in 1..=64 {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            if action.sa_sigaction == libc::SIG_IGN {
                libc::sigaddset(&mut ignored, signal);
            }
        }
        Inherited {
            ignored,
            blocked,
            closed: [0, 1, 2].map(|fd| libc::fcntl(fd, libc::F_GETFD) < 0),
        }
    });
}

/// Whether our parent had us ignore `signal`, as `nohup` does.
pub fn was_ignored(signal: i32) -> bool {
    // SAFETY: the set is initialised.
    INHERITED.get().is_some_and(|was| unsafe { libc::sigismember(&was.ignored, signal) == 1 })
}

/// Lets us hear every signal, whatever mask we were started with.
pub fn unblock_signals() {
    // SAFETY: all zeros is the empty set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut()) };
}

/// Has `command` start as it would have without us.
pub fn pass_on(command: &mut Command) {
    let Some(was) = INHERITED.get().copied() else { return };
    // SAFETY: the hook makes only async-signal-safe calls, on initialised values.
    unsafe {
        command.pre_exec(move || {
            for signal in 1..=64 {
                let ignored = libc::sigismember(&was.ignored, signal) == 1;
                libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL });
            }
            (0..3).filter(|fd| was.closed[*fd as usize]).for_each(|fd| _ = libc::close(fd));
            libc::sigprocmask(libc::SIG_SETMASK, &was.blocked, ptr::null_mut());
            Ok(())
        });
    }
}

/// Dies of `signal`, without a core file that could replace the command's.
pub fn die_of(signal: i32) {
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    // SAFETY: restoring a default action and raising a signal have no preconditions.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
