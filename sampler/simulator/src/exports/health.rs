//! The functions that tell of a GPU's health.
#![allow(non_snake_case)]

use gpu_sampler_nvml_abi::*;

use super::call::About::{Handle, System};
use super::call::{NO_OUT, call, value};
use super::functions::{expect_version, export};
use crate::answers::Device;

/// What an `nvmlEventSet_t` points to: each GPU, and how many of its Xids have been delivered.
type Events = Vec<(nvmlDevice_t, usize)>;

export! {
    nvmlDeviceGetTemperature(device: nvmlDevice_t, _sensor: c_uint, out: *mut c_uint) |name|
        value(name, Handle(device), out, |_, device| Ok(device?.gpu.temperature_celsius));
    nvmlDeviceGetTemperatureV(device: nvmlDevice_t, out: *mut nvmlTemperature_v1_t) |name|
        value(name, Handle(device), out, |_, device| {
            expect_version((*out).version, nvmlTemperature_v1)?;
            if (*out).sensorType != NVML_TEMPERATURE_GPU {
                return Err(NVML_ERROR_INVALID_ARGUMENT);
            }
            Ok(nvmlTemperature_v1_t { temperature: device?.gpu.temperature_celsius as c_int, ..*out })
        });
    nvmlDeviceGetPowerManagementLimit(device: nvmlDevice_t, out: *mut c_uint) |name|
        value(name, Handle(device), out, |_, device| Ok(device?.gpu.power_limit_milliwatts));
    nvmlDeviceGetCurrentClocksEventReasons(device: nvmlDevice_t, out: *mut c_ulonglong) |name|
        value(name, Handle(device), out, |_, device| Ok(device?.gpu.throttle_bits));
    nvmlDeviceGetCurrentClocksThrottleReasons(device: nvmlDevice_t, out: *mut c_ulonglong) |name|
        value(name, Handle(device), out, |_, device| Ok(device?.gpu.throttle_bits));

    nvmlDeviceGetTotalEccErrors(
        device: nvmlDevice_t, kind: c_uint, counter: c_uint, out: *mut c_ulonglong
    ) |name| value(name, Handle(device), out, |_, device| {
        let gpu = device?.gpu;
        let is_corrected = kind == NVML_MEMORY_ERROR_TYPE_CORRECTED;
        let recent = if is_corrected { gpu.ecc_corrected_errors } else { gpu.ecc_uncorrected_errors };
        Ok(if counter == NVML_VOLATILE_ECC { recent } else { recent.saturating_add(gpu.ecc_earlier_errors) })
    });
    nvmlDeviceGetRemappedRows(
        device: nvmlDevice_t, corrected: *mut c_uint, uncorrected: *mut c_uint, pending: *mut c_uint,
        failed: *mut c_uint
    ) |name| value(name, Handle(device), pending, |_, device| {
        let gpu = device.and_then(|device| device.without_mig().map(|()| device.gpu))?;
        for (out, number) in [(corrected, false), (uncorrected, gpu.remap_pending), (failed, gpu.remap_failed)] {
            *out.as_mut().ok_or(NVML_ERROR_INVALID_ARGUMENT)? = number.into();
        }
        Ok(gpu.remap_pending.into())
    });

    nvmlEventSetCreate(out: *mut nvmlEventSet_t) |name|
        value(name, System, out, |_, _| Ok(Box::into_raw(Box::<Events>::default()).cast()));
    nvmlEventSetFree(set: nvmlEventSet_t) |name| call(name, System, NO_OUT, |_, _| {
        drop(Box::from_raw(set.cast::<Events>()));
        Ok(())
    });
    nvmlDeviceRegisterEvents(device: nvmlDevice_t, kinds: c_ulonglong, set: nvmlEventSet_t) |name|
        call(name, Handle(device), NO_OUT, |_, found| {
            if kinds & c_ulonglong::from(nvmlEventTypeXidCriticalError) != 0 {
                (*set.cast::<Events>()).push((found?.handle(), 0));
            }
            Ok(())
        });
    nvmlEventSetWait_v2(set: nvmlEventSet_t, out: *mut nvmlEventData_t, _timeout: c_uint) |name|
        value(name, System, out, |scenario, _| {
            for (device, delivered) in &mut *set.cast::<Events>() {
                if let Some(xid) = Device::find(scenario, *device)?.gpu.xids.get(*delivered) {
                    *delivered += 1;
                    return Ok(nvmlEventData_t {
                        device: *device,
                        eventType: nvmlEventTypeXidCriticalError.into(),
                        eventData: *xid,
                        gpuInstanceId: c_uint::MAX,
                        computeInstanceId: c_uint::MAX,
                    });
                }
            }
            Err(NVML_ERROR_TIMEOUT)
        });
}
