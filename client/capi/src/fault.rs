//! The account of one sampler's failure, laid out for C.

use std::ffi::c_char;

use gpu_sampler_client::{self as client, FaultKind};

use crate::values::{MaybeU64, Strings, whole};

/// How a sampler failed, and what it was doing.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Fault {
    /// "crash", "hang" or "bad_frame".
    kind: *const c_char,
    /// For people: one line with all that follows.
    message: *const c_char,
    /// The driver call in progress.
    call: *const c_char,
    /// The GPU being queried.
    gpu_uuid: *const c_char,
    /// Where that GPU was last seen.
    gpu_index: MaybeU64,
    /// The signal that it died of. Not `signal`, which is a function in C.
    signal_number: MaybeU64,
    /// Its status, if it exited unasked.
    exit_status: MaybeU64,
    /// Whether it outlived SIGKILL: 1 or 0.
    unkillable: MaybeU64,
    /// Such as "535.54.03".
    driver_version: *const c_char,
    /// The end of what the driver printed, as one printable line.
    output: *const c_char,
}

impl Fault {
    pub fn new(fault: &client::Fault, strings: &mut Strings) -> Self {
        let (problem, gpu) = (fault.problem(), fault.gpu.as_ref());
        let (signal, status) = match fault.kind {
            FaultKind::Signal(signal) => (Some(signal as u32), None),
            FaultKind::Exit(status) => (None, Some(status as u32)),
            _ => (None, None),
        };
        Self {
            kind: strings.keep(problem.kind.name()),
            message: strings.keep(problem.message.as_str()),
            call: strings.keep(fault.call.as_deref()),
            gpu_uuid: strings.keep(gpu.and_then(|gpu| gpu.uuid.as_deref())),
            gpu_index: whole(gpu.map(|gpu| gpu.index)),
            signal_number: whole(signal),
            exit_status: whole(status),
            unkillable: whole(Some(fault.unkillable)),
            driver_version: strings.keep(fault.driver_version.as_deref()),
            output: strings.keep(fault.output.as_str()),
        }
    }
}
