//! The questions put to one GPU in one sample, and what a failed one costs.

use gpu_sampler_nvml_abi::*;
use gpu_sampler_protocol::{GpuId, Problem, limits, text};

use super::calls::{Calls, Device};
use super::failure::{Failure, Queried};
use crate::backend::walk::Detail;

pub struct Query<'a> {
    pub calls: &'a mut Calls,
    pub gpu: GpuId,
    pub detail: Detail,
    pub problems: &'a mut Vec<Problem>,
    /// Set by any process list that could be measured.
    pub record_bytes: &'a mut Option<u16>,
}

impl Query<'_> {
    /// One failed query costs one field. Only a lost GPU is passed on.
    pub fn field<T>(&mut self, what: &str, outcome: Queried<T>) -> Queried<Option<T>> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(failure) if failure.is_lost_gpu() => Err(failure),
            Err(failure) if failure.is_unsupported() => Ok(None),
            Err(failure) => {
                self.note(what, &failure);
                Ok(None)
            }
        }
    }

    pub fn note(&mut self, what: &str, failure: &Failure) {
        let cost = format!("the {what} of GPU {} is unknown", self.gpu.index);
        self.problems.push(failure.problem(cost).on(self.gpu.clone()));
    }
}

pub fn uuid(calls: &mut Calls, device: Device) -> Queried<String> {
    let function = calls.table.nvmlDeviceGetUUID;
    let uuid = calls.text(function, device)?;
    if text::is_uuid(&uuid) { Ok(uuid) } else { Err(Failure::nonsense(function.name, "no UUID")) }
}

/// Total and used bytes. The newer call leaves out what the driver reserves, as `nvidia-smi` does.
pub fn memory(calls: &mut Calls, device: Device) -> Queried<(u64, u64)> {
    let plausible = |total, used| {
        ((1..=limits::MEMORY_BYTES).contains(&total) && used <= total).then_some((total, used))
    };
    let (new, old) = (calls.table.nvmlDeviceGetMemoryInfo_v2, calls.table.nvmlDeviceGetMemoryInfo);
    match calls.get_versioned(new, device, Some(nvmlMemory_v2), |m| plausible(m.total, m.used)) {
        Err(failure)
            if failure.is_unsupported() || failure.is(NVML_ERROR_ARGUMENT_VERSION_MISMATCH) =>
        {
            calls.get(old, device, |m| plausible(m.total, m.used))
        }
        outcome => outcome,
    }
}

pub fn at_most<T: PartialOrd>(limit: T) -> impl FnOnce(T) -> Option<T> {
    move |value| (value <= limit).then_some(value)
}

pub fn percent(value: u32) -> Option<u8> {
    (value <= 100).then_some(value as u8)
}
