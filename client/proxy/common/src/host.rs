//! The process that loaded us, and its settings.
//!
//! slurmstepd later takes on parts of the job's environment, so that is read as the library loads.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

use gpu_sampler_os::daemon::{Daemon, SLURM_CONF};
use gpu_sampler_os::settings_file::{self, Variables};
use gpu_sampler_os::sys::own_library;
use gpu_sampler_os::{locate, procfs, run_dir};

use crate::complain;

pub struct Host {
    pub daemon: Option<Daemon>,
    pub run_dir: PathBuf,
    /// For the agent, which checks them.
    pub variables: Variables,
}

static ENVIRONMENT: OnceLock<Variables> = OnceLock::new();

/// Call it as the library loads.
pub fn remember_environment() {
    ENVIRONMENT.get_or_init(environment);
}

/// The agent learns from `slurm.conf` whether a step's records are private.
fn environment() -> Variables {
    let mut variables = settings_file::environment();
    variables.extend(env::var_os(SLURM_CONF).map(|file| (SLURM_CONF.into(), file)));
    variables
}

impl Host {
    /// `None` in a sampler that found us where it looked for the real library.
    pub fn get() -> Option<&'static Self> {
        static HOST: OnceLock<Option<Host>> = OnceLock::new();
        let is_sampler =
            || fs::read("/proc/self/cmdline").is_ok_and(|words| words == procfs::SAMPLER_COMMAND);
        HOST.get_or_init(|| (!is_sampler()).then(Self::read)).as_ref()
    }

    /// A typo must not take a node's GPUs away, so a default stands in for each bad setting.
    fn read() -> Self {
        let mut variables = ENVIRONMENT.get_or_init(environment).clone();
        let (from_file, complaint) = settings_file::read_fixed();
        settings_file::fill_in(&mut variables, from_file);
        if let Some(complaint) = complaint {
            complain(&complaint);
        }
        // The sampler needs the real library.
        if let (Some(path), Some(ours)) = (variables.get_mut("LD_LIBRARY_PATH"), own_library()) {
            let others = env::split_paths(path).filter(|folder| Some(&**folder) != ours.parent());
            *path = env::join_paths(others).unwrap_or_default();
        }
        let chosen = trimmed(&variables, "GPU_SAMPLER_RUN_DIR").map(Path::new);
        let folder = chosen.filter(|path| run_dir::is_plain(path));
        let run_dir = folder.unwrap_or(Path::new(run_dir::DEFAULT)).components().collect();
        Self { daemon: Daemon::of("self"), run_dir, variables }
    }

    pub fn is_slurmstepd(&self) -> bool {
        self.daemon == Some(Daemon::Slurmstepd)
    }

    /// The setting `name`, if it is one of the two `sizes` that a struct has had.
    pub fn size(&self, name: &str, sizes: [usize; 2]) -> Option<usize> {
        let text = trimmed(&self.variables, name)?;
        let size = sizes.into_iter().find(|size| *text == *size.to_string());
        if size.is_none() {
            complain(&format!(
                "{name}: {text:?} is not {} or {}; using the default",
                sizes[0], sizes[1]
            ));
        }
        size
    }

    /// The `gpu-sampler` program, or where it was looked for.
    pub fn program(&self) -> Result<PathBuf, String> {
        match trimmed(&self.variables, "GPU_SAMPLER_BINARY") {
            Some(chosen) => std::path::absolute(chosen).map_err(|error| error.to_string()),
            None => locate::binary(),
        }
    }
}

fn trimmed<'a>(variables: &'a Variables, name: &str) -> Option<&'a OsStr> {
    Some(OsStr::from_bytes(variables.get(name)?.as_bytes().trim_ascii()))
}
