//! The exported functions. Null is `None`; all else about a pointer is the caller's promise, as
//! the header's opening states it.
#![allow(unsafe_code)]

mod jobs;
mod readings;
mod shares;

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use gpu_sampler_client as client;

use crate::boundary::{self, Code, Failure, guard};
use crate::handles::Monitor;
use crate::logger::{self, LogCallback};
use crate::options;
use crate::pointers::{create, destroy, required, strings};
use crate::reading::Reading;

/// Why this thread's last failed call failed. Never NULL; it lives until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sampler_last_error() -> *const c_char {
    boundary::last_error()
}

/// Sends the log of every monitor to `callback`, or nowhere (the default) if that is NULL.
/// `context` is passed on, and may be NULL. After success the old callback is not running and
/// never will be. Waits at most a second for that, then returns `GPU_SAMPLER_BUSY`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sampler_set_log(callback: LogCallback, context: *mut c_void) -> Code {
    // SAFETY: the caller's callback works on any thread until it is replaced.
    guard(|| unsafe { logger::replace(callback, context) })
}

/// Starts sampling in the background, and returns at once. A missing driver is no failure here:
/// readings report it. Each option is "name=value", such as "interval=500ms"; `options` may be
/// NULL if `count` is 0. The names are library, simulate, binary, run_dir, sysfs, timeout,
/// start_timeout, interval, fallback, disable and ignore_environment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sampler_start(
    options: *const *const c_char,
    count: usize,
    out: Option<&mut MaybeUninit<*mut Monitor>>,
) -> Code {
    create(out, || {
        // SAFETY: the caller has `count` strings at `options`.
        let given = unsafe { strings("options", options, count) }?;
        Monitor::start(given.into_iter().try_fold(client::Client::builder(), options::apply)?)
    })
}

/// Ends the sampler and frees the monitor, within a second even while the driver hangs.
/// Accepts NULL.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sampler_stop(monitor: Option<Box<Monitor>>) {
    destroy(monitor);
}

/// Forgets every strike, quarantine and wait, and resumes sampling.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sampler_rearm(monitor: Option<&Monitor>) -> Code {
    guard(|| Ok(required("monitor", monitor)?.inner.rearm()?))
}

/// Gives the latest reading. Never waits for the driver.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sampler_latest(
    monitor: Option<&Monitor>,
    out: Option<&mut MaybeUninit<*mut Reading>>,
) -> Code {
    create(out, || Ok(Reading::new(required("monitor", monitor)?.inner.latest())))
}

/// Waits up to `milliseconds` for a reading with a number above `seen`, then gives the latest,
/// new or not. A disabled monitor has no more to come, so then it returns at once.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sampler_wait(
    monitor: Option<&Monitor>,
    seen: u64,
    milliseconds: u32,
    out: Option<&mut MaybeUninit<*mut Reading>>,
) -> Code {
    let limit = Duration::from_millis(milliseconds.into());
    create(out, || Ok(Reading::new(required("monitor", monitor)?.inner.wait(seen, limit))))
}

/// With the option "fallback=procfs", after an attempt has failed: gives a reading that names
/// NVIDIA's GPUs from the kernel's files, and has no figures. It waits up to the monitor's two
/// deadlines. Otherwise, or if that fails too, returns `GPU_SAMPLER_NOT_FOUND`.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sampler_fall_back(
    monitor: Option<&Monitor>,
    out: Option<&mut MaybeUninit<*mut Reading>>,
) -> Code {
    let why = "it takes fallback=procfs, an attempt that has failed, and /proc/driver/nvidia";
    create(out, || {
        let reading = required("monitor", monitor)?.inner.fall_back();
        reading.map(Reading::new).ok_or_else(|| Failure::new(Code::GpuSamplerNotFound, why))
    })
}
