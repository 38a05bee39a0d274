//! Where figures come from: one module for each source. Vendor code is called only from here.

pub mod activity;
pub mod amdgpu;
pub mod attribution;
pub mod fill;
pub mod nvml;
pub mod procfs;
pub mod rocm_smi;
mod scratch;
pub mod survey;
pub mod walk;

use gpu_sampler_protocol::Problem;
use gpu_sampler_protocol::message::DriverChoice;

use activity::Activity;
use amdgpu::Amdgpu;
use nvml::Nvml;
use rocm_smi::RocmSmi;
use walk::{Backend, Walk};

/// A driver that has started.
pub enum Started {
    Nvml(Box<Walk<Nvml>>),
    Amdgpu(Box<Walk<Amdgpu>>),
    Procfs,
    RocmSmi(RocmSmi),
}

impl Started {
    /// Loads and initialises a driver, noting each step in `activity`.
    pub fn new(choice: &DriverChoice, activity: &'static Activity) -> Result<Self, Problem> {
        Ok(match choice {
            DriverChoice::Amdgpu { place, is_simulated, first_index } => {
                let backend = Amdgpu::start(place, *is_simulated, activity)?;
                Self::Amdgpu(Walk::new(backend, *first_index, activity).into())
            }
            DriverChoice::Procfs => {
                activity.set_source(gpu_sampler_protocol::Source::Procfs);
                Self::Procfs
            }
            DriverChoice::RocmSmi => Self::RocmSmi(RocmSmi::start(activity)?),
            _ => Self::Nvml(Walk::new(Nvml::start(choice, activity)?, 0, activity).into()),
        })
    }

    /// `None` for a driver that has no figures.
    pub fn walk(&mut self) -> Option<&mut Walk<dyn Backend>> {
        match self {
            Self::Nvml(walk) => Some(&mut **walk),
            Self::Amdgpu(walk) => Some(&mut **walk),
            Self::Procfs | Self::RocmSmi(_) => None,
        }
    }

    /// Lets go of the GPUs. Some drivers wedge if a process leaves without this.
    pub fn stop(self) {
        match self {
            Self::Nvml(walk) => walk.backend.stop(),
            Self::RocmSmi(library) => library.stop(),
            Self::Amdgpu(_) | Self::Procfs => {}
        }
    }
}
