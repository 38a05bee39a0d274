//! A library that stands in for `libnvidia-ml.so.1` and answers from an agent, so that no vendor
//! code is mapped into slurmd or slurmstepd. `docs/slurm.md` describes it.
//!
//! Process lists, power and energy come from the agent's snapshots ([`polls`]), and never fail a
//! job. Discovery and clock control are relayed call by call ([`relay`]), and do fail.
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
#![allow(rustdoc::private_intra_doc_links)]

mod agent;
mod clocks;
mod exports;
mod host;
mod link;
mod lists;
mod polls;
mod proxy;
mod relay;

use std::sync::{Mutex, MutexGuard, PoisonError};

use gpu_sampler_node::syslog;
use gpu_sampler_nvml_abi::nvmlReturn_t;
use gpu_sampler_protocol::{limits, text};

type Answer<T> = Result<T, nvmlReturn_t>;

/// The most lines that one process sends to syslog.
const MOST_COMPLAINTS: usize = 16;

/// Logs `line`, unless it has been logged before.
fn complain(line: &str) {
    static LOGGED: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let line = text::printable(line.as_bytes(), limits::TEXT_BYTES);
    // Never waits: in a forked child, the holder may be a thread that did not come along.
    if let Ok(mut logged) = LOGGED.try_lock()
        && logged.len() < MOST_COMPLAINTS
        && !logged.contains(&line)
    {
        syslog::send(libc::LOG_ERR, &line);
        logged.push(line);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
