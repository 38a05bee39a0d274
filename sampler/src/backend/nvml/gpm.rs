//! The utilisation of MIG slices, from the performance counters of Hopper and later GPUs.

use std::time::{Duration, Instant};

use gpu_sampler_nvml_abi::NVML_GPM_SUPPORT_VERSION;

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
            let version = Some(NVML_GPM_SUPPORT_VERSION);
            let support =
                query.calls.get_versioned(table.nvmlGpmQueryDeviceSupport, gpu, version, |s| {
                    at_most(1)(s.isSupportedDevice)
                });
            self.supported = query.field("slice utilisation", support)?.map(|flag| flag == 1);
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
            previous.map(|previous| calls.busy_between(&previous.counters, &counters)).transpose()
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
