//! The C interface: a thin layer over the client's `Monitor` and `Job`.
//!
//! `docs/libraries.md` is its manual. `include/gpu_sampler.h` is generated from these modules, and
//! opens with the rules that every exported function's `unsafe` rests on.
#![cfg_attr(
    not(test),
    deny(
        clippy::exit,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::print_stderr,
        clippy::print_stdout,
        clippy::unreachable,
        clippy::unwrap_used
    )
)]

mod boundary;
mod exports;
mod fault;
mod handles;
mod logger;
mod options;
mod pointers;
mod reading;
mod totals;
mod values;
