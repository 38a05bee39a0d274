//! Loads a driver and looks up its functions.
#![allow(unsafe_code, non_snake_case)]

use std::error::Error;
use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gpu_sampler_nvml_abi::*;
use gpu_sampler_protocol::message::DriverChoice;
use gpu_sampler_protocol::{Problem, ProblemKind, Source, limits, text};
use libloading::os::unix::{Library as Handle, RTLD_LOCAL, RTLD_NOW};

use crate::backend::activity::Activity;

const SYSTEM_LIBRARY: &str = "libnvidia-ml.so.1";

/// A function that the driver may or may not export.
#[derive(Clone, Copy)]
pub struct Function<F> {
    pub name: &'static str,
    pub pointer: Option<F>,
}

macro_rules! table {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        pub struct Table {
            $(pub $name: Function<unsafe extern "C" fn($($type),*) -> nvmlReturn_t>,)*
        }

        impl Table {
            /// The function of this name, with its signature forgotten.
            pub fn find(&self, name: &str) -> Option<Function<*const c_void>> {
                match name {
                    $(stringify!($name) => Some(Function {
                        name: self.$name.name,
                        pointer: self.$name.pointer.map(|function| function as *const c_void),
                    }),)*
                    _ => None,
                }
            }

            fn resolve(lookup: impl Fn(&str) -> Option<*mut c_void>) -> Self {
                Self {$($name: Function {
                    name: stringify!($name),
                    // SAFETY: a function of this name has this signature in nvml.h.
                    pointer: lookup(stringify!($name)).map(|address| unsafe {
                        std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> nvmlReturn_t>(address)
                    }),
                },)*}
            }
        }
    };
}
gpu_sampler_nvml_abi::functions!(table);

pub struct Library {
    pub table: Table,
    /// `None` for the simulated driver that is linked in.
    pub name: Option<String>,
    pub source: Source,
}

impl Library {
    /// The file that the loader chose.
    pub fn path(&self) -> Option<PathBuf> {
        let inside = ["nvmlInit_v2", "nvmlInitWithFlags"]
            .iter()
            .find_map(|name| self.table.find(name)?.pointer);
        let inside = inside.filter(|_| self.name.is_some())?;
        // SAFETY: all zeros is a valid `Dl_info`, and the name lives as long as the library.
        let name = unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            let is_found = libc::dladdr(inside, &mut info) != 0 && !info.dli_fname.is_null();
            is_found.then(|| CStr::from_ptr(info.dli_fname))?
        };
        Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize().ok()
    }
}

/// Runs vendor code, and leaves the driver's kind in `activity`. A library is never unloaded.
pub fn load(choice: &DriverChoice, activity: &Activity) -> Result<Library, Problem> {
    let _call = activity.calling("dlopen");
    let name = match choice {
        DriverChoice::Simulated(scenario) => {
            activity.set_source(Source::Simulated);
            gpu_sampler_simulator::install(Path::new(OsStr::from_bytes(scenario)))
                .map_err(|error| Problem::new(ProblemKind::BadScenario, error))?;
            return Ok(Library {
                table: Table::resolve(gpu_sampler_simulator::symbol),
                name: None,
                source: Source::Simulated,
            });
        }
        DriverChoice::Library(path) => OsStr::from_bytes(path),
        _ => OsStr::new(SYSTEM_LIBRARY),
    };
    // SAFETY: none can be had for foreign code; this process exists to take that risk.
    let handle = unsafe { Handle::open(Some(name), RTLD_NOW | RTLD_LOCAL) }
        .map_err(|error| not_loadable(name, error.source().unwrap_or(&error)))?;
    let handle = std::mem::ManuallyDrop::new(handle);
    let lookup = |symbol: &str| {
        // SAFETY: only the address is taken here.
        let address = unsafe { handle.get::<*mut c_void>(symbol) }.ok()?.into_raw();
        (!address.is_null()).then_some(address)
    };
    let is_simulated = lookup("gpu_sampler_simulated_driver").is_some();
    let source = if is_simulated { Source::Simulated } else { Source::Nvml };
    activity.set_source(source);
    let table = Table::resolve(lookup);
    if table.nvmlInit_v2.pointer.is_none() && table.nvmlInitWithFlags.pointer.is_none() {
        return Err(not_loadable(name, "it is not NVML: it has no nvmlInit_v2"));
    }
    Ok(Library { table, name: Some(text::printable(name.as_bytes(), limits::TEXT_BYTES)), source })
}

fn not_loadable(name: &OsStr, why: impl std::fmt::Display) -> Problem {
    let searched = !name.as_bytes().contains(&b'/');
    let place = if searched { " from LD_LIBRARY_PATH or the system's library folders" } else { "" };
    let (name, why) = (name.display().to_string(), why.to_string());
    let why = why.strip_prefix(&format!("{name}: ")).unwrap_or(&why);
    Problem::new(
        ProblemKind::NoLibrary,
        format!(
            "cannot load {name}{place}: {why}. Install NVIDIA's driver, or name its library with \
             --library or GPU_SAMPLER_LIBRARY. To try without a GPU, use --simulate healthy"
        ),
    )
}
