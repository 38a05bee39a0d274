//! Lays a process list out in the caller's buffer.

use crate::scenario::Style;

pub struct Record {
    pub pid: u32,
    pub memory: u64,
    pub instance: Option<u32>,
}

/// `buffer` is what the driver believes it was given: its capacity in records of `stride` bytes.
pub fn write(buffer: &mut [u8], records: &[Record], stride: usize, style: Style) {
    if style == Style::Wiped {
        buffer.fill(0);
    }
    for (slot, record) in buffer.chunks_exact_mut(stride).zip(records) {
        match style {
            Style::Whole => slot.fill(0),
            Style::Dirty => slot.fill(0xcc),
            Style::Fields | Style::Wiped => {}
        }
        slot[..4].copy_from_slice(&record.pid.to_ne_bytes());
        slot[8..16].copy_from_slice(&record.memory.to_ne_bytes());
        if stride >= 24 {
            let (gpu, compute) = record.instance.map_or((u32::MAX, u32::MAX), |id| (id, 0));
            slot[16..20].copy_from_slice(&gpu.to_ne_bytes());
            slot[20..24].copy_from_slice(&compute.to_ne_bytes());
        }
    }
}
