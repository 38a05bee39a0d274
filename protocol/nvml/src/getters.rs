//! The table of the functions that take a device and some numbers, and fill in one or two values.
//!
//! A row declares the function, lets the sampler find it, and has the proxy export and relay it.

/// Calls `$with!` with every row: `name(number, ...) -> out: type, ...;`.
#[macro_export]
macro_rules! getters {
    ($with:path $(, $before:tt)?) => {
        $with! {
            $($before)?
            // For our own samples.
            nvmlDeviceGetMinorNumber() -> minor: c_uint;
            nvmlDeviceGetMemoryInfo() -> memory: nvmlMemory_t;
            nvmlDeviceGetUtilizationRates() -> rates: nvmlUtilization_t;
            nvmlDeviceGetPowerUsage() -> milliwatts: c_uint;
            nvmlDeviceGetEnforcedPowerLimit() -> milliwatts: c_uint;
            nvmlDeviceGetTotalEnergyConsumption() -> millijoules: c_ulonglong;
            nvmlDeviceGetMigMode() -> current: c_uint, pending: c_uint;
            nvmlDeviceGetGpuInstanceId() -> id: c_uint;
            nvmlDeviceGetTemperature(sensor) -> celsius: c_uint;
            nvmlDeviceGetClockInfo(clock) -> mhz: c_uint;
            nvmlDeviceGetCurrentClocksEventReasons() -> bits: c_ulonglong;
            nvmlDeviceGetCurrentClocksThrottleReasons() -> bits: c_ulonglong;
            nvmlDeviceGetTotalEccErrors(kind, counter) -> count: c_ulonglong;

            // For Slurm, hwloc and `doctor`.
            nvmlDeviceGetPersistenceMode() -> mode: c_uint;
            nvmlDeviceGetComputeInstanceId() -> id: c_uint;
            nvmlDeviceGetAttributes_v2() -> attributes: nvmlDeviceAttributes_t;
            nvmlDeviceGetCurrPcieLinkGeneration() -> generation: c_uint;
            nvmlDeviceGetCurrPcieLinkWidth() -> lanes: c_uint;
            nvmlDeviceGetNvLinkState(link) -> is_active: c_uint;
            nvmlDeviceGetNvLinkVersion(link) -> version: c_uint;
            nvmlDeviceGetNvLinkRemoteDeviceType(link) -> kind: c_uint;
            nvmlDeviceGetMaxClockInfo(clock) -> mhz: c_uint;
            nvmlDeviceGetApplicationsClock(clock) -> mhz: c_uint;
            nvmlDeviceGetPowerManagementLimit() -> milliwatts: c_uint;

            // For W&B, zeus, codecarbon, nvitop and gpustat.
            nvmlDeviceGetArchitecture() -> architecture: c_uint;
            nvmlDeviceGetBAR1MemoryInfo() -> memory: nvmlBAR1Memory_t;
            nvmlDeviceGetBrand() -> brand: c_uint;
            nvmlDeviceGetC2cModeInfoV() -> mode: nvmlC2cModeInfo_v1_t;
            nvmlDeviceGetComputeMode() -> mode: c_uint;
            nvmlDeviceGetCudaComputeCapability() -> major: c_int, minor: c_int;
            nvmlDeviceGetDecoderUtilization() -> percent: c_uint, microseconds: c_uint;
            nvmlDeviceGetDisplayActive() -> is_active: c_uint;
            nvmlDeviceGetDisplayMode() -> is_connected: c_uint;
            nvmlDeviceGetEncoderUtilization() -> percent: c_uint, microseconds: c_uint;
            nvmlDeviceGetFanSpeed() -> percent: c_uint;
            nvmlDeviceGetFanSpeed_v2(fan) -> percent: c_uint;
            nvmlDeviceGetMaxPcieLinkGeneration() -> generation: c_uint;
            nvmlDeviceGetMaxPcieLinkWidth() -> lanes: c_uint;
            nvmlDeviceGetNumGpuCores() -> cores: c_uint;
            nvmlDeviceGetPcieSpeed() -> megabits_per_second: c_uint;
            nvmlDeviceGetPcieThroughput(direction) -> kilobytes_per_second: c_uint;
            nvmlDeviceGetPerformanceState() -> state: c_uint;
            nvmlDeviceGetPowerManagementDefaultLimit() -> milliwatts: c_uint;
            nvmlDeviceGetPowerManagementLimitConstraints() -> least: c_uint, most: c_uint;
        }
    };
}

/// Calls `$with!` with the `$others`, and with each row as a signature.
#[doc(hidden)]
#[macro_export]
macro_rules! with_getters {
    (
        [$with:ident $($others:tt)*]
        $($name:ident($($number:ident),*) -> $($out:ident: $type:ty),+;)*
    ) => {
        $with! {
            $($others)*
            $($name(device: nvmlDevice_t $(, $number: c_uint)* $(, $out: *mut $type)+);)*
        }
    };
}
