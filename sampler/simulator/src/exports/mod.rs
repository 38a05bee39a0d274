//! The C interface: the table of symbols, and what happens as the library comes and goes.
#![allow(unsafe_code)]

mod call;
mod discovery;
mod functions;
mod health;
mod monitors;

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gpu_sampler_nvml_abi::*;

use crate::driver;

mod all {
    pub use super::{discovery::*, functions::*, health::*, monitors::*};
}

macro_rules! lookup {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        fn lookup(name: &str) -> Option<*mut c_void> {
            match name {
                $(stringify!($name) => {
                    let declared: unsafe extern "C" fn($($type),*) -> nvmlReturn_t = all::$name;
                    Some(declared as *mut c_void)
                })*
                _ => None,
            }
        }
    };
}
gpu_sampler_nvml_abi::functions!(lookup);

/// What `dlsym` would give for `name` under the installed scenario.
pub fn symbol(name: &str) -> Option<*mut c_void> {
    static LOADED: std::sync::Once = std::sync::Once::new();
    LOADED.call_once(|| driver::pass("load"));
    let missing = driver::lock().as_ref()?.scenario.missing.iter().any(|p| p.matches(name));
    lookup(name).filter(|_| !missing)
}

/// Tells a caller that loaded this library by path that it is not the real one.
#[unsafe(no_mangle)]
extern "C" fn gpu_sampler_simulated_driver() {}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_UNLOAD: extern "C" fn() = on_unload;

extern "C" fn on_load() {
    match scenario_beside_library().map(|file| driver::install(&file)) {
        Some(Ok(())) => driver::pass("load"),
        Some(Err(error)) => eprintln!("simulated driver: {error}"),
        None => {}
    }
}

extern "C" fn on_unload() {
    driver::pass("unload");
}

/// `None` where this code is linked into a program.
fn scenario_beside_library() -> Option<PathBuf> {
    // SAFETY: all zeros is a valid `Dl_info`; on success `dli_fname` is a C string that lives
    // as long as this library.
    let path = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(on_load as *const c_void, &mut info) != 0;
        (found && !info.dli_fname.is_null()).then(|| CStr::from_ptr(info.dli_fname))?
    };
    let mut path = PathBuf::from(OsStr::from_bytes(path.to_bytes()));
    path.file_name().filter(|name| name.as_bytes().starts_with(b"libnvidia-ml.so"))?;
    path.as_mut_os_string().push(".toml");
    Some(path)
}
