//! A sampler that sends fixed bytes, whatever it is asked.

use gpu_sampler_protocol::conversation::{Broken, Transport};
use gpu_sampler_protocol::limits::FRAME_BYTES;

pub struct Playback<'a> {
    pub unread: &'a [u8],
    pub sent: Vec<u8>,
    /// Whether it hangs or dies when its bytes run out.
    pub hangs: bool,
}

impl Playback<'_> {
    pub fn end(&self) -> Broken {
        if self.hangs { Broken::Late } else { Broken::Ended }
    }
}

impl Transport for Playback<'_> {
    fn send(&mut self, bytes: &[u8]) -> Result<(), Broken> {
        self.sent.extend(bytes);
        Ok(())
    }

    fn receive(&mut self, into: &mut Vec<u8>, count: usize) -> Result<(), Broken> {
        assert!(into.len() + count <= 4 + FRAME_BYTES, "the client would allocate {count} bytes");
        into.extend(self.unread.split_off(..count).ok_or(self.end())?);
        Ok(())
    }
}
