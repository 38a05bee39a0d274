//! The thread that keeps the account of each step and job. It is the only one that reads their
//! cgroups or writes their files, so neither sampling nor a poll waits for those.
//!
//! All that it knows is in the run folder, where a successor finds it.

mod callers;
#[cfg(test)]
mod days;
mod jobs;
mod life;
mod live_files;
mod look;
mod open_jobs;
mod owners;
mod step_record;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use gpu_sampler_os::procfs::since_boot;

use super::caller::Caller;
use super::events::{Attempt, Event};
use super::supervisor::{BEAT, Heartbeat};
use super::suspects::Suspects;
use super::threads::spawn_named;
use crate::process_id::ProcessId;
use crate::running::{Files, migration};
use callers::Callers;
use jobs::{Answer, Jobs};

/// While the thread is this far behind, samples are dropped, and become gaps in coverage.
const MOST_QUEUED: usize = 256;
const FINISH_WAIT: Duration = Duration::from_secs(5);

enum Work {
    Open(Arc<Caller>),
    /// A caller's connection ended at this time.
    Close(ProcessId, Duration),
    Charge(Arc<Attempt>),
    /// A hook has left a notice.
    ReadNotices,
    Learn(Answer),
    Finish,
}

/// What only the node's agent has, and a private one lacks.
pub struct OfNode {
    pub files: Files,
    pub suspects: Suspects,
    pub heartbeat: Heartbeat,
}

pub struct Accounts {
    work: Sender<Work>,
    /// Closes when the thread has ended.
    ended: Receiver<()>,
}

impl Accounts {
    /// Each step of an earlier agent is in `events` by the time that this returns.
    pub fn start(node: Option<OfNode>, events: Sender<Event>) -> io::Result<Self> {
        let (work, orders) = crossbeam_channel::unbounded();
        let (alive, ended) = crossbeam_channel::bounded(0);
        let mut callers = Callers::new(node.is_some());
        if let Some(node) = &node {
            migration::migrate(&node.files);
            callers.adopt(&node.files, &events)?;
        }
        let jobs = node.as_ref().map(|node| Jobs::new(node.files.clone(), work.clone()));
        let thread = Thread { callers, jobs, node, events };
        spawn_named("accounts", move || {
            thread.run(&orders);
            drop(alive);
        })?;
        Ok(Self { work, ended })
    }

    pub fn open(&self, caller: Arc<Caller>) {
        let _ = self.work.send(Work::Open(caller));
    }

    pub fn close(&self, id: ProcessId) {
        let _ = self.work.send(Work::Close(id, since_boot()));
    }

    pub fn charge(&self, attempt: Arc<Attempt>) {
        if self.work.len() < MOST_QUEUED {
            let _ = self.work.send(Work::Charge(attempt));
        }
    }

    /// Each call is answered with an [`Event::Jobs`].
    pub fn look_for_jobs(&self) {
        let _ = self.work.send(Work::ReadNotices);
    }

    /// Saves the accounts that are still open.
    pub fn finish(self) {
        let _ = self.work.send(Work::Finish);
        let _ = self.ended.recv_timeout(FINISH_WAIT);
    }
}

struct Thread {
    callers: Callers,
    jobs: Option<Jobs>,
    node: Option<OfNode>,
    events: Sender<Event>,
}

impl Thread {
    fn run(mut self, orders: &Receiver<Work>) {
        let mut youngest = None;
        loop {
            self.node.iter().for_each(|node| node.heartbeat.beat());
            let work = orders.recv_timeout(BEAT).ok();
            let was_asked = matches!(work, Some(Work::ReadNotices));
            // Before a sample is charged, so that a job does not get time after its end.
            self.jobs.iter_mut().for_each(Jobs::read_notices);
            match work {
                Some(Work::Open(caller)) => self.callers.open(caller),
                Some(Work::Close(id, at)) => self.callers.close(id, at),
                Some(Work::Charge(attempt)) => self.charge(&attempt),
                Some(Work::Learn(answer)) => self.jobs.iter_mut().for_each(|it| it.learn(&answer)),
                Some(Work::Finish) => break,
                Some(Work::ReadNotices) => {}
                // No samples come, and a job can still be suspended.
                None => self.jobs.iter_mut().for_each(|jobs| jobs.look(since_boot())),
            }
            if let (Some(jobs), Some(node)) = (&mut self.jobs, &self.node) {
                jobs.do_tasks(&node.heartbeat);
            }
            let (key, caller) = self.jobs.as_ref().and_then(Jobs::youngest).unzip();
            if std::mem::replace(&mut youngest, key) != key || was_asked {
                let _ = self.events.send(Event::Jobs { caller, was_asked });
            }
        }
        self.callers.hand_over();
        self.jobs.iter().for_each(Jobs::hand_over);
    }

    fn charge(&mut self, attempt: &Attempt) {
        self.callers.charge(attempt);
        self.jobs.iter_mut().for_each(|jobs| jobs.charge(attempt));
        if let (Some(node), Ok(sample)) = (&mut self.node, &attempt.outcome) {
            node.suspects.update(sample);
        }
    }
}
