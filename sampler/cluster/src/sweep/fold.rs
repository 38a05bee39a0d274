//! Folds ended records into the history, and removes those that have been there for long enough.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Read};

use gpu_sampler_records::{State, folder, live};
use jiff::{SignedDuration, Timestamp};

use crate::Listener;
use crate::history::{Columns, Entry, History, Int, Text, Writer};
use crate::pinned::Pinned;
use crate::slurm::{self, Facts, Slurm, SlurmJob};
use crate::unswept::{self, Folder, Run, Unswept};

/// A node that has not ended a record by then never will.
const ABANDONED: SignedDuration = SignedDuration::from_hours(30 * 24);
/// A folder can change twice within one tick of its file system's clock.
const SETTLED: SignedDuration = SignedDuration::from_secs(3);
const LONGEST_LAG: SignedDuration = SignedDuration::from_hours(24);
const OLDEST_LIVE_FILE: SignedDuration = SignedDuration::from_hours(24);

#[derive(Default)]
pub struct Folded {
    pub records: usize,
    /// The jobs that have ended, and stay out until `sacct` has their final state.
    pub put_off: BTreeSet<u32>,
}

/// Shows `notice` the runs that the history lacks and that have ended or fallen silent, a batch at a time.
/// Then it gives the ended ones to the writer, if there is one.
pub fn fold(
    report_dir: &Pinned,
    mut writer: Option<&mut Writer>,
    (slurm, listener): (&dyn Slurm, &dyn Listener),
    mut notice: impl FnMut(&[&Run]) -> io::Result<()>,
) -> io::Result<Folded> {
    let unwritten = if writer.is_none() { History::open(report_dir)? } else { History::default() };
    let (unswept, now) = (Unswept::new(report_dir, listener)?, Timestamp::now());
    let numbers =
        unswept.folders(writer.as_ref().map_or(&unwritten, |it| &it.history), Timestamp::MIN)?;
    let (mut folded, mut slurm) = (Folded::default(), Some(slurm));
    for (done, batch) in numbers.chunks(unswept::BATCH).enumerate() {
        listener.progress("Sweeping", done * unswept::BATCH, numbers.len());
        let mut folders = Vec::new();
        unswept.read(batch, writer.as_ref().map_or(&unwritten, |it| &it.history), |folder| {
            folders.push(folder);
            Ok(())
        })?;
        let may_be_over = |run: &&Run| {
            run.records.iter().any(|it| it.record.state == State::Ended || it.record.is_silent())
        };
        notice(&Vec::from_iter(folders.iter().flat_map(|it| &it.runs).filter(may_be_over)))?;
        let are_whole: Vec<bool> = folders.iter_mut().map(|it| keep_ended(it, now)).collect();
        let runs = || folders.iter().flat_map(|folder| &folder.runs);
        let Some(writer) = &mut writer else {
            folded.records += runs().map(|run| run.records.len()).sum::<usize>();
            continue;
        };
        let ids = Vec::from_iter(runs().map(|run| run.id.0).collect::<BTreeSet<_>>());
        // After one failure the history does without Slurm's facts.
        let answer = slurm.and_then(|slurm| slurm::runs_of(slurm, &ids).ok());
        slurm = slurm.filter(|_| answer.is_some());
        let by_run = |job: SlurmJob| Some(((job.id, job.started?), job));
        let of_slurm: BTreeMap<_, _> = answer.into_iter().flatten().filter_map(by_run).collect();
        for (folder, mut is_whole) in folders.into_iter().zip(are_whole) {
            for run in &folder.runs {
                let job = of_slurm.get(&(run.id.0, run.id.1 / 1000));
                if let Some(facts) = final_facts(run, job, now) {
                    add(writer, run, &facts)?;
                    folded.records += run.records.len();
                } else {
                    folded.put_off.insert(run.id.0);
                    is_whole = false;
                }
            }
            writer.history.index.swept.extend(is_whole.then_some((folder.name, folder.changed)));
        }
    }
    writer.map_or(Ok(()), |it| it.flush())?;
    Ok(folded)
}

/// `None` while the database may yet learn of the run's end, since the history is never corrected.
fn final_facts(run: &Run, job: Option<&SlurmJob>, now: Timestamp) -> Option<Facts> {
    let Some(job) = job else { return Some(Facts::default()) };
    let is_old = run.records.iter().all(|it| now.duration_since(it.record.time) > LONGEST_LAG);
    let state = job.facts.state.clone().filter(|_| job.ended.is_some());
    (job.ended.is_some() || is_old).then(|| Facts { state, ..job.facts.clone() })
}

/// Returns whether the history will then hold all that the folder has.
fn keep_ended(folder: &mut Folder, now: Timestamp) -> bool {
    let mut is_whole =
        !folder.has_skipped_files && i128::from(folder.changed) < (now - SETTLED).as_nanosecond();
    for run in &mut folder.runs {
        let all = run.records.len();
        run.records.retain(|it| {
            it.record.state == State::Ended || now.duration_since(it.record.time) > ABANDONED
        });
        is_whole &= run.records.len() == all;
    }
    folder.runs.retain(|run| !run.records.is_empty());
    is_whole
}

fn add(writer: &mut Writer, run: &Run, facts: &Facts) -> io::Result<()> {
    let entries = run.records.iter().map(|it| Entry {
        record: &it.record,
        text: Some(&it.text),
        id_reuses: run.id_reuses,
        facts,
    });
    let only_reader =
        run.records.iter().find(|it| it.is_private).map(|it| it.record.uid.unwrap_or(0));
    let found = run.held + run.records.len();
    writer.add(
        entries.collect(),
        only_reader,
        (run.held > 0 || found < run.nodes).then_some((found, run.nodes)),
    )
}

/// Removes each record that ended `before` then, if the history is read back to hold its very bytes.
pub fn remove_old(
    report_dir: &Pinned,
    writer: &mut Writer,
    before: Timestamp,
) -> io::Result<usize> {
    let Some(jobs) = report_dir.folder(folder::JOBS)? else { return Ok(0) };
    let numbers: BTreeSet<u32> =
        jobs.names()?.iter().filter_map(|name| name.parse().ok()).collect();
    let keys = Columns {
        ints: vec![Int::JobId, Int::Started, Int::Restarts, Int::SpanEnded],
        texts: vec![Text::Node],
        ..Columns::default()
    };
    let (mut count, before) = (0, before.as_millisecond());
    for file in writer.history.files.clone() {
        let folders = file.1.ids.start() / 1000..=file.1.ids.end() / 1000;
        if *file.1.span.start() >= before
            || folders.is_empty()
            || numbers.range(folders).next().is_none()
        {
            continue;
        }
        // For each folder and name: the record's first row, and its end.
        let (table, mut held) = (
            writer.history.read(&file, &keys)?,
            BTreeMap::<u32, BTreeMap<String, (usize, i64)>>::new(),
        );
        for row in
            (0..table.rows).filter(|row| numbers.contains(&(table.number(Int::JobId, *row) / 1000)))
        {
            let name =
                unswept::name_of(table.run(row), &table.text(Text::Node, row).unwrap_or_default());
            let (_, end) = held
                .entry(table.run(row).0 / 1000)
                .or_default()
                .entry(name)
                .or_insert((row, i64::MIN));
            *end = table.int(Int::SpanEnded, row).unwrap_or(i64::MAX).max(*end);
        }
        let mut whole = None;
        for (number, records) in
            held.iter().filter(|(_, it)| it.values().any(|(_, end)| *end < before))
        {
            let Ok(Some(place)) = jobs.folder(&number.to_string()) else { continue };
            for name in place.names()? {
                let Some((row, _)) = records.get(&name).filter(|(_, end)| *end < before) else {
                    continue;
                };
                if whole.is_none() {
                    whole = Some(writer.history.read(&file, &Columns::all())?);
                }
                let text = whole.as_ref().and_then(|it| it.bytes(Text::Record, *row));
                if !text.is_some_and(|text| has_bytes(&place, &name, text)) {
                    continue;
                }
                if count == 0 {
                    writer.history.index.removals += 1;
                    writer.flush()?;
                }
                fs::remove_file(place.path(&name)).map_err(|error| place.about(&name, error))?;
                count += 1;
            }
            if fs::remove_dir(jobs.path(&number.to_string())).is_ok() {
                writer.history.index.swept.remove(&number.to_string());
            }
        }
    }
    if count > 0 { writer.flush().map(|()| count) } else { Ok(0) }
}

fn has_bytes(place: &Pinned, name: &str, text: &[u8]) -> bool {
    let mut stored = Vec::new();
    let read =
        place.file(name).and_then(|file| file.take(text.len() as u64 + 1).read_to_end(&mut stored));
    read.is_ok() && stored == text
}

/// A node that dies leaves its live file behind.
pub fn remove_dead_live_files(report_dir: &Pinned) -> io::Result<()> {
    let Some(folder) = report_dir.folder(live::FOLDER)? else { return Ok(()) };
    for name in folder.names()? {
        let age = fs::symlink_metadata(folder.path(&name))
            .and_then(|it| it.modified())
            .ok()
            .and_then(|it| it.elapsed().ok());
        if age > Some(OLDEST_LIVE_FILE.unsigned_abs()) {
            let _ = fs::remove_file(folder.path(&name));
        }
    }
    Ok(())
}
