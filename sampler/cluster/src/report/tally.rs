//! Adds tables up, on one thread.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use rustc_hash::FxHashMap;

use super::Query;
use super::lacking::Recorded;
use super::row::{Key, Row};
use super::sorter::Sorter;
use crate::history::{Columns, Int, Real, RunId, Table, Text};

const MOST_GROUPS: usize = if cfg!(test) { 3 } else { 50_000 };
/// Neither is in any UTF-8 text, so they can end a name and stand for an unknown one in a group's key.
const END: u8 = 0xff;
const UNKNOWN: u8 = 0xfe;

/// For each run that lacks records: how much of it is missing, as a multiple of what is there.
pub type Missing = FxHashMap<RunId, f64>;

pub struct Tally<'a> {
    query: &'a Query,
    keys: Vec<Key>,
    sorter: &'a Mutex<Sorter<Row>>,
    groups: FxHashMap<Vec<u8>, Row>,
    pub total: Row,
    pub is_simulated: bool,
    pub unpriced_types: BTreeSet<Option<String>>,
    /// Each run's GPU time by its id and its first second, if Slurm's is to be compared with it.
    pub of_runs: Option<FxHashMap<(u32, i64), Recorded>>,
    prices: FxHashMap<Vec<u8>, Option<f64>>,
    /// The last day that a row was in, and its date.
    day: (Range<i64>, String),
    zone: TimeZone,
    key: Vec<u8>,
}

impl<'a> Tally<'a> {
    pub fn new(query: &'a Query, sorter: &'a Mutex<Sorter<Row>>) -> Self {
        Self {
            query,
            keys: query.columns(),
            sorter,
            groups: FxHashMap::default(),
            total: Row::default(),
            is_simulated: false,
            unpriced_types: BTreeSet::new(),
            of_runs: query.keeps_runs.then(FxHashMap::default),
            prices: FxHashMap::default(),
            day: (0..0, String::new()),
            zone: TimeZone::system(),
            key: Vec::new(),
        }
    }

    /// Those that [`Self::add`] looks at.
    pub fn columns(&self) -> Columns {
        use Int::*;
        let filter = &self.query.filter;
        let mut texts: Vec<Text> = self.keys.iter().filter_map(|key| column_of(*key)).collect();
        for (column, is_needed) in [
            (Text::User, !filter.users.is_empty()),
            (Text::Account, !filter.accounts.is_empty()),
            (Text::Partition, !filter.partitions.is_empty()),
            (Text::GpuType, !self.query.prices.is_empty()),
            (Text::Uuid, self.of_runs.is_some()),
        ] {
            texts.extend((is_needed && !texts.contains(&column)).then_some(column));
        }
        let ints = vec![
            JobId,
            IdReuses,
            Restarts,
            Started,
            SpanStarted,
            SpanEnded,
            MemoryPeak,
            Errors,
            Simulated,
        ];
        Columns { ints, reals: Real::ALL.into(), texts }
    }

    pub fn add(&mut self, table: &Table, missing: &Missing) -> io::Result<()> {
        let period = self.query.milliseconds();
        let has_days = self.keys.iter().any(|key| key.is_time());
        for row in 0..table.rows {
            let names = [Text::User, Text::Account, Text::Partition].map(|it| table.bytes(it, row));
            let [start, end] =
                [Int::SpanStarted, Int::SpanEnded].map(|it| table.int(it, row).unwrap_or(0));
            // A span of no length is at one moment.
            let end = end.max(start.saturating_add(1));
            let (mut from, until) = (start.max(period.start), end.min(period.end));
            while from < until && self.query.filter.takes(names) {
                let next = if has_days { self.enter_day(from).min(until) } else { until };
                self.add_part(
                    table,
                    row,
                    (next - from) as f64 / (end - start) as f64,
                    from == start,
                    missing,
                );
                from = next;
            }
            if self.groups.len() >= MOST_GROUPS {
                self.hand_over()?;
            }
        }
        Ok(())
    }

    pub fn hand_over(&mut self) -> io::Result<()> {
        let mut sorter = self.sorter.lock().unwrap_or_else(PoisonError::into_inner);
        for (_, row) in self.groups.drain() {
            self.total.absorb(&row);
            sorter.push(row)?;
        }
        Ok(())
    }

    fn add_part(
        &mut self,
        table: &Table,
        row: usize,
        part: f64,
        is_first: bool,
        missing: &Missing,
    ) {
        let mut sums = table.sums(row, part);
        let (run, id_reuses) = (table.run(row), table.number(Int::IdReuses, row));
        sums.missing_seconds = sums.gpu_seconds * missing.get(&run).unwrap_or(&0.0);
        self.is_simulated |= table.int(Int::Simulated, row) == Some(1);
        if let Some(of_runs) = &mut self.of_runs {
            of_runs.entry((run.0, run.1 / 1000)).or_default().add(Recorded {
                gpu_seconds: sums.gpu_seconds,
                has_slice: table.bytes(Text::Uuid, row).is_some_and(|it| it.starts_with(b"MIG-")),
                until: table.int(Int::SpanEnded, row).unwrap_or(0) / 1000,
            });
        }
        let price = self.price(table, row, sums.gpu_seconds);

        let is_of_job = self.keys.contains(&Key::Job);
        self.set_key(table, row, if is_of_job { id_reuses } else { 0 });
        let group = match self.groups.get_mut(&self.key) {
            Some(group) => group,
            None => self.groups.entry(self.key.clone()).or_insert(blank(&self.key)),
        };
        let job = u64::from(id_reuses) << 32 | u64::from(run.0);
        if is_of_job { &mut self.total.job_set } else { &mut group.job_set }.insert(job);
        group.sums += sums;
        match price {
            Some(price) => group.cost += price * sums.gpu_seconds / 3600.0,
            None => group.unpriced_seconds += sums.gpu_seconds,
        }
        let peak = table.int(Int::MemoryPeak, row).map(|bytes| bytes as u64);
        group.memory_peak_bytes = group.memory_peak_bytes.max(peak);
        let errors = table.int(Int::Errors, row).filter(|_| is_first).unwrap_or(0);
        group.errors = group.errors.saturating_add(errors as u64);
    }

    fn set_key(&mut self, table: &Table, row: usize, id_reuses: u32) {
        self.key.clear();
        self.key.extend(id_reuses.to_le_bytes());
        for &key in &self.keys {
            match (key, column_of(key)) {
                (_, Some(column)) => {
                    self.key.extend_from_slice(table.bytes(column, row).unwrap_or(&[UNKNOWN]))
                }
                (Key::Day, _) => self.key.extend_from_slice(self.day.1.as_bytes()),
                (Key::Month, _) => self.key.extend_from_slice(
                    self.day.1.rsplit_once('-').unwrap_or_default().0.as_bytes(),
                ),
                _ => _ = write!(self.key, "{}", table.number(Int::JobId, row)),
            }
            self.key.push(END);
        }
    }

    fn price(&mut self, table: &Table, row: usize, gpu_seconds: f64) -> Option<f64> {
        if self.query.prices.is_empty() {
            return None;
        }
        let name = table.bytes(Text::GpuType, row).unwrap_or_default();
        let price = match self.prices.get(name) {
            Some(price) => *price,
            None => *self
                .prices
                .entry(name.into())
                .or_insert(self.query.prices.of(&String::from_utf8_lossy(name))),
        };
        if price.is_none() && gpu_seconds > 0.0 {
            self.unpriced_types.insert(table.text(Text::GpuType, row));
        }
        price
    }

    /// Returns the end of the local day that has this millisecond.
    fn enter_day(&mut self, time: i64) -> i64 {
        if !self.day.0.contains(&time) {
            let local =
                Timestamp::from_millisecond(time).unwrap_or_default().to_zoned(self.zone.clone());
            let start =
                |day: &jiff::Zoned| Some(day.start_of_day().ok()?.timestamp().as_millisecond());
            let end = local.tomorrow().ok().as_ref().and_then(start).filter(|end| *end > time);
            self.day =
                (start(&local).unwrap_or(time)..end.unwrap_or(i64::MAX), local.date().to_string());
        }
        self.day.0.end
    }
}

fn column_of(key: Key) -> Option<Text> {
    match key {
        Key::User => Some(Text::User),
        Key::Account => Some(Text::Account),
        Key::Partition => Some(Text::Partition),
        Key::Node => Some(Text::Node),
        Key::GpuType => Some(Text::GpuType),
        Key::Gpu => Some(Text::Uuid),
        Key::Job | Key::Day | Key::Month => None,
    }
}

/// The empty row of the group with this `key`.
fn blank(key: &[u8]) -> Row {
    let (id_reuses, names) = key.split_first_chunk().unwrap_or((&[0; 4], key));
    let names = names.strip_suffix(&[END]).unwrap_or(names).split(|byte| *byte == END);
    let name = |name: &[u8]| (name != [UNKNOWN]).then(|| String::from_utf8_lossy(name).into());
    Row {
        names: names.map(name).collect(),
        id_reuses: u32::from_le_bytes(*id_reuses),
        ..Row::default()
    }
}
