//! One GPU: what never changes about it, and how its figures are read.

use gpu_sampler_nvml_abi::NVML_ERROR_NO_PERMISSION;
use gpu_sampler_os::procfs;
use gpu_sampler_protocol::{Gpu, limits};

use super::calls::{Calls, Device, terminated};
use super::failure::{Failure, Queried};
use super::gpm::Gpm;
use super::health::Health;
use super::query::{self, Query, at_most, percent};
use super::{mig, processes, utilization};
use crate::backend::attribution::Attribution;

/// A draw is checked against the board's limit only once it is twice this.
const LOW_LIMIT_MILLIWATTS: u32 = 150_000;
/// Stands in for the power limit of a GPU that does not give it.
const HIGH_LIMIT_MILLIWATTS: u32 = 1_500_000;

/// A GPU that the driver has identified.
pub struct Known {
    device: Device,
    /// Its index and the fields that are asked for once. Every figure is unknown.
    pub labels: Gpu,
    /// Whether every label has been answered or found unsupported.
    labelled: bool,
    had_mig: Option<bool>,
    memory_total_bytes: Option<u64>,
    has_asked_memory: bool,
    power_limit_milliwatts: u32,
    older_rows_work: bool,
    attribution: Attribution,
    pub gpm: Gpm,
    pub health: Health,
}

impl Known {
    pub fn identify(calls: &mut Calls, index: u32) -> Queried<Self> {
        let device = calls.device(index)?;
        let mut labels = Gpu::default();
        (labels.index, labels.uuid) = (index, Some(query::uuid(calls, device)?));
        Ok(Self {
            device,
            labels,
            labelled: false,
            had_mig: None,
            memory_total_bytes: None,
            has_asked_memory: false,
            power_limit_milliwatts: LOW_LIMIT_MILLIWATTS,
            older_rows_work: false,
            attribution: Attribution::default(),
            gpm: Gpm::default(),
            health: Health::default(),
        })
    }

    /// Fails only if the GPU is lost.
    pub fn sample(&mut self, query: &mut Query) -> Queried<Gpu> {
        let device = self.device;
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
        gpu.memory_total_bytes = self.memory_total_bytes;
        if query.detail.gauges || !self.has_asked_memory {
            self.read_memory(query, mig == Some(true), &mut gpu)?;
        }
        if query.detail.meters {
            self.read_meters(query, &mut gpu)?;
        }
        if query.detail.health {
            let activity = query.calls.activity;
            activity
                .about_health(|| self.health.read(query, device, mig == Some(true), &mut gpu))?;
        }
        if mig == Some(true) {
            gpu.window_milliseconds =
                self.attribution.window(procfs::since_boot()).as_millis() as u32;
            mig::sample(query, device, &mut self.gpm, &mut gpu)?;
            return Ok(gpu);
        }
        gpu.mig = mig.map(|_| Vec::new());
        let listed = processes::list(query, device, gpu.memory_total_bytes);
        let listed = query.field("process list", listed);
        let loss = listed.map(|listed| gpu.processes = listed).err();
        self.read_use(query, &mut gpu)?;
        // A GPU whose rows show work is not lost, whatever its lists say.
        let works = gpu.unlisted_processes.as_ref().is_some_and(|rows| !rows.is_empty());
        match loss {
            Some(failure) if !works => return Err(failure),
            Some(failure) => query.note("process list", &failure),
            None => {}
        }
        Ok(gpu)
    }

    fn read_use(&mut self, query: &mut Query, gpu: &mut Gpu) -> Queried<()> {
        let (now, device) = (procfs::since_boot(), self.device);
        let window = self.attribution.window(now);
        gpu.window_milliseconds = window.as_millis() as u32;
        // Even with an empty list: rows outlive their processes.
        let usage = utilization::fetch(query.calls, device, window, &mut self.older_rows_work);
        let usage = query.field("SM use", usage)?;
        // The rows tell all, unless they show no work or book it to an MPS server.
        let has_mps = gpu.processes.iter().flatten().any(|process| process.kinds.mps);
        if query.detail.gauges || has_mps || usage.as_ref().is_none_or(|it| !it.has_work()) {
            let function = query.calls.table.nvmlDeviceGetUtilizationRates;
            let rates = query
                .calls
                .get(function, device, |rates| Some((percent(rates.gpu)?, percent(rates.memory))));
            let (busy, memory) = query.field("utilisation", rates)?.unzip();
            (gpu.utilization_percent, gpu.memory_bandwidth_percent) = (busy, memory.flatten());
        }
        let Some(mut usage) = usage else { return Ok(()) };
        usage.busy_percent = gpu.utilization_percent;
        let exists = |pid| matches!(procfs::stat(pid), Ok(Some(_)));
        if let Some(doubt) = self.attribution.apply(gpu, usage, now, exists) {
            query.problems.push(utilization::explain(query, gpu, doubt));
        }
        Ok(())
    }

    fn read_memory(&mut self, query: &mut Query, has_mig: bool, gpu: &mut Gpu) -> Queried<()> {
        let (memory, problems) = (query::memory(query.calls, self.device), query.problems.len());
        (gpu.memory_total_bytes, gpu.memory_used_bytes) = match memory {
            // The whole GPU's memory takes a privilege under MIG.
            Err(failure) if has_mig && failure.is(NVML_ERROR_NO_PERMISSION) => (None, None),
            outcome => query.field("memory", outcome)?.unzip(),
        };
        self.memory_total_bytes = gpu.memory_total_bytes;
        self.has_asked_memory = query.problems.len() == problems;
        Ok(())
    }

    fn read_meters(&mut self, query: &mut Query, gpu: &mut Gpu) -> Queried<()> {
        let (table, device) = (query.calls.table, self.device);
        let power = self.power(query.calls);
        gpu.power_milliwatts = query.field("power draw", power)?;
        let counter = table.nvmlDeviceGetTotalEnergyConsumption;
        let energy = query.calls.get(counter, device, at_most(limits::ENERGY_MILLIJOULES));
        gpu.energy_millijoules = query.field("energy counter", energy)?;
        Ok(())
    }

    /// A board can exceed its limit for a moment, but not twice over.
    fn power(&mut self, calls: &mut Calls) -> Queried<u32> {
        let (table, plausible) = (calls.table, || at_most(limits::POWER_MILLIWATTS));
        let power = calls.get(table.nvmlDeviceGetPowerUsage, self.device, plausible())?;
        if power > 2 * self.power_limit_milliwatts {
            let limit = calls.get(table.nvmlDeviceGetEnforcedPowerLimit, self.device, plausible());
            self.power_limit_milliwatts =
                limit.ok().filter(|limit| *limit > 0).unwrap_or(HIGH_LIMIT_MILLIWATTS);
        }
        if power > 2 * self.power_limit_milliwatts {
            let what = format!("{} W, which is far above the board's limit", power / 1000);
            return Err(Failure::nonsense(table.nvmlDeviceGetPowerUsage.name, what));
        }
        Ok(power)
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
