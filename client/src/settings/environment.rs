//! The variables that fill in for options.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use gpu_sampler_os::settings_file::Variables;
use gpu_sampler_os::settings_table::{self, PREFIX};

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

    /// The value of the setting with this short `name`, or else its default.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        let name = format!("{PREFIX}{name}");
        let value = self.raw(&name).unwrap_or_else(|| settings_table::default(&name).into());
        (!value.is_empty()).then(|| OsStr::from_bytes(value.as_bytes().trim_ascii()).into())
    }

    fn text(&self, name: &str) -> String {
        self.path(name).unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn duration(
        &self,
        option: Option<Duration>,
        name: &str,
        shortest: Duration,
    ) -> Result<Duration, SettingError> {
        let (label, value) = match option {
            None => (format!("{PREFIX}{name}"), parse_duration(&self.text(name))),
            Some(option) => (name.to_lowercase().replace('_', " "), Ok(option)),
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
        let text = self.text(name);
        let refused = || refuse(&format!("{PREFIX}{name}"), format!("{text:?} is not 1 or 0"));
        settings_table::switch(&text).map_or_else(refused, Ok)
    }

    pub fn run_dir(&self) -> Result<PathBuf, SettingError> {
        match self.path("RUN_DIR") {
            Some(path) if !run_dir::is_plain(&path) => refuse(
                "GPU_SAMPLER_RUN_DIR",
                format!("{path:?} is not an absolute path without quotes or a comment"),
            ),
            path => Ok(path.unwrap_or_default()),
        }
    }

    pub fn fallback(&self) -> Result<Fallback, SettingError> {
        let text = self.text("FALLBACK");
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
