//! One process's NVML: whether it is initialised, its handles, and who answers which call.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::{process, ptr};

use gpu_sampler_client::GpuId;
use gpu_sampler_nvml_abi::*;
use gpu_sampler_protocol::relay::{Argument, Call, Device, Returned};
use gpu_sampler_protocol::{limits, text};

use crate::errands::Errands;
use crate::host::{self, Host};
use crate::poller::{Need, Poller};
use crate::snapshot::Snapshot;
use crate::{Answer, lock, syslog};

const MOST_HANDLES: usize = 1 << 14;
/// Keeps small numbers from passing for handles.
const FIRST_HANDLE: usize = 0x6770_0000;

pub struct Proxy {
    pid: u32,
    /// A forked child gets a proxy of its own: ours may be locked by a thread that it lacks.
    of_child: OnceLock<Box<Proxy>>,
    pub host: &'static Host,
    users: AtomicU32,
    /// A handle is a place in here. It names a UUID, so it outlives any sampler.
    devices: Mutex<Vec<Device>>,
    pub poller: Poller,
    errands: Errands,
}

impl Proxy {
    pub fn get() -> Answer<&'static Self> {
        static FIRST: OnceLock<Box<Proxy>> = OnceLock::new();
        let host =
            host::get().filter(|host| !host.is_sampler).ok_or(NVML_ERROR_LIBRARY_NOT_FOUND)?;
        let (mut place, pid) = (&FIRST, process::id());
        loop {
            match place.get_or_init(|| Self::new(host, pid).into()) {
                proxy if proxy.pid == pid => return Ok(proxy),
                proxy => place = &proxy.of_child,
            }
        }
    }

    pub fn initialised() -> Answer<&'static Self> {
        Self::get()
            .ok()
            .filter(|proxy| proxy.users.load(Ordering::Relaxed) > 0)
            .ok_or(NVML_ERROR_UNINITIALIZED)
    }

    fn new(host: &'static Host, pid: u32) -> Self {
        syslog::install();
        host.complaints.iter().for_each(|complaint| log::error!("{complaint}; using the default"));
        let (poller, errands) =
            (Poller::new(&host.settings, host.is_slurmstepd), Errands::new(&host.settings));
        Self {
            pid,
            of_child: OnceLock::new(),
            host,
            users: 0.into(),
            devices: Mutex::default(),
            poller,
            errands,
        }
    }

    /// In slurmstepd this comes before the job's tasks are released, so there it starts nothing.
    pub fn init(&'static self) -> Answer<()> {
        if !self.host.is_slurmstepd && !self.poller.is_ready() {
            self.errands.start()?;
        }
        self.users.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    /// In slurmstepd the end of clock control is not the end of polling.
    pub fn shutdown(&self) -> Answer<()> {
        let floor = u32::from(self.host.is_slurmstepd);
        let fewer = |users: u32| Some(users.checked_sub(1)?.max(floor));
        if self.users.fetch_update(Ordering::Relaxed, Ordering::Relaxed, fewer) == Ok(1) {
            self.errands.release();
            if !self.host.is_slurmstepd {
                self.poller.dismiss();
            }
        }
        Ok(())
    }

    pub fn snapshot(&'static self, meters: bool) -> Answer<Arc<Snapshot>> {
        self.poller.snapshot(Need { meters, patience: !self.host.is_slurmstepd })
    }

    pub fn count(&'static self) -> Answer<u32> {
        if self.is_polling() {
            return Ok(self.snapshot(false)?.gpus.len() as u32);
        }
        let count = self.number("nvmlDeviceGetCount_v2", None)?;
        if count as usize <= limits::GPUS { Ok(count) } else { Err(NVML_ERROR_UNKNOWN) }
    }

    pub fn gpu(&'static self, index: u32) -> Answer<nvmlDevice_t> {
        if index as usize >= limits::GPUS {
            return Err(NVML_ERROR_INVALID_ARGUMENT);
        }
        let mut device = Device { gpu: GpuId { index, uuid: None }, slice: None };
        if self.poller.is_ready() {
            device.gpu.uuid = self.snapshot(false)?.gpu(&device).and_then(|gpu| gpu.uuid.clone());
        }
        // In slurmstepd a handle is given on trust, and the first relayed call looks its GPU up.
        if device.gpu.uuid.is_none() && !self.host.is_slurmstepd {
            device.gpu.uuid = Some(self.uuid(&device)?);
        }
        self.handle(device)
    }

    pub fn slice(&'static self, gpu: nvmlDevice_t, slot: u32) -> Answer<nvmlDevice_t> {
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
        &'static self,
        function: &str,
        device: Option<&Device>,
        rest: &[Argument],
    ) -> Answer<Returned> {
        let arguments =
            device.cloned().map(Argument::Device).into_iter().chain(rest.iter().cloned());
        self.errands.relay(&Call { function: function.into(), arguments: arguments.collect() })
    }

    /// The buffers of a relayed call that succeeded.
    pub fn fetch(
        &'static self,
        function: &str,
        device: Option<&Device>,
        rest: &[Argument],
    ) -> Answer<Vec<u8>> {
        match self.relay(function, device, rest)? {
            Returned { code: NVML_SUCCESS, buffers } => Ok(buffers),
            Returned { code, .. } => Err(code),
        }
    }

    pub fn number(&'static self, function: &str, device: Option<&Device>) -> Answer<u32> {
        word(&self.fetch(function, device, &[buffer(4)])?)
    }

    /// Without its terminator, and with nothing in it that could forge a line of Slurm's log.
    pub fn text(&'static self, function: &str, device: Option<&Device>) -> Answer<String> {
        let length = NVML_DEVICE_UUID_V2_BUFFER_SIZE;
        let bytes =
            self.fetch(function, device, &[buffer(length as usize), Argument::Number(length)])?;
        let string =
            std::ffi::CStr::from_bytes_until_nul(&bytes).map_err(|_| NVML_ERROR_UNKNOWN)?;
        Ok(text::printable(string.to_bytes(), length as usize - 1))
    }

    pub fn uuid(&'static self, device: &Device) -> Answer<String> {
        Some(self.text("nvmlDeviceGetUUID", Some(device))?)
            .filter(|uuid| text::is_uuid(uuid))
            .ok_or(NVML_ERROR_UNKNOWN)
    }

    /// A poll starts by counting the GPUs, and so does discovery.
    fn is_polling(&self) -> bool {
        self.poller.is_ready() || (self.host.is_slurmstepd && !host::caller_is_another_library())
    }

    fn handle(&self, device: Device) -> Answer<nvmlDevice_t> {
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
