//! The first twelve bytes in each direction. Their layout never changes.

use crate::Error;

/// The length of a greeting.
pub const LENGTH: usize = 12;

const MAGIC: [u8; 8] = *b"GPUSMPLR";

/// The range of protocol versions that one side speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Greeting {
    /// The oldest version.
    pub oldest: u16,
    /// The newest version.
    pub newest: u16,
}

impl Greeting {
    /// What this build speaks. A job's client can be weeks older than the sampler program, so the
    /// bytes of this version stay as they are.
    pub const OURS: Self = Self { oldest: 3, newest: 3 };

    /// The bytes to send.
    pub fn encode(self) -> Vec<u8> {
        [&MAGIC[..], &self.oldest.to_le_bytes(), &self.newest.to_le_bytes()].concat()
    }

    /// Reads the peer's greeting.
    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        match *bytes.strip_prefix(&MAGIC).unwrap_or_default() {
            [a, b, c, d] => {
                Ok(Self { oldest: u16::from_le_bytes([a, b]), newest: u16::from_le_bytes([c, d]) })
            }
            _ => Err(Error::NotAHandshake),
        }
    }

    /// Whether the two can talk.
    pub fn shares_a_version_with(self, peer: Self) -> bool {
        self.newest.min(peer.newest) >= self.oldest.max(peer.oldest)
    }
}
