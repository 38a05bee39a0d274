//! Gives a daemon of Slurm's only the proxies of the libraries that its node has. Slurm takes a proxy for
//! the library, and would otherwise use a GPU plugin that it does not use without us.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use crate::settings_file;
use crate::sys::own_library;

const ROCM_SMI: &CStr = c"librocm_smi64.so";

/// Whether Slurm may find NVML here, or a setting stands in for it.
pub fn needs_nvml_proxy() -> bool {
    let is_set = || {
        let mut variables = settings_file::environment();
        settings_file::fill_in(&mut variables, settings_file::read().0);
        ["LIBRARY", "SIMULATE", "FALLBACK"]
            .iter()
            .any(|name| variables.contains_key(&format!("GPU_SAMPLER_{name}")))
    };
    Path::new("/proc/driver/nvidia").exists()
        || [c"libnvidia-ml.so.1", c"libnvidia-ml.so"].into_iter().any(is_installed)
        || is_set()
}

/// It binds no other library's symbols until Slurm's `dlopen` finds it under the real one's name.
pub fn load_rocm_smi_proxy() {
    let beside = own_library().map(|ours| ours.with_file_name(&*ROCM_SMI.to_string_lossy()));
    let path = beside.and_then(|path| CString::new(path.into_os_string().into_vec()).ok());
    if let Some(path) = path.filter(|_| is_installed(ROCM_SMI)) {
        // SAFETY: the name is a C string, and the library is ours.
        unsafe {
            libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
            libc::dlerror();
        }
    }
}

fn is_installed(library: &CStr) -> bool {
    // SAFETY: the name is a C string. With `RTLD_NOLOAD` the loader looks for the file, maps nothing,
    // and leaves an error only if it finds none.
    unsafe {
        libc::dlerror();
        libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlerror().is_null()
    }
}
