//! NVML's functions.
#![allow(non_snake_case)]

use gpu_sampler_nvml_abi::*;

use super::call::About::{Handle, Index, Library, System};
use super::call::{NO_OUT, call, list, processes, text, value};
use crate::answers::{Answer, microseconds_now};
use crate::driver;
use crate::scenario::Kind::{Compute, Graphics, Mps};

/// `|name|` binds the function's own name in its body.
macro_rules! export {
    ($($function:ident($($argument:ident: $type:ty),*) |$name:ident| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $function($($argument: $type),*) -> nvmlReturn_t {
            let $name = stringify!($function);
            // SAFETY: a C caller passes pointers that are valid as nvml.h demands.
            unsafe { $body }
        }
    )*};
}

pub(super) use export;

macro_rules! process_lists {
    ($($function:ident: $kind:ident $version:ident $record:ty;)*) => {
        export! {$(
            $function(device: nvmlDevice_t, count: *mut c_uint, out: *mut $record) |name|
                processes(name, device, (out.cast(), count), $kind, |sizes| sizes.$version);
        )*}
    };
}

process_lists! {
    nvmlDeviceGetComputeRunningProcesses: Compute v1 nvmlProcessInfo_v1_t;
    nvmlDeviceGetComputeRunningProcesses_v2: Compute v2 nvmlProcessInfo_v2_t;
    nvmlDeviceGetComputeRunningProcesses_v3: Compute v3 nvmlProcessInfo_t;
    nvmlDeviceGetGraphicsRunningProcesses: Graphics v1 nvmlProcessInfo_v1_t;
    nvmlDeviceGetGraphicsRunningProcesses_v2: Graphics v2 nvmlProcessInfo_v2_t;
    nvmlDeviceGetGraphicsRunningProcesses_v3: Graphics v3 nvmlProcessInfo_t;
    nvmlDeviceGetMPSComputeRunningProcesses: Mps v1 nvmlProcessInfo_v1_t;
    nvmlDeviceGetMPSComputeRunningProcesses_v2: Mps v2 nvmlProcessInfo_v2_t;
    nvmlDeviceGetMPSComputeRunningProcesses_v3: Mps v3 nvmlProcessInfo_t;
}

export! {
    nvmlInit_v2() |name| call(name, Library, NO_OUT, |_, _| count_users(1));
    nvmlInitWithFlags(_flags: c_uint) |name| call(name, Library, NO_OUT, |_, _| count_users(1));
    nvmlShutdown() |name| call(name, Library, NO_OUT, |_, _| count_users(-1));
    nvmlSystemGetDriverVersion(out: *mut c_char, length: c_uint) |name|
        text(name, System, (out, length), |scenario, _| Ok(scenario.driver.clone()));
    nvmlDeviceGetCount_v2(out: *mut c_uint) |name|
        value(name, System, out, |scenario, _| Ok(scenario.gpus.len() as c_uint));
    nvmlDeviceGetHandleByIndex_v2(index: c_uint, out: *mut nvmlDevice_t) |name|
        value(name, Index(index), out, |_, device| Ok(device?.handle()));

    nvmlDeviceGetUUID(device: nvmlDevice_t, out: *mut c_char, length: c_uint) |name|
        text(name, Handle(device), (out, length), |_, device| Ok(device?.uuid()));
    nvmlDeviceGetName(device: nvmlDevice_t, out: *mut c_char, length: c_uint) |name|
        text(name, Handle(device), (out, length), |_, d| Ok(format!("Simulated {}", d?.gpu.name)));
    nvmlDeviceGetMinorNumber(device: nvmlDevice_t, out: *mut c_uint) |name|
        value(name, Handle(device), out, |_, d| Ok(d?.gpu.minor.unwrap_or(d?.index as c_uint)));
    nvmlDeviceGetPciInfo_v3(device: nvmlDevice_t, out: *mut nvmlPciInfo_t) |name|
        value(name, Handle(device), out, |_, device| Ok(device?.pci()));

    nvmlDeviceGetMemoryInfo(device: nvmlDevice_t, out: *mut nvmlMemory_t) |name|
        value(name, Handle(device), out, |_, device| Ok(device?.memory()));
    nvmlDeviceGetMemoryInfo_v2(device: nvmlDevice_t, out: *mut nvmlMemory_v2_t) |name|
        value(name, Handle(device), out, |_, device| {
            let nvmlMemory_t { total, free, used } = device?.memory();
            expect_version((*out).version, nvmlMemory_v2)?;
            Ok(nvmlMemory_v2_t { version: nvmlMemory_v2, total, reserved: 0, free, used })
        });
    nvmlDeviceGetUtilizationRates(device: nvmlDevice_t, out: *mut nvmlUtilization_t) |name|
        value(name, Handle(device), out, |_, device| device?.utilization());
    nvmlDeviceGetPowerUsage(device: nvmlDevice_t, out: *mut c_uint) |name|
        value(name, Handle(device), out, |_, device| Ok(device?.power()));
    nvmlDeviceGetEnforcedPowerLimit(device: nvmlDevice_t, out: *mut c_uint) |name|
        value(name, Handle(device), out, |_, device| Ok(device?.gpu.power_limit_milliwatts));
    nvmlDeviceGetTotalEnergyConsumption(device: nvmlDevice_t, out: *mut c_ulonglong) |name|
        value(name, Handle(device), out, |_, device| Ok(device?.energy()));

    nvmlDeviceGetProcessUtilization(
        device: nvmlDevice_t, out: *mut nvmlProcessUtilizationSample_t, count: *mut c_uint,
        since: c_ulonglong
    ) |name| list(name, device, (out.cast(), count, 32), |_, device, capacity, count| {
        if capacity == 0 {
            // Real drivers answer the sizing call with 100, whatever the load.
            *count = device.rows(since).map_or(0, |rows| rows.len() as c_uint).max(100);
            return Err(NVML_ERROR_INSUFFICIENT_SIZE);
        }
        let mut rows = device.rows(since)?;
        if device.gpu.pad_rows && rows.len() < capacity {
            rows.resize(capacity, Default::default());
        }
        *count = rows.len() as c_uint;
        if rows.len() > capacity {
            return Err(NVML_ERROR_INSUFFICIENT_SIZE);
        }
        out.copy_from(rows.as_ptr(), rows.len());
        Ok(())
    });
    nvmlDeviceGetProcessesUtilizationInfo(
        device: nvmlDevice_t, request: *mut nvmlProcessesUtilizationInfo_v1_t
    ) |name| {
        let Some(&asked) = request.as_ref() else { return NVML_ERROR_INVALID_ARGUMENT };
        let (out, count) = (asked.procUtilArray, &raw mut (*request).processSamplesCount);
        list(name, device, (out.cast(), count, 40), |_, device, capacity, count| {
            expect_version(asked.version, nvmlProcessesUtilizationInfo_v1)?;
            let rows = device.rows(asked.lastSeenTimeStamp)?;
            *count = rows.len() as c_uint;
            if rows.len() > capacity {
                return Err(NVML_ERROR_INSUFFICIENT_SIZE);
            }
            for (place, row) in rows.into_iter().enumerate() {
                let nvmlProcessUtilizationSample_t { pid, timeStamp, smUtil, memUtil, encUtil, decUtil } = row;
                out.add(place).write(nvmlProcessUtilizationInfo_v1_t {
                    timeStamp, pid, smUtil, memUtil, encUtil, decUtil, jpgUtil: 0, ofaUtil: 0,
                });
            }
            Ok(())
        })
    };

    nvmlDeviceGetMigMode(device: nvmlDevice_t, out: *mut c_uint, pending: *mut c_uint) |name|
        value(name, Handle(device), out, |_, device| {
            let mode = if device?.has_mig() { NVML_DEVICE_MIG_ENABLE } else { NVML_DEVICE_MIG_DISABLE };
            *pending.as_mut().ok_or(NVML_ERROR_INVALID_ARGUMENT)? = mode;
            Ok(mode)
        });
    nvmlDeviceGetMaxMigDeviceCount(device: nvmlDevice_t, out: *mut c_uint) |name|
        value(name, Handle(device), out, |_, device| Ok(device?.slots()));
    nvmlDeviceGetMigDeviceHandleByIndex(
        device: nvmlDevice_t, index: c_uint, out: *mut nvmlDevice_t
    ) |name| value(name, Handle(device), out, |_, device| Ok(device?.slice(index)?.handle()));
    nvmlDeviceGetGpuInstanceId(device: nvmlDevice_t, out: *mut c_uint) |name|
        value(name, Handle(device), out, |_, device| device?.instance());

    nvmlGpmQueryDeviceSupport(device: nvmlDevice_t, out: *mut nvmlGpmSupport_t) |name|
        value(name, Handle(device), out, |_, device| {
            expect_version((*out).version, NVML_GPM_SUPPORT_VERSION)?;
            Ok(nvmlGpmSupport_t { isSupportedDevice: device?.gpu.gpm.into(), ..*out })
        });
    nvmlGpmSampleAlloc(out: *mut nvmlGpmSample_t) |name|
        value(name, System, out, |_, _| Ok(Box::into_raw(Box::<Counters>::default()).cast()));
    nvmlGpmSampleFree(sample: nvmlGpmSample_t) |name| call(name, System, NO_OUT, |_, _| {
        drop(Box::from_raw(sample.cast::<Counters>()));
        Ok(())
    });
    nvmlGpmMigSampleGet(device: nvmlDevice_t, instance: c_uint, sample: nvmlGpmSample_t) |name|
        call(name, Handle(device), NO_OUT, |_, device| {
            let percents = vec![(NVML_GPM_METRIC_GRAPHICS_UTIL, device?.busy_percent(instance)?)];
            *sample.cast::<Counters>() = Counters { taken: microseconds_now(), percents };
            Ok(())
        });
    nvmlGpmSampleGet(device: nvmlDevice_t, sample: nvmlGpmSample_t) |name|
        call(name, Handle(device), NO_OUT, |_, device| {
            let gpu = Some(device?.gpu).filter(|gpu| gpu.gpm).ok_or(NVML_ERROR_NOT_SUPPORTED)?;
            let percents = vec![
                (NVML_GPM_METRIC_SM_UTIL, gpu.sm_active_percent),
                (NVML_GPM_METRIC_ANY_TENSOR_UTIL, gpu.tensor_active_percent),
            ];
            *sample.cast::<Counters>() = Counters { taken: microseconds_now(), percents };
            Ok(())
        });
    nvmlGpmMetricsGet(out: *mut nvmlGpmMetricsGet_t) |name| value(name, System, out, |_, _| {
        let mut request = *out;
        expect_version(request.version, NVML_GPM_METRICS_GET_VERSION)?;
        let [first, second] = [request.sample1, request.sample2].map(|s| &*s.cast::<Counters>());
        let [metric] = &mut request.metrics;
        let found = second.percents.iter().find(|(id, _)| *id == metric.metricId);
        let is_valid = request.numMetrics == 1 && second.taken > first.taken + 100_000;
        let (_, percent) = found.filter(|_| is_valid).ok_or(NVML_ERROR_INVALID_ARGUMENT)?;
        (metric.nvmlReturn, metric.value) = (NVML_SUCCESS, f64::from(*percent));
        Ok(request)
    });
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(code: nvmlReturn_t) -> *const c_char {
    meaning(code).as_ptr()
}

/// What an `nvmlGpmSample_t` points to.
#[derive(Default)]
struct Counters {
    taken: u64,
    /// By metric.
    percents: Vec<(c_uint, u32)>,
}

pub(super) fn expect_version(given: c_uint, wanted: c_uint) -> Answer<()> {
    if given == wanted { Ok(()) } else { Err(NVML_ERROR_ARGUMENT_VERSION_MISMATCH) }
}

fn count_users(change: i32) -> Answer<()> {
    let mut driver = driver::lock();
    let (users, pid) = &mut driver.as_mut().ok_or(NVML_ERROR_DRIVER_NOT_LOADED)?.initialised;
    *users = users.checked_add_signed(change).ok_or(NVML_ERROR_UNINITIALIZED)?;
    *pid = std::process::id();
    Ok(())
}
