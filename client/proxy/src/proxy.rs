//! One process's NVML: whether it is initialised, its handles, and who answers which call.

use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard};

use gpu_sampler_nvml_abi::*;
use gpu_sampler_os::fork::PerProcess;
use gpu_sampler_protocol::agent::Library;
use gpu_sampler_protocol::relay::{Argument, Call, Device, Returned};
use gpu_sampler_protocol::{GpuId, limits, text};
use gpu_sampler_proxy_common::host::Host;
use gpu_sampler_proxy_common::polls::Polls;
use gpu_sampler_proxy_common::relay::Relay;

use crate::{Answer, lists, loading, lock};

const MOST_HANDLES: usize = 1 << 14;
/// Keeps small numbers from passing for handles.
const FIRST_HANDLE: usize = 0x6770_0000;

pub struct Proxy {
    pub host: &'static Host,
    /// The size of a `_v3` process record.
    pub record_bytes: usize,
    users: AtomicU32,
    /// A handle is a place in here. It names a UUID, so it outlives any sampler. In slurmstepd it
    /// names only an index: of the node's GPUs in a poll, and of the step's in a relayed call.
    devices: Mutex<Vec<Device>>,
    polls: Mutex<Polls>,
    relay: Mutex<Relay>,
    /// The GPU whose MIG mode was just asked in vain. Slurm reads that as off, and would hand out
    /// a GPU that is in slices. It asks for the minor number next, and leaves out a GPU without.
    unknown_mig: Mutex<Option<Device>>,
    /// The GPUs whose clocks this step has set, with their UUIDs.
    pub reclocked: Mutex<Vec<Device>>,
}

impl Proxy {
    pub fn get() -> Answer<&'static Self> {
        static PROXY: PerProcess<Proxy> = PerProcess::new();
        let host = Host::get().ok_or(NVML_ERROR_LIBRARY_NOT_FOUND)?;
        Ok(PROXY.get(|| Self::new(host)))
    }

    pub fn initialised() -> Answer<&'static Self> {
        Self::get()
            .ok()
            .filter(|proxy| proxy.users.load(Ordering::Relaxed) > 0)
            .ok_or(NVML_ERROR_UNINITIALIZED)
    }

    fn new(host: &'static Host) -> Self {
        let record_bytes = host.size("GPU_SAMPLER_RECORD_BYTES", [24, 32]).unwrap_or(24);
        let (polls, relay) = (Polls::new(Library::Nvml).into(), Relay::new(Library::Nvml).into());
        let (users, devices, unknown_mig, reclocked) = Default::default();
        Self { host, record_bytes, users, devices, polls, relay, unknown_mig, reclocked }
    }

    /// In slurmstepd this comes before the job's tasks are released, so there it starts nothing.
    pub fn init(&self) -> Answer<()> {
        loading::IS_SLURMS_THREAD.set(false);
        if !self.host.is_slurmstepd() && self.current_polls().is_none() {
            lock(&self.relay).start(self.host)?;
        }
        self.users.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    /// In slurmstepd the end of clock control is not the end of polling.
    pub fn shutdown(&self) -> Answer<()> {
        let floor = u32::from(self.host.is_slurmstepd());
        let fewer = |users: u32| Some(users.checked_sub(1)?.max(floor));
        if self.users.fetch_update(Ordering::Relaxed, Ordering::Relaxed, fewer) == Ok(1) {
            lock(&self.relay).close(self.host);
            if !self.host.is_slurmstepd() {
                lock(&self.polls).close();
            }
        }
        Ok(())
    }

    /// With the snapshot for this call.
    pub fn polls(&self) -> Answer<MutexGuard<'_, Polls>> {
        let mut polls = lock(&self.polls);
        polls.update(self.host, false).map(|()| polls)
    }

    /// A poll starts by counting the GPUs, and so does discovery.
    pub fn count(&self) -> Answer<u32> {
        let polls = match self.host.is_slurmstepd() {
            true if loading::caller_is_another_library() => None,
            true => Some(self.polls()?),
            false => self.current_polls(),
        };
        if let Some(polls) = polls {
            return Ok(polls.snapshot.gpus.len() as u32);
        }
        let count = self.number("nvmlDeviceGetCount_v2", None)?;
        if count as usize <= limits::GPUS { Ok(count) } else { Err(NVML_ERROR_UNKNOWN) }
    }

    pub fn gpu(&self, index: u32) -> Answer<nvmlDevice_t> {
        if index as usize >= limits::GPUS {
            return Err(NVML_ERROR_INVALID_ARGUMENT);
        }
        let mut device = Device { gpu: GpuId { index, uuid: None }, slice: None };
        if !self.host.is_slurmstepd() {
            let polled =
                |polls: MutexGuard<Polls>| lists::gpu(&polls.snapshot, &device)?.id.uuid.clone();
            let known = self.current_polls().and_then(polled);
            device.gpu.uuid = Some(known.map_or_else(|| self.uuid(&device), Ok)?);
        }
        self.handle(device)
    }

    pub fn slice(&self, gpu: nvmlDevice_t, slot: u32) -> Answer<nvmlDevice_t> {
        let mut device = self.device(gpu)?;
        if device.slice.is_some() || slot as usize >= limits::SLICES {
            return Err(NVML_ERROR_INVALID_ARGUMENT);
        }
        device.slice = Some(GpuId { index: slot, uuid: None });
        device.slice = Some(GpuId { index: slot, uuid: Some(self.uuid(&device)?) });
        self.handle(device)
    }

    pub fn device(&self, handle: nvmlDevice_t) -> Answer<Device> {
        let place = handle.addr().checked_sub(FIRST_HANDLE);
        place
            .and_then(|place| lock(&self.devices).get(place).cloned())
            .ok_or(NVML_ERROR_INVALID_ARGUMENT)
    }

    pub fn relay(
        &self,
        function: &str,
        device: Option<&Device>,
        rest: &[Argument],
    ) -> Answer<Returned> {
        let arguments =
            device.cloned().map(Argument::Device).into_iter().chain(rest.iter().cloned());
        if function == "nvmlDeviceGetMinorNumber" && lock(&self.unknown_mig).as_ref() == device {
            return Err(NVML_ERROR_UNKNOWN);
        }
        let call = Call { function: function.into(), arguments: arguments.collect() };
        let answer =
            lock(&self.relay).call(self.host, call, !function.starts_with("nvmlDeviceSet"));
        if function == "nvmlDeviceGetMigMode" {
            *lock(&self.unknown_mig) = device.filter(|_| answer.is_err()).cloned();
        }
        answer
    }

    /// The buffers of a relayed call that succeeded.
    pub fn fetch(
        &self,
        function: &str,
        device: Option<&Device>,
        rest: &[Argument],
    ) -> Answer<Vec<u8>> {
        match self.relay(function, device, rest)? {
            Returned { code: NVML_SUCCESS, buffers } => Ok(buffers),
            Returned { code, .. } => Err(code),
        }
    }

    pub fn number(&self, function: &str, device: Option<&Device>) -> Answer<u32> {
        word(&self.fetch(function, device, &[buffer(4)])?)
    }

    /// Without its terminator, and with nothing in it that could forge a line of Slurm's log.
    pub fn text(&self, function: &str, device: Option<&Device>) -> Answer<String> {
        let length = NVML_DEVICE_UUID_V2_BUFFER_SIZE;
        let bytes =
            self.fetch(function, device, &[buffer(length as usize), Argument::Number(length)])?;
        let string =
            std::ffi::CStr::from_bytes_until_nul(&bytes).map_err(|_| NVML_ERROR_UNKNOWN)?;
        Ok(text::printable(string.to_bytes(), length as usize - 1))
    }

    pub fn uuid(&self, device: &Device) -> Answer<String> {
        Some(self.text("nvmlDeviceGetUUID", Some(device))?)
            .filter(|uuid| text::is_uuid(uuid))
            .ok_or(NVML_ERROR_UNKNOWN)
    }

    /// For a caller that polls, the snapshot names the GPUs, and no second sampler is needed.
    fn current_polls(&self) -> Option<MutexGuard<'_, Polls>> {
        let mut polls = lock(&self.polls);
        let is_current =
            polls.is_running() && polls.update(self.host, false).is_ok() && polls.is_running();
        is_current.then_some(polls)
    }

    pub fn handle(&self, device: Device) -> Answer<nvmlDevice_t> {
        let mut devices = lock(&self.devices);
        let place = devices.iter().position(|known| *known == device).unwrap_or(devices.len());
        if place == MOST_HANDLES {
            return Err(NVML_ERROR_MEMORY);
        } else if place == devices.len() {
            devices.push(device);
        }
        Ok(ptr::without_provenance_mut(FIRST_HANDLE + place))
    }
}

pub fn buffer(bytes: usize) -> Argument {
    Argument::Buffer { bytes: bytes as u32, first_word: 0 }
}

pub fn word(bytes: &[u8]) -> Answer<u32> {
    bytes.first_chunk().copied().map(u32::from_ne_bytes).ok_or(NVML_ERROR_UNKNOWN)
}
