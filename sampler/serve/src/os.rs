//! The system calls that have no safe wrapper. All assume a single thread.
#![allow(unsafe_code)]

use std::io::Write;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::{fs, io, ptr};

use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::Pid;

use crate::backend::activity::Activity;

/// What a scheduler or a terminal may send to everything in a job. None is meant for us.
/// SIGTERM asks the keeper for an orderly stop, and it installs a handler for that.
const IGNORED: [i32; 14] = {
    use libc::*;
    [
        SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGPIPE, SIGALRM, SIGTERM, SIGTSTP, SIGTTIN,
        SIGTTOU, SIGXCPU, SIGIO, SIGPWR,
    ]
};

/// Forgets the host's mask and dispositions, which survive `exec`.
pub fn reset_signals() {
    // SAFETY: no handler is installed, and the set is initialised before it is used.
    unsafe {
        for signal in 1..=libc::SIGRTMAX() {
            let ignored = IGNORED.contains(&signal) || signal >= libc::SIGRTMIN();
            libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL });
        }
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &none, ptr::null_mut());
    }
}

pub fn is_socket(descriptor: impl AsFd) -> bool {
    use rustix::fs::{FileType, fstat};
    fstat(descriptor).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Socket)
}

/// Closes everything above 2. Must run before this process opens anything.
pub fn close_inherited_descriptors() {
    // SAFETY: no Rust value owns any of these descriptors yet.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } == 0 {
        return;
    }
    // Kernels before 5.9.
    let open: Vec<i32> = match fs::read_dir("/proc/self/fd") {
        Ok(entries) => entries.filter_map(|e| e.ok()?.file_name().to_str()?.parse().ok()).collect(),
        Err(_) => (0..1 << 16).collect(),
    };
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: as above; the listing's own descriptor is closed already.
        unsafe { libc::close(descriptor) };
    }
}

/// Closes the worker's copy of a descriptor that the keeper's stack frame owns.
pub fn close_in_child(descriptor: &impl AsRawFd) {
    // SAFETY: the worker leaves by `_exit`, and never returns to the frame that would use it.
    unsafe { libc::close(descriptor.as_raw_fd()) };
}

/// An activity that stays shared across `fork`.
pub fn shared_activity() -> io::Result<&'static Activity> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the mapping is fresh, aligned, large enough and never unmapped.
    unsafe {
        let activity =
            mm::mmap_anonymous(ptr::null_mut(), size_of::<Activity>(), access, MapFlags::SHARED)?;
        activity.cast::<Activity>().write(Activity::default());
        Ok(&*activity.cast())
    }
}

pub enum Side {
    Parent(Pid),
    Child,
}

/// # Safety
///
/// The process must have one thread, so that no lock is held by a thread that the child lacks.
pub unsafe fn fork() -> io::Result<Side> {
    // SAFETY: the caller has one thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid).map_or(Side::Child, Side::Parent)),
    }
}

/// Makes the driver's `printf` reach the keeper before a crash can lose it.
pub fn unbuffer_c_stdout() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: libc initialises `stdout`, and nothing has been written to it.
    unsafe { libc::setvbuf(stdout, ptr::null_mut(), libc::_IONBF, 0) };
}

/// Locks or unlocks one byte, without waiting. The lock lasts as long as the open file.
pub fn lock_byte(file: &fs::File, byte: u32, locked: bool) {
    let kind = if locked { libc::F_WRLCK } else { libc::F_UNLCK };
    lock_command(file, libc::F_OFD_SETLK, kind, &(byte..byte + 1));
}

/// Some byte in `range` that another process has locked.
pub fn locked_byte(file: &fs::File, range: &Range<u32>) -> Option<u32> {
    let lock = lock_command(file, libc::F_OFD_GETLK, libc::F_WRLCK, range)?;
    u32::try_from(lock.l_start).ok().filter(|_| i32::from(lock.l_type) != libc::F_UNLCK)
}

fn lock_command(
    file: &fs::File,
    command: i32,
    kind: i32,
    range: &Range<u32>,
) -> Option<libc::flock> {
    // SAFETY: all zeros is a valid `flock`, and both commands take a pointer to one.
    unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        (lock.l_type, lock.l_start, lock.l_len) = (kind as _, range.start.into(), range.len() as _);
        (libc::fcntl(file.as_raw_fd(), command, &mut lock) == 0).then_some(lock)
    }
}

/// The most memory that this process has had resident.
pub fn peak_resident_bytes() -> u64 {
    // SAFETY: all zeros is a valid `rusage`, and the call only writes to it.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    usage.ru_maxrss as u64 * 1024
}

/// glibc would give each of the agent's threads a heap of its own.
pub fn use_one_heap() {
    // SAFETY: `mallopt` has no preconditions.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}

/// One line to syslog, which may block.
pub fn syslog(line: &str) {
    let line = std::ffi::CString::new(line).unwrap_or_default();
    // SAFETY: the format takes one C string.
    unsafe { libc::syslog(libc::LOG_DAEMON | libc::LOG_ERR, c"%s".as_ptr(), line.as_ptr()) };
}

/// Ends the process without running the driver's destructors.
pub fn leave(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Ends a hidden command that somebody has typed.
pub fn refuse(hint: &str) -> ! {
    let _ = writeln!(io::stderr(), "gpu-sampler: {hint}");
    leave(2)
}
