//! `sweep`: runs the site's actions, and folds ended jobs into the history.
//!
//! It does not trust the report folder. Whom an action is about, and under which name, is Slurm's word.

mod action;
mod ends;
mod fold;
pub mod idle;
mod memory;

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

pub use action::Action;
use ends::End;
use fold::Folded;
use idle::{Candidate, Spell};
use memory::{Memory, Store};

use crate::history::Writer;
use crate::ids::{Label, Wanted};
use crate::job::{Job, Part};
use crate::pinned::Pinned;
use crate::slurm::{self, Slurm};
use crate::unswept::Run;
use crate::{Listener, find, present};

/// Each is in a sweep of its own.
const MOST_TRIES: u32 = 3;
/// So many ended jobs are looked up at once.
const BATCH: usize = 1000;

pub struct Plan {
    pub report_dir: PathBuf,
    pub state_dir: PathBuf,
    pub on_idle: Option<Action>,
    pub idle_after: Duration,
    pub on_end: Option<Action>,
    pub keep_records: Option<Duration>,
    pub slurm_user: Option<u32>,
    pub is_dry: bool,
}

struct Sweep<'a> {
    plan: &'a Plan,
    slurm: &'a dyn Slurm,
    listener: &'a dyn Listener,
    /// Takes a line about each thing that is done.
    tell: &'a dyn Fn(String),
    store: Store,
    memory: Memory,
    scratch: &'a Path,
    has_failed: bool,
    /// The jobs that this sweep has left for a later one to fold.
    put_off: BTreeSet<u32>,
}

/// Returns whether all went well. Fails with `WouldBlock` while another sweep is running.
pub fn sweep(
    plan: &Plan,
    slurm: &dyn Slurm,
    listener: &dyn Listener,
    tell: &dyn Fn(String),
) -> io::Result<bool> {
    let (store, mut memory) = Store::open(&plan.state_dir, &plan.report_dir, plan.is_dry)?;
    memory.began.get_or_insert(Timestamp::now().as_second());
    // What another action has done must not pass for warnings.
    let on_idle = plan.on_idle.as_ref().map(Action::command_line);
    if std::mem::replace(&mut memory.on_idle, on_idle) != memory.on_idle {
        memory.idle.clear();
    }
    store.save(&memory)?;
    let scratch = tempfile::tempdir()?;
    let mut sweep = Sweep {
        plan,
        slurm,
        listener,
        tell,
        store,
        memory,
        scratch: scratch.path(),
        has_failed: false,
        put_off: BTreeSet::new(),
    };
    let outcome = sweep.act_on_idle_jobs();
    sweep.note(outcome);
    let outcome = sweep.keep_history();
    let is_folded = sweep.note(outcome);
    let outcome = sweep.act_on_ends();
    sweep.note(outcome);
    let now = Timestamp::now().as_second();
    // Until a record is in the history, each sweep notices it anew.
    sweep.memory.ends.retain(|id, end| {
        let is_awaited = end.done_at.is_none() || end.may_get_more;
        !is_folded
            || sweep.put_off.contains(id)
            || (is_awaited && now - end.noticed < ends::MEMORY_SECONDS)
    });
    sweep.store.save(&sweep.memory)?;
    Ok(!sweep.has_failed)
}

fn seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1000.0
}

impl Sweep<'_> {
    /// One failure never stops the rest. Returns whether there was none.
    fn note(&mut self, outcome: io::Result<()>) -> bool {
        let is_fine = outcome.map_err(|error| self.listener.complain(error.to_string())).is_ok();
        self.has_failed |= !is_fine;
        is_fine
    }

    fn act_on_idle_jobs(&mut self) -> io::Result<()> {
        // A dry run shows what an action would be run for, before the site has named one.
        if self.plan.on_idle.is_none() && !self.plan.is_dry {
            return Ok(());
        }
        let runs = present::read(&self.plan.report_dir, self.listener)?;
        if runs.is_empty() {
            return Ok(());
        }
        let unchecked = |error| io::Error::other(format!("no idle job is acted on, since {error}"));
        let running = slurm::running(self.slurm, None).map_err(unchecked)?;
        let candidates = idle::candidates(&runs, &running, Timestamp::now());
        let keys: BTreeSet<String> = candidates.iter().map(Candidate::key).collect();
        self.memory.idle.retain(|key, _| keys.contains(key));
        for candidate in candidates.iter().filter(|it| self.due(it).is_some()).collect::<Vec<_>>() {
            let outcome = self.act_on_idle_job(candidate.label);
            self.note(outcome.map_err(|error| {
                io::Error::other(format!("ON_IDLE for job {}: {error}", candidate.label))
            }));
        }
        Ok(())
    }

    fn due(&self, candidate: &Candidate) -> Option<Spell> {
        let (earlier, after) =
            (self.memory.idle.get(&candidate.key()), self.plan.idle_after.as_secs_f64());
        Spell::due(earlier, candidate.idle?, after, seconds(Timestamp::now()))
    }

    /// The actions before it may have taken minutes, so all is looked at again.
    fn act_on_idle_job(&mut self, label: Label) -> io::Result<()> {
        let running = slurm::running(self.slurm, Some(label))?;
        let runs = present::read_for(&self.plan.report_dir, &running, self.listener)?;
        let candidates = idle::candidates(&runs, &running, Timestamp::now());
        let Some(candidate) = candidates.iter().find(|it| it.label == label) else { return Ok(()) };
        let Some((mut spell, idle)) = self.due(candidate).zip(candidate.idle) else {
            return Ok(());
        };
        let count = spell.count + 1;
        let why = format!(
            "job {label}: its GPUs have been measured and idle for {:.0} s, which makes count {count}",
            idle.seconds()
        );
        let Some(action) = self.plan.on_idle.as_ref().filter(|_| !self.plan.is_dry) else {
            (self.tell)(format!(
                "ON_IDLE{} would run for {why}",
                if self.plan.on_idle.is_none() { ", once it is set," } else { "" }
            ));
            return Ok(());
        };
        let may_try = spell.begin_try(seconds(Timestamp::now()));
        self.memory.idle.insert(candidate.key(), spell.clone());
        self.store.save(&self.memory)?;
        if !may_try {
            return Err(io::Error::other(format!(
                "it has failed {MOST_TRIES} times, and now waits for IDLE_AFTER"
            )));
        }
        let part = |job: &&slurm::SlurmJob| {
            Some(Part::of_run(runs.get(&(job.id, job.started?))?.clone(), Some(job)))
        };
        let job = Job::of_parts(candidate.parts.iter().filter_map(part).collect());
        action.run(&job, &label.to_string(), Some((count, idle.seconds())), self.scratch)?;
        (self.tell)(format!("ON_IDLE ran for {why}"));
        spell.succeed(seconds(Timestamp::now()));
        self.memory.idle.insert(candidate.key(), spell);
        self.store.save(&self.memory)
    }

    fn keep_history(&mut self) -> io::Result<()> {
        let Self { plan, slurm, listener, store, memory, tell, .. } = self;
        let report_dir = Pinned::report_dir(&plan.report_dir)?;
        let writer =
            (!plan.is_dry).then(|| Writer::open(&plan.report_dir, plan.slurm_user)).transpose();
        let mut writer = writer.map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => {
                io::Error::other("another host is sweeping this folder. Run the sweep on just one")
            }
            _ => error,
        })?;
        let Folded { records: count, put_off } =
            fold::fold(&report_dir, writer.as_mut(), (*slurm, *listener), |runs| {
                if plan.on_end.is_some() && !runs.is_empty() {
                    runs.iter().for_each(|run| memory.notice(run));
                    store.save(memory)?;
                }
                Ok(())
            })?;
        self.put_off = put_off;
        let Some(writer) = &mut writer else {
            tell(format!("{count} records would go into the history"));
            return Ok(());
        };
        let before = plan.keep_records.and_then(|keep| Timestamp::now().checked_sub(keep).ok());
        let removed =
            before.map_or(Ok(0), |before| fold::remove_old(&report_dir, writer, before))?;
        if count + removed > 0 {
            tell(format!(
                "{count} records went into the history, and {removed} files were removed"
            ));
        }
        fold::remove_dead_live_files(&report_dir)
    }

    fn act_on_ends(&mut self) -> io::Result<()> {
        let Some(action) = &self.plan.on_end else { return Ok(()) };
        let waiting = self.memory.ends.iter().filter(|(_, end)| end.done_at.is_none());
        for ids in waiting.map(|(id, _)| *id).collect::<Vec<_>>().chunks(BATCH) {
            let of_slurm = match slurm::by_ids(
                self.slurm,
                &ids.iter().map(u32::to_string).collect::<Vec<_>>(),
            ) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                Err(error) => return Err(io::Error::other(format!("ON_END waits, since {error}"))),
                Ok(listing) => Some(listing.jobs),
            };
            let found = find::find(
                &self.plan.report_dir,
                &ids.iter().copied().map(Wanted::Raw).collect::<Vec<_>>(),
            )?;
            for &id in ids {
                let known = of_slurm.iter().flatten().find(|job| job.id == id);
                let job =
                    Job::gather(&Wanted::Raw(id), known.map_or(&[], std::slice::from_ref), &found);
                // Where there is a Slurm, a record is not believed without it.
                let is_believed = |job: &Job| {
                    of_slurm.is_none() || (known.is_some() && job.facts.label.is_some())
                };
                let outcome = job
                    .filter(is_believed)
                    .map_or(Ok(()), |job| self.act_on_end(action, id, &job, known));
                self.note(outcome);
            }
        }
        Ok(())
    }

    fn act_on_end(
        &mut self,
        action: &Action,
        id: u32,
        job: &Job,
        of_slurm: Option<&slurm::SlurmJob>,
    ) -> io::Result<()> {
        let now = Timestamp::now().as_second();
        let Some(end) =
            self.memory.ends.get_mut(&id).filter(|end| ends::is_due(job, of_slurm, end, now))
        else {
            return Ok(());
        };
        let label = of_slurm.and_then(|it| it.facts.label).unwrap_or(Label::Plain(id)).to_string();
        if self.plan.is_dry {
            (self.tell)(format!("ON_END would run for job {label}: it has ended"));
            return Ok(());
        }
        end.tries += 1;
        end.may_get_more = !ends::is_complete(job, of_slurm);
        // It counts as given up from before its last try, since the sweep may be killed in that.
        end.done_at = (end.tries >= MOST_TRIES).then_some(now);
        let tries = end.tries;
        self.store.save(&self.memory)?;
        let failed = |error| {
            io::Error::other(format!(
                "ON_END for job {label}, try {tries} of {MOST_TRIES}: {error}"
            ))
        };
        action.run(job, &label, None, self.scratch).map_err(failed)?;
        (self.tell)(format!("ON_END ran for job {label}"));
        self.memory.ends.entry(id).and_modify(|end| end.done_at = Some(now));
        self.store.save(&self.memory)
    }
}

impl Memory {
    fn notice(&mut self, run: &Run) {
        let ended = run.records.iter().map(|it| it.record.time.as_second()).max();
        let is_known = |end: &End| end.done_at.is_none_or(|done| run.id.1 / 1000 <= done);
        if run.held == 0 && ended >= self.began && !self.ends.get(&run.id.0).is_some_and(is_known) {
            self.ends
                .insert(run.id.0, End { noticed: Timestamp::now().as_second(), ..End::default() });
        }
    }
}
