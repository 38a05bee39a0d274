//! Why one call gave no answer, and how that reads to a person.

use std::fmt;

use gpu_sampler_nvml_abi::*;
use gpu_sampler_protocol::{Problem, ProblemKind};

pub type Queried<T> = Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub call: &'static str,
    pub cause: Cause,
}

#[derive(Debug, PartialEq)]
pub enum Cause {
    Code(nvmlReturn_t),
    /// It claimed success and gave this.
    Nonsense(String),
}

impl Failure {
    pub fn nonsense(call: &'static str, what: impl Into<String>) -> Self {
        Self { call, cause: Cause::Nonsense(what.into()) }
    }

    pub fn code(&self) -> nvmlReturn_t {
        if let Cause::Code(code) = self.cause { code } else { NVML_ERROR_UNKNOWN }
    }

    pub fn is(&self, code: nvmlReturn_t) -> bool {
        self.cause == Cause::Code(code)
    }

    /// The driver or the GPU lacks the feature, which is no fault.
    pub fn is_unsupported(&self) -> bool {
        self.is(NVML_ERROR_NOT_SUPPORTED) || self.is(NVML_ERROR_FUNCTION_NOT_FOUND)
    }

    pub fn is_lost_gpu(&self) -> bool {
        self.is(NVML_ERROR_GPU_IS_LOST) || self.is(NVML_ERROR_RESET_REQUIRED)
    }

    /// As a problem of one GPU, with what it cost.
    pub fn problem(&self, cost: impl fmt::Display) -> Problem {
        Problem::new(self.kind(), format!("{cost}: {self}")).in_call(self.call)
    }

    /// As the reason why there is no sample at all.
    pub fn fatal(&self) -> Problem {
        let (kind, remedy) = match self.cause {
            Cause::Code(NVML_ERROR_DRIVER_NOT_LOADED) => (
                ProblemKind::DriverNotLoaded,
                "Load NVIDIA's kernel module. To try without a GPU, use --simulate healthy",
            ),
            Cause::Code(NVML_ERROR_LIB_RM_VERSION_MISMATCH) => (
                ProblemKind::VersionMismatch,
                "Reload NVIDIA's kernel module, or reboot, to finish the driver upgrade",
            ),
            Cause::Code(NVML_ERROR_LIBRARY_NOT_FOUND) => (
                ProblemKind::DriverError,
                "If this is the proxy, set GPU_SAMPLER_LIBRARY to NVIDIA's own library",
            ),
            _ => (ProblemKind::DriverError, "Check the kernel log and access to /dev/nvidia*"),
        };
        Problem::new(kind, format!("{self}. {remedy}")).in_call(self.call)
    }

    fn kind(&self) -> ProblemKind {
        match self.cause {
            Cause::Nonsense(_) => ProblemKind::Implausible,
            Cause::Code(NVML_ERROR_NO_PERMISSION) => ProblemKind::NoPermission,
            Cause::Code(_) if self.is_lost_gpu() => ProblemKind::GpuLost,
            Cause::Code(_) => ProblemKind::QueryFailed,
        }
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        Self::new(failure.kind(), &failure).in_call(failure.call)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.cause {
            Cause::Code(code) => {
                write!(f, "{} returned {code} ({})", self.call, meaning(*code).to_string_lossy())
            }
            Cause::Nonsense(what) => write!(f, "{} gave {what}", self.call),
        }
    }
}
