//! A simulated driver with NVML's C interface. None of its figures is real.
//!
//! Linked in, it is set up by [`install`] and reached through [`symbol`]. Built as a shared
//! library and named `libnvidia-ml.so*`, it reads the scenario `<its own path>.toml`.
//!
#![doc = include_str!("../README.md")]

mod amd;
mod answers;
mod builtin;
mod driver;
mod exports;
pub mod history;
mod job;
mod mischief;
mod records;
mod scenario;

pub use builtin::builtins;
pub use driver::install;
pub use exports::symbol;
pub use scenario::{Scenario, ScenarioError};
