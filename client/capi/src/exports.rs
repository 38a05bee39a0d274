//! The exported functions. Null is `None`; all else about a pointer is the caller's promise, as
//! the header's opening states it.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use gpu_sampler_client::{self as client, Members};
use libc::pid_t;

use crate::boundary::{self, Code, Failure, guard};
use crate::handles::{Job, Monitor};
use crate::logger::{self, LogCallback};
use crate::options;
use crate::pointers::{create, destroy, fill, list, required, string, strings};
use crate::reading::{Gpu, Process, Reading, Sample, Slice, Status};
use crate::totals::{GpuUsage, JobUsage, Totals};
use crate::values::{Problem, nth};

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
/// NULL if `count` is 0. The names are library, simulate, binary, run_dir, timeout,
/// start_timeout, interval, disable and ignore_environment.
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

/// The reading's sample: its age, and how many GPUs and problems there are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sampler_reading_sample(
    reading: Option<&Reading>,
    out: *mut Sample,
    size: usize,
) -> Code {
    let value = || Ok(required("reading", reading)?.sample());
    // SAFETY: the caller has `size` bytes at `out`.
    unsafe { fill(out, size, value) }
}

/// The monitor's health at the time of the reading.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sampler_reading_status(
    reading: Option<&Reading>,
    out: *mut Status,
    size: usize,
) -> Code {
    let value = || Ok(required("reading", reading)?.status);
    // SAFETY: the caller has `size` bytes at `out`.
    unsafe { fill(out, size, value) }
}

/// The GPU at position `gpu`, from 0. One that failed keeps its place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sampler_reading_gpu(
    reading: Option<&Reading>,
    gpu: usize,
    out: *mut Gpu,
    size: usize,
) -> Code {
    let value = || Ok(nth("GPU", &required("reading", reading)?.devices, gpu)?.gpu);
    // SAFETY: the caller has `size` bytes at `out`.
    unsafe { fill(out, size, value) }
}

/// One MIG slice of the GPU at position `gpu`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sampler_reading_slice(
    reading: Option<&Reading>,
    gpu: usize,
    slice: usize,
    out: *mut Slice,
    size: usize,
) -> Code {
    let value = || {
        let device = nth("GPU", &required("reading", reading)?.devices, gpu)?;
        nth("slice", &device.slices, slice).copied()
    };
    // SAFETY: the caller has `size` bytes at `out`.
    unsafe { fill(out, size, value) }
}

/// One process of the GPU at position `gpu`. They are sorted by pid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sampler_reading_process(
    reading: Option<&Reading>,
    gpu: usize,
    process: usize,
    out: *mut Process,
    size: usize,
) -> Code {
    let value = || {
        let device = nth("GPU", &required("reading", reading)?.devices, gpu)?;
        nth("process", &device.processes, process).copied()
    };
    // SAFETY: the caller has `size` bytes at `out`.
    unsafe { fill(out, size, value) }
}

/// One problem of the reading.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sampler_reading_problem(
    reading: Option<&Reading>,
    problem: usize,
    out: *mut Problem,
    size: usize,
) -> Code {
    let value = || nth("problem", &required("reading", reading)?.problems, problem).copied();
    // SAFETY: the caller has `size` bytes at `out`.
    unsafe { fill(out, size, value) }
}

/// Frees a reading and its strings. Accepts NULL.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sampler_reading_free(reading: Option<Box<Reading>>) {
    destroy(reading);
}

/// Starts accounting for these processes, and never for a later one with the same pid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sampler_attach_pids(
    monitor: Option<&Monitor>,
    pids: *const pid_t,
    count: usize,
    out: Option<&mut MaybeUninit<*mut Job>>,
) -> Code {
    create(out, || {
        // SAFETY: the caller has `count` pids at `pids`.
        let pids = unsafe { list("pids", pids, count) }?;
        if pids.is_empty() {
            return Err(Failure::argument("count is 0; a job has at least one pid"));
        }
        let pids = pids.iter().copied().map(positive).collect::<Result<_, _>>()?;
        required("monitor", monitor)?.attach(Members::Pids(pids))
    })
}

/// Starts accounting for a process and its descendants. Orphans stay among those only if it is
/// a subreaper.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sampler_attach_tree(
    monitor: Option<&Monitor>,
    root: pid_t,
    out: Option<&mut MaybeUninit<*mut Job>>,
) -> Code {
    create(out, || required("monitor", monitor)?.attach(Members::Tree(positive(root)?)))
}

/// Starts accounting for the cgroup (v1 or v2) with this folder, and for its children.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sampler_attach_cgroup(
    monitor: Option<&Monitor>,
    folder: *const c_char,
    out: Option<&mut MaybeUninit<*mut Job>>,
) -> Code {
    create(out, || {
        // SAFETY: the caller has a string at `folder`.
        let folder = unsafe { string("folder", folder) }?;
        required("monitor", monitor)?.attach(Members::Cgroup(folder.into()))
    })
}

/// Names the GPUs or MIG slices that the job was given, by full UUID. They are then listed even
/// if it never uses them, and other GPUs' failures do not lower its coverage. `uuids` may be
/// NULL if `count` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sampler_job_set_gpus(
    job: Option<&Job>,
    uuids: *const *const c_char,
    count: usize,
) -> Code {
    guard(|| {
        // SAFETY: the caller has `count` strings at `uuids`.
        let uuids = unsafe { strings("uuids", uuids, count) }?;
        required("job", job)?.inner.set_gpus(uuids.iter().map(|uuid| uuid.to_string_lossy()));
        Ok(())
    })
}

/// Gives the job's totals so far. Never waits for the driver.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sampler_job_totals(
    job: Option<&Job>,
    out: Option<&mut MaybeUninit<*mut Totals>>,
) -> Code {
    create(out, || Ok(required("job", job)?.totals(client::Job::totals)))
}

/// Ends the job now, and gives its final totals. Waits at most 200 ms for a last reading of the
/// energy counters. Later calls give the same totals.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sampler_job_finish(
    job: Option<&Job>,
    out: Option<&mut MaybeUninit<*mut Totals>>,
) -> Code {
    create(out, || Ok(required("job", job)?.totals(client::Job::finish)))
}

/// Detaches and frees a job. Accepts NULL.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sampler_job_free(job: Option<Box<Job>>) {
    destroy(job);
}

/// What the job used as a whole, and how many GPUs and problems there are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sampler_totals_job(
    totals: Option<&Totals>,
    out: *mut JobUsage,
    size: usize,
) -> Code {
    let value = || Ok(required("totals", totals)?.job);
    // SAFETY: the caller has `size` bytes at `out`.
    unsafe { fill(out, size, value) }
}

/// What the job used of one GPU. They are sorted by UUID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sampler_totals_gpu(
    totals: Option<&Totals>,
    gpu: usize,
    out: *mut GpuUsage,
    size: usize,
) -> Code {
    let value = || nth("GPU", &required("totals", totals)?.gpus, gpu).copied();
    // SAFETY: the caller has `size` bytes at `out`.
    unsafe { fill(out, size, value) }
}

/// One problem of the totals.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sampler_totals_problem(
    totals: Option<&Totals>,
    problem: usize,
    out: *mut Problem,
    size: usize,
) -> Code {
    let value = || nth("problem", &required("totals", totals)?.problems, problem).copied();
    // SAFETY: the caller has `size` bytes at `out`.
    unsafe { fill(out, size, value) }
}

/// Frees totals and their strings. Accepts NULL.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sampler_totals_free(totals: Option<Box<Totals>>) {
    destroy(totals);
}

fn positive(pid: pid_t) -> Result<u32, Failure> {
    let positive = u32::try_from(pid).ok().filter(|pid| *pid > 0);
    positive.ok_or_else(|| Failure::argument(format!("{pid} is not a pid")))
}
