//! Adds up the history and the records that are newer, in bounded memory.

pub mod lacking;
mod prices;
mod row;
mod sorter;
mod tally;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use itertools::Itertools;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;

pub use prices::Prices;
pub use row::{Key, Row};
use sorter::{Sorted, Sorter};
use tally::{Missing, Tally};

use crate::history::{Entry, History, RunId, Table};
use crate::pinned::Pinned;
use crate::slurm::Facts;
use crate::unswept::{self, Folder, Unswept};
use crate::{Filter, Listener, parallel};

/// How far the clocks of a node and of the file server may differ.
const SKEW: SignedDuration = SignedDuration::from_hours(24);
const MOST_THREADS: usize = 4;
const MOST_TRIES: usize = 5;

#[derive(Clone)]
pub struct Query {
    pub by: Vec<Key>,
    pub period: Range<Timestamp>,
    pub filter: Filter,
    pub prices: Prices,
    /// Whether to keep what [`lacking`] needs.
    pub keeps_runs: bool,
}

impl Query {
    /// The keys, and then their companions.
    pub fn columns(&self) -> Vec<Key> {
        let companions = self.by.iter().filter_map(|key| key.companion());
        self.by.iter().copied().chain(companions.filter(|it| !self.by.contains(it))).collect()
    }

    fn milliseconds(&self) -> Range<i64> {
        self.period.start.as_millisecond()..self.period.end.as_millisecond()
    }
}

pub struct Report {
    /// The most idle first, or in the order of time if that is the first key.
    pub rows: Sorted<Row>,
    pub row_count: usize,
    pub total: Row,
    pub unpriced_types: BTreeSet<Option<String>>,
    pub is_simulated: bool,
    pub skipped: usize,
    of_runs: FxHashMap<(u32, i64), lacking::Recorded>,
}

pub fn add_up(report_dir: &Path, query: &Query, listener: &dyn Listener) -> io::Result<Report> {
    let report_dir = Pinned::report_dir(report_dir)?;
    for _ in 0..MOST_TRIES {
        if let Some(report) = try_to_add_up(&report_dir, query, listener)? {
            return Ok(report);
        }
    }
    Err(io::Error::other("sweeps keep removing records meanwhile. Try again"))
}

/// `None` if a sweep has removed records that may have been missed.
fn try_to_add_up(
    report_dir: &Pinned,
    query: &Query,
    listener: &dyn Listener,
) -> io::Result<Option<Report>> {
    let (history, unswept) = (History::open(report_dir)?, Unswept::new(report_dir, listener)?);
    let sorter = Mutex::new(Sorter::new(Row::by_name));
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let mut tallies: Vec<Tally> = (0..threads).map(|_| Tally::new(query, &sorter)).collect();

    let since = query.period.start.checked_sub(SKEW).unwrap_or(Timestamp::MIN);
    let folders = unswept.folders(&history, since)?;
    let batches: Vec<&[u32]> = folders.chunks(unswept::BATCH).collect();
    let late = Mutex::new(Vec::new());
    parallel::share(&batches, &mut tallies, |tally, batch, done| {
        listener.progress("Reading records", done, batches.len());
        unswept.read(batch, &history, |folder| {
            let found = add_folder(&folder, tally)?;
            late.lock().unwrap_or_else(PoisonError::into_inner).extend(found);
            Ok(())
        })
    })?;
    if history.is_outdated(report_dir)? {
        return Ok(None);
    }

    let noted = history.files.iter().flat_map(|(_, summary)| summary.incomplete.iter().copied());
    let missing = missing(noted.chain(late.into_inner().unwrap_or_default()));
    let period = query.milliseconds();
    let is_in_period = |span: &std::ops::RangeInclusive<i64>| {
        *span.start() < period.end && *span.end() >= period.start
    };
    let files: Vec<_> =
        history.files.iter().filter(|(_, summary)| is_in_period(&summary.span)).collect();
    parallel::share(&files, &mut tallies, |tally, file, done| {
        listener.progress("Reading the history", done, files.len());
        tally.add(&history.read(file, &tally.columns())?, &missing)
    })?;

    let mut report = Report {
        rows: Box::new(std::iter::empty()),
        row_count: 0,
        total: Row::default(),
        unpriced_types: BTreeSet::new(),
        is_simulated: false,
        skipped: unswept.skipped.into_inner(),
        of_runs: FxHashMap::default(),
    };
    for mut tally in tallies {
        tally.hand_over()?;
        report.total.absorb(&tally.total);
        report.unpriced_types.append(&mut tally.unpriced_types);
        report.is_simulated |= tally.is_simulated;
        for (run, recorded) in tally.of_runs.into_iter().flatten() {
            report.of_runs.entry(run).or_default().add(recorded);
        }
    }
    report.total.jobs = std::mem::take(&mut report.total.job_set).len();
    report.rank(
        sorter.into_inner().unwrap_or_else(PoisonError::into_inner).finish(),
        query,
        listener,
    )?;
    Ok(Some(report))
}

/// Returns the runs that the history holds a part of, with how many records and nodes each has by now.
fn add_folder(folder: &Folder, tally: &mut Tally) -> io::Result<Vec<(RunId, usize, usize)>> {
    let (mut table, zone) = (Table::default(), TimeZone::system());
    for run in &folder.runs {
        for stored in &run.records {
            let entry = Entry {
                record: &stored.record,
                text: None,
                id_reuses: run.id_reuses,
                facts: &Facts::default(),
            };
            table.add(entry, &zone);
        }
    }
    let count = |run: &unswept::Run| (run.id, run.held + run.records.len(), run.nodes);
    tally.add(&table, &missing(folder.runs.iter().map(count)))?;
    Ok(folder.runs.iter().filter(|run| run.held > 0).map(count).collect())
}

/// A node without a record is taken to have had as much as the others.
fn missing(counts: impl Iterator<Item = (RunId, usize, usize)>) -> Missing {
    let mut missing = Missing::default();
    for (run, found, all) in counts {
        let more = all.saturating_sub(found) as f64 / found.max(1) as f64;
        missing.entry(run).and_modify(|least| *least = least.min(more)).or_insert(more);
    }
    missing.retain(|_, more| *more > 0.0);
    missing
}

impl Report {
    /// Joins the `pieces` of each row, which follow one another, and puts the rows in their order.
    fn rank(
        &mut self,
        pieces: Sorted<Row>,
        query: &Query,
        listener: &dyn Listener,
    ) -> io::Result<()> {
        let is_by_time = query.by.first().is_some_and(|key| key.is_time());
        let mut ranking =
            Sorter::new(if is_by_time { Row::earliest_first } else { Row::most_idle_first });
        #[expect(clippy::result_large_err, reason = "`coalesce` takes two rows back that way")]
        let joined = pieces.coalesce(|one, other| match (one, other) {
            (Ok(mut one), Ok(other)) if one.by_name(&other).is_eq() => {
                one.absorb(&other);
                Ok(Ok(one))
            }
            different => Err(different),
        });
        for row in joined {
            let mut row = row?;
            row.jobs = std::mem::take(&mut row.job_set).len().max(1);
            ranking.push(row)?;
            self.row_count += 1;
            if self.row_count.is_multiple_of(100_000) {
                listener.progress(
                    "Sorting",
                    self.row_count,
                    self.row_count.max(self.total.jobs as usize),
                );
            }
        }
        self.rows = ranking.finish();
        Ok(())
    }
}
