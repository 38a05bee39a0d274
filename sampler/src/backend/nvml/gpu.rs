//! One GPU: what never changes about it, and how its figures are read.

use std::collections::BTreeMap;
use std::time::Instant;

use gpu_sampler_nvml_abi::NVML_ERROR_NO_PERMISSION;
use gpu_sampler_protocol::{Gpu, limits};

use super::calls::{Calls, Device, terminated};
use super::failure::Queried;
use super::gpm::Gpm;
use super::query::{self, Detail, Query, at_most, percent};
use super::{mig, processes, utilization};

/// A GPU that the driver has identified.
pub struct Known {
    device: Device,
    /// Its index and the fields that are asked for once. Every figure is unknown.
    pub labels: Gpu,
    /// Whether every label has been answered or found unsupported.
    labelled: bool,
    had_mig: Option<bool>,
    memory_total_bytes: Option<u64>,
    last_asked: Option<Instant>,
    /// When each pid was last listed.
    recent_pids: BTreeMap<u32, Instant>,
    pub gpm: Gpm,
}

impl Known {
    pub fn identify(calls: &mut Calls, index: u32) -> Queried<Self> {
        let device = calls.device(index)?;
        let mut labels = Gpu::default();
        (labels.index, labels.uuid) = (index, Some(query::uuid(calls, device)?));
        let (recent_pids, gpm) = Default::default();
        Ok(Self {
            device,
            labels,
            labelled: false,
            had_mig: None,
            memory_total_bytes: None,
            last_asked: None,
            recent_pids,
            gpm,
        })
    }

    /// Fails only if the GPU is lost.
    pub fn sample(&mut self, query: &mut Query) -> Queried<Gpu> {
        let (table, device) = (query.calls.table, self.device);
        let mig = match query.calls.mig_enabled(device) {
            Err(failure) if failure.is_unsupported() => Some(false),
            outcome => query.field("MIG mode", outcome)?,
        };
        // A change of mode can change the minor number.
        if std::mem::replace(&mut self.had_mig, mig) != mig || !self.labelled {
            self.label(query)?;
        }
        let mut gpu = self.labels.clone();

        // Its size is asked for once in any case, to check its processes' memory against.
        if query.detail == Detail::Everything || self.last_asked.is_none() {
            self.read_meters(query, mig == Some(true), &mut gpu)?;
            self.memory_total_bytes = gpu.memory_total_bytes;
        } else {
            gpu.memory_total_bytes = self.memory_total_bytes;
        }

        let window =
            utilization::window(self.last_asked.replace(Instant::now()).map(|t| t.elapsed()));
        gpu.window_milliseconds = window.as_millis() as u32;
        if mig == Some(true) {
            mig::sample(query, device, &mut self.gpm, &mut gpu)?;
            return Ok(gpu);
        }
        gpu.mig = mig.map(|_| Vec::new());
        if query.detail == Detail::Everything {
            let rates =
                query.calls.get(table.nvmlDeviceGetUtilizationRates, device, |r| percent(r.gpu));
            gpu.utilization_percent = query.field("utilisation", rates)?;
        }
        let listed = processes::list(query, device, gpu.memory_total_bytes);
        gpu.processes = query.field("process list", listed)?;
        if let Some(processes) = &mut gpu.processes {
            // A busy GPU with an empty list has processes that we cannot see.
            if !processes.is_empty() || gpu.utilization_percent > Some(0) {
                utilization::add(query, device, window, processes, &self.recent_pids)?;
            }
            // A window can reach back over several samples.
            let now = Instant::now();
            self.recent_pids.retain(|_, seen| now - *seen <= 2 * window);
            self.recent_pids.extend(processes.iter().map(|process| (process.pid, now)));
        }
        Ok(gpu)
    }

    fn read_meters(&self, query: &mut Query, has_mig: bool, gpu: &mut Gpu) -> Queried<()> {
        let (table, device) = (query.calls.table, self.device);
        (gpu.memory_total_bytes, gpu.memory_used_bytes) = match query::memory(query.calls, device) {
            // The whole GPU's memory takes a privilege under MIG.
            Err(failure) if has_mig && failure.is(NVML_ERROR_NO_PERMISSION) => (None, None),
            outcome => query.field("memory", outcome)?.unzip(),
        };
        let power = query.calls.get(
            table.nvmlDeviceGetPowerUsage,
            device,
            at_most(limits::POWER_MILLIWATTS),
        );
        gpu.power_milliwatts = query.field("power draw", power)?;
        let counter = table.nvmlDeviceGetTotalEnergyConsumption;
        let energy = query.calls.get(counter, device, at_most(limits::ENERGY_MILLIJOULES));
        gpu.energy_millijoules = query.field("energy counter", energy)?;
        Ok(())
    }

    fn label(&mut self, query: &mut Query) -> Queried<()> {
        let (table, device, problems) = (query.calls.table, self.device, query.problems.len());
        let name = query.calls.text(table.nvmlDeviceGetName, device);
        self.labels.name = query.field("name", name)?;
        let minor = query.calls.get(table.nvmlDeviceGetMinorNumber, device, at_most(limits::MINOR));
        self.labels.minor = query.field("minor number", minor)?;
        let address =
            query.calls.get(table.nvmlDeviceGetPciInfo_v3, device, |pci| terminated(&pci.busId));
        self.labels.pci_address = query.field("PCI address", address)?;
        self.labelled = query.problems.len() == problems;
        Ok(())
    }
}
