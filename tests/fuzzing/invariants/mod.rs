//! What must hold for any input, one module for each target in `fuzz/`.
//!
//! Each `check` panics if an invariant breaks, and returns how many answers it got to examine.

pub mod agent;
pub mod conversation;
pub mod frame;
pub mod metrics;
mod plausible;
mod playback;
pub mod policy;
pub mod records;
pub mod session;
mod wire;
