//! All that the proxies have in common: everything but the vendors' interfaces.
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
#![allow(missing_docs)]

mod agent;
pub mod boundary;
pub mod host;
mod link;
pub mod polls;
pub mod relay;

use std::sync::{Mutex, MutexGuard, PoisonError};

use gpu_sampler_nvml_abi::nvmlReturn_t;
use gpu_sampler_os::fork::PerProcess;
use gpu_sampler_os::syslog;
use gpu_sampler_protocol::{limits, text};

/// Whatever the library, a failure of ours has one of NVML's codes.
pub type Answer<T> = Result<T, nvmlReturn_t>;

/// The most lines that one process sends to syslog.
const MOST_COMPLAINTS: usize = 16;

/// Logs `line`, unless it has been logged before.
fn complain(line: &str) {
    static LOGGED: PerProcess<Mutex<Vec<String>>> = PerProcess::new();
    let line = text::printable(line.as_bytes(), limits::TEXT_BYTES);
    // Never waits, since the panic hook calls this.
    if let Ok(mut logged) = LOGGED.get(Mutex::default).try_lock()
        && logged.len() < MOST_COMPLAINTS
        && !logged.contains(&line)
    {
        syslog::send(libc::LOG_ERR, &line);
        logged.push(line);
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
