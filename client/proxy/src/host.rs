//! The process that loaded us, and its settings.
//!
//! slurmstepd later takes on parts of the job's environment, so that is read as the library loads.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs, ptr};

use gpu_sampler_node::daemon::{self, Daemon, PRELOADER, PROXY};
use gpu_sampler_node::os::{object_of, own_library};
use gpu_sampler_node::settings_file::{self, Variables};
use gpu_sampler_node::{locate, procfs, run_dir};

use crate::complain;

pub struct Host {
    pub daemon: Option<Daemon>,
    /// The size of a `_v3` process record.
    pub record_bytes: usize,
    pub run_dir: PathBuf,
    /// For the agent, which checks them.
    pub variables: Variables,
}

static ENVIRONMENT: OnceLock<Variables> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    let _ = std::panic::catch_unwind(|| {
        ENVIRONMENT.get_or_init(settings_file::environment);
        spare_children();
    });
}

/// Slurm's daemons hand their environment to container runtimes and helpers, which need the real NVML.
fn spare_children() -> Option<()> {
    Daemon::of("self")?;
    let preload = env::var_os("LD_PRELOAD")?;
    let inheritable = daemon::swap(&preload, own_library()?.parent()?, &PROXY, &PRELOADER)?;
    // SAFETY: the variable names this library, so it loads before `main` can start a thread.
    unsafe { env::set_var("LD_PRELOAD", inheritable) };
    Some(())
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
        let mut variables = ENVIRONMENT.get_or_init(settings_file::environment).clone();
        let (from_file, complaint) = settings_file::read();
        settings_file::fill_in(&mut variables, from_file);
        if let Some(complaint) = complaint {
            complain(&complaint);
        }
        // The sampler needs the real library.
        if let (Some(path), Some(ours)) = (variables.get_mut("LD_LIBRARY_PATH"), own_library()) {
            let others = env::split_paths(path).filter(|folder| Some(&**folder) != ours.parent());
            *path = env::join_paths(others).unwrap_or_default();
        }
        let record_bytes = match trimmed(&variables, "GPU_SAMPLER_RECORD_BYTES") {
            Some(bytes) if bytes == "32" => 32,
            Some(other) if other != "24" => {
                complain(&format!("GPU_SAMPLER_RECORD_BYTES: {other:?} is not 24 or 32; using 24"));
                24
            }
            _ => 24,
        };
        let chosen = trimmed(&variables, "GPU_SAMPLER_RUN_DIR").map(Path::new);
        let folder = chosen.filter(|path| run_dir::is_plain(path));
        let run_dir = folder.unwrap_or(Path::new(run_dir::DEFAULT)).components().collect();
        Self { daemon: Daemon::of("self"), record_bytes, run_dir, variables }
    }

    pub fn is_slurmstepd(&self) -> bool {
        self.daemon == Some(Daemon::Slurmstepd)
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

thread_local! {
    /// Slurm's GPU plugin has called on this thread, and no library has called `nvmlInit` since.
    pub static IS_SLURMS_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Whether the call in progress came from another library than Slurm's GPU plugin, as hwloc's do.
pub fn caller_is_another_library() -> bool {
    if IS_SLURMS_THREAD.get() {
        return false;
    }
    let (mut frames, ours) = ([ptr::null_mut(); 32], own_library());
    // SAFETY: `frames` has the room that is claimed.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) };
    let mut libraries =
        frames.iter().take(depth.max(0) as usize).map(|frame| object_of(frame.addr()));
    let caller = libraries.find(|library| *library != ours).flatten();
    let is_another = caller.is_some_and(|library| !library.ends_with("gpu_nvml.so"));
    IS_SLURMS_THREAD.set(!is_another);
    is_another
}
