//! Finds the records of some jobs, in their folders and in the history.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::path::Path;

use gpu_sampler_records::stored::{self, Stored};
use gpu_sampler_records::{Record, folder};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::history::{Columns, History, Int, Text};
use crate::ids::Wanted;
use crate::pinned::Pinned;
use crate::slurm::Facts;
use crate::{parallel, steps, unswept};

const THREADS: usize = 4;

/// All by raw id.
#[derive(Default, Serialize, Deserialize)]
pub struct Found {
    pub records: BTreeMap<u32, Vec<Record>>,
    /// Of the latest run in the history, with the millisecond of its start.
    pub facts: BTreeMap<u32, (i64, Facts)>,
    /// What the records of its steps tell, for a job that has none of its own.
    pub of_steps: BTreeMap<u32, Record>,
    /// About the files that were skipped, or not read whole.
    pub complaints: Vec<String>,
}

impl Found {
    pub fn add(&mut self, record: Record) {
        if let Ok(id) = record.job_id.parse() {
            self.records.entry(id).or_default().push(record);
        }
    }
}

pub fn find(report_dir: &Path, wanted: &[Wanted]) -> io::Result<Found> {
    let (report_dir, mut found) = (Pinned::report_dir(report_dir)?, Found::default());
    let is_raw = |it: &&Wanted| matches!(it, Wanted::Raw(_) | Wanted::Whole(_));
    let ids: BTreeSet<u32> = wanted.iter().filter(is_raw).map(Wanted::leader).collect();
    // The folders come first, since a sweep removes only what is in the history.
    found.read_folders(&report_dir, &ids)?;
    found.read_history(&report_dir, wanted)?;
    let more = found.records.keys().filter(|id| !ids.contains(id)).copied().collect();
    found.read_folders(&report_dir, &more)?;
    if let ([id], true) = (&Vec::from_iter(ids)[..], found.records.is_empty()) {
        let steps = read_all(&report_dir, &[*id].into(), &mut found.complaints)?;
        found.of_steps.extend(steps::as_job(&steps, *id).map(|job| (*id, job)));
    }
    Ok(found)
}

impl Found {
    fn read_folders(&mut self, report_dir: &Pinned, ids: &BTreeSet<u32>) -> io::Result<()> {
        let Some(jobs) = report_dir.folder(folder::JOBS)? else { return Ok(()) };
        let numbers: Vec<u32> = ids.iter().map(|id| id / 1000).dedup().collect();
        let mut readers = vec![(Vec::<Record>::new(), Vec::new()); THREADS.min(numbers.len())];
        parallel::share(&numbers, &mut readers, |(records, complaints), number, _| {
            if let Some(place) = jobs.folder(&number.to_string())? {
                records.extend(read_all(&place, ids, complaints)?);
            }
            Ok(())
        })?;
        for (records, complaints) in readers {
            records.into_iter().for_each(|record| self.add(record));
            self.complaints.extend(complaints);
        }
        Ok(())
    }

    fn read_history(&mut self, report_dir: &Pinned, wanted: &[Wanted]) -> io::Result<()> {
        use Int::*;
        let by_leader = wanted.iter().into_group_map_by(|it| it.leader());
        let leaders: BTreeSet<u32> = by_leader.keys().copied().collect();
        let may_have = |ids: &RangeInclusive<u32>| {
            !ids.is_empty() && leaders.range(ids.clone()).next().is_some()
        };
        let history = History::open_for(report_dir, may_have)?;
        let mut names: HashSet<String> =
            self.records.values().flatten().map(folder::name).collect();
        let ints = |ints: &[Int]| Columns { ints: ints.into(), ..Columns::default() };
        for file in history.files.iter().filter(|(_, summary)| may_have(&summary.ids)) {
            let keys = history.read(file, &ints(&[JobId, ArrayJobId, HetJobId]))?;
            let is_near = |row: &usize| {
                let mut ids =
                    [JobId, ArrayJobId, HetJobId].into_iter().filter_map(|it| keys.int(it, *row));
                ids.any(|id| leaders.contains(&(id as u32)))
            };
            let rows: Vec<usize> = (0..keys.rows).filter(is_near).collect();
            if rows.is_empty() {
                continue;
            }
            let ints =
                ints(&[JobId, Started, Restarts, ArrayJobId, ArrayTaskId, HetJobId, HetJobOffset]);
            let table = history.read(
                file,
                &Columns {
                    texts: vec![Text::Node, Text::Name, Text::Qos, Text::SlurmState],
                    ..ints
                },
            )?;
            let mut absent = Vec::new();
            for row in rows {
                let (run @ (id, started, _), label) = (table.run(row), table.label(row));
                let candidates = [Some(id), label.map(|it| it.leader())]
                    .into_iter()
                    .filter_map(|it| by_leader.get(&it?));
                if !candidates.flatten().any(|it| it.takes(id, label)) {
                    continue;
                }
                if self.facts.get(&id).is_none_or(|(then, _)| *then < started) {
                    self.facts.insert(id, (started, table.facts(row)));
                }
                // A record's first row has its text.
                if names
                    .insert(unswept::name_of(run, &table.text(Text::Node, row).unwrap_or_default()))
                {
                    absent.push(row);
                }
            }
            if !absent.is_empty() {
                let texts = history
                    .read(file, &Columns { texts: vec![Text::Record], ..Columns::default() })?;
                for text in absent.into_iter().filter_map(|row| texts.bytes(Text::Record, row)) {
                    self.add(stored::parse(text)?.0);
                }
            }
        }
        Ok(())
    }
}

/// The files in `place` that belong to these jobs. One that cannot be used is named and skipped.
fn read_all<T: Stored>(
    place: &Pinned,
    ids: &BTreeSet<u32>,
    complaints: &mut Vec<String>,
) -> io::Result<Vec<T>> {
    let (mut found, mut buffer) = (Vec::new(), Vec::new());
    let is_wanted = |name: &String| {
        name.split_once('.').and_then(|it| it.0.parse().ok()).is_some_and(|id| ids.contains(&id))
    };
    for name in place.names()?.into_iter().filter(is_wanted) {
        match stored::read(&place.path(&name), &mut buffer) {
            Ok((record, remark)) => {
                found.push(record);
                complaints.extend(remark.map(|it| format!("{:?}: {it}", place.shown.join(name))));
            }
            Err(error)
                if [ErrorKind::NotFound, ErrorKind::PermissionDenied].contains(&error.kind()) => {}
            Err(error) => complaints.push(format!("skipped {}", place.about(&name, error))),
        }
    }
    Ok(found)
}
