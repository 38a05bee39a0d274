//! Where a C caller's calls and pointers come in.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

use gpu_sampler_nvml_abi::NVML_ERROR_INVALID_ARGUMENT;

use crate::Answer;

/// `None` after a panic, which never crosses into the host.
pub fn without_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    static SILENCE: std::sync::Once = std::sync::Once::new();
    // The hook belongs to this library's own copy of std.
    SILENCE
        .call_once(|| std::panic::set_hook(Box::new(|panic| crate::complain(&panic.to_string()))));
    catch_unwind(AssertUnwindSafe(work)).ok()
}

pub fn checked<T>(pointer: *mut T) -> Answer<NonNull<T>> {
    NonNull::new(pointer).ok_or(NVML_ERROR_INVALID_ARGUMENT)
}

/// # Safety
/// `out` is null or writable.
pub unsafe fn put<T>(out: *mut T, value: T) -> Answer<()> {
    // SAFETY: the caller's promise.
    checked(out).map(|out| unsafe { out.write(value) })
}

/// # Safety
/// `out` is null or writable for as many bytes.
pub unsafe fn put_bytes<T>(out: *mut T, bytes: &[u8]) -> Answer<()> {
    // SAFETY: the caller's promise.
    checked(out)
        .map(|out| unsafe { out.cast::<u8>().as_ptr().copy_from(bytes.as_ptr(), bytes.len()) })
}
