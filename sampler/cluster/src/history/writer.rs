//! Adds runs to the history.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use gpu_sampler_os::whole_file::{Draft, Readers};
use jiff::tz::TimeZone;
use rustix::fs::{FlockOperation, flock};

use super::{Columns, Entry, FOLDER, History, RunId, Table, file};
use crate::pinned::Pinned;

/// A file takes no more once it has this many rows, which bounds what a sweep rewrites.
const FULL_ROWS: usize = 16_384;
/// The bound on what waits in memory.
const MOST_WAITING_ROWS: usize = 4 * FULL_ROWS;
const LOCK: &str = ".lock";

/// A month, and the user whose private records these are.
type Shelf = (String, Option<u32>);

#[derive(Default)]
struct Waiting {
    table: Table,
    incomplete: Vec<(RunId, usize, usize)>,
}

pub struct Writer {
    pub history: History,
    slurm_user: Option<u32>,
    waiting: BTreeMap<Shelf, Waiting>,
    zone: TimeZone,
    _lock: File,
}

impl Writer {
    /// Fails with `WouldBlock` while there is another.
    pub fn open(report_dir: &Path, slurm_user: Option<u32>) -> io::Result<Self> {
        let report_dir = Pinned::report_dir(report_dir)?;
        let is_new = fs::create_dir(report_dir.path(FOLDER));
        let folder = match (report_dir.folder(FOLDER)?, &is_new) {
            (Some(folder), _) => folder,
            (None, _) => {
                return Err(
                    report_dir.about(FOLDER, is_new.err().unwrap_or(ErrorKind::NotFound.into()))
                );
            }
        };
        if is_new.is_ok() {
            fs::set_permissions(folder.path(""), Permissions::from_mode(0o755))?;
        }
        let mut options = File::options();
        options
            .write(true)
            .create(true)
            .mode(0o600)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let lock = options.open(folder.path(LOCK)).map_err(|error| folder.about(LOCK, error))?;
        flock(&lock, FlockOperation::NonBlockingLockExclusive)?;
        // A sweep that was killed may have left a draft.
        for entry in fs::read_dir(folder.path(""))?.flatten() {
            if entry.file_name().to_string_lossy().starts_with('.') && entry.file_name() != LOCK {
                let _ = fs::remove_file(entry.path());
            }
        }
        let history = History::open(&report_dir)?;
        Ok(Self {
            history,
            slurm_user,
            waiting: BTreeMap::new(),
            zone: TimeZone::system(),
            _lock: lock,
        })
    }

    /// Takes records of one run, which all go into one file. `nodes` has how many of its nodes have a
    /// record by now and how many it had, if that must be noted.
    pub fn add(
        &mut self,
        entries: Vec<Entry>,
        only_reader: Option<u32>,
        nodes: Option<(usize, usize)>,
    ) -> io::Result<()> {
        let Some(first) = entries.first() else { return Ok(()) };
        let shelf = (
            self.zone.to_datetime(first.record.started).strftime("%Y-%m").to_string(),
            only_reader,
        );
        let waiting = self.waiting.entry(shelf.clone()).or_default();
        entries.into_iter().for_each(|entry| waiting.table.add(entry, &self.zone));
        let run = waiting.table.run(waiting.table.rows - 1);
        waiting.incomplete.extend(nodes.map(|(found, all)| (run, found, all)));
        if waiting.table.rows >= FULL_ROWS {
            self.write(&shelf)?;
        } else if self.waiting.values().map(|it| it.table.rows).sum::<usize>() >= MOST_WAITING_ROWS
        {
            self.flush()?;
        }
        Ok(())
    }

    /// Writes all that waits, and then the index.
    pub fn flush(&mut self) -> io::Result<()> {
        for shelf in self.waiting.keys().cloned().collect::<Vec<_>>() {
            self.write(&shelf)?;
        }
        let History { folder, index, files } = &mut self.history;
        index.files =
            files.iter().map(|(name, it)| (name.clone(), (it.rows, it.ids.clone()))).collect();
        index.write(folder.as_ref().ok_or(ErrorKind::NotFound)?)
    }

    fn write(&mut self, shelf: &Shelf) -> io::Result<()> {
        let Some(Waiting { mut table, mut incomplete }) = self.waiting.remove(shelf) else {
            return Ok(());
        };
        let stem =
            format!("{}.{}", shelf.0, shelf.1.map(|uid| format!("{uid}.")).unwrap_or_default());
        let number_of =
            |name: &str| name.strip_prefix(&stem)?.strip_suffix(".parquet")?.parse::<u32>().ok();
        let numbered = self.history.files.iter().filter_map(|it| Some((number_of(&it.0)?, it)));
        let name = match numbered.max_by_key(|(number, _)| *number) {
            Some((_, last)) if last.1.rows < FULL_ROWS => {
                let more = std::mem::replace(&mut table, self.history.read(last, &Columns::all())?);
                table.append(more);
                incomplete.extend(&last.1.incomplete);
                last.0.clone()
            }
            last => {
                format!("{stem}{:04}.parquet", last.map_or(0, |(number, _)| u64::from(number) + 1))
            }
        };
        let (bytes, summary) = file::write(&table, incomplete)?;
        let folder = self.history.folder.as_ref().ok_or(ErrorKind::NotFound)?;
        let (path, readers) = (folder.path(&name), Readers::of(shelf.1, self.slurm_user));
        let written =
            Draft::new(&path, readers, &bytes).and_then(|draft| draft.synced()?.replace(&path));
        written.map_err(|error| folder.about(&name, error))?;
        self.history.files.retain(|(other, _)| *other != name);
        self.history.files.push((name, summary));
        Ok(())
    }
}
