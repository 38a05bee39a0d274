//! Memory for the driver to write to: off our heap, pre-filled, and ending at a guard page.
#![allow(unsafe_code)]

use std::{io, ptr, slice};

use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use super::fill::FILL;

/// Added to every request, for a driver whose struct has grown.
const SLACK_BYTES: usize = 1024;
/// A multiple of every page size. Pages cost nothing until they are touched.
const USABLE_BYTES: usize = 2 << 20;
const GUARD_BYTES: usize = 1 << 20;

/// Never unmapped, since a driver may keep a pointer that it was given.
pub struct Scratch {
    guard: *mut u8,
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        let length = GUARD_BYTES + USABLE_BYTES + GUARD_BYTES;
        // SAFETY: a fresh anonymous mapping, of which the middle is opened up.
        unsafe {
            let all =
                mm::mmap_anonymous(ptr::null_mut(), length, ProtFlags::empty(), MapFlags::PRIVATE)?;
            let usable = all.byte_add(GUARD_BYTES);
            mm::mprotect(usable, USABLE_BYTES, MprotectFlags::READ | MprotectFlags::WRITE)?;
            Ok(Self { guard: usable.byte_add(USABLE_BYTES).cast() })
        }
    }

    /// At least `bytes` and the slack, aligned to 16, holding only [`FILL`].
    pub fn prepare(&mut self, bytes: usize) -> &mut [u8] {
        let buffer = self.contents(bytes);
        buffer.fill(FILL);
        buffer
    }

    /// The buffer that [`Self::prepare`] gave for the same size, as it is now.
    pub fn contents(&mut self, bytes: usize) -> &mut [u8] {
        let length = (bytes + SLACK_BYTES).next_multiple_of(16);
        assert!(length <= USABLE_BYTES);
        // SAFETY: within the usable part, which only this borrow of `self` reaches.
        unsafe { slice::from_raw_parts_mut(self.guard.sub(length), length) }
    }
}
