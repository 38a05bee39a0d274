//! The mark by which the bytes that a driver has not written are known.

/// What a buffer holds before the driver sees it. No pid, amount or id is made of this byte.
pub const FILL: u8 = 0xa5;
