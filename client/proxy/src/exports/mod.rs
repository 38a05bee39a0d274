//! The C interface. Like NVML, it takes the caller's word for pointers that are not null.
#![allow(unsafe_code, non_snake_case)]

mod polled;
mod relayed;
mod unsupported;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

use gpu_sampler_nvml_abi::*;

use crate::Answer;
use crate::proxy::Proxy;

/// Exports each function, also under its older name. `|proxy|` is the initialised proxy.
macro_rules! export {
    ($($function:ident $arguments:tt $(also $alias:ident)? |$proxy:ident| $body:expr;)*) => {
        $(export! { @each [$function $($alias)?] $arguments |$proxy| $body })*
    };
    (@each [$($function:ident)+] $arguments:tt |$proxy:ident| $body:expr) => {
        $(export! { @one $function $arguments |$proxy| $body })+
    };
    (@one $function:ident ($($argument:ident: $type:ty),*) |$proxy:ident| $body:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function($($argument: $type),*) -> nvmlReturn_t {
            super::guarded(|| {
                let $proxy = crate::proxy::Proxy::initialised()?;
                #[allow(unused_unsafe)]
                // SAFETY: a C caller passes pointers that are valid as nvml.h demands.
                unsafe { $body }
            })
        }
    };
}
use export;

/// No panic crosses into the host.
fn guarded(work: impl FnOnce() -> Answer<()>) -> nvmlReturn_t {
    static SILENCE: std::sync::Once = std::sync::Once::new();
    // The hook belongs to this library's own copy of std.
    SILENCE
        .call_once(|| std::panic::set_hook(Box::new(|panic| crate::complain(&panic.to_string()))));
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(NVML_ERROR_UNKNOWN));
    outcome.err().unwrap_or(NVML_SUCCESS)
}

fn checked<T>(pointer: *mut T) -> Answer<NonNull<T>> {
    NonNull::new(pointer).ok_or(NVML_ERROR_INVALID_ARGUMENT)
}

/// # Safety
/// `out` is null or writable.
unsafe fn put<T>(out: *mut T, value: T) -> Answer<()> {
    // SAFETY: the caller's promise.
    checked(out).map(|out| unsafe { out.write(value) })
}

/// # Safety
/// `out` is null or writable for as many bytes.
unsafe fn put_bytes<T>(out: *mut T, bytes: &[u8]) -> Answer<()> {
    // SAFETY: the caller's promise.
    checked(out)
        .map(|out| unsafe { out.cast::<u8>().as_ptr().copy_from(bytes.as_ptr(), bytes.len()) })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> nvmlReturn_t {
    guarded(|| Proxy::get()?.init())
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit() -> nvmlReturn_t {
    nvmlInit_v2()
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInitWithFlags(_flags: c_uint) -> nvmlReturn_t {
    nvmlInit_v2()
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> nvmlReturn_t {
    guarded(|| Proxy::initialised()?.shutdown())
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(code: nvmlReturn_t) -> *const c_char {
    meaning(code).as_ptr()
}
