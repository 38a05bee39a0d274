//! The calls for a GPU's health and its performance counters.

use gpu_sampler_nvml_abi::*;

use super::{Calls, Cause, Device, Failure, Function, Queried, read};

/// Enough for the largest `nvmlGpmMetricsGet_t` so far, four times over.
const GPM_REQUEST_BYTES: usize = 80_000;

/// A set of GPM counters that the driver allocated.
pub struct Counters(nvmlGpmSample_t);

/// A queue of events that the driver allocated.
pub struct EventSet(nvmlEventSet_t);

/// A function that fills in one of a device's sensors or clocks.
type Selector = Function<unsafe extern "C" fn(nvmlDevice_t, c_uint, *mut c_uint) -> nvmlReturn_t>;

impl Calls {
    pub fn select(&mut self, function: Selector, device: Device, which: c_uint) -> Queried<u32> {
        let out = self.buffer();
        invoke!(self, function, device.0, which, out).map(|()| self.take())
    }

    /// One below zero comes as a very large number.
    pub fn temperature(&mut self, device: Device) -> Queried<u32> {
        let out = self.buffer::<nvmlTemperature_v1_t>();
        let request = nvmlTemperature_v1_t {
            version: nvmlTemperature_v1,
            sensorType: NVML_TEMPERATURE_GPU,
            temperature: -1,
        };
        // SAFETY: the buffer is aligned, and larger than the request.
        unsafe { out.write(request) };
        invoke!(self, self.table.nvmlDeviceGetTemperatureV, device.0, out)?;
        Ok(self.take::<nvmlTemperature_v1_t>().temperature as u32)
    }

    /// Since the driver was loaded, or the GPU was reset.
    pub fn recent_ecc_errors(&mut self, device: Device, kind: c_uint) -> Queried<u64> {
        let (function, out) = (self.table.nvmlDeviceGetTotalEccErrors, self.buffer());
        invoke!(self, function, device.0, kind, NVML_VOLATILE_ECC, out).map(|()| self.take())
    }

    /// The rows that were replaced after corrected and uncorrected errors, whether one is pending,
    /// and whether one has failed.
    pub fn remapped_rows(&mut self, device: Device) -> Queried<[u32; 4]> {
        let (function, first) = (self.table.nvmlDeviceGetRemappedRows, self.buffer::<[u32; 4]>());
        let out = |place| first.cast::<u32>().wrapping_add(place);
        invoke!(self, function, device.0, out(0), out(1), out(2), out(3))?;
        let bytes = self.out.contents(size_of::<[u32; 4]>());
        Ok([0, 4, 8, 12].map(|offset| read(&bytes[offset..])))
    }

    /// By kind, counter and place, as NVML numbers them.
    pub fn memory_errors(&mut self, device: Device, which: [c_uint; 3]) -> Queried<u64> {
        let (function, out) = (self.table.nvmlDeviceGetMemoryErrorCounter, self.buffer());
        invoke!(self, function, device.0, which[0], which[1], which[2], out).map(|()| self.take())
    }

    /// One `nvmlFieldValue_t`, as the driver left it.
    pub fn field_bytes(&mut self, device: Device, id: c_uint, scope: c_uint) -> Queried<Vec<u8>> {
        let (out, bytes) = (self.buffer::<nvmlFieldValue_t>(), size_of::<nvmlFieldValue_t>());
        // SAFETY: the buffer is aligned, and larger than the request.
        unsafe {
            out.write(nvmlFieldValue_t { fieldId: id, scopeId: scope, ..Default::default() })
        };
        invoke!(self, self.table.nvmlDeviceGetFieldValues, device.0, 1, out)?;
        Ok(self.out.contents(bytes)[..bytes].to_vec())
    }

    /// What the driver asks to be done about the GPU. Older drivers do not know the field.
    pub fn recovery_action(&mut self, device: Device) -> Queried<c_uint> {
        let call = self.table.nvmlDeviceGetFieldValues.name;
        let bytes = self.field_bytes(device, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, 0)?;
        let field: nvmlFieldValue_t = read(&bytes);
        match field.nvmlReturn {
            // Whichever integer the union holds, its low word comes first.
            NVML_SUCCESS => Ok(field.value[0]),
            NVML_ERROR_INVALID_ARGUMENT => Err(NVML_ERROR_NOT_SUPPORTED),
            code => Err(code),
        }
        .map_err(|code| Failure { call, cause: Cause::Code(code) })
    }

    pub fn new_events(&mut self) -> Queried<EventSet> {
        let (function, out) = (self.table.nvmlEventSetCreate, self.buffer());
        invoke!(self, function, out)?;
        self.take_handle(function.name).map(EventSet)
    }

    pub fn free_events(&mut self, set: EventSet) -> Queried<()> {
        invoke!(self, self.table.nvmlEventSetFree, set.0)
    }

    pub fn register_xids(&mut self, device: Device, set: &EventSet) -> Queried<()> {
        invoke!(
            self,
            self.table.nvmlDeviceRegisterEvents,
            device.0,
            nvmlEventTypeXidCriticalError.into(),
            set.0
        )
    }

    /// Does not wait.
    pub fn next_xid(&mut self, set: &EventSet) -> Queried<Option<u64>> {
        let (function, out) = (self.table.nvmlEventSetWait_v2, self.buffer());
        match invoke!(self, function, set.0, out, 0).map(|()| self.take::<nvmlEventData_t>()) {
            Ok(event) if event.eventType == u64::from(nvmlEventTypeXidCriticalError) => {
                Ok(Some(event.eventData))
            }
            Ok(_) => Err(Failure::nonsense(function.name, "an event that was not asked for")),
            Err(failure) if failure.is(NVML_ERROR_TIMEOUT) => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    pub fn new_counters(&mut self) -> Queried<Counters> {
        let (function, out) = (self.table.nvmlGpmSampleAlloc, self.buffer());
        invoke!(self, function, out)?;
        self.take_handle(function.name).map(Counters)
    }

    pub fn free_counters(&mut self, counters: Counters) -> Queried<()> {
        invoke!(self, self.table.nvmlGpmSampleFree, counters.0)
    }

    pub fn read_counters(&mut self, gpu: Device, instance: u32, into: &Counters) -> Queried<()> {
        invoke!(self, self.table.nvmlGpmMigSampleGet, gpu.0, instance, into.0)
    }

    pub fn read_gpu_counters(&mut self, gpu: Device, into: &Counters) -> Queried<()> {
        invoke!(self, self.table.nvmlGpmSampleGet, gpu.0, into.0)
    }

    /// The metric `wanted` between two readings.
    pub fn percent_between(
        &mut self,
        wanted: c_uint,
        first: &Counters,
        second: &Counters,
    ) -> Queried<u8> {
        let function = self.table.nvmlGpmMetricsGet;
        let request = nvmlGpmMetricsGet_t {
            version: NVML_GPM_METRICS_GET_VERSION,
            numMetrics: 1,
            sample1: first.0,
            sample2: second.0,
            metrics: [nvmlGpmMetric_t { metricId: wanted, value: f64::NAN, ..Default::default() }],
        };
        let out = self.out.prepare(GPM_REQUEST_BYTES).as_mut_ptr().cast::<nvmlGpmMetricsGet_t>();
        // SAFETY: the buffer is aligned, and larger than the request.
        unsafe { out.write(request) };
        invoke!(self, function, out)?;
        let [metric] = read::<nvmlGpmMetricsGet_t>(self.out.contents(GPM_REQUEST_BYTES)).metrics;
        match (metric.nvmlReturn, metric.value.round()) {
            (NVML_SUCCESS, percent @ 0.0..=100.0) => Ok(percent as u8),
            (NVML_SUCCESS, _) => Err(Failure::nonsense(function.name, "an impossible value")),
            (code, _) => Err(Failure { call: function.name, cause: Cause::Code(code) }),
        }
    }
}
