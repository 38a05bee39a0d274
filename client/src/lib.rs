//! Samples GPUs through a sacrificial process, so that a driver can never kill its caller.
//!
//! ```no_run
//! let mut client = gpu_sampler_client::Client::builder().build()?;
//! match client.sample() {
//!     Ok(sample) => println!("{} GPUs", sample.gpus.len()),
//!     Err(reason) => println!("no sample: {reason}"),
//! }
//! # Ok::<(), gpu_sampler_client::SettingError>(())
//! ```
//!
//! A [`Client`] samples when asked. A [`Monitor`] runs one in the background, and keeps the
//! [`Totals`] of each [`Job`] attached to it.
//!
//! Nothing here loads vendor code, prints, panics or changes the host's signal state. Changes of
//! state go to the [`log`] crate.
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

mod client;
mod error;
mod fault;
#[cfg(feature = "json")]
pub mod json;
mod logbook;
mod monitor;
pub mod policy;
mod sampler;
mod settings;
mod status;
pub mod status_file;

use gpu_sampler_os::{fork, procfs, run_dir, sys};

pub use client::Client;
pub use error::Error;
pub use fault::{Fault, FaultKind};
pub use gpu_sampler_accounting::{
    Choice, EnergyMethod, GpuTotals, Incidents, Members, Point, Scope, SmMethod, Totals, Usage,
    Variables, shares,
};
pub use gpu_sampler_protocol::{
    Driver, Gpu, GpuId, GpuStatus, Kinds, Problem, ProblemKind, Process, Sample, Slice, Source,
    ThrottleReasons, Vendor,
};
pub use monitor::{Job, Monitor, Reading};
pub use settings::{Builder, Fallback, SettingError, Settings, parse_duration};
pub use status::{State, Status};
