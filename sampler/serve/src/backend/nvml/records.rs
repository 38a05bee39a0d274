//! Decodes a process list without being told how large its records are.
//!
//! Every record that NVIDIA has shipped starts with a pid at 0 and its memory at 8, and from
//! 24 bytes up has two MIG instance ids at 16. Each size is tried; the bytes decide.

use gpu_sampler_protocol::limits;

use crate::backend::fill::FILL;

/// The largest record that can be decoded.
pub const MAX_RECORD_BYTES: usize = 256;

/// MIG instance ids are below this.
const INSTANCE_IDS: u32 = 64;
const PAGE_BYTES: u32 = 4096;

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
    if readings.iter().any(Reading::is_odd) {
        drop_shifted(&mut readings, end_of_content(buffer));
    }
    let mut readings = readings.into_iter().peekable();
    let first = readings.next().ok_or(Undecodable::NoSizeFits)?;
    let record_bytes = readings.peek().is_none().then_some(first.size);
    match readings.find(|other| other.records != first.records) {
        Some(other) => Err(Undecodable::Ambiguous(first.size, other.size)),
        None => Ok(List { records: first.records, record_bytes }),
    }
}

/// A reading that is shifted against the true one can be plausible, because an instance id, or a
/// small amount of memory, is also a valid pid. Such an odd reading does not fit if one that is
/// not odd explains its pids.
fn drop_shifted(readings: &mut Vec<Reading>, end_of_content: usize) {
    let last_start = |reading: &Reading| (reading.records.len() - 1) * reading.size;
    let is_shift_of = |odd: &Reading, sound: &Reading| {
        if sound.size.is_multiple_of(odd.size) {
            // `sound` may as well be every nth record of `odd`, running on into leftovers.
            odd.size == 16 && odd.has_ids_for_a_record() && last_start(sound) + 16 < end_of_content
        } else {
            !odd.size.is_multiple_of(sound.size)
        }
    };
    let fits = |reading: &Reading| {
        let mut sound = readings.iter().filter(|other| !other.is_odd());
        if readings.len() == 1 {
            // The true reading may have failed, on a pid of 0 for instance.
            !reading.has_ids_for_a_record() || last_start(reading) + reading.size >= end_of_content
        } else {
            !reading.is_odd() || !sound.any(|sound| is_shift_of(reading, sound))
        }
    };
    let mut verdicts = readings.iter().map(fits).collect::<Vec<_>>().into_iter();
    readings.retain(|_| verdicts.next() == Some(true));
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

    /// A pid that could be an instance id, or the low half of a number of pages.
    fn is_odd(&self) -> bool {
        self.later_records()
            .any(|record| record.pid < INSTANCE_IDS || record.pid.is_multiple_of(PAGE_BYTES))
    }

    /// A pid that could be an instance id, with no more memory than the field after it could hold.
    fn has_ids_for_a_record(&self) -> bool {
        self.later_records().any(|record| {
            record.pid < INSTANCE_IDS && record.memory_bytes.unwrap_or(0) <= limits::PID.into()
        })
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
