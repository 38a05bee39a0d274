//! A client's options, and their limits.

mod checked;
mod environment;

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{fmt, time::Duration};

use gpu_sampler_accounting::schedule::SHORTEST_INTERVAL;
use gpu_sampler_os::settings_file::{self, Variables};
use gpu_sampler_protocol::message::DriverChoice;

use crate::Client;
pub use checked::Settings;
use environment::Environment;

const OPTIONS: &str = "library, simulate, binary, run_dir, sysfs, timeout, start_timeout, interval, \
                       fallback, disable or ignore_environment";
const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(1);

/// A setting that cannot be used. The message names it, and says what would do.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingError(String);

fn refuse<T>(name: &str, why: impl fmt::Display) -> Result<T, SettingError> {
    Err(SettingError(format!("{name}: {why}")))
}

/// Reads `500ms`, `2s`, `1.5s`, `1m`, or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, SettingError> {
    let bare =
        text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    // Lower case, because humantime takes `1M` for a month.
    let zero = if text.trim().starts_with('.') { "0" } else { "" };
    bare.or_else(|| {
        humantime::parse_duration(&format!("{zero}{}", text.trim().to_lowercase())).ok()
    })
    .ok_or_else(|| {
        SettingError(format!("{text:?} is not a duration; write it like 500ms, 1.5s, 1m or 30"))
    })
}

/// Where to find the GPUs when the driver's library cannot be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fallback {
    /// Nowhere.
    None,
    /// In `/proc/driver/nvidia` and sysfs.
    Procfs,
}

impl Fallback {
    /// The one that a setting calls `procfs` or `none`.
    pub fn named(text: &str) -> Option<Self> {
        match &*text.trim().to_lowercase() {
            "procfs" => Some(Self::Procfs),
            "none" => Some(Self::None),
            _ => None,
        }
    }
}

/// Options for a client. One that is not set is read from `GPU_SAMPLER_<NAME>`, except in a
/// setuid process.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Builder {
    library: Option<PathBuf>,
    simulate: Option<PathBuf>,
    binary: Option<PathBuf>,
    run_dir: Option<PathBuf>,
    sysfs: Option<PathBuf>,
    timeout: Option<Duration>,
    start_timeout: Option<Duration>,
    interval: Option<Duration>,
    disable: Option<bool>,
    fallback: Option<Fallback>,
    /// `None` stands for the environment.
    variables: Option<Variables>,
}

impl Builder {
    /// The NVML library to load, in place of the system's `libnvidia-ml.so.1`.
    pub fn library(self, path: impl Into<PathBuf>) -> Self {
        Self { library: Some(path.into()), ..self }
    }

    /// Uses the simulated driver, with this built-in scenario or scenario file.
    pub fn simulate(self, scenario: impl Into<PathBuf>) -> Self {
        Self { simulate: Some(scenario.into()), ..self }
    }

    /// The `gpu-sampler` program. By default it is looked for near the library or program that
    /// holds this client, then in `/usr/local/bin` and `/usr/bin`.
    pub fn binary(self, path: impl Into<PathBuf>) -> Self {
        Self { binary: Some(path.into()), ..self }
    }

    /// The folder of the off switch, and of what `gpu-sampler status` reads. Default `/run/gpu-sampler`.
    pub fn run_dir(self, path: impl Into<PathBuf>) -> Self {
        Self { run_dir: Some(path.into()), ..self }
    }

    /// Where the host's sysfs is mounted, which tells of AMD's GPUs. Default `/sys`.
    pub fn sysfs(self, path: impl Into<PathBuf>) -> Self {
        Self { sysfs: Some(path.into()), ..self }
    }

    /// The deadline for one sample. Default 10 s.
    pub fn timeout(self, deadline: Duration) -> Self {
        Self { timeout: Some(deadline), ..self }
    }

    /// The deadline for starting a sampler and initialising the driver. Default 60 s.
    pub fn start_timeout(self, deadline: Duration) -> Self {
        Self { start_timeout: Some(deadline), ..self }
    }

    /// The time between readings in the background. Default 1 s, at least 100 ms. A job is sampled
    /// at least once a second in any case.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval: Some(interval), ..self }
    }

    /// Switches sampling off for this client.
    pub fn disable(self, disable: bool) -> Self {
        Self { disable: Some(disable), ..self }
    }

    /// What [`Client::fall_back`] may use. Default none. Nothing falls back unasked.
    pub fn fallback(self, fallback: Fallback) -> Self {
        Self { fallback: Some(fallback), ..self }
    }

    /// Reads no environment variable, `LD_LIBRARY_PATH` included. For a host whose environment
    /// belongs to a job.
    pub fn ignore_environment(self) -> Self {
        self.variables(Variables::new())
    }

    /// Reads these, by their full names, in place of the environment.
    pub fn variables(self, variables: Variables) -> Self {
        Self { variables: Some(variables), ..self }
    }

    /// Sets an option by its name, which is that of a method here. Switches are `1` or `0`, and
    /// durations are as [`parse_duration`] reads them.
    pub fn option(self, name: &str, value: &OsStr) -> Result<Self, SettingError> {
        let text = value.to_string_lossy();
        let switch = || match &*text {
            "1" => Ok(true),
            "0" => Ok(false),
            _ => Err(SettingError("the value is 1 or 0".into())),
        };
        let no_fallback = || SettingError("the value is procfs or none".into());
        Ok(match name {
            "library" => self.library(value),
            "simulate" => self.simulate(value),
            "binary" => self.binary(value),
            "run_dir" => self.run_dir(value),
            "sysfs" => self.sysfs(value),
            "timeout" => self.timeout(parse_duration(&text)?),
            "start_timeout" => self.start_timeout(parse_duration(&text)?),
            "interval" => self.interval(parse_duration(&text)?),
            "fallback" => self.fallback(Fallback::named(&text).ok_or_else(no_fallback)?),
            "disable" => self.disable(switch()?),
            "ignore_environment" if switch()? => self.ignore_environment(),
            "ignore_environment" => self,
            _ => return Err(SettingError(format!("no such name; use {OPTIONS}"))),
        })
    }

    /// A client that samples when asked. Nothing is started until then.
    pub fn build(self) -> Result<Client, SettingError> {
        self.settings().map(Client::new)
    }

    /// Checks the options and fills in the rest, as [`Self::build`] does. `Client::from` takes the result.
    pub fn settings(self) -> Result<Settings, SettingError> {
        self.settings_without(&[])
    }

    /// The same for a daemon that must go on: each bad variable is left out, with a complaint to log.
    /// Returns `None` only if an option that was set in code is bad.
    pub fn forgiving_settings(self) -> Option<(Settings, Vec<String>)> {
        let mut complaints: Vec<String> = Vec::new();
        loop {
            let refused: Vec<_> =
                complaints.iter().filter_map(|text| text.split(':').next()).collect();
            match self.clone().settings_without(&refused) {
                Ok(settings) => return Some((settings, complaints)),
                Err(SettingError(text)) if !complaints.contains(&text) => complaints.push(text),
                Err(_) => return Some((self.ignore_environment().settings().ok()?, complaints)),
            }
        }
    }

    fn settings_without(self, refused: &[&str]) -> Result<Settings, SettingError> {
        let variables = self.variables.unwrap_or_else(settings_file::environment);
        let environment = Environment { variables, refused };
        let (library, simulate) = match (self.library, self.simulate) {
            (None, None) => match (environment.path("LIBRARY"), environment.path("SIMULATE")) {
                (Some(_), Some(_)) => {
                    return refuse(
                        "GPU_SAMPLER_SIMULATE",
                        "GPU_SAMPLER_LIBRARY is set too; keep one",
                    );
                }
                found => found,
            },
            chosen => chosen,
        };
        let driver = match (library, simulate) {
            (None, None) => DriverChoice::System,
            (Some(library), None) => DriverChoice::Library(library_name(library)?),
            (None, Some(scenario)) => DriverChoice::Simulated(scenario_name(scenario)?),
            (Some(_), Some(_)) => return refuse("library and simulate", "both are set; keep one"),
        };
        let run_dir = self.run_dir.map_or_else(|| environment.run_dir(), Ok)?;
        let sysfs = self.sysfs.or_else(|| environment.path("SYSFS")).unwrap_or_default();
        Ok(Settings {
            driver,
            sysfs: Some(absolute("sysfs", &sysfs)?),
            binary: self
                .binary
                .or_else(|| environment.path("BINARY"))
                .map(|path| absolute("binary", &path))
                .transpose()?,
            // Without a trailing slash, which would have a link followed.
            run_dir: absolute("run_dir", &run_dir)?.components().collect(),
            timeout: environment.duration(self.timeout, "TIMEOUT", SHORTEST_TIMEOUT)?,
            start_timeout: environment.duration(
                self.start_timeout,
                "START_TIMEOUT",
                SHORTEST_TIMEOUT,
            )?,
            interval: environment.duration(self.interval, "INTERVAL", SHORTEST_INTERVAL)?,
            disable: self.disable.map_or_else(|| environment.switch("DISABLE"), Ok)?,
            fallback: self.fallback.map_or_else(|| environment.fallback(), Ok)?,
            library_path: environment.library_path(),
        })
    }
}

fn absolute(name: &str, path: &Path) -> Result<PathBuf, SettingError> {
    match std::path::absolute(path) {
        Ok(full) if full.as_os_str().len() >= 4096 => refuse(name, "the path exceeds 4095 bytes"),
        Ok(full) if full.as_os_str().as_bytes().contains(&0) => {
            refuse(name, "the path holds a NUL")
        }
        Ok(full) => Ok(full),
        Err(error) => refuse(name, format!("cannot resolve {path:?}: {error}")),
    }
}

/// A bare name is left to the dynamic loader, which never looks in the working directory.
fn library_name(path: PathBuf) -> Result<Vec<u8>, SettingError> {
    let full = absolute("library", &path)?;
    let bare = !path.as_os_str().as_bytes().contains(&b'/');
    Ok(if bare { path } else { full }.into_os_string().into_vec())
}

/// A bare name is a built-in scenario, unless a file has that name.
fn scenario_name(path: PathBuf) -> Result<Vec<u8>, SettingError> {
    let full = absolute("simulate", &path)?;
    let bare = !path.as_os_str().as_bytes().contains(&b'/') && !full.is_file();
    Ok(if bare { path } else { full }.into_os_string().into_vec())
}
