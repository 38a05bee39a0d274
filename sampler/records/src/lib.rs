//! The records that gpu-sampler stores, and the report folder. `docs/json.md` describes their keys.
//!
//! It has no stable API: programs read the JSON.
#![allow(missing_docs)]

pub mod folder;
pub mod hostlist;
mod job;
pub mod stored;
mod sums;

pub use job::{GpuRecord, IncidentRecord, Record, State, whole_percents};
pub use sums::{Sums, share};
