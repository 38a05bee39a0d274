//! A single call that the sampler makes for its client, for what no sample holds.
//!
//! The order of fields and variants is the wire format.

use serde::{Deserialize, Serialize};

use crate::{GpuId, capped, limits};

/// A function of the driver's library, and what to call it with.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// Its name.
    pub function: String,
    /// Its arguments, in order.
    #[serde(deserialize_with = "capped::list::<_, _, { limits::ARGUMENTS }>")]
    pub arguments: Vec<Argument>,
}

impl Call {
    /// The sizes of its buffers, in order.
    pub fn buffer_sizes(&self) -> impl Iterator<Item = usize> {
        self.arguments.iter().filter_map(|argument| match argument {
            Argument::Buffer { bytes, .. } => Some(*bytes as usize),
            _ => None,
        })
    }

    /// Whether `returned` holds all of its buffers, or is a failure that holds none.
    pub fn is_answered_by(&self, returned: &Returned) -> bool {
        returned.buffers.len() == self.buffer_sizes().sum()
            || (returned.code != 0 && returned.buffers.is_empty())
    }
}

/// One argument of a [`Call`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Argument {
    /// Passed as it is.
    Number(u32),
    /// Passed as the handle of this device.
    Device(Device),
    /// Passed as a pointer to zeroed memory, whose contents come back.
    Buffer {
        /// Its size.
        bytes: u32,
        /// What it starts with: a capacity or a struct's version, else 0.
        first_word: u32,
    },
}

/// A GPU, or one of its slices. Whatever has a UUID is found by that, wherever it now stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    /// The GPU.
    pub gpu: GpuId,
    /// The slice, by its slot and UUID.
    pub slice: Option<GpuId>,
}

/// What a [`Call`] gave.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Returned {
    /// The driver's return code.
    pub code: u32,
    /// Its buffers, one after another. Empty if the device could not be found.
    #[serde(deserialize_with = "capped::list::<_, _, { limits::BUFFERS * limits::BUFFER_BYTES }>")]
    pub buffers: Vec<u8>,
}
