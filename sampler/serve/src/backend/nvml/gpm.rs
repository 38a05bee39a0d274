//! The performance counters of Hopper and later GPUs: each slice's utilisation, and the activity of a
//! whole GPU's SMs.

use std::time::{Duration, Instant};

use gpu_sampler_nvml_abi::*;

use super::answer::{Answer, answer};
use super::calls::{Calls, Counters, Device};
use super::failure::Queried;
use super::query::{Query, at_most};

/// Two readings must be more than 100 ms apart.
const SHORTEST_SPAN: Duration = Duration::from_millis(110);

/// The last reading of each slice of one GPU.
#[derive(Default)]
pub struct Gpm {
    supported: Option<bool>,
    readings: Vec<Reading>,
}

struct Reading {
    uuid: String,
    counters: Counters,
    taken: Instant,
    busy_percent: Option<u8>,
}

impl Gpm {
    /// One figure for each of `slices`. It is unknown the first time that a slice is seen.
    pub fn busy_percent(
        &mut self,
        query: &mut Query,
        gpu: Device,
        slices: &[(Device, String)],
    ) -> Queried<Vec<Option<u8>>> {
        let table = query.calls.table;
        if self.supported.is_none() {
            let support = is_supported(query.calls, gpu);
            self.supported = query.field("slice utilisation", support)?;
        }
        if self.supported != Some(true) {
            return Ok(vec![None; slices.len()]);
        }
        self.forget(query.calls, |uuid| slices.iter().all(|(_, listed)| listed != uuid));

        let mut instances = Vec::new();
        for (handle, _) in slices {
            let instance = query.calls.get(table.nvmlDeviceGetGpuInstanceId, *handle, at_most(255));
            instances.push(query.field("slice utilisation", instance)?);
        }
        let mut figures = Vec::new();
        for ((_, uuid), instance) in slices.iter().zip(&instances) {
            // Counters belong to a GPU instance, and cannot be split between slices that share one.
            let alone = instances.iter().filter(|other| *other == instance).count() == 1;
            let busy =
                instance.filter(|_| alone).map(|id| self.advance(query.calls, gpu, id, uuid));
            figures.push(query.field("slice utilisation", busy.unwrap_or(Ok(None)))?.flatten());
        }
        Ok(figures)
    }

    /// Frees the readings of the slices that are `gone`.
    pub fn forget(&mut self, calls: &mut Calls, gone: impl Fn(&str) -> bool) {
        for reading in self.readings.extract_if(.., |reading| gone(&reading.uuid)) {
            let _ = calls.free_counters(reading.counters);
        }
    }

    fn advance(
        &mut self,
        calls: &mut Calls,
        gpu: Device,
        instance: u32,
        uuid: &str,
    ) -> Queried<Option<u8>> {
        let previous = self.readings.iter().find(|reading| reading.uuid == uuid);
        if let Some(recent) = previous.filter(|reading| reading.taken.elapsed() < SHORTEST_SPAN) {
            return Ok(recent.busy_percent);
        }
        let counters = calls.new_counters()?;
        let busy = calls.read_counters(gpu, instance, &counters).and_then(|()| {
            previous
                .map(|previous| {
                    calls.percent_between(
                        NVML_GPM_METRIC_GRAPHICS_UTIL,
                        &previous.counters,
                        &counters,
                    )
                })
                .transpose()
        });
        self.forget(calls, |known| known == uuid);
        match busy {
            Ok(busy_percent) => {
                let (uuid, taken) = (uuid.to_owned(), Instant::now());
                self.readings.push(Reading { uuid, counters, taken, busy_percent });
            }
            Err(_) => _ = calls.free_counters(counters),
        }
        busy
    }
}

/// The last two readings of a whole GPU.
#[derive(Default)]
pub struct GpuCounters {
    is_unsupported: bool,
    /// The newer first.
    readings: Vec<Counters>,
    /// When the newer was taken.
    taken: Option<Instant>,
    has_both: bool,
}

impl GpuCounters {
    /// Nothing the first time, and on a GPU without counters.
    pub fn activity(&mut self, calls: &mut Calls, gpu: Device) -> Vec<Answer> {
        let metrics = [
            ("sm_active_percent", NVML_GPM_METRIC_SM_UTIL),
            ("tensor_active_percent", NVML_GPM_METRIC_ANY_TENSOR_UTIL),
        ];
        if let Err(failure) = self.advance(calls, gpu) {
            self.is_unsupported = failure.is_unsupported() || failure.is(NVML_ERROR_NO_PERMISSION);
            (self.taken, self.has_both) = (None, false);
            return vec![(metrics[0].0, Err(failure))];
        }
        let ([newer, older], true) = (&self.readings[..], self.has_both) else { return Vec::new() };
        let call = calls.table.nvmlGpmMetricsGet.name;
        metrics
            .map(|(key, metric)| answer(key, call, calls.percent_between(metric, older, newer)))
            .into()
    }

    pub fn forget(self, calls: &mut Calls) {
        self.readings.into_iter().for_each(|counters| _ = calls.free_counters(counters));
    }

    fn advance(&mut self, calls: &mut Calls, gpu: Device) -> Queried<()> {
        if !self.is_unsupported && self.readings.is_empty() {
            self.is_unsupported = !is_supported(calls, gpu)?;
        }
        if self.is_unsupported || self.taken.is_some_and(|taken| taken.elapsed() < SHORTEST_SPAN) {
            return Ok(());
        }
        while self.readings.len() < 2 {
            self.readings.push(calls.new_counters()?);
        }
        self.readings.swap(0, 1);
        calls.read_gpu_counters(gpu, &self.readings[0])?;
        self.has_both = self.taken.replace(Instant::now()).is_some();
        Ok(())
    }
}

fn is_supported(calls: &mut Calls, gpu: Device) -> Queried<bool> {
    let (function, version) =
        (calls.table.nvmlGpmQueryDeviceSupport, Some(NVML_GPM_SUPPORT_VERSION));
    calls.get_versioned(function, gpu, version, |support| {
        at_most(1)(support.isSupportedDevice).map(|flag| flag == 1)
    })
}
