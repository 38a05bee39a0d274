//! The record decoder is right or says unknown, and never makes anything up.

use arbitrary::{Result, Unstructured};
use gpu_sampler_protocol::limits;
use gpu_sampler_serve::backend::fill::FILL;
use gpu_sampler_serve::backend::nvml::records::{
    List, MAX_RECORD_BYTES, Record, Undecodable, decode,
};

const UNAVAILABLE: u64 = u64::MAX;
const SLACK_BYTES: usize = 1024;

/// The first byte chooses between raw bytes and a list that a driver could have written.
pub fn check(input: &[u8]) -> usize {
    let known = match input {
        [kind, count, bytes @ ..] if kind % 2 == 0 => raw(bytes, *count, kind & 2 != 0),
        [_, choices @ ..] => written(&mut Unstructured::new(choices)).unwrap_or(false),
        [] => false,
    };
    known.into()
}

/// Nobody knows the truth here, but an answer must be plausible and must stand in the buffer.
fn raw(bytes: &[u8], count: u8, padded: bool) -> bool {
    let count = if count == u8::MAX { usize::MAX } else { count.into() };
    let buffer = [bytes, &[FILL; SLACK_BYTES][..if padded { SLACK_BYTES } else { 0 }]].concat();
    let List { records, record_bytes } = match decode(&buffer, count) {
        Ok(list) => list,
        Err(Undecodable::Ambiguous(one, other)) => {
            assert_ne!(read(&buffer, count, one).unwrap(), read(&buffer, count, other).unwrap());
            return false;
        }
        Err(_) => return false,
    };
    assert_eq!(records.len(), count);
    for record in &records {
        assert!((1..=limits::PID).contains(&record.pid), "{record:?}");
        assert!(record.memory_bytes <= Some(limits::MEMORY_BYTES), "{record:?}");
    }
    let mut sizes = record_bytes.map_or(16..=MAX_RECORD_BYTES, |size| size..=size).step_by(8);
    assert!(sizes.any(|size| read(&buffer, count, size).as_ref() == Some(&records)));
    true
}

fn read(buffer: &[u8], count: usize, size: usize) -> Option<Vec<Record>> {
    let record = |bytes: &[u8]| {
        let memory: [u8; 8] = bytes[8..16].try_into().unwrap();
        let known = memory != [FILL; 8] && memory != UNAVAILABLE.to_ne_bytes();
        Record {
            pid: u32::from_ne_bytes(bytes[..4].try_into().unwrap()),
            memory_bytes: known.then_some(u64::from_ne_bytes(memory)),
        }
    };
    Some(buffer.get(..count.checked_mul(size)?)?.chunks(size).map(record).collect())
}

/// How a driver lays out a list. It treats every record alike.
#[derive(Debug)]
struct Layout {
    size: usize,
    /// What it sets the caller's whole buffer to, first.
    wipe: Option<u8>,
    /// What it leaves in a record's padding, and in fields that it does not use.
    padding: Option<u8>,
    /// Whether a second amount of memory follows at 24, as in the 32-byte records.
    protected_memory: bool,
    mig: bool,
}

fn written(choices: &mut Unstructured) -> Result<bool> {
    let layout = Layout {
        size: 8 * choices.int_in_range(2..=MAX_RECORD_BYTES / 8)?,
        wipe: *choices.choose(&[None, Some(0), Some(0xff)])?,
        padding: *choices.choose(&[None, Some(0), Some(0xff), Some(0xcc)])?,
        protected_memory: choices.arbitrary()?,
        mig: choices.arbitrary()?,
    };
    let (mut truth, mut list) = (Vec::<Record>::new(), Vec::new());
    while !choices.is_empty() && truth.len() < 950 {
        let (pid, memory) = (pid(choices)?, memory(choices)?);
        let record = layout.record(pid, memory, choices)?;
        if truth.iter().all(|earlier| earlier.pid != pid) {
            truth.push(Record { pid, memory_bytes: Some(memory).filter(|m| *m != UNAVAILABLE) });
            list.extend(record);
        }
    }
    let capacity = truth.len().max(32);
    let mut buffer = vec![FILL; capacity * MAX_RECORD_BYTES + SLACK_BYTES];
    buffer[..capacity * layout.size].fill(layout.wipe.unwrap_or(FILL));
    buffer[..list.len()].copy_from_slice(&list);

    let outcome = decode(&buffer, truth.len());
    let acceptable = match &outcome {
        Ok(list) => list.records == truth && list.record_bytes.is_none_or(|s| s == layout.size),
        Err(_) => !layout.is_unmistakable() || !truth.iter().all(is_ordinary),
    };
    assert!(acceptable, "{layout:?}\n wrote {truth:?}\n read {outcome:?}");
    Ok(outcome.is_ok())
}

/// A pid that could be an instance id or an amount of memory may make two readings fit.
fn is_ordinary(record: &Record) -> bool {
    record.pid >= 64 && !record.pid.is_multiple_of(4096)
}

impl Layout {
    /// Under MIG, the second half of a 32-byte record can pass for a record of 16.
    fn is_unmistakable(&self) -> bool {
        matches!((self.size, self.mig), (16 | 24, _) | (32, false))
    }

    fn record(&self, pid: u32, memory: u64, choices: &mut Unstructured) -> Result<Vec<u8>> {
        let mut bytes = vec![self.padding.or(self.wipe).unwrap_or(FILL); MAX_RECORD_BYTES];
        let (gpu_instance, compute_instance): (u32, u32) = match self.mig {
            true => (choices.int_in_range(0..=14)?, choices.int_in_range(0..=7)?),
            false => (u32::MAX, u32::MAX),
        };
        bytes[..4].copy_from_slice(&pid.to_ne_bytes());
        bytes[8..16].copy_from_slice(&memory.to_ne_bytes());
        bytes[16..20].copy_from_slice(&gpu_instance.to_ne_bytes());
        bytes[20..24].copy_from_slice(&compute_instance.to_ne_bytes());
        if self.protected_memory {
            bytes[24..32].copy_from_slice(&self::memory(choices)?.to_ne_bytes());
        }
        bytes.truncate(self.size);
        Ok(bytes)
    }
}

/// In a container, pids are as small as instance ids.
fn pid(choices: &mut Unstructured) -> Result<u32> {
    let largest = *choices.choose(&[100, 32_767, limits::PID - 1])?;
    choices.int_in_range(1..=largest)
}

/// Whole pages, up to 256 GiB. The smallest amounts are also valid pids.
fn memory(choices: &mut Unstructured) -> Result<u64> {
    Ok(match choices.int_in_range(0..=3)? {
        0 => choices.int_in_range(0..=1 << 26)? * 4096,
        1 => choices.int_in_range(0..=255)? << 20,
        2 => 0,
        _ => UNAVAILABLE,
    })
}
