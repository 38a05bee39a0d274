//! A library that stands in for `librocm_smi64.so`, with the 17 functions that Slurm's `gpu/rsmi`
//! imports. `docs/hardware.md` describes it.
//!
//! Use and power come from the agent, which reads the kernel's files. Discovery and clock control
//! are relayed to the real library in a sampler.
#![cfg_attr(
    not(test),
    deny(
        clippy::exit,
        clippy::expect_used,
        clippy::panic,
        clippy::print_stderr,
        clippy::print_stdout,
        clippy::unwrap_used
    )
)]

mod exports;
mod frequencies;
mod power;
mod proxy;

/// Fails with one of ROCm SMI's statuses.
type Answer<T> = Result<T, u32>;
