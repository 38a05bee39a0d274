//! The records that gpu-sampler stores, and the report folder. `docs/json.md` describes their keys.
//!
//! It has no stable API: programs read the JSON.
#![allow(missing_docs)]

pub mod folder;
pub mod hostlist;
mod job;
pub mod live;
mod slurm_length;
pub mod stored;
mod sums;

pub use job::{Day, GpuRecord, IncidentRecord, Record, State, whole_percents};
pub use slurm_length::slurm_length;
pub use sums::{Sums, share};
