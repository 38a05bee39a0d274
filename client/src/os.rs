//! The client's only `unsafe` code: three questions to libc.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{io, mem, ptr, thread};

/// Whether this process gained privileges at `exec`, so that its environment is a stranger's.
pub fn is_setuid() -> bool {
    // SAFETY: `getauxval` has no preconditions.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// The shared library that holds this code, if it is not part of the program.
pub fn own_library() -> Option<PathBuf> {
    // SAFETY: all zeros is a valid `Dl_info`; on success `dli_fname` is a C string that lives as
    // long as the object, which this code is part of.
    unsafe {
        let object_of = |address: *const c_void| {
            let mut info: libc::Dl_info = mem::zeroed();
            (libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null()).then_some(info)
        };
        let ours = object_of(own_library as *const c_void)?;
        // The program's own name would be `argv[0]`, which its caller chose.
        let program = object_of(libc::getauxval(libc::AT_PHDR) as *const c_void)?;
        let name = OsStr::from_bytes(CStr::from_ptr(ours.dli_fname).to_bytes());
        (ours.dli_fbase != program.dli_fbase).then(|| name.into())
    }
}

/// Starts a thread on which none of the host's signals is ever delivered.
pub fn spawn_thread(work: impl FnOnce() + Send + 'static) -> io::Result<thread::JoinHandle<()>> {
    let builder = thread::Builder::new().name("gpu-sampler".into()).stack_size(512 << 10);
    // SAFETY: both sets are initialised before use. A thread inherits its creator's mask, which
    // is put back at once.
    unsafe {
        let (mut all, mut callers) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut callers);
        let thread = builder.spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &callers, ptr::null_mut());
        thread
    }
}
