//! The C interface. Like NVML, it takes the caller's word for pointers that are not null.
#![allow(unsafe_code, non_snake_case)]

mod handles;
mod polled;
mod relayed;
mod unsupported;

use gpu_sampler_nvml_abi::*;
use gpu_sampler_proxy_common::boundary::{self, checked, put, put_bytes};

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

fn guarded(work: impl FnOnce() -> Answer<()>) -> nvmlReturn_t {
    boundary::without_panic(work).unwrap_or(Err(NVML_ERROR_UNKNOWN)).err().unwrap_or(NVML_SUCCESS)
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
