//! What a healthy driver answers about the devices of its scenario.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{SystemTime, UNIX_EPOCH};

use gpu_sampler_nvml_abi::*;

use crate::history::{self, Work};
use crate::job;
use crate::job::{Named, Pid};
use crate::records::Record;
use crate::scenario::{Gpu, Kind, Process, Scenario, Slice};

pub type Answer<T> = Result<T, nvmlReturn_t>;

/// A GPU, or one slice of it.
#[derive(Clone, Copy)]
pub struct Device<'a> {
    pub index: usize,
    pub gpu: &'a Gpu,
    pub slice: Option<&'a Slice>,
}

const HANDLE_MARK: usize = 0x51 << 56;
const SLICE_BITS: usize = 0x1ff;

pub fn microseconds_now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}

/// The energy counter and the history count from here, in milliseconds of Unix time.
const START_OF_2026: u64 = 1_767_225_600_000;

fn since_2026(microseconds: u64) -> u64 {
    (microseconds / 1000).saturating_sub(START_OF_2026)
}

impl Process {
    /// When it is on its GPU. `None` for always.
    fn time(&self) -> Option<std::ops::Range<u64>> {
        let [from, until] = [self.from_ms.unwrap_or(0), self.until_ms.unwrap_or(u64::MAX)]
            .map(|time| time.saturating_sub(START_OF_2026));
        self.from_ms.or(self.until_ms).map(|_| from..until)
    }
}

impl<'a> Device<'a> {
    pub fn at(scenario: &'a Scenario, index: usize) -> Answer<Self> {
        let gpu = scenario.gpus.get(index).ok_or(NVML_ERROR_INVALID_ARGUMENT)?;
        Ok(Self { index, gpu, slice: None })
    }

    /// A handle follows its GPU's UUID, so that it outlives a change of scenario.
    pub fn handle(self) -> nvmlDevice_t {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&self.gpu.uuid) as usize;
        let slice = self.slice.map_or(0, |slice| usize::from(slice.index) + 1);
        std::ptr::without_provenance_mut(HANDLE_MARK | (hash >> 8 & !SLICE_BITS) | slice)
    }

    pub fn find(scenario: &'a Scenario, handle: nvmlDevice_t) -> Answer<Self> {
        if handle.addr() & (0xff << 56) != HANDLE_MARK {
            return Err(NVML_ERROR_INVALID_ARGUMENT);
        }
        let device = (0..scenario.gpus.len())
            .flat_map(|index| Self::at(scenario, index))
            .find(|device| device.handle().addr() == handle.addr() & !SLICE_BITS)
            .ok_or(NVML_ERROR_GPU_IS_LOST)?;
        match handle.addr() & SLICE_BITS {
            0 => Ok(device),
            slice => device.slice(slice as u32 - 1).map_err(|_| NVML_ERROR_INVALID_ARGUMENT),
        }
    }

    pub fn slice(self, index: u32) -> Answer<Self> {
        let slice = self.gpu.slices.iter().find(|slice| u32::from(slice.index) == index);
        match slice.ok_or(NVML_ERROR_NOT_FOUND)? {
            slice if slice.forbidden => Err(NVML_ERROR_NO_PERMISSION),
            slice => Ok(Self { slice: Some(slice), ..self }),
        }
    }

    pub fn has_mig(self) -> bool {
        !self.gpu.slices.is_empty()
    }

    pub fn slots(self) -> u32 {
        self.gpu.slices.iter().map(|slice| (u32::from(slice.index) + 1).max(7)).max().unwrap_or(0)
    }

    pub fn instance(self) -> Answer<u32> {
        let slice = self.slice.ok_or(NVML_ERROR_NOT_SUPPORTED)?;
        Ok(slice.instance.unwrap_or(u32::from(slice.index) + 1))
    }

    pub fn uuid(self) -> String {
        let Some(slice) = self.slice else { return self.gpu.uuid.clone() };
        let default =
            || format!("MIG-{:04}{:04}-0000-0000-0000-000000000000", self.index, slice.index);
        slice.uuid.clone().unwrap_or_else(default)
    }

    pub fn pci(self) -> nvmlPciInfo_t {
        let mut pci = nvmlPciInfo_t { bus: self.index as u32 + 1, ..Default::default() };
        let text = format!("00000000:{:02X}:00.0", pci.bus);
        pci.busId[..text.len()].copy_from_slice(text.as_bytes());
        pci.busIdLegacy[..text.len() - 4].copy_from_slice(&text.as_bytes()[4..]);
        pci
    }

    /// Each GPU has one NVLink to each other GPU.
    pub fn link_peer(self, scenario: &'a Scenario, link: u32) -> Answer<Self> {
        let peer = link as usize + usize::from(link as usize >= self.index);
        Self::at(scenario, peer).map_err(|_| NVML_ERROR_NOT_SUPPORTED)
    }

    pub fn attributes(self) -> Answer<nvmlDeviceAttributes_t> {
        self.instance()?;
        let megabytes = self.memory().total >> 20;
        let sevenths = (megabytes / (10 << 10)).clamp(1, 7) as u32;
        Ok(nvmlDeviceAttributes_t {
            multiprocessorCount: 16 * sevenths,
            gpuInstanceSliceCount: sevenths,
            computeInstanceSliceCount: sevenths,
            memorySizeMB: megabytes,
            ..Default::default()
        })
    }

    pub fn memory(self) -> nvmlMemory_t {
        let held = self.processes().filter_map(|(_, process)| process.memory_bytes);
        let held = held.fold(0, u64::saturating_add);
        let (total, used) = match self.slice {
            Some(slice) => (slice.memory_total_bytes.unwrap_or(10 << 30), held),
            None => (self.gpu.memory_total_bytes, self.gpu.memory_used_bytes.unwrap_or(held)),
        };
        nvmlMemory_t { total, free: total.saturating_sub(used), used }
    }

    pub fn utilization(self) -> Answer<nvmlUtilization_t> {
        self.without_mig()?;
        let timed = history::utilization(&self.work(), since_2026(microseconds_now()));
        let steady = self.processes().filter(|(_, process)| process.time().is_none());
        let sum = steady.map(|(_, process)| process.sm_percent).fold(timed, u32::saturating_add);
        Ok(nvmlUtilization_t {
            gpu: self.gpu.utilization_percent.unwrap_or(sum.min(100)),
            memory: self
                .processes()
                .map(|(_, it)| it.memory_bandwidth_percent)
                .fold(0, u32::saturating_add)
                .min(100),
        })
    }

    pub fn power(self) -> u32 {
        history::power(&self.work(), self.draw(), since_2026(microseconds_now()))
    }

    /// Unless the scenario fixes it, the counter rises with the power draw.
    pub fn energy(self) -> u64 {
        let (step, now) = (self.gpu.energy_step_ms, since_2026(microseconds_now()));
        self.gpu
            .energy_millijoules
            .unwrap_or_else(|| history::energy(&self.work(), self.draw(), step, now))
    }

    pub fn records(self, kind: Kind) -> Answer<Vec<Record>> {
        if self.has_mig() && self.slice.is_none() {
            return Err(NVML_ERROR_NO_PERMISSION);
        }
        let listed = self.processes().filter(|(_, process)| process.kinds.contains(&kind));
        let record = |(pid, process): (u32, &Process)| Record {
            pid,
            memory: process.memory_bytes.unwrap_or(u64::MAX),
            instance: self.instance().ok(),
        };
        Ok(listed.map(record).collect())
    }

    pub fn rows(self, since: u64) -> Answer<Vec<nvmlProcessUtilizationSample_t>> {
        self.without_mig()?;
        let now = microseconds_now();
        let row = |pid, sm, time| nvmlProcessUtilizationSample_t {
            pid,
            smUtil: sm,
            timeStamp: time,
            ..Default::default()
        };
        let extra = self.gpu.extra_rows.iter();
        let extra =
            extra.map(|extra| row(extra.pid, extra.sm_percent, extra.timestamp.unwrap_or(now)));
        let mut rows: Vec<_> = extra.collect();
        for (pid, process) in self.processes().filter(|(_, it)| it.time().is_none() && now > since)
        {
            let (mut row, Process { encoder_percent, decoder_percent, .. }) =
                (row(pid, process.sm_percent, now), process);
            (row.memUtil, row.encUtil, row.decUtil) =
                (process.memory_bandwidth_percent, *encoder_percent, *decoder_percent);
            if [row.smUtil, row.memUtil, row.encUtil, row.decUtil] != [0; 4] {
                rows.push(row);
            }
        }
        for (pid, sm, last) in history::rows(&self.work(), since_2026(since), since_2026(now)) {
            rows.push(row(pid, sm, (START_OF_2026 + last) * 1000));
        }
        if rows.is_empty() { Err(NVML_ERROR_NOT_FOUND) } else { Ok(rows) }
    }

    /// The busy time of a GPU instance, as GPM measures it.
    pub fn busy_percent(self, instance: u32) -> Answer<u32> {
        let slices = self.gpu.slices.iter().filter(|_| self.gpu.gpm);
        let mut found =
            slices.filter(|s| Self { slice: Some(s), ..self }.instance() == Ok(instance));
        found.next().map(|slice| slice.utilization_percent).ok_or(NVML_ERROR_NOT_SUPPORTED)
    }

    pub fn without_mig(self) -> Answer<()> {
        if self.has_mig() { Err(NVML_ERROR_NOT_SUPPORTED) } else { Ok(()) }
    }

    fn draw(self) -> [u32; 2] {
        [self.gpu.power_milliwatts, self.gpu.busy_milliwatts]
    }

    fn work(self) -> Vec<Work> {
        let work = |(pid, process): (u32, &Process)| {
            Some(Work { pid, time: process.time()?, percent: process.sm_percent.min(100) })
        };
        self.processes_ever().filter_map(work).collect()
    }

    fn processes(self) -> impl Iterator<Item = (u32, &'a Process)> {
        let now = since_2026(microseconds_now());
        self.processes_ever()
            .filter(move |(_, it)| it.time().is_none_or(|time| time.contains(&now)))
    }

    fn processes_ever(self) -> impl Iterator<Item = (u32, &'a Process)> {
        let here = move |p: &&Process| self.slice.is_none_or(|slice| p.slice == Some(slice.index));
        self.gpu.processes.iter().filter(here).filter_map(|process| match process.pid {
            Pid::Number(pid) => Some((pid, process)),
            Pid::Named(Named::Job) => Some((job::pid()?, process)),
        })
    }
}
