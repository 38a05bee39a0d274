//! The variables that fill in for options.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::Duration;

use gpu_sampler_os::settings_file::Variables;

use super::{Fallback, LONGEST, SettingError, parse_duration, refuse};
use crate::run_dir;

pub struct Environment<'a> {
    pub variables: Variables,
    pub refused: &'a [&'a str],
}

impl Environment<'_> {
    /// An empty variable counts as unset.
    fn raw(&self, name: &str) -> Option<OsString> {
        let value = self.variables.get(name).filter(|_| !self.refused.contains(&name))?;
        (!value.as_bytes().trim_ascii().is_empty()).then(|| value.clone())
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        let value = self.raw(&format!("GPU_SAMPLER_{name}"))?;
        Some(OsString::from_vec(value.as_bytes().trim_ascii().to_vec()).into())
    }

    fn text(&self, name: &str) -> Option<String> {
        self.path(name).map(|value| value.to_string_lossy().into_owned())
    }

    pub fn duration(
        &self,
        option: Option<Duration>,
        name: &str,
        default: Duration,
        shortest: Duration,
    ) -> Result<Duration, SettingError> {
        let (label, value) = match (option, self.text(name)) {
            (None, Some(text)) => (format!("GPU_SAMPLER_{name}"), parse_duration(&text)),
            _ => (name.to_lowercase().replace('_', " "), Ok(option.unwrap_or(default))),
        };
        match value {
            Ok(value) if (shortest..=LONGEST).contains(&value) => Ok(value),
            Ok(value) => {
                let [value, shortest] = [value, shortest].map(humantime::format_duration);
                refuse(&label, format!("{value} is out of range; use {shortest} to 24h"))
            }
            Err(error) => refuse(&label, error),
        }
    }

    pub fn switch(&self, name: &str) -> Result<bool, SettingError> {
        match self.text(name).map(|text| text.to_lowercase()).as_deref() {
            Some("1" | "true" | "yes" | "on") => Ok(true),
            Some("0" | "false" | "no" | "off") | None => Ok(false),
            Some(other) => {
                refuse(&format!("GPU_SAMPLER_{name}"), format!("{other:?} is not 1 or 0"))
            }
        }
    }

    pub fn run_dir(&self) -> Result<PathBuf, SettingError> {
        match self.path("RUN_DIR") {
            Some(path) if !run_dir::is_plain(&path) => refuse(
                "GPU_SAMPLER_RUN_DIR",
                format!("{path:?} is not an absolute path without quotes or a comment"),
            ),
            path => Ok(path.unwrap_or_else(|| run_dir::DEFAULT.into())),
        }
    }

    pub fn fallback(&self) -> Result<Fallback, SettingError> {
        let Some(text) = self.text("FALLBACK") else { return Ok(Fallback::None) };
        Fallback::named(&text).map_or_else(
            || refuse("GPU_SAMPLER_FALLBACK", format!("{text:?} is not procfs or none")),
            Ok,
        )
    }

    /// Relative entries are dropped, since a daemon's working directory may be a job's. So is the
    /// proxy's folder, since the sampler needs the real library.
    pub fn library_path(&self) -> Option<OsString> {
        let value = self.raw("LD_LIBRARY_PATH")?;
        let is_wanted =
            |folder: &PathBuf| folder.is_absolute() && !folder.ends_with("gpu-sampler/proxy");
        env::join_paths(env::split_paths(&value).filter(is_wanted)).ok()
    }
}
