//! A library that stands in for `libnvidia-ml.so.1` and answers from an agent, so that no vendor
//! code is mapped into slurmd or slurmstepd. `docs/slurm.md` describes it.
//!
//! Process lists, power and energy come from the agent's snapshots, and never fail a job. Discovery
//! and clock control are relayed call by call, and do fail.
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

mod clocks;
mod exports;
mod lists;
mod loading;
mod proxy;

use gpu_sampler_proxy_common::{Answer, lock, polls};
