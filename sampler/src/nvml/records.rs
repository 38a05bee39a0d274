//! Decodes a process list without being told how large its records are.
//!
//! Every record that NVIDIA has shipped starts with a pid at 0 and its memory at 8, and from
//! 24 bytes up has two MIG instance ids at 16. Each size is tried; the bytes decide.

use gpu_sampler_protocol::limits;

/// What a buffer holds before the driver sees it. No pid, amount or id is made of this byte.
pub const FILL: u8 = 0xa5;
/// The largest record that can be decoded.
pub const MAX_RECORD_BYTES: usize = 256;

/// MIG instance ids are below this.
const INSTANCE_IDS: u32 = 64;
const PAGE_BYTES: u64 = 4096;

/// One process of a list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record {
    /// Its pid.
    pub pid: u32,
    /// `None` where the driver cannot tell.
    pub memory_bytes: Option<u64>,
}

/// A list that only one reading explains.
#[derive(Debug, PartialEq, Eq)]
pub struct List {
    /// In the driver's order.
    pub records: Vec<Record>,
    /// `None` when several sizes give the same records, as all do for a single process.
    pub record_bytes: Option<usize>,
}

/// Why a list is unknown.
#[derive(Debug, PartialEq, Eq)]
pub enum Undecodable {
    /// No size gives plausible records.
    NoSizeFits,
    /// These two sizes fit and disagree.
    Ambiguous(usize, usize),
}

/// The `count` records that a driver left in `buffer`, which held only [`FILL`] before.
pub fn decode(buffer: &[u8], count: usize) -> Result<List, Undecodable> {
    if count == 0 {
        return Ok(List { records: Vec::new(), record_bytes: None });
    }
    // A record holds a 64-bit field, so C makes its size a multiple of 8.
    let sizes = (16..=MAX_RECORD_BYTES).step_by(8);
    let mut readings: Vec<_> = sizes.filter_map(|size| Reading::of(buffer, count, size)).collect();
    if count > 1 && readings.iter().any(|reading| reading.is_odd() || readings.len() > 1) {
        drop_shifted(&mut readings, buffer);
    }
    let mut readings = readings.into_iter().peekable();
    let first = readings.next().ok_or(Undecodable::NoSizeFits)?;
    let record_bytes = readings.peek().is_none().then_some(first.size);
    match readings.find(|other| other.records != first.records) {
        Some(other) => Err(Undecodable::Ambiguous(first.size, other.size)),
        None => Ok(List { records: first.records, record_bytes }),
    }
}

/// Under MIG a shifted reading can pass for a list, because an instance id is a valid pid.
/// It gives itself away by odd values, or by ending in bytes that hold nothing.
fn drop_shifted(readings: &mut Vec<Reading>, buffer: &[u8]) {
    let end = end_of_content(buffer);
    let leaves_content = |reading: &Reading| reading.records.len() * reading.size < end;
    let runs_dry = |reading: &Reading| (reading.records.len() - 1) * reading.size + 8 >= end;
    let is_sound = |reading: &Reading| !reading.is_odd() && !runs_dry(reading);

    if readings.iter().any(|reading| is_sound(reading) && !leaves_content(reading)) {
        // A sound reading that explains every byte outweighs an unsound one, unless that one
        // may be the short list of which it reads leftovers.
        let widest = readings.iter().filter(|r| is_sound(r)).map(|r| r.size).max().unwrap_or(0);
        readings.retain(|reading| is_sound(reading) || !reading.is_shift_of(widest));
    } else if readings.len() == 1 {
        readings.retain(|reading| !(reading.has_id_for_pid() && leaves_content(reading)));
    }
}

/// Where the bytes end that are neither untouched nor part of a wipe of the whole buffer.
fn end_of_content(buffer: &[u8]) -> usize {
    let without =
        |end: usize, byte| buffer[..end].iter().rposition(|b| *b != byte).map_or(0, |at| at + 1);
    let touched = without(buffer.len(), FILL);
    without(touched, 0).min(without(touched, 0xff))
}

struct Reading {
    size: usize,
    records: Vec<Record>,
}

/// What kind of value a field holds. One call fills every record alike.
#[derive(PartialEq)]
enum Field {
    Untouched,
    Unset,
    Set,
}

impl Reading {
    /// The list at this size, if every record is plausible and all have one shape.
    fn of(buffer: &[u8], count: usize, size: usize) -> Option<Self> {
        let mut records = Vec::new();
        let mut first_shape = None;
        for bytes in buffer.get(..count.checked_mul(size)?)?.chunks_exact(size) {
            let pid = u32::from_ne_bytes(field(bytes, 0)?);
            let memory = field(bytes, 8)?;
            let memory_bytes =
                (memory != [FILL; 8] && memory != [0xff; 8]).then(|| u64::from_ne_bytes(memory));
            if !(1..=limits::PID).contains(&pid) || memory_bytes > Some(limits::MEMORY_BYTES) {
                return None;
            }
            let shape = (memory == [FILL; 8], instance_id(bytes, 16)?, instance_id(bytes, 20)?);
            match &first_shape {
                None => first_shape = Some(shape),
                Some(first) if *first == shape => {}
                Some(_) => return None,
            }
            records.push(Record { pid, memory_bytes });
        }
        Some(Self { size, records })
    }

    /// The first record is the same at every size, so it is evidence for none.
    fn later_records(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().skip(1)
    }

    /// A process with a pid as small as an instance id, and memory no larger than a pid.
    fn has_id_for_pid(&self) -> bool {
        self.later_records().any(|record| {
            record.pid < INSTANCE_IDS && record.memory_bytes.unwrap_or(0) <= limits::PID.into()
        })
    }

    fn is_odd(&self) -> bool {
        let less_than_a_page =
            |r: &Record| r.memory_bytes.is_some_and(|m| (1..PAGE_BYTES).contains(&m));
        self.has_id_for_pid() || self.later_records().any(less_than_a_page)
    }

    /// Whether this reading's second record starts in the middle of one of `size` bytes, on
    /// its memory or its instance ids.
    fn is_shift_of(&self, size: usize) -> bool {
        matches!(self.size % size, 8 | 16)
    }
}

fn field<const N: usize>(record: &[u8], offset: usize) -> Option<[u8; N]> {
    record.get(offset..)?.first_chunk().copied()
}

fn instance_id(record: &[u8], offset: usize) -> Option<Field> {
    match field(record, offset) {
        None | Some([FILL, FILL, FILL, FILL]) => Some(Field::Untouched),
        Some([0xff, 0xff, 0xff, 0xff]) => Some(Field::Unset),
        Some(id) => (u32::from_ne_bytes(id) < INSTANCE_IDS).then_some(Field::Set),
    }
}
