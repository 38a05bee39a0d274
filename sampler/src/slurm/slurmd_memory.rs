//! Copies the messages that slurmd keeps ready for the steps that it starts.
//!
//! Slurm has no command that shows what a running slurmd has loaded. `slurmd -G` reads the files
//! anew, and starts enough of a second daemon to break the first. So this reads slurmd's memory
//! through `/proc`, opened read-only. That neither stops slurmd nor changes anything in it.
//!
//! Only pointers in slurmd's static variables are followed. So a message that it has freed is
//! never found, and neither is anything that a job has sent it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Slurm's `buf_t` starts with this number. A pointer to its bytes, their capacity and their length
/// follow, at these offsets.
const MAGIC: u32 = 0x4255_4545;
const POINTER_AT: usize = 8;
const LENGTH_AT: usize = 20;
const HEADER_BYTES: usize = 24;
/// Far more than slurmd has of static variables in one piece, or in one message.
const MOST_BYTES: u64 = 16 << 20;

/// The parts of a process's memory that may be read.
#[derive(Debug, Default, PartialEq)]
struct Layout {
    /// The variables of the program and of Slurm's own library.
    statics: Vec<Range<u64>>,
    /// Memory with no file behind it. To read a mapped device would run its driver's code.
    allocated: Vec<Range<u64>>,
}

pub fn messages(slurmd: u32) -> io::Result<Vec<Vec<u8>>> {
    let program = fs::read_link(format!("/proc/{slurmd}/exe"))?;
    let maps = fs::read(format!("/proc/{slurmd}/maps"))?;
    let layout = Layout::of(&String::from_utf8_lossy(&maps), &program);
    let memory = File::open(format!("/proc/{slurmd}/mem"))?;

    let mut addresses = BTreeSet::new();
    for range in &layout.statics {
        let variables = read(&memory, range.start, MOST_BYTES.min(range.end - range.start))?;
        let words = variables.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
        addresses.extend(words.filter(|address| layout.is_allocated(*address, 1)));
    }
    Ok(addresses.into_iter().filter_map(|address| message_at(address, &memory, &layout)).collect())
}

/// `None` for anything that is not a `buf_t`.
fn message_at(address: u64, memory: &File, layout: &Layout) -> Option<Vec<u8>> {
    let read_allocated = |address: u64, bytes: u64| {
        let may_read = bytes <= MOST_BYTES && layout.is_allocated(address, bytes);
        if may_read { read(memory, address, bytes).ok() } else { None }
    };
    let header = read_allocated(address, HEADER_BYTES as u64)?;
    if u32::from_ne_bytes(*header.first_chunk()?) != MAGIC {
        return None;
    }
    let pointer = u64::from_ne_bytes(*header[POINTER_AT..].first_chunk()?);
    let length = u32::from_ne_bytes(*header[LENGTH_AT..].first_chunk()?);
    read_allocated(pointer, length.into())
}

fn read(memory: &File, address: u64, bytes: u64) -> io::Result<Vec<u8>> {
    let mut buffer = vec![0; bytes as usize];
    memory.read_exact_at(&mut buffer, address)?;
    Ok(buffer)
}

impl Layout {
    /// From the text of `/proc/PID/maps`.
    fn of(maps: &str, program: &Path) -> Self {
        let mut layout = Self::default();
        let mut end_of_slurms_file = None;
        for (range, name) in maps.lines().filter_map(writable_mapping) {
            let file_name = Path::new(name).file_name().unwrap_or_default().to_string_lossy();
            if Path::new(name) == program || file_name.starts_with("libslurm") {
                end_of_slurms_file = Some(range.end);
                layout.statics.push(range);
            } else if name.is_empty() || name == "[heap]" {
                // Variables that start at zero lie straight behind those of their file.
                if name.is_empty() && end_of_slurms_file == Some(range.start) {
                    layout.statics.push(range.clone());
                }
                layout.allocated.push(range);
            }
        }
        layout
    }

    fn is_allocated(&self, address: u64, bytes: u64) -> bool {
        let later = self.allocated.partition_point(|range| range.end <= address);
        self.allocated
            .get(later)
            .is_some_and(|range| range.start <= address && bytes <= range.end - address)
    }
}

/// The addresses and the name, from a line of `maps` that is private and writable.
fn writable_mapping(line: &str) -> Option<(Range<u64>, &str)> {
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    if fields.next()? != "rw-p" {
        return None;
    }
    let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    Some((range, fields.nth(3).unwrap_or_default().trim_start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_slurms_variables_are_searched_and_no_file_or_device_is_read() {
        let maps = "\
            1000-2000 r-xp 00000000 08:01 7    /opt/my slurm/slurmd (deleted)\n\
            2000-3000 rw-p 00001000 08:01 7    /opt/my slurm/slurmd (deleted)\n\
            3000-4000 rw-p 00000000 00:00 0    [heap]\n\
            5000-6000 rw-p 00002000 08:01 8    /usr/lib/slurm/libslurmfull.so\n\
            6000-7000 rw-p 00000000 00:00 0 \n\
            7000-8000 rw-p 00003000 08:01 9    /usr/lib/libc.so.6\n\
            8000-9000 rw-p 00000000 00:00 0 \n\
            9000-a000 rw-s 00000000 00:05 3    /dev/nvidiactl\n";
        let layout = Layout::of(maps, Path::new("/opt/my slurm/slurmd (deleted)"));
        assert_eq!(layout.statics, [0x2000..0x3000, 0x5000..0x6000, 0x6000..0x7000]);
        assert_eq!(layout.allocated, [0x3000..0x4000, 0x6000..0x7000, 0x8000..0x9000]);
        assert!(layout.is_allocated(0x8ff8, 8));
        for (address, bytes) in [(0x8ff8, 9), (0x9000, 1), (0x7000, 1), (u64::MAX, 24)] {
            assert!(!layout.is_allocated(address, bytes), "{address:x}");
        }
    }
}
