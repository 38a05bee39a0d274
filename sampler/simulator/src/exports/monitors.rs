//! The functions that monitors call, and no sample does.
#![allow(non_snake_case)]

use gpu_sampler_nvml_abi::*;

use super::call::About::{Handle, System};
use super::call::{NO_OUT, call, value};
use super::functions::export;
use crate::answers::{Answer, Device, microseconds_now};
use crate::scenario::Scenario;

const CUDA_VERSION: c_int = 12_040;
const BAR1_BYTES: u64 = 128 << 30;

/// Functions whose answers no scenario changes.
macro_rules! constant {
    ($($function:ident($($number:ident),*) -> $($out:ident: $type:ty = $value:expr),+;)*) => {
        export! {$(
            $function(device: nvmlDevice_t $(, $number: c_uint)* $(, $out: *mut $type)+) |name|
                call(name, Handle(device), NO_OUT, |_, device| {
                    device?;
                    $(*$out.as_mut().ok_or(NVML_ERROR_INVALID_ARGUMENT)? = $value;)+
                    Ok(())
                });
        )*}
    };
}

constant! {
    nvmlDeviceGetArchitecture() -> hopper: c_uint = 9;
    nvmlDeviceGetBAR1MemoryInfo() -> memory: nvmlBAR1Memory_t =
        nvmlBAR1Memory_t { bar1Total: BAR1_BYTES, bar1Free: BAR1_BYTES - 4096, bar1Used: 4096 };
    nvmlDeviceGetBrand() -> nvidia: c_uint = 14;
    nvmlDeviceGetC2cModeInfoV() -> mode: nvmlC2cModeInfo_v1_t = Default::default();
    nvmlDeviceGetComputeMode() -> shared: c_uint = 0;
    nvmlDeviceGetCudaComputeCapability() -> major: c_int = 9, minor: c_int = 0;
    nvmlDeviceGetDecoderUtilization() -> percent: c_uint = 3, microseconds: c_uint = 167_000;
    nvmlDeviceGetDisplayActive() -> is_active: c_uint = 0;
    nvmlDeviceGetDisplayMode() -> is_connected: c_uint = 0;
    nvmlDeviceGetEncoderUtilization() -> percent: c_uint = 2, microseconds: c_uint = 167_000;
    nvmlDeviceGetFanSpeed() -> percent: c_uint = 30;
    nvmlDeviceGetFanSpeed_v2(fan) -> percent: c_uint = fan.saturating_add(30);
    nvmlDeviceGetMaxPcieLinkGeneration() -> generation: c_uint = 5;
    nvmlDeviceGetMaxPcieLinkWidth() -> lanes: c_uint = 16;
    nvmlDeviceGetNumGpuCores() -> cores: c_uint = 16_896;
    nvmlDeviceGetPcieSpeed() -> megabits_per_second: c_uint = 32_000;
    nvmlDeviceGetPcieThroughput(direction) -> kilobytes: c_uint = direction.saturating_add(500);
    nvmlDeviceGetPerformanceState() -> fastest: c_uint = 0;
    nvmlDeviceGetPowerManagementDefaultLimit() -> milliwatts: c_uint = 700_000;
    nvmlDeviceGetPowerManagementLimitConstraints() -> least: c_uint = 200_000, most: c_uint = 700_000;
}

/// Only the scope of the GPU itself is answered.
fn field(device: Device, id: c_uint, scope: c_uint) -> Answer<c_uint> {
    match (id, scope) {
        (NVML_FI_DEV_POWER_AVERAGE | NVML_FI_DEV_POWER_INSTANT, 0) => Ok(device.power()),
        (NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, 0) => Ok(device.gpu.recovery_action),
        _ => Err(NVML_ERROR_NOT_SUPPORTED),
    }
}

/// # Safety
/// `text` is null or a C string.
unsafe fn named(
    scenario: &Scenario,
    text: *const c_char,
    has_name: impl Fn(Device, &[u8]) -> bool,
) -> Answer<nvmlDevice_t> {
    if text.is_null() {
        return Err(NVML_ERROR_INVALID_ARGUMENT);
    }
    // SAFETY: the caller's promise.
    let name = unsafe { std::ffi::CStr::from_ptr(text) }.to_bytes();
    let gpus = (0..scenario.gpus.len()).flat_map(|index| Device::at(scenario, index));
    let slices = gpus.clone().flat_map(|gpu| (0..gpu.slots()).flat_map(move |at| gpu.slice(at)));
    let found = gpus.chain(slices).find(|device| has_name(*device, name));
    found.map(Device::handle).ok_or(NVML_ERROR_NOT_FOUND)
}

export! {
    nvmlSystemGetCudaDriverVersion(out: *mut c_int) |name|
        value(name, System, out, |_, _| Ok(CUDA_VERSION));
    nvmlSystemGetCudaDriverVersion_v2(out: *mut c_int) |name|
        value(name, System, out, |_, _| Ok(CUDA_VERSION));

    nvmlDeviceGetHandleByUUID(uuid: *const c_char, out: *mut nvmlDevice_t) |name|
        value(name, System, out, |node, _| named(node, uuid, |it, uuid| it.uuid().as_bytes() == uuid));
    nvmlDeviceGetHandleByPciBusId_v2(address: *const c_char, out: *mut nvmlDevice_t) |name|
        value(name, System, out, |node, _| named(node, address, |it, id| it.pci().busId.starts_with(id)));
    nvmlDeviceGetIndex(device: nvmlDevice_t, out: *mut c_uint) |name|
        value(name, Handle(device), out, |_, device| {
            Ok(device?.slice.map_or(device?.index as c_uint, |slice| slice.index.into()))
        });
    nvmlDeviceIsMigDeviceHandle(device: nvmlDevice_t, out: *mut c_uint) |name|
        value(name, Handle(device), out, |_, device| Ok(device?.slice.is_some().into()));
    nvmlDeviceGetDeviceHandleFromMigDeviceHandle(device: nvmlDevice_t, out: *mut nvmlDevice_t) |name|
        value(name, Handle(device), out, |_, device| Ok(Device { slice: None, ..device? }.handle()));

    nvmlDeviceGetMemoryErrorCounter(
        device: nvmlDevice_t, kind: c_uint, _counter: c_uint, _place: c_uint, out: *mut c_ulonglong
    ) |name| value(name, Handle(device), out, |_, device| {
        let (gpu, is_corrected) = (device?.gpu, kind == NVML_MEMORY_ERROR_TYPE_CORRECTED);
        Ok(if is_corrected { gpu.ecc_corrected_errors } else { gpu.ecc_uncorrected_errors })
    });
    nvmlDeviceGetFieldValues(device: nvmlDevice_t, count: c_int, out: *mut nvmlFieldValue_t) |name|
        call(name, Handle(device), NO_OUT, |_, device| {
            for place in 0..count.max(0) as usize {
                let asked = out.add(place).as_mut().ok_or(NVML_ERROR_INVALID_ARGUMENT)?;
                let answer = field(device?, asked.fieldId, asked.scopeId);
                asked.timestamp = microseconds_now() as c_longlong;
                asked.valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
                asked.nvmlReturn = answer.err().unwrap_or(NVML_SUCCESS);
                asked.value[0] = answer.unwrap_or(0);
            }
            Ok(())
        });
}
