//! What happens as this library loads, and who calls it.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::{env, ptr};

use gpu_sampler_os::daemon::{self, Daemon, PRELOADER, PROXY};
use gpu_sampler_os::loader;
use gpu_sampler_os::sys::{object_of, own_library};
use gpu_sampler_proxy_common::host;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    let _ = std::panic::catch_unwind(|| {
        host::remember_environment();
        if Daemon::of("self").is_some() {
            spare_children();
            loader::load_rocm_smi_proxy();
        }
    });
}

/// Slurm's daemons hand their environment to container runtimes and helpers, which need the real NVML.
fn spare_children() -> Option<()> {
    let preload = env::var_os("LD_PRELOAD")?;
    let inheritable = daemon::swap(&preload, own_library()?.parent()?, &PROXY, &PRELOADER)?;
    // SAFETY: the variable names this library, so it loads before `main` can start a thread.
    unsafe { env::set_var("LD_PRELOAD", inheritable) };
    Some(())
}

thread_local! {
    /// Slurm's GPU plugin has called on this thread, and no library has called `nvmlInit` since.
    pub static IS_SLURMS_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Whether the call in progress came from another library than Slurm's GPU plugin, as hwloc's do.
pub fn caller_is_another_library() -> bool {
    if IS_SLURMS_THREAD.get() {
        return false;
    }
    let (mut frames, ours) = ([ptr::null_mut(); 32], own_library());
    // SAFETY: `frames` has the room that is claimed.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) };
    let mut libraries =
        frames.iter().take(depth.max(0) as usize).map(|frame| object_of(frame.addr()));
    let caller = libraries.find(|library| *library != ours).flatten();
    let is_another = caller.is_some_and(|library| !library.ends_with("gpu_nvml.so"));
    IS_SLURMS_THREAD.set(!is_another);
    is_another
}
