//! The vendor-neutral data model of gpu-sampler, and how it crosses a pipe.
//!
//! The sampler's heap may be corrupt, so every byte is untrusted: [`frame`] caps sizes before
//! it allocates and hands out only messages that passed [`Validate`].
//!
#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used))]

pub mod agent;
mod capped;
pub mod conversation;
pub mod extras;
pub mod figures;
pub mod frame;
pub mod handshake;
mod layout;
pub mod limits;
pub mod message;
mod model;
pub mod probe;
pub mod relay;
pub mod text;
mod validate;

pub use figures::{ThrottleReasons, Vendor};
pub use model::{
    Driver, Gpu, GpuId, GpuStatus, Kinds, Problem, ProblemKind, Process, Sample, Slice, Source,
};
pub use validate::Validate;

/// Why bytes were not accepted as a message.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The peer did not open with the handshake.
    #[error("the first bytes are not a gpu-sampler handshake")]
    NotAHandshake,
    /// The frame has this many bytes, more than [`limits::FRAME_BYTES`].
    #[error("a frame of {0} bytes exceeds the limit of {max}", max = limits::FRAME_BYTES)]
    Oversized(usize),
    /// The body is not a message, or a list in it is over its limit.
    #[error("a frame does not hold a message")]
    Malformed,
    /// Bytes follow the message.
    #[error("bytes follow the end of a message")]
    TrailingBytes,
    /// The named value cannot be true.
    #[error("a frame holds an implausible {0}")]
    Implausible(&'static str),
}
