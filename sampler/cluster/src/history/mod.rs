//! The history: `history/MONTH.NUMBER.parquet`, or `MONTH.UID.NUMBER.parquet` for one user's private records.
//!
//! A run goes into the last file of the month in which it started. That file is replaced by a longer one, or
//! gets a successor once it is full. So each change is one rename, rows never move, and at no moment does any
//! reader of `*.parquet` see a row twice.

mod columns;
mod file;
mod index;
mod rows;
mod table;
mod writer;

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;

pub use columns::{Columns, Int, Real, Text};
pub use file::Summary;
pub(crate) use index::Index;
pub use rows::Entry;
pub use table::{RunId, Table};
pub use writer::Writer;

use crate::pinned::Pinned;

pub const FOLDER: &str = "history";

/// The history at one moment, as far as we may read it.
#[derive(Default)]
pub struct History {
    folder: Option<Pinned>,
    pub(crate) index: Index,
    pub files: Vec<(String, Summary)>,
}

impl History {
    pub(crate) fn open(report_dir: &Pinned) -> io::Result<Self> {
        Self::open_for(report_dir, |_| true)
    }

    /// Leaves out the files whose range of ids the index shows to be of no interest.
    pub(crate) fn open_for(
        report_dir: &Pinned,
        is_wanted: impl Fn(&RangeInclusive<u32>) -> bool,
    ) -> io::Result<Self> {
        let Some(folder) = report_dir.folder(FOLDER)? else { return Ok(Self::default()) };
        // It comes first, so that the files hold at least what it says.
        let index = Index::read(&folder)?;
        let mut names = folder.names()?;
        names.retain(|name| name.ends_with(".parquet"));
        let lost = |name: &str, how: &str| {
            let why = format!(
                "this file of the history {how}. Restore it, or remove {} to do without it",
                index::NAME
            );
            folder.about(name, io::Error::other(why))
        };
        if let Some(name) = index.files.keys().find(|name| names.binary_search(name).is_err()) {
            return Err(lost(name, "is missing"));
        }
        let mut files = Vec::new();
        for name in names {
            let listed = index.files.get(&name);
            if listed.is_some_and(|(_, ids)| !is_wanted(ids)) {
                continue;
            }
            match folder.file(&name).and_then(file::Reader::open) {
                Ok(reader) if listed.is_some_and(|(rows, _)| reader.summary.rows < *rows) => {
                    return Err(lost(&name, "has lost rows"));
                }
                Ok(reader) => files.push((name, reader.summary)),
                Err(error) if error.kind() == ErrorKind::PermissionDenied && is_private(&name) => {}
                Err(error) => return Err(folder.about(&name, error)),
            }
        }
        Ok(Self { folder: Some(folder), index, files })
    }

    /// The rows that one of [`Self::files`] had as the history was opened.
    pub fn read(
        &self,
        (name, summary): &(String, Summary),
        columns: &Columns,
    ) -> io::Result<Table> {
        let folder = self.folder.as_ref().ok_or(ErrorKind::NotFound)?;
        let table = folder.file(name).and_then(|file| file::Reader::open(file)?.read(columns));
        let mut table = table.map_err(|error| folder.about(name, error))?;
        table.rows = table.rows.min(summary.rows);
        Ok(table)
    }

    /// Whether a sweep may have removed records that it did not hold as it was opened.
    pub(crate) fn is_outdated(&self, report_dir: &Pinned) -> io::Result<bool> {
        let now = report_dir.folder(FOLDER)?.map(|it| Index::read(&it)).transpose()?;
        Ok(now.unwrap_or_default().removals != self.index.removals)
    }
}

fn is_private(name: &str) -> bool {
    name.split('.').count() > 3
}
