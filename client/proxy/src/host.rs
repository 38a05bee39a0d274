//! The process that loaded us, and the settings that it had then.
//!
//! slurmstepd later overwrites its command line and takes on parts of the job's environment, so
//! both are read as the library loads.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::time::Instant;
use std::{env, fs, ptr};

use gpu_sampler_client::Client;
use gpu_sampler_client::internals::{Settings, object_of, own_library, procfs};

pub struct Host {
    pub loaded: Instant,
    pub is_slurmstepd: bool,
    /// The sampler found us where it looked for the real library.
    pub is_sampler: bool,
    /// The size of a `_v3` process record.
    pub record_bytes: usize,
    pub settings: Settings,
    /// Settings that were refused. A typo must not take a node's GPUs away, so defaults stand in.
    pub complaints: Vec<String>,
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    let _ = std::panic::catch_unwind(get);
}

pub fn get() -> Option<&'static Host> {
    static HOST: OnceLock<Option<Host>> = OnceLock::new();
    HOST.get_or_init(read).as_ref()
}

fn read() -> Option<Host> {
    let (mut settings, mut complaints) = Client::builder().forgiving_settings()?;
    let own_folder = own_library().and_then(|path| Some(path.parent()?.to_owned()));
    settings.library_path = settings.library_path.and_then(|path| {
        env::join_paths(
            env::split_paths(&path).filter(|folder| Some(folder) != own_folder.as_ref()),
        )
        .ok()
    });
    let record_bytes = match settings.record_bytes.as_deref() {
        Some("32") => 32,
        Some("24") | None => 24,
        Some(other) => {
            complaints.push(format!("GPU_SAMPLER_RECORD_BYTES: {other:?} is not 24 or 32"));
            24
        }
    };
    if let Some(folder) = settings.report_dir.take_if(|folder| folder.is_relative()) {
        complaints.push(format!("GPU_SAMPLER_REPORT_DIR: {folder:?} is not an absolute path"));
    }
    let file = |name| fs::read(format!("/proc/self/{name}")).unwrap_or_default();
    let (is_slurmstepd, is_sampler) =
        (file("comm").starts_with(b"slurmstepd"), file("cmdline") == procfs::SAMPLER_COMMAND);
    Some(Host {
        loaded: Instant::now(),
        is_slurmstepd,
        is_sampler,
        record_bytes,
        settings,
        complaints,
    })
}

/// The job and step, from a title such as `slurmstepd: [17.batch]`.
pub fn step() -> Option<(String, String)> {
    let title = fs::read("/proc/self/cmdline").ok()?;
    let step = String::from_utf8_lossy(title.strip_prefix(b"slurmstepd: [")?)
        .split(']')
        .next()?
        .to_owned();
    let (job, step) = step.split_once('.')?;
    // The step that hosts a step manager has a remark after its id.
    Some((job.into(), step.split(' ').next()?.into()))
}

/// Whether the call in progress came from another library than Slurm's GPU plugin, as hwloc's do.
pub fn caller_is_another_library() -> bool {
    let (mut frames, ours) = ([ptr::null_mut(); 32], own_library());
    // SAFETY: `frames` has the room that is claimed.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) };
    let mut libraries =
        frames.iter().take(depth.max(0) as usize).map(|frame| object_of(frame.addr()));
    let caller = libraries.find(|library| *library != ours).flatten();
    caller.is_some_and(|library| !library.ends_with("gpu_nvml.so"))
}
