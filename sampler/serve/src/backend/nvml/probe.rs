//! Finds out what the driver would do to a program that calls it directly.

use std::os::unix::ffi::OsStrExt;

use gpu_sampler_nvml_abi::NVML_ERROR_FUNCTION_NOT_FOUND;
use gpu_sampler_protocol::message::DriverChoice;
use gpu_sampler_protocol::probe::{Library, Listing, RecordSize, Timing};
use gpu_sampler_protocol::{GpuId, Problem, limits, text};

use super::calls::{Calls, Device};
use super::failure::{Cause, Failure, Queried};
use super::records::MAX_RECORD_BYTES;
use super::{Nvml, library, mig, processes};
use crate::backend::activity::Activity;
use crate::backend::fill::FILL;

macro_rules! lists {
    ($($name:ident)*) => {
        /// Every function that lists processes.
        pub const LISTS: &[&str] = &[$(stringify!($name)),*];

        fn size_on(calls: &mut Calls, name: &str, device: Device) -> Queried<RecordSize> {
            match name {
                $(stringify!($name) => {
                    size(stringify!($name), calls.records(calls.table.$name, device))
                })*
                _ => Err(Failure { call: "", cause: Cause::Code(NVML_ERROR_FUNCTION_NOT_FOUND) }),
            }
        }
    };
}

lists! {
    nvmlDeviceGetComputeRunningProcesses
    nvmlDeviceGetComputeRunningProcesses_v2
    nvmlDeviceGetComputeRunningProcesses_v3
    nvmlDeviceGetGraphicsRunningProcesses
    nvmlDeviceGetGraphicsRunningProcesses_v2
    nvmlDeviceGetGraphicsRunningProcesses_v3
    nvmlDeviceGetMPSComputeRunningProcesses
    nvmlDeviceGetMPSComputeRunningProcesses_v2
    nvmlDeviceGetMPSComputeRunningProcesses_v3
}

/// Loads a driver without initialising it, so this works while it mismatches the kernel's.
pub fn inspect(choice: &DriverChoice, activity: &'static Activity) -> Result<Library, Problem> {
    let library = library::load(choice, activity)?;
    let path =
        library.path().map(|path| text::printable(path.as_os_str().as_bytes(), limits::TEXT_BYTES));
    let mut calls = Calls::new(library.table, activity)?;
    // CUDA's major version and then the driver's. Old libraries answer only once initialised.
    let stated = calls.version(calls.table.nvmlSystemGetNVMLVersion).ok();
    let stated = stated.as_deref().and_then(|version| version.split_once('.'));
    let named = path.as_deref().and_then(|path| path.rsplit_once("/libnvidia-ml.so."));
    let version =
        stated.or(named).map(|(_, version)| version).filter(|version| version.contains('.'));
    let version = version.map(|version| text::printable(version.as_bytes(), limits::NAME_BYTES));
    Ok(Library { path, version })
}

impl Nvml {
    /// Calls `function`, one of [`LISTS`], on the GPU at `index`.
    pub fn probe(&mut self, function: &str, index: u32) -> Listing {
        let calls = &mut self.calls;
        if calls.table.find(function).is_none_or(|function| function.pointer.is_none()) {
            return Listing::Missing;
        }
        calls.activity.enter_gpu(&GpuId { index, uuid: None });
        let largest = devices(calls, index).and_then(|devices| {
            devices.into_iter().try_fold(RecordSize::Unknown, |known, device| {
                Ok(size_on(calls, function, device)?.max(known))
            })
        });
        calls.activity.leave_gpu(false);
        match largest {
            Ok(size) => Listing::Answered(size),
            Err(failure) if failure.is_unsupported() => Listing::Unsupported,
            Err(failure @ Failure { cause: Cause::Nonsense(_), .. }) => {
                Listing::Undecodable(failure.to_string())
            }
            Err(failure) => Listing::Failed(failure.to_string()),
        }
    }

    pub fn timings(&self) -> Vec<Timing> {
        let slowest = self.calls.slowest.borrow();
        let timings = slowest.iter().map(|(call, took)| Timing {
            call: (*call).into(),
            microseconds: took.as_micros() as u64,
        });
        timings.collect()
    }
}

fn devices(calls: &mut Calls, index: u32) -> Queried<Vec<Device>> {
    let gpu = calls.device(index)?;
    if calls.mig_enabled(gpu).unwrap_or(false) {
        return Ok(mig::enumerate(calls, gpu, &mut false)?
            .into_iter()
            .map(|(slice, _)| slice)
            .collect());
    }
    Ok(vec![gpu])
}

fn size(call: &'static str, raw: Queried<(&[u8], usize)>) -> Queried<RecordSize> {
    let (buffer, count) = raw?;
    let written = buffer.iter().rposition(|byte| *byte != FILL).map_or(0, |last| last + 1);
    Ok(match processes::decoded(call, Ok((buffer, count)))?.record_bytes {
        Some(bytes) => RecordSize::Exactly(bytes as u16),
        // More than that is a wipe of the whole buffer, which says nothing.
        None if count == 1 && written <= MAX_RECORD_BYTES => {
            RecordSize::AtLeast(written.next_multiple_of(8) as u16)
        }
        None => RecordSize::Unknown,
    })
}
