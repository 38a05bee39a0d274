//! A client's settings, once they have been checked.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use gpu_sampler_protocol::message::DriverChoice;

use super::Fallback;
use crate::{Error, run_dir};

/// What a [`Builder`](crate::Builder) made of its options, the environment and the defaults. Each field is
/// described at the builder's method of the same name. Paths are absolute, since the host may change its folder.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Settings {
    pub driver: DriverChoice,
    /// With `None`, the client does not look for AMD's GPUs.
    pub sysfs: Option<PathBuf>,
    pub binary: Option<PathBuf>,
    pub run_dir: PathBuf,
    pub timeout: Duration,
    pub start_timeout: Duration,
    pub interval: Duration,
    pub disable: bool,
    pub fallback: Fallback,
    /// The sampler's `LD_LIBRARY_PATH`, and its whole environment.
    pub(crate) library_path: Option<OsString>,
}

impl Settings {
    /// The settings of a client that reads the kernel's files, if that was asked for.
    pub fn for_fallback(&self) -> Option<Self> {
        (self.fallback == Fallback::Procfs).then(|| self.for_only(DriverChoice::Procfs))
    }

    /// The settings of a client that has just this `driver`.
    pub fn for_only(&self, driver: DriverChoice) -> Self {
        Self { driver, sysfs: None, ..self.clone() }
    }

    /// Whether a sampler of each would load the same driver.
    pub fn has_driver_of(&self, other: &Self) -> bool {
        (&self.driver, &self.sysfs, &self.library_path)
            == (&other.driver, &other.sysfs, &other.library_path)
    }

    /// Whether an admin has switched sampling off, and how.
    pub fn switched_off(&self) -> Option<Error> {
        let why = if self.disable {
            "by GPU_SAMPLER_DISABLE or the `disable` option".into()
        } else if self.has_off_file() {
            let file = self.run_dir.join(run_dir::OFF);
            format!("while {} exists; `gpu-sampler on` resumes it", file.display())
        } else {
            return None;
        };
        Some(Error::off(format!("sampling is switched off {why}")))
    }

    /// Whether `gpu-sampler off` is in force.
    pub fn has_off_file(&self) -> bool {
        let file = self.run_dir.join(run_dir::OFF).symlink_metadata();
        file.is_ok_and(|file| run_dir::is_trusted(&file))
    }
}
