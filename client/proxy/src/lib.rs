//! A library that stands in for `libnvidia-ml.so.1` and answers from a sampler, so that no vendor
//! code is mapped into slurmd or slurmstepd. `docs/slurm.md` describes it.
//!
//! Process lists, power and energy come from snapshots that a thread keeps ([`poller`]), and never fail
//! a job. Discovery and clock control are relayed call by call ([`errands`]), and do fail.
#![cfg_attr(
    not(test),
    deny(
        clippy::exit,
        clippy::expect_used,
        clippy::panic,
        clippy::print_stderr,
        clippy::print_stdout,
        clippy::unwrap_used
    )
)]
#![allow(rustdoc::private_intra_doc_links)]

mod errands;
mod eviction;
mod exports;
mod host;
mod poller;
mod proxy;
mod recorder;
mod snapshot;
mod step;
mod syslog;
mod tasks;

use std::sync::{Mutex, MutexGuard, PoisonError};

use gpu_sampler_client::{Problem, ProblemKind};
use gpu_sampler_nvml_abi::*;

type Answer<T> = Result<T, nvmlReturn_t>;

/// What NVML would have returned.
fn code_of(problem: &Problem) -> nvmlReturn_t {
    match problem.kind {
        ProblemKind::DriverNotLoaded => NVML_ERROR_DRIVER_NOT_LOADED,
        ProblemKind::VersionMismatch => NVML_ERROR_LIB_RM_VERSION_MISMATCH,
        ProblemKind::NoLibrary | ProblemKind::NoSampler => NVML_ERROR_LIBRARY_NOT_FOUND,
        ProblemKind::Hang | ProblemKind::Stuck => NVML_ERROR_TIMEOUT,
        _ => NVML_ERROR_UNKNOWN,
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
