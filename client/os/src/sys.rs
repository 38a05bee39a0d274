//! What has no safe wrapper. This is all the `unsafe` code that the client runs.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_void};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{io, mem, ptr, thread};

/// Whether this process gained privileges at `exec`, so that its environment is a stranger's.
pub fn is_setuid() -> bool {
    // SAFETY: `getauxval` has no preconditions.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// The shared library that `address` lies in. `None` for the program itself, whose name would be
/// `argv[0]`, which its caller chose.
pub fn object_of(address: usize) -> Option<PathBuf> {
    // SAFETY: `dladdr` reads nothing through the address, and all zeros is a valid `Dl_info`. On
    // success `dli_fname` is a C string, which is copied at once.
    unsafe {
        let look_up = |address: usize| {
            let mut info: libc::Dl_info = mem::zeroed();
            (libc::dladdr(address as *const c_void, &mut info) != 0 && !info.dli_fname.is_null())
                .then_some(info)
        };
        let object = look_up(address)?;
        let program = look_up(libc::getauxval(libc::AT_PHDR) as usize)?;
        let name = OsStr::from_bytes(CStr::from_ptr(object.dli_fname).to_bytes());
        (object.dli_fbase != program.dli_fbase).then(|| name.into())
    }
}

/// The shared library that holds this code, if it is not part of the program.
pub fn own_library() -> Option<PathBuf> {
    object_of(own_library as *const c_void as usize)
}

/// Starts a thread on which none of the host's signals is ever delivered.
pub fn spawn_thread(work: impl FnOnce() + Send + 'static) -> io::Result<thread::JoinHandle<()>> {
    spawn(work, false)
}

/// The same for a thread whose child will exit. The kernel drops a SIGCHLD that the host ignores
/// only if the parent thread does not block it. Otherwise it interrupts another of the host's
/// threads, and slurmstepd then fails to load its device filter.
pub fn spawn_parent_thread(
    work: impl FnOnce() + Send + 'static,
) -> io::Result<thread::JoinHandle<()>> {
    spawn(work, true)
}

fn spawn(
    work: impl FnOnce() + Send + 'static,
    keeps_sigchld: bool,
) -> io::Result<thread::JoinHandle<()>> {
    let builder = thread::Builder::new().name("gpu-sampler".into()).stack_size(512 << 10);
    // SAFETY: both sets are initialised before use. A thread inherits its creator's mask, which
    // is put back at once.
    unsafe {
        let (mut all, mut callers) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        if keeps_sigchld {
            libc::sigdelset(&mut all, libc::SIGCHLD);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut callers);
        let thread = builder.spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &callers, ptr::null_mut());
        thread
    }
}

/// Keeps us off descriptors 0 to 2, which a host that closed them may still write to or replace.
pub fn above_stdio(descriptor: impl Into<OwnedFd>) -> io::Result<OwnedFd> {
    let descriptor = descriptor.into();
    match descriptor.as_raw_fd() {
        0..=2 => Ok(rustix::io::fcntl_dupfd_cloexec(&descriptor, 3)?),
        _ => Ok(descriptor),
    }
}

/// The user at the other end of a socket. A peer outside our PID namespace has the pid 0, which
/// rustix's type for these credentials cannot hold.
pub fn peer_user(socket: &OwnedFd) -> io::Result<u32> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let mut length = size_of::<libc::ucred>() as libc::socklen_t;
    let (socket, out) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `out` is writable for `length` bytes.
    match unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut length) }
    {
        0 => Ok(peer.uid),
        _ => Err(io::Error::last_os_error()),
    }
}
