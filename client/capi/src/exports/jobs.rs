//! Jobs and their totals.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use gpu_sampler_client::{self as client, Members};
use libc::pid_t;

use crate::boundary::{Code, Failure, guard};
use crate::handles::{Job, Monitor};
use crate::pointers::{create, destroy, fill, list, malloced, required, string, strings};
use crate::totals::{GpuUsage, JobUsage, Totals};
use crate::values::{MaybeF64, Problem, nth, real};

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

/// Gives all that `gpu_sampler_resume` needs to go on with the job in another process: `length`
/// bytes, which you release with `free`. Never waits. Every later version can read them.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sampler_job_checkpoint(
    job: Option<&Job>,
    bytes: Option<&mut MaybeUninit<*mut c_void>>,
    length: Option<&mut MaybeUninit<usize>>,
) -> Code {
    guard(|| {
        let bytes = required("bytes", bytes)?.write(std::ptr::null_mut());
        let (length, checkpoint) =
            (required("length", length)?, required("job", job)?.inner.checkpoint()?);
        *bytes = malloced(&checkpoint)?;
        length.write(checkpoint.len());
        Ok(())
    })
}

/// Goes on with the job of a checkpoint. The time since then is a gap, except in the energy of a
/// GPU that has a counter. A job that has ended meanwhile keeps the checkpoint's totals. A
/// checkpoint that is damaged or too new gives `GPU_SAMPLER_BAD_ARGUMENT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sampler_resume(
    monitor: Option<&Monitor>,
    bytes: *const c_void,
    length: usize,
    out: Option<&mut MaybeUninit<*mut Job>>,
) -> Code {
    create(out, || {
        // SAFETY: the caller has `length` bytes at `bytes`.
        let checkpoint = unsafe { list("bytes", bytes.cast(), length) }?;
        Ok(Job {
            inner: required("monitor", monitor)?
                .inner
                .resume(checkpoint)
                .map_err(Failure::argument)?,
        })
    })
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

/// The job's SM use in percent during one of its `timeline_count` equal steps of time, from 0.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sampler_totals_timeline(
    totals: Option<&Totals>,
    step: usize,
    out: Option<&mut MaybeUninit<MaybeF64>>,
) -> Code {
    guard(|| {
        let percent = nth("step", &required("totals", totals)?.original.sm_timeline, step)?;
        required("out", out)?.write(real(*percent));
        Ok(())
    })
}

/// The totals as one line of JSON, as in the report of `gpu-sampler run`.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sampler_totals_json(
    totals: Option<&Totals>,
    out: Option<&mut MaybeUninit<*const c_char>>,
) -> Code {
    guard(|| {
        required("out", out)?.write(required("totals", totals)?.json());
        Ok(())
    })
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
