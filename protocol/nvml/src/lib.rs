//! Our own declarations of the parts of NVML's C interface that we use, under NVIDIA's names.
//!
//! The binding and the simulated driver share them. Each macro also describes what it declares,
//! so that a test can compare all of it with `nvml.h`.
#![allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals)]

mod describe;
mod getters;

pub use std::ffi::{c_char, c_double, c_int, c_longlong, c_uint, c_ulong, c_ulonglong};

pub use describe::{Field, Plain, Signature, Struct};
use describe::{constants, structs};

pub type nvmlReturn_t = c_uint;
pub type nvmlDevice_t = *mut std::ffi::c_void;
pub type nvmlEventSet_t = *mut std::ffi::c_void;
pub type nvmlGpmSample_t = *mut std::ffi::c_void;

constants! {
    NVML_SUCCESS = 0,
    NVML_ERROR_UNINITIALIZED = 1,
    NVML_ERROR_INVALID_ARGUMENT = 2,
    NVML_ERROR_NOT_SUPPORTED = 3,
    NVML_ERROR_NO_PERMISSION = 4,
    NVML_ERROR_ALREADY_INITIALIZED = 5,
    NVML_ERROR_NOT_FOUND = 6,
    NVML_ERROR_INSUFFICIENT_SIZE = 7,
    NVML_ERROR_INSUFFICIENT_POWER = 8,
    NVML_ERROR_DRIVER_NOT_LOADED = 9,
    NVML_ERROR_TIMEOUT = 10,
    NVML_ERROR_IRQ_ISSUE = 11,
    NVML_ERROR_LIBRARY_NOT_FOUND = 12,
    NVML_ERROR_FUNCTION_NOT_FOUND = 13,
    NVML_ERROR_CORRUPTED_INFOROM = 14,
    NVML_ERROR_GPU_IS_LOST = 15,
    NVML_ERROR_RESET_REQUIRED = 16,
    NVML_ERROR_OPERATING_SYSTEM = 17,
    NVML_ERROR_LIB_RM_VERSION_MISMATCH = 18,
    NVML_ERROR_IN_USE = 19,
    NVML_ERROR_MEMORY = 20,
    NVML_ERROR_NO_DATA = 21,
    NVML_ERROR_VGPU_ECC_NOT_SUPPORTED = 22,
    NVML_ERROR_INSUFFICIENT_RESOURCES = 23,
    NVML_ERROR_FREQ_NOT_SUPPORTED = 24,
    NVML_ERROR_ARGUMENT_VERSION_MISMATCH = 25,
    NVML_ERROR_DEPRECATED = 26,
    NVML_ERROR_NOT_READY = 27,
    NVML_ERROR_GPU_NOT_FOUND = 28,
    NVML_ERROR_INVALID_STATE = 29,
    NVML_ERROR_RESET_TYPE_NOT_SUPPORTED = 30,
    NVML_ERROR_UNKNOWN = 999,
    NVML_DEVICE_UUID_V2_BUFFER_SIZE = 96,
    NVML_DEVICE_MIG_DISABLE = 0,
    NVML_DEVICE_MIG_ENABLE = 1,
    NVML_GPM_METRIC_GRAPHICS_UTIL = 1,
    NVML_GPM_METRIC_SM_UTIL = 2,
    NVML_GPM_METRIC_ANY_TENSOR_UTIL = 5,
    NVML_GPM_METRICS_GET_VERSION = 1,
    NVML_GPM_SUPPORT_VERSION = 1,
    NVML_TEMPERATURE_GPU = 0,
    NVML_CLOCK_SM = 1,
    NVML_CLOCK_MEM = 2,
    NVML_MEMORY_ERROR_TYPE_CORRECTED = 0,
    NVML_MEMORY_ERROR_TYPE_UNCORRECTED = 1,
    NVML_VOLATILE_ECC = 0,
    NVML_VALUE_TYPE_UNSIGNED_INT = 1,
    NVML_FI_DEV_POWER_AVERAGE = 185,
    NVML_FI_DEV_POWER_INSTANT = 186,
    NVML_FI_DEV_GET_GPU_RECOVERY_ACTION = 230,
    NVML_GPU_RECOVERY_ACTION_GPU_RESET = 1,
    NVML_GPU_RECOVERY_ACTION_NODE_REBOOT = 2,
    NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET = 4,
    NVML_GPU_RECOVERY_ACTION_BUS_RESET = 6,
    NVML_GPU_RECOVERY_ACTION_SYSTEM_REBOOT = 7,
    nvmlClocksThrottleReasonSwPowerCap = 0x04,
    nvmlClocksThrottleReasonHwSlowdown = 0x08,
    nvmlClocksThrottleReasonSwThermalSlowdown = 0x20,
    nvmlClocksThrottleReasonHwThermalSlowdown = 0x40,
    nvmlClocksThrottleReasonHwPowerBrakeSlowdown = 0x80,
    nvmlEventTypeXidCriticalError = 0x08,
    nvmlTemperature_v1 = 0x0100_000c,
    nvmlMemory_v2 = 0x0200_0028,
    nvmlProcessesUtilizationInfo_v1 = 0x0100_0018,
}

structs! {
    nvmlProcessInfo_v1_t { pid: c_uint, usedGpuMemory: c_ulonglong }
    nvmlProcessInfo_v2_t {
        pid: c_uint, usedGpuMemory: c_ulonglong, gpuInstanceId: c_uint, computeInstanceId: c_uint
    }
    nvmlProcessUtilizationSample_t {
        pid: c_uint, timeStamp: c_ulonglong, smUtil: c_uint, memUtil: c_uint, encUtil: c_uint,
        decUtil: c_uint
    }
    nvmlProcessUtilizationInfo_v1_t {
        timeStamp: c_ulonglong, pid: c_uint, smUtil: c_uint, memUtil: c_uint, encUtil: c_uint,
        decUtil: c_uint, jpgUtil: c_uint, ofaUtil: c_uint
    }
    nvmlProcessesUtilizationInfo_v1_t {
        version: c_uint, processSamplesCount: c_uint, lastSeenTimeStamp: c_ulonglong,
        procUtilArray: *mut nvmlProcessUtilizationInfo_v1_t
    }
    nvmlMemory_t { total: c_ulonglong, free: c_ulonglong, used: c_ulonglong }
    nvmlMemory_v2_t {
        version: c_uint, total: c_ulonglong, reserved: c_ulonglong, free: c_ulonglong,
        used: c_ulonglong
    }
    nvmlBAR1Memory_t { bar1Total: c_ulonglong, bar1Free: c_ulonglong, bar1Used: c_ulonglong }
    nvmlC2cModeInfo_v1_t { isC2cEnabled: c_uint }
    nvmlFieldValue_t {
        fieldId: c_uint, scopeId: c_uint, timestamp: c_longlong, latencyUsec: c_longlong,
        valueType: c_uint, nvmlReturn: nvmlReturn_t, value: [c_uint; 2]
    }
    nvmlUtilization_t { gpu: c_uint, memory: c_uint }
    nvmlPciInfo_t {
        busIdLegacy: [u8; 16], domain: c_uint, bus: c_uint, device: c_uint, pciDeviceId: c_uint,
        pciSubSystemId: c_uint, busId: [u8; 32]
    }
    nvmlDeviceAttributes_t {
        multiprocessorCount: c_uint, sharedCopyEngineCount: c_uint, sharedDecoderCount: c_uint,
        sharedEncoderCount: c_uint, sharedJpegCount: c_uint, sharedOfaCount: c_uint,
        gpuInstanceSliceCount: c_uint, computeInstanceSliceCount: c_uint, memorySizeMB: c_ulonglong
    }
    nvmlTemperature_v1_t { version: c_uint, sensorType: c_uint, temperature: c_int }
    nvmlEventData_t {
        device: nvmlDevice_t, eventType: c_ulonglong, eventData: c_ulonglong, gpuInstanceId: c_uint,
        computeInstanceId: c_uint
    }
    nvmlGpmSupport_t { version: c_uint, isSupportedDevice: c_uint }
    nvmlGpmMetric_t {
        metricId: c_uint, nvmlReturn: nvmlReturn_t, value: c_double, metricInfo: [usize; 3]
    }
    // NVIDIA's `metrics` grows from release to release. We ask for one metric and leave slack.
    nvmlGpmMetricsGet_t {
        version: c_uint, numMetrics: c_uint, sample1: nvmlGpmSample_t, sample2: nvmlGpmSample_t,
        metrics: [nvmlGpmMetric_t; 1]
    }
}

/// The record of the `_v3` process lists. Its size varies, so it is never read as a struct.
#[repr(C)]
pub struct nvmlProcessInfo_t([u8; 0]);

/// Calls `$with!` with every function: `name(argument: type, ...);`. All return `nvmlReturn_t`.
#[macro_export]
macro_rules! functions {
    ($with:ident) => {
        $crate::getters! { $crate::with_getters, [$with
            nvmlInit_v2();
            nvmlInitWithFlags(flags: c_uint);
            nvmlShutdown();
            nvmlSystemGetDriverVersion(version: *mut c_char, length: c_uint);
            nvmlDeviceGetCount_v2(count: *mut c_uint);
            nvmlDeviceGetHandleByIndex_v2(index: c_uint, device: *mut nvmlDevice_t);
            nvmlDeviceGetUUID(device: nvmlDevice_t, uuid: *mut c_char, length: c_uint);
            nvmlDeviceGetName(device: nvmlDevice_t, name: *mut c_char, length: c_uint);
            nvmlDeviceGetPciInfo_v3(device: nvmlDevice_t, pci: *mut nvmlPciInfo_t);
            nvmlDeviceGetMemoryInfo_v2(device: nvmlDevice_t, memory: *mut nvmlMemory_v2_t);
            nvmlDeviceGetComputeRunningProcesses(
                device: nvmlDevice_t, count: *mut c_uint, records: *mut nvmlProcessInfo_v1_t);
            nvmlDeviceGetComputeRunningProcesses_v2(
                device: nvmlDevice_t, count: *mut c_uint, records: *mut nvmlProcessInfo_v2_t);
            nvmlDeviceGetComputeRunningProcesses_v3(
                device: nvmlDevice_t, count: *mut c_uint, records: *mut nvmlProcessInfo_t);
            nvmlDeviceGetGraphicsRunningProcesses(
                device: nvmlDevice_t, count: *mut c_uint, records: *mut nvmlProcessInfo_v1_t);
            nvmlDeviceGetGraphicsRunningProcesses_v2(
                device: nvmlDevice_t, count: *mut c_uint, records: *mut nvmlProcessInfo_v2_t);
            nvmlDeviceGetGraphicsRunningProcesses_v3(
                device: nvmlDevice_t, count: *mut c_uint, records: *mut nvmlProcessInfo_t);
            nvmlDeviceGetMPSComputeRunningProcesses(
                device: nvmlDevice_t, count: *mut c_uint, records: *mut nvmlProcessInfo_v1_t);
            nvmlDeviceGetMPSComputeRunningProcesses_v2(
                device: nvmlDevice_t, count: *mut c_uint, records: *mut nvmlProcessInfo_v2_t);
            nvmlDeviceGetMPSComputeRunningProcesses_v3(
                device: nvmlDevice_t, count: *mut c_uint, records: *mut nvmlProcessInfo_t);
            nvmlDeviceGetProcessUtilization(
                device: nvmlDevice_t, rows: *mut nvmlProcessUtilizationSample_t,
                count: *mut c_uint, since: c_ulonglong);
            nvmlDeviceGetProcessesUtilizationInfo(
                device: nvmlDevice_t, request: *mut nvmlProcessesUtilizationInfo_v1_t);
            nvmlDeviceGetMaxMigDeviceCount(device: nvmlDevice_t, count: *mut c_uint);
            nvmlDeviceGetMigDeviceHandleByIndex(
                device: nvmlDevice_t, index: c_uint, slice: *mut nvmlDevice_t);
            nvmlGpmQueryDeviceSupport(device: nvmlDevice_t, support: *mut nvmlGpmSupport_t);
            nvmlGpmSampleAlloc(sample: *mut nvmlGpmSample_t);
            nvmlGpmSampleFree(sample: nvmlGpmSample_t);
            nvmlGpmMigSampleGet(device: nvmlDevice_t, instance: c_uint, sample: nvmlGpmSample_t);
            nvmlGpmSampleGet(device: nvmlDevice_t, sample: nvmlGpmSample_t);
            nvmlGpmMetricsGet(request: *mut nvmlGpmMetricsGet_t);
            nvmlDeviceGetTemperatureV(device: nvmlDevice_t, request: *mut nvmlTemperature_v1_t);
            nvmlDeviceGetRemappedRows(
                device: nvmlDevice_t, corrected: *mut c_uint, uncorrected: *mut c_uint,
                pending: *mut c_uint, failed: *mut c_uint);
            nvmlDeviceGetFieldValues(device: nvmlDevice_t, count: c_int, fields: *mut nvmlFieldValue_t);
            nvmlEventSetCreate(set: *mut nvmlEventSet_t);
            nvmlEventSetFree(set: nvmlEventSet_t);
            nvmlDeviceRegisterEvents(device: nvmlDevice_t, kinds: c_ulonglong, set: nvmlEventSet_t);
            nvmlEventSetWait_v2(set: nvmlEventSet_t, event: *mut nvmlEventData_t, timeout: c_uint);

            // The rest are only relayed, for Slurm's discovery and clock control, hwloc, monitors and `doctor`.
            nvmlSystemGetNVMLVersion(version: *mut c_char, length: c_uint);
            nvmlDeviceGetSerial(device: nvmlDevice_t, serial: *mut c_char, length: c_uint);
            nvmlDeviceGetCpuAffinity(device: nvmlDevice_t, words: c_uint, set: *mut c_ulong);
            nvmlDeviceGetNvLinkRemotePciInfo_v2(
                device: nvmlDevice_t, link: c_uint, pci: *mut nvmlPciInfo_t);
            nvmlDeviceGetSupportedMemoryClocks(
                device: nvmlDevice_t, count: *mut c_uint, mhz: *mut c_uint);
            nvmlDeviceGetSupportedGraphicsClocks(
                device: nvmlDevice_t, memory_mhz: c_uint, count: *mut c_uint, mhz: *mut c_uint);
            nvmlDeviceSetApplicationsClocks(device: nvmlDevice_t, memory: c_uint, graphics: c_uint);
            nvmlDeviceSetGpuLockedClocks(device: nvmlDevice_t, least: c_uint, most: c_uint);
            nvmlDeviceSetMemoryLockedClocks(device: nvmlDevice_t, least: c_uint, most: c_uint);
            nvmlDeviceResetApplicationsClocks(device: nvmlDevice_t);
            nvmlDeviceResetGpuLockedClocks(device: nvmlDevice_t);
            nvmlDeviceResetMemoryLockedClocks(device: nvmlDevice_t);
            nvmlSystemGetCudaDriverVersion(version: *mut c_int);
            nvmlSystemGetCudaDriverVersion_v2(version: *mut c_int);
            nvmlDeviceGetMemoryErrorCounter(
                device: nvmlDevice_t, kind: c_uint, counter: c_uint, place: c_uint,
                count: *mut c_ulonglong);
        ]}
    };
}

macro_rules! signatures {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        /// Every function that [`functions`] declares.
        pub const SIGNATURES: &[Signature] =
            &[$(Signature { name: stringify!($name), arguments: &[$(stringify!($type)),*] }),*];
    };
}
functions!(signatures);

/// A return code in words.
pub fn meaning(code: nvmlReturn_t) -> &'static std::ffi::CStr {
    match code {
        NVML_SUCCESS => c"success",
        NVML_ERROR_UNINITIALIZED => c"not initialised",
        NVML_ERROR_INVALID_ARGUMENT => c"invalid argument",
        NVML_ERROR_NOT_SUPPORTED => c"not supported",
        NVML_ERROR_NO_PERMISSION => c"no permission",
        NVML_ERROR_ALREADY_INITIALIZED => c"already initialised",
        NVML_ERROR_NOT_FOUND => c"not found",
        NVML_ERROR_INSUFFICIENT_SIZE => c"buffer too small",
        NVML_ERROR_INSUFFICIENT_POWER => c"a power cable is loose",
        NVML_ERROR_DRIVER_NOT_LOADED => c"driver not loaded",
        NVML_ERROR_TIMEOUT => c"timed out",
        NVML_ERROR_IRQ_ISSUE => c"interrupt problem",
        NVML_ERROR_LIBRARY_NOT_FOUND => c"library not found",
        NVML_ERROR_FUNCTION_NOT_FOUND => c"function not found",
        NVML_ERROR_CORRUPTED_INFOROM => c"the infoROM is corrupt",
        NVML_ERROR_GPU_IS_LOST => c"the GPU is lost",
        NVML_ERROR_RESET_REQUIRED => c"the GPU needs a reset",
        NVML_ERROR_OPERATING_SYSTEM => c"blocked by the operating system",
        NVML_ERROR_LIB_RM_VERSION_MISMATCH => c"driver/library version mismatch",
        NVML_ERROR_IN_USE => c"the GPU is in use",
        NVML_ERROR_MEMORY => c"out of memory",
        NVML_ERROR_NO_DATA => c"no data",
        NVML_ERROR_VGPU_ECC_NOT_SUPPORTED => c"not supported while ECC is on",
        NVML_ERROR_INSUFFICIENT_RESOURCES => c"out of resources",
        NVML_ERROR_FREQ_NOT_SUPPORTED => c"unsupported frequency",
        NVML_ERROR_ARGUMENT_VERSION_MISMATCH => c"unsupported struct version",
        NVML_ERROR_DEPRECATED => c"deprecated",
        NVML_ERROR_NOT_READY => c"not ready",
        NVML_ERROR_GPU_NOT_FOUND => c"no GPU was found",
        NVML_ERROR_INVALID_STATE => c"in the wrong state",
        NVML_ERROR_RESET_TYPE_NOT_SUPPORTED => c"unsupported kind of reset",
        _ => c"unknown error",
    }
}
