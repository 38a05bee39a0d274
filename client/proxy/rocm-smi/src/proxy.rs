//! One process's ROCm SMI: who answers which call.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString};
use std::sync::Mutex;
use std::time::Instant;

use gpu_sampler_nvml_abi::NVML_ERROR_INVALID_ARGUMENT;
use gpu_sampler_os::fork::PerProcess;
use gpu_sampler_protocol::agent::Library;
use gpu_sampler_protocol::relay::{Argument, Call, Device, Returned};
use gpu_sampler_protocol::{GpuId, limits, text};
use gpu_sampler_proxy_common::host::Host;
use gpu_sampler_proxy_common::lock;
use gpu_sampler_proxy_common::polls::Polls;
use gpu_sampler_proxy_common::relay::Relay;
use gpu_sampler_rocm_smi_abi::*;

use crate::power::Meter;
use crate::{Answer, frequencies};

/// The status of a call that never got an answer from the real library, which has no such status.
pub const NO_ANSWER: u32 = 0x6770;
const TEXT_BYTES: usize = 512;
/// More statuses than the library has.
const MOST_STATUSES: usize = 64;

pub struct Proxy {
    host: &'static Host,
    polls: Mutex<Polls>,
    relay: Mutex<Relay>,
    /// By index.
    meters: Mutex<BTreeMap<u32, Meter>>,
    /// The indexes of the GPUs whose clocks this step has set.
    reclocked: Mutex<BTreeSet<u32>>,
    /// A caller may keep these for good.
    statuses: Mutex<BTreeMap<u32, &'static CStr>>,
}

impl Proxy {
    pub fn get() -> Answer<&'static Self> {
        static PROXY: PerProcess<Proxy> = PerProcess::new();
        let host = Host::get().ok_or(NO_ANSWER)?;
        Ok(PROXY.get(|| {
            let (polls, relay) = (Polls::new(Library::RocmSmi), Relay::new(Library::RocmSmi));
            let (meters, reclocked, statuses) = Default::default();
            Self { host, polls: polls.into(), relay: relay.into(), meters, reclocked, statuses }
        }))
    }

    /// In slurmstepd this comes before the job's tasks are released, so there it starts nothing.
    pub fn init(&self) -> Answer<()> {
        if self.host.is_slurmstepd() { Ok(()) } else { self.fetch("rsmi_init", &[]).map(drop) }
    }

    /// In slurmstepd the end of clock control is not the end of polling.
    pub fn shut_down(&self) {
        lock(&self.relay).close(self.host);
        if !self.host.is_slurmstepd() {
            lock(&self.polls).close();
        }
    }

    /// Slurm only logs it, which is not worth a sampler at a step's start.
    pub fn version_text(&self, component: u32) -> Answer<String> {
        match self.host.is_slurmstepd() {
            true => Ok(String::new()),
            false => self.text("rsmi_version_str_get", Argument::Number(component)),
        }
    }

    /// In the real library's words.
    pub fn status_text(&self, status: u32) -> &'static CStr {
        let ours = c"ROCm SMI has crashed, hung or not started in gpu-sampler; see the system log";
        let mut known = lock(&self.statuses);
        if status != NO_ANSWER && !known.contains_key(&status) && known.len() < MOST_STATUSES {
            let arguments = [Argument::Number(status), buffer(TEXT_BYTES)];
            let text = self.fetch("rsmi_status_string", &arguments).and_then(|it| line(&it));
            if let Some(text) = text.ok().and_then(|text| CString::new(text).ok()) {
                known.insert(status, Box::leak(text.into_boxed_c_str()));
            }
        }
        known.get(&status).copied().unwrap_or(ours)
    }

    /// Sums over all GPUs, as Slurm's NVML plugin makes them. Any failure would be printed in the job's
    /// output, so a pid of which nothing is known is simply not found.
    pub fn process(&self, pid: u32) -> Answer<ProcessInfo> {
        let mut polls = lock(&self.polls);
        polls.update(self.host, false).map_err(|_| NO_ANSWER)?;
        let (mut sum, mut is_found) =
            (ProcessInfo { process_id: pid, ..Default::default() }, false);
        let all = polls.snapshot.gpus.iter().flat_map(|gpu| &gpu.processes);
        for process in all.filter(|process| process.pid == pid) {
            sum.vram_usage += process.memory_bytes.unwrap_or(0);
            sum.cu_occupancy += process.percents.map_or(0, |[busy, ..]| busy.into());
            is_found = true;
        }
        if is_found { Ok(sum) } else { Err(RSMI_STATUS_NOT_FOUND) }
    }

    /// The library and the agent both count in the order of PCI addresses.
    pub fn microwatts(&self, index: u32) -> Answer<u64> {
        if index as usize >= limits::GPUS {
            return Err(RSMI_STATUS_INVALID_ARGS);
        }
        let mut polls = lock(&self.polls);
        polls.update(self.host, true).map_err(|_| NO_ANSWER)?;
        let milliwatts =
            polls.snapshot.gpus.get(index as usize).and_then(|gpu| gpu.power_milliwatts);
        Ok(lock(&self.meters).entry(index).or_default().microwatts(milliwatts, Instant::now()))
    }

    pub fn frequencies(&self, index: u32, clock: u32) -> Answer<Vec<u8>> {
        let [_, largest] = frequencies::SIZES;
        let arguments = [gpu(index), Argument::Number(clock), buffer(largest)];
        let written = self.fetch("rsmi_dev_gpu_clk_freq_get", &arguments)?;
        let size = self.host.size("GPU_SAMPLER_FREQUENCIES_BYTES", frequencies::SIZES);
        frequencies::translate(&written, size).ok_or(RSMI_STATUS_UNEXPECTED_DATA)
    }

    pub fn set_frequencies(&self, index: u32, clock: u32, levels: u64) -> Answer<()> {
        let levels = u32::try_from(levels).map_err(|_| RSMI_STATUS_INVALID_ARGS)?;
        let arguments = [gpu(index), Argument::Number(clock), Argument::Number(levels)];
        let outcome = self.fetch("rsmi_dev_gpu_clk_freq_set", &arguments);
        // A call that has failed may have got as far as setting the GPU to manual.
        if self.host.is_slurmstepd() && outcome != Err(RSMI_STATUS_INVALID_ARGS) {
            lock(&self.reclocked).insert(index);
        }
        outcome.map(drop)
    }

    /// Under `ConstrainDevices`, Slurm sets clocks by the step's count of its GPUs, and resets them by the
    /// node's. It then asks for an index that the step lacks, and the next job would inherit the clocks.
    pub fn set_level(&self, index: u32, level: u32) -> Answer<()> {
        let set = |index| {
            self.fetch("rsmi_dev_perf_level_set", &[gpu(index), Argument::Number(level)]).map(drop)
        };
        let (mut outcome, reclocked) = (set(index), lock(&self.reclocked).clone());
        let is_stray_reset =
            level == RSMI_DEV_PERF_LEVEL_AUTO && outcome == Err(RSMI_STATUS_INVALID_ARGS);
        if is_stray_reset && !reclocked.is_empty() {
            outcome = Ok(());
            for index in reclocked {
                outcome = set(index).and(outcome);
            }
        }
        outcome
    }

    /// For a function that takes `about`, a buffer and its length.
    pub fn text(&self, function: &str, about: Argument) -> Answer<String> {
        line(
            &self.fetch(
                function,
                &[about, buffer(TEXT_BYTES), Argument::Number(TEXT_BYTES as u32)],
            )?,
        )
    }

    /// The buffer of a relayed call that succeeded.
    pub fn fetch(&self, function: &str, arguments: &[Argument]) -> Answer<Vec<u8>> {
        let call = Call { function: function.into(), arguments: arguments.into() };
        match lock(&self.relay).call(self.host, call, function != "rsmi_dev_gpu_clk_freq_set") {
            Ok(Returned { code: RSMI_STATUS_SUCCESS, buffers }) => Ok(buffers),
            Ok(Returned { code, .. }) => Err(code),
            Err(NVML_ERROR_INVALID_ARGUMENT) => Err(RSMI_STATUS_INVALID_ARGS),
            Err(_) => Err(NO_ANSWER),
        }
    }
}

/// An index beyond our limit is left for the library to refuse.
pub fn gpu(index: u32) -> Argument {
    match index as usize {
        ..limits::GPUS => {
            Argument::Device(Device { gpu: GpuId { index, uuid: None }, slice: None })
        }
        _ => Argument::Number(index),
    }
}

pub fn buffer(bytes: usize) -> Argument {
    Argument::Buffer { bytes: bytes as u32, first_word: 0 }
}

/// With nothing in it that could forge a line of Slurm's log.
fn line(bytes: &[u8]) -> Answer<String> {
    let string = CStr::from_bytes_until_nul(bytes).map_err(|_| RSMI_STATUS_UNEXPECTED_DATA)?;
    Ok(text::printable(string.to_bytes(), TEXT_BYTES))
}
