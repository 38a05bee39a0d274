//! Notices a driver that leaks.

use std::io;
use std::os::fd::AsRawFd;

use crate::os;

/// Growth is counted from the first sample, so that a driver which is merely large is not
/// restarted for every sample.
const MEMORY_GROWTH_BYTES: u64 = 64 << 20;
const DESCRIPTOR_GROWTH: i32 = 256;

#[derive(Default)]
pub struct LeakWatch {
    first: Option<(u64, i32)>,
}

impl LeakWatch {
    pub fn is_excessive(&mut self) -> bool {
        // Leaked descriptors push up the lowest free one.
        let Ok(lowest_free) = rustix::io::dup(io::stdin()).map(|copy| copy.as_raw_fd()) else {
            return true;
        };
        let memory = os::peak_resident_bytes();
        let (first_memory, first_free) = *self.first.get_or_insert((memory, lowest_free));
        memory > first_memory + MEMORY_GROWTH_BYTES || lowest_free > first_free + DESCRIPTOR_GROWTH
    }
}
