//! What can be read from a reading.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use crate::boundary::{Code, Failure, guard};
use crate::fault::Fault;
use crate::pointers::{destroy, fill, required};
use crate::reading::{Gpu, Process, Reading, Sample, Slice, Status};
use crate::values::{Problem, nth};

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

/// The monitor's most recent crash, hang or bad frame. `GPU_SAMPLER_NOT_FOUND` if it has had none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sampler_reading_fault(
    reading: Option<&Reading>,
    out: *mut Fault,
    size: usize,
) -> Code {
    let none = || Failure::new(Code::GpuSamplerNotFound, "there has been no fault");
    let value = || required("reading", reading)?.fault.ok_or_else(none);
    // SAFETY: the caller has `size` bytes at `out`.
    unsafe { fill(out, size, value) }
}

/// The latest attempt as one line of JSON, as `gpu-sampler watch --json` prints it.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sampler_reading_json(
    reading: Option<&Reading>,
    out: Option<&mut MaybeUninit<*const c_char>>,
) -> Code {
    guard(|| {
        required("out", out)?.write(required("reading", reading)?.json());
        Ok(())
    })
}

/// Frees a reading and its strings. Accepts NULL.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sampler_reading_free(reading: Option<Box<Reading>>) {
    destroy(reading);
}
