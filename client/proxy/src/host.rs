//! The process that loaded us, and the settings that it had then.
//!
//! slurmstepd later overwrites its command line and takes on parts of the job's environment, so
//! both are read as the library loads.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;
use std::time::Instant;
use std::{env, fs, mem, ptr};

use gpu_sampler_client::Client;
use gpu_sampler_client::internals::{Settings, own_library};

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
    // SAFETY: `getauxval` has no preconditions.
    let is_setuid = unsafe { libc::getauxval(libc::AT_SECURE) != 0 };
    let record_bytes = match env::var("GPU_SAMPLER_RECORD_BYTES").as_deref().map(str::trim) {
        Ok("32") if !is_setuid => 32,
        Ok("" | "24" | "32") | Err(_) => 24,
        Ok(other) => {
            complaints.push(format!("GPU_SAMPLER_RECORD_BYTES: {other:?} is not 24 or 32"));
            24
        }
    };
    if let Some(folder) = settings.report_dir.take_if(|folder| folder.is_relative()) {
        complaints.push(format!("GPU_SAMPLER_REPORT_DIR: {folder:?} is not an absolute path"));
    }
    let file = |name| fs::read(format!("/proc/self/{name}")).unwrap_or_default();
    let (is_slurmstepd, is_sampler) =
        (file("comm").starts_with(b"slurmstepd"), file("cmdline") == b"gpu-sampler\0serve\0");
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
    let mut frames = [ptr::null_mut(); 32];
    // SAFETY: `frames` has the room that is claimed, all zeros is a valid `Dl_info`, and a name
    // lives as long as its object, whose code is on our stack.
    unsafe {
        let object_of = |address: *const c_void| {
            let mut info: libc::Dl_info = mem::zeroed();
            (libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null()).then_some(info)
        };
        let base_of = |address| object_of(address).map(|object| object.dli_fbase);
        let (ours, program) = (
            base_of(on_load as *const c_void),
            base_of(libc::getauxval(libc::AT_PHDR) as *const c_void),
        );
        let depth = libc::backtrace(frames.as_mut_ptr(), frames.len() as i32).max(0) as usize;
        let mut objects = frames.iter().take(depth).filter_map(|frame| object_of(*frame));
        objects.find(|object| Some(object.dli_fbase) != ours).is_some_and(|caller| {
            Some(caller.dli_fbase) != program
                && !CStr::from_ptr(caller.dli_fname).to_bytes().ends_with(b"/gpu_nvml.so")
        })
    }
}
