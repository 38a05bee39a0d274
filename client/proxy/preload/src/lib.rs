//! The library that slurmd's `LD_PRELOAD` names. It exports nothing, so a container runtime or a
//! helper that inherits the variable finds the real NVML.
//!
//! slurmd and slurmstepd execute themselves again with the proxy in its place. Loading the proxy
//! from here would be too late where a library of theirs, such as hwloc, links to NVML. The proxy
//! then puts this library back in the variable, for their children.
#![allow(unsafe_code)]

use std::env;
use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

use gpu_sampler_os::daemon::{self, Daemon, PRELOADER, PROXY};
use gpu_sampler_os::{loader, sys};

// glibc passes a constructor the arguments of `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn(c_int, *const *const c_char) = on_load;

extern "C" fn on_load(_: c_int, arguments: *const *const c_char) {
    let _ = std::panic::catch_unwind(|| {
        if Daemon::of("self").is_some() {
            if loader::needs_nvml_proxy() {
                execute_with_proxy(arguments);
            }
            loader::load_rocm_smi_proxy();
        }
    });
}

/// Returns only if it fails: the daemon then runs without the proxy.
fn execute_with_proxy(arguments: *const *const c_char) -> Option<()> {
    let inherited = env::var_os("LD_PRELOAD")?;
    let preload = daemon::swap(&inherited, sys::own_library()?.parent()?, &PRELOADER, &PROXY)?;
    let mut environment = Vec::new();
    for (name, value) in env::vars_os() {
        let value = if name == "LD_PRELOAD" { &preload } else { &value };
        environment.push(CString::new([name.as_bytes(), value.as_bytes()].join(&b'=')).ok()?);
    }
    let mut pointers: Vec<_> = environment.iter().map(|entry| entry.as_ptr()).collect();
    pointers.push(std::ptr::null());
    // SAFETY: the kernel's name for the program is a C string, both lists are of C strings and end
    // in a null pointer, and `main` has not begun, so nothing is lost.
    unsafe {
        let program = libc::getauxval(libc::AT_EXECFN) as *const c_char;
        libc::execve(program, arguments, pointers.as_ptr());
    }
    None
}
