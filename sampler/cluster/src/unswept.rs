//! The records that the history does not hold yet.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicUsize, Ordering};

use gpu_sampler_records::{Record, folder, hostlist, stored};
use jiff::Timestamp;

use crate::Listener;
use crate::history::{Columns, History, Int, RunId, Text};
use crate::pinned::Pinned;

/// So many folders are compared with the history at once.
pub const BATCH: usize = 16;
const MOST_NAMED: usize = 20;

pub struct Stored {
    pub record: Record,
    pub text: Vec<u8>,
    pub is_private: bool,
}

/// The new records of one run of a job.
pub struct Run {
    pub id: RunId,
    pub records: Vec<Stored>,
    /// How many other jobs with its id came into the history before this one.
    pub id_reuses: u32,
    /// How many of its nodes' records the history holds, and how many nodes it had.
    pub held: usize,
    pub nodes: usize,
}

/// A folder of records as it was read.
pub struct Folder {
    pub name: String,
    pub changed: i64,
    pub runs: Vec<Run>,
    pub has_skipped_files: bool,
}

pub struct Unswept<'a> {
    pub jobs: Option<Pinned>,
    listener: &'a dyn Listener,
    pub skipped: AtomicUsize,
    remarks: AtomicUsize,
}

/// What the history holds of one run.
#[derive(Default)]
struct Known {
    uid: Option<u32>,
    id_reuses: Option<u32>,
    names: HashSet<String>,
}

impl<'a> Unswept<'a> {
    pub fn new(report_dir: &Pinned, listener: &'a dyn Listener) -> io::Result<Self> {
        Ok(Self {
            jobs: report_dir.folder(folder::JOBS)?,
            listener,
            skipped: 0.into(),
            remarks: 0.into(),
        })
    }

    /// The numbers of the folders that may have such records, unless they last changed before `since`.
    pub fn folders(&self, history: &History, since: Timestamp) -> io::Result<Vec<u32>> {
        let Some(jobs) = &self.jobs else { return Ok(Vec::new()) };
        let mut numbers = Vec::new();
        for name in jobs.names()? {
            let number = name
                .parse::<u32>()
                .ok()
                .filter(|it| it.to_string() == name && *it <= u32::MAX / 1000);
            let Some(number) = number else {
                self.skip(jobs.about(&name, io::Error::other("it is no folder of records")));
                continue;
            };
            let Ok(about) = fs::symlink_metadata(jobs.path(&name)) else { continue };
            let changed =
                about.mtime().saturating_mul(1_000_000_000).saturating_add(about.mtime_nsec());
            if history.index.swept.get(&name) != Some(&changed)
                && about.mtime() >= since.as_second()
            {
                numbers.push(number);
            }
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// `numbers` must rise. `take` gets one folder after another.
    pub fn read(
        &self,
        numbers: &[u32],
        history: &History,
        mut take: impl FnMut(Folder) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut known = known(history, numbers)?;
        for name in numbers.iter().map(u32::to_string) {
            match self.jobs.as_ref().ok_or(ErrorKind::NotFound)?.folder(&name) {
                Ok(Some(place)) => take(self.read_folder(name, &place, &mut known)?)?,
                Ok(None) => {}
                Err(error) if error.kind() == ErrorKind::NotADirectory => self.skip(error),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn read_folder(
        &self,
        name: String,
        place: &Pinned,
        known: &mut BTreeMap<RunId, Known>,
    ) -> io::Result<Folder> {
        let mut found =
            Folder { name, changed: place.changed()?, runs: Vec::new(), has_skipped_files: false };
        let mut new = BTreeMap::<RunId, Vec<Stored>>::new();
        for name in place.names()? {
            let id = name.split('.').next().and_then(|id| id.parse::<u32>().ok()).unwrap_or(0);
            if known.range(runs_of(id)).any(|(_, run)| run.names.contains(&name)) {
                continue;
            }
            match self.read_file(place, &name, (id / 1000).to_string() == found.name) {
                Ok(it) => new
                    .entry((id, it.record.started.as_millisecond(), it.record.restarts))
                    .or_default()
                    .push(it),
                Err(error) => {
                    found.has_skipped_files = true;
                    // A private record of another user is none of the reader's business.
                    if ![ErrorKind::PermissionDenied, ErrorKind::NotFound].contains(&error.kind()) {
                        self.skip(place.about(&name, error));
                    }
                }
            }
        }
        for (id, records) in &new {
            known.entry(*id).or_default().uid = records[0].record.uid;
        }
        for (id, records) in new {
            let nodes = records[0]
                .record
                .node_list
                .as_deref()
                .and_then(hostlist::expand)
                .map_or(0, |it| it.len());
            let (id_reuses, held) = (id_reuses(known, id), known[&id].names.len());
            found.runs.push(Run { id, records, id_reuses, held, nodes });
        }
        Ok(found)
    }

    fn read_file(&self, place: &Pinned, name: &str, is_in_place: bool) -> io::Result<Stored> {
        let mut text = Vec::new();
        let (record, remark) = stored::read::<Record>(&place.path(name), &mut text)?;
        let is_plain_id = record.job_id.parse::<u32>().is_ok() && record.nodes.len() == 1;
        if folder::name(&record) != name || !is_in_place || !is_plain_id {
            return Err(io::Error::other("it has been renamed, and may be a copy"));
        }
        if let Some(remark) =
            remark.filter(|_| self.remarks.fetch_add(1, Ordering::Relaxed) < MOST_NAMED)
        {
            self.listener.complain(format!("{:?}: {remark}", place.shown.join(name)));
        }
        let is_private = fs::symlink_metadata(place.path(name))?.mode() & 0o004 == 0;
        Ok(Stored { record, text, is_private })
    }

    fn skip(&self, why: io::Error) {
        if self.skipped.fetch_add(1, Ordering::Relaxed) < MOST_NAMED {
            self.listener.complain(format!("skipped {why}"));
        }
    }
}

/// The runs that the history holds of the ids in these folders.
fn known(history: &History, folders: &[u32]) -> io::Result<BTreeMap<RunId, Known>> {
    let columns = Columns {
        ints: vec![Int::JobId, Int::Started, Int::Restarts, Int::Uid, Int::IdReuses],
        texts: vec![Text::Node],
        ..Columns::default()
    };
    let mut known = BTreeMap::<RunId, Known>::new();
    for file in &history.files {
        let theirs = file.1.ids.start() / 1000..=file.1.ids.end() / 1000;
        if !folders.iter().any(|folder| theirs.contains(folder)) {
            continue;
        }
        let table = history.read(file, &columns)?;
        for row in
            (0..table.rows).filter(|row| folders.contains(&(table.number(Int::JobId, *row) / 1000)))
        {
            let run = known.entry(table.run(row)).or_default();
            run.uid = table.int(Int::Uid, row).map(|uid| uid as u32);
            run.id_reuses = Some(table.number(Int::IdReuses, row));
            run.names
                .insert(name_of(table.run(row), &table.text(Text::Node, row).unwrap_or_default()));
        }
    }
    Ok(known)
}

/// Of the file of one node's record.
pub fn name_of((id, started, restarts): RunId, node: &str) -> String {
    folder::name_of(
        &id.to_string(),
        node,
        Timestamp::from_millisecond(started).unwrap_or_default(),
        restarts,
    )
}

fn runs_of(id: u32) -> std::ops::RangeInclusive<RunId> {
    (id, i64::MIN, 0)..=(id, i64::MAX, u32::MAX)
}

/// A requeue raises the count of restarts. Any other new start is a new job with the same id.
fn id_reuses(known: &mut BTreeMap<RunId, Known>, of: RunId) -> u32 {
    let runs: Vec<_> = known.range(runs_of(of.0)).collect();
    let mut jobs =
        runs.chunk_by(|earlier, later| earlier.0.2 < later.0.2 && earlier.1.uid == later.1.uid);
    let own = jobs.find(|runs| runs.iter().any(|(id, _)| **id == of)).unwrap_or_default();
    let highest = runs.iter().filter_map(|(_, run)| run.id_reuses).max();
    let number =
        own.iter().find_map(|(_, run)| run.id_reuses).unwrap_or(highest.map_or(0, |it| it + 1));
    known.entry(of).or_default().id_reuses = Some(number);
    number
}
