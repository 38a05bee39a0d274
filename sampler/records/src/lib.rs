//! The records that gpu-sampler stores, and the report folder. `docs/json.md` describes their keys.
//!
//! It has no stable API: programs read the JSON.
#![allow(missing_docs)]

pub mod folder;
pub mod hostlist;
mod job;
pub mod stored;

pub use job::{GpuRecord, IncidentRecord, Record, State, share, whole_percents};
