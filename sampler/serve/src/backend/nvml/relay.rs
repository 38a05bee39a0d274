//! Makes one call for the client, on exactly the device that it names.

use gpu_sampler_nvml_abi::*;
use gpu_sampler_protocol::relay::{self, Argument, Call, Returned};
use gpu_sampler_protocol::{GpuId, limits};

use super::calls::{Calls, Device, Passed};
use super::failure::{Cause, Failure, Queried};
use super::query;

const FIELD_BYTES: usize = size_of::<nvmlFieldValue_t>();
const REARRANGED: [&str; 3] =
    ["nvmlDeviceGetRemappedRows", "nvmlDeviceGetMemoryErrorCounter", "nvmlDeviceGetFieldValues"];

pub fn relay(calls: &mut Calls, call: &Call) -> Returned {
    let pass = |argument: &Argument| match argument {
        Argument::Number(number) => Ok(Passed::Number(*number)),
        Argument::Buffer { bytes, first_word } => Ok(Passed::Buffer(*bytes as usize, *first_word)),
        Argument::Device(device) => find(calls, device).map(Passed::Device),
    };
    let returned = match call.arguments.iter().map(pass).collect::<Queried<Vec<_>>>() {
        Ok(arguments) => make(calls, &call.function, &arguments),
        Err(failure) => Returned { code: failure.code(), buffers: Vec::new() },
    };
    calls.activity.leave_gpu(false);
    returned
}

/// A relayed call has four arguments, and sets one word of a buffer. What needs more comes rearranged.
fn make(calls: &mut Calls, function: &str, arguments: &[Passed]) -> Returned {
    use Passed::{Buffer, Device, Number};
    let outcome = match (function, arguments) {
        ("nvmlDeviceGetRemappedRows", &[Device(device), Buffer(16, _)]) => {
            calls.remapped_rows(device).map(|words| words.map(u32::to_ne_bytes).concat())
        }
        (
            "nvmlDeviceGetMemoryErrorCounter",
            &[Device(device), Number(kind), Number(counter), Buffer(8, place)],
        ) => calls.memory_errors(device, [kind, counter, place]).map(|it| it.to_ne_bytes().into()),
        ("nvmlDeviceGetFieldValues", &[Device(device), Number(scope), Buffer(FIELD_BYTES, id)]) => {
            calls.field_bytes(device, id, scope)
        }
        _ if REARRANGED.contains(&function) => {
            return Returned { code: NVML_ERROR_INVALID_ARGUMENT, buffers: Vec::new() };
        }
        _ => return calls.relay(function, arguments),
    };
    match outcome {
        Ok(buffers) => Returned { code: NVML_SUCCESS, buffers },
        Err(failure) => Returned { code: failure.code(), buffers: Vec::new() },
    }
}

fn find(calls: &mut Calls, wanted: &relay::Device) -> Queried<Device> {
    calls.activity.enter_gpu(&wanted.gpu);
    let gpu = match (&wanted.gpu.uuid, checked(calls, &wanted.gpu, Calls::device)) {
        (None, outcome) | (_, outcome @ Ok(_)) => outcome?,
        (uuid, Err(failure)) => {
            let count = calls.count()?.min(limits::GPUS as u32);
            let mut elsewhere = (0..count).map(|index| GpuId { index, uuid: uuid.clone() });
            let found = elsewhere.find_map(|id| checked(calls, &id, Calls::device).ok());
            found.ok_or(Failure { cause: Cause::Code(NVML_ERROR_GPU_IS_LOST), ..failure })?
        }
    };
    wanted
        .slice
        .as_ref()
        .map_or(Ok(gpu), |slice| checked(calls, slice, |calls, slot| calls.slice(gpu, slot)))
}

/// The device at the index of `id`, if it has the UUID of `id`.
fn checked(
    calls: &mut Calls,
    id: &GpuId,
    at: impl FnOnce(&mut Calls, u32) -> Queried<Device>,
) -> Queried<Device> {
    let device = at(calls, id.index)?;
    if id.uuid.is_none() || id.uuid == Some(query::uuid(calls, device)?) {
        return Ok(device);
    }
    Err(Failure {
        call: calls.table.nvmlDeviceGetUUID.name,
        cause: Cause::Code(NVML_ERROR_INVALID_ARGUMENT),
    })
}
