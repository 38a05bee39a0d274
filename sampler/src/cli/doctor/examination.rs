//! Gathers what there is to know about the driver.

use std::collections::BTreeMap;

use gpu_sampler_client::{Client, Error, Gpu, GpuStatus, Problem, Settings, Vendor};
use gpu_sampler_protocol::message::{Answer, Command, DriverChoice};
use gpu_sampler_protocol::probe::{Library, Listing, RecordSize, Timing};
use gpu_sampler_protocol::relay::{Argument, Call, Device};

use crate::backend::nvml::probe::LISTS;
use crate::cli::once;
use crate::cli::outcome::Outcome;

/// After the first, to catch a driver that fails only now and then.
const MORE_SAMPLES: usize = 8;

pub struct Examination {
    pub has_nvml: bool,
    pub has_amdgpu: bool,
    pub library: Library,
    pub kernel_version: Option<String>,
    pub outcome: Outcome,
    /// What ended a sampler after the first sample.
    pub faults: Vec<Problem>,
    /// Each function that lists processes, and its answer or what it did to the sampler.
    pub lists: Vec<(&'static str, Result<Listing, Problem>)>,
    /// By the index of the GPU.
    pub persistence: BTreeMap<u32, bool>,
    pub timings: Vec<Timing>,
}

impl Examination {
    pub fn make(settings: &Settings) -> Self {
        let mut client = Client::from(settings.clone());
        // The switch is off so that the driver can be replaced, and it is not even loaded then.
        let drivers = settings.switched_off().map_or_else(|| client.drivers(), Err);
        let has_amdgpu = drivers.iter().flatten().any(|driver| *driver != settings.driver);
        let has_nvml = drivers.as_ref().map_or(true, |drivers| drivers.contains(&settings.driver));
        let inspected = match drivers {
            Ok(_) if has_nvml => client.inspect(),
            outcome => outcome.map(|_| Library::default()),
        };
        let outcome = match &inspected {
            Err(error) if !matches!(error, Error::Fault(_)) && !has_amdgpu => {
                Outcome::new(None, vec![error.problem()], client.status())
            }
            _ => {
                client.rearm();
                once::supervised(&mut client)
            }
        };
        let has_module = has_nvml && !settings.driver.is_simulated();
        let kernel = settings.for_only(DriverChoice::Procfs);
        let kernel = has_module.then(|| Client::from(kernel).sample().ok()).flatten();
        let mut examination = Self {
            has_nvml,
            has_amdgpu,
            library: inspected.unwrap_or_default(),
            kernel_version: kernel.and_then(|sample| sample.driver.version),
            outcome,
            faults: Vec::new(),
            lists: Vec::new(),
            persistence: BTreeMap::new(),
            timings: Vec::new(),
        };
        if has_nvml && has_amdgpu {
            // The probes are for NVML's sampler alone.
            client = Client::from(settings.for_only(settings.driver.clone()));
        }
        if examination.outcome.sample.is_some() {
            examination.probe(&mut client);
        }
        examination
    }

    pub fn gpus(&self) -> &[Gpu] {
        self.outcome.sample.as_ref().map_or(&[], |sample| &sample.gpus)
    }

    /// The version of NVIDIA's driver, from whichever source gave one.
    pub fn version(&self) -> Option<&str> {
        let running = self.outcome.sample.as_ref().filter(|_| self.has_nvml);
        let running = running.and_then(|sample| sample.driver.version.as_deref());
        running.or(self.library.version.as_deref())
    }

    fn probe(&mut self, client: &mut Client) {
        let is_probed = |gpu: &&Gpu| gpu.status == GpuStatus::Ok && gpu.vendor != Some(Vendor::Amd);
        let gpus: Vec<_> = self.gpus().iter().filter(is_probed).map(Gpu::id).collect();
        let faults = client.status().faults;
        for _ in 0..MORE_SAMPLES {
            self.note_timings(client);
            let _ = client.sample_patiently();
            if client.status().faults > faults {
                self.faults.extend(client.status().last_fault.map(|fault| fault.problem()));
                break;
            }
        }
        self.note_timings(client);
        for gpu in &gpus {
            let device = Argument::Device(Device { gpu: gpu.clone(), slice: None });
            let arguments = vec![device, Argument::Buffer { bytes: 4, first_word: 0 }];
            client.rearm();
            match client.relay(&Call { function: "nvmlDeviceGetPersistenceMode".into(), arguments })
            {
                Ok(mode) if mode.code == 0 => {
                    _ = self.persistence.insert(gpu.index, mode.buffers != [0; 4])
                }
                Ok(_) => {}
                Err(error) => {
                    self.faults.push(error.problem());
                    break;
                }
            }
        }
        for function in LISTS.iter().filter(|_| !gpus.is_empty()) {
            client.rearm();
            let listing = gpus.iter().try_fold(Listing::Unsupported, |known, gpu| {
                let probe = Command::Probe { function: (*function).into(), gpu: gpu.index };
                Ok(match client.request(probe).map_err(|error| error.problem())? {
                    Answer::Probed(listing) if weight(&listing) > weight(&known) => listing,
                    _ => known,
                })
            });
            self.lists.push((function, listing));
        }
        self.note_timings(client);
    }

    /// Keeps the longest time of each function, over all samplers.
    fn note_timings(&mut self, client: &mut Client) {
        if !self.has_nvml || client.status().state != gpu_sampler_client::State::Running {
            return;
        }
        let Ok(Answer::Timings(timings)) = client.request(Command::Timings) else { return };
        for timing in timings {
            match self.timings.iter_mut().find(|known| known.call == timing.call) {
                Some(known) => known.microseconds = known.microseconds.max(timing.microseconds),
                None => self.timings.push(timing),
            }
        }
    }
}

/// Of the answers of several GPUs, the one that says most stands for all.
fn weight(listing: &Listing) -> (u8, RecordSize) {
    match listing {
        Listing::Unsupported => (0, RecordSize::Unknown),
        Listing::Failed(_) => (1, RecordSize::Unknown),
        Listing::Answered(size) => (2, *size),
        Listing::Undecodable(_) | Listing::Missing => (3, RecordSize::Unknown),
    }
}
