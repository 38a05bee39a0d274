//! Our problems, in NVML's terms.

use gpu_sampler_client::{Problem, ProblemKind};
use gpu_sampler_nvml_abi::*;

pub type Answer<T> = Result<T, nvmlReturn_t>;

/// What NVML would have returned.
pub fn code_of(problem: &Problem) -> nvmlReturn_t {
    match problem.kind {
        ProblemKind::DriverNotLoaded => NVML_ERROR_DRIVER_NOT_LOADED,
        ProblemKind::VersionMismatch => NVML_ERROR_LIB_RM_VERSION_MISMATCH,
        ProblemKind::NoLibrary | ProblemKind::NoSampler => NVML_ERROR_LIBRARY_NOT_FOUND,
        ProblemKind::Hang | ProblemKind::Stuck => NVML_ERROR_TIMEOUT,
        _ => NVML_ERROR_UNKNOWN,
    }
}
