//! The end of what the driver printed.

use std::io::{self, PipeReader, Read};

use gpu_sampler_protocol::{limits, text};

const KEPT_BYTES: usize = 400;

pub struct Output {
    /// `None` once every writer has closed it.
    pub pipe: Option<PipeReader>,
    tail: Vec<u8>,
}

impl Output {
    pub fn new(pipe: PipeReader) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        Ok(Self { pipe: Some(pipe), tail: Vec::new() })
    }

    /// Reads at most a pipe's worth, so that a flood cannot hold the keeper here.
    pub fn drain(&mut self) {
        let mut chunk = [0; 4096];
        for _ in 0..16 {
            match self.pipe.as_ref().map(|mut pipe| pipe.read(&mut chunk)) {
                Some(Ok(0)) => self.pipe = None,
                Some(Ok(length)) => self.tail.extend(&chunk[..length]),
                _ => return,
            }
            self.tail.drain(..self.tail.len().saturating_sub(KEPT_BYTES));
        }
    }

    pub fn line(&self) -> String {
        text::printable(self.tail.trim_ascii(), limits::TEXT_BYTES)
    }
}
