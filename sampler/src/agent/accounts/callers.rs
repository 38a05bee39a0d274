//! Each caller's row in `status`, and for a step, its ledger and its record.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::Sender;
use gpu_sampler_accounting::{Claim, Evidence, Ledger, Roster, split_energy};
use gpu_sampler_client::status_file::Entry;
use gpu_sampler_client::{Members, Problem, ProblemKind, State, Status};
use gpu_sampler_os::procfs::since_boot;
use gpu_sampler_os::run_dir::RunDir;

use super::step_record;
use crate::agent::caller::Caller;
use crate::agent::events::{Attempt, Event};
use crate::agent::threads::spawn;
use crate::process_id::ProcessId;
use crate::running::{self, CallerState, Files};
use crate::slurm::NODE;

/// What a sample may take before its step counts as unmeasured.
const LATENESS: Duration = Duration::from_secs(1);
/// How often to look at a step without a connection, whose end gives no event.
const STEP_PAUSE: Duration = Duration::from_millis(200);

pub struct Callers {
    open: BTreeMap<ProcessId, OpenCaller>,
    /// Of the client, after its last attempt.
    latest: Status,
    has_successor: bool,
}

struct OpenCaller {
    caller: Arc<Caller>,
    state: CallerState,
    files: Files,
    roster: Option<Roster>,
    /// The client's starts and faults when last seen. Those from before a step are not its own.
    counted: (u64, u64),
    /// Whether the hooks accounted for its job as it began.
    had_hooked_job: bool,
}

impl Callers {
    pub fn new(has_successor: bool) -> Self {
        Self { open: BTreeMap::new(), latest: Status::default(), has_successor }
    }

    /// Takes up the steps of an earlier agent at once, since they connect only at their next poll.
    pub fn adopt(&mut self, files: &Files, events: &Sender<Event>) -> io::Result<()> {
        for id in files.callers() {
            let saved = files.caller(id).inspect_err(|error| log_unreadable(id, error));
            let saved = saved.ok().filter(|state| state.is_handed_over);
            let Some(caller) = saved.and_then(|it| Caller::new(it.identity, it.variables)) else {
                // A damaged file stays for as long as its step may still connect.
                if id.has_ended() {
                    files.remove_caller(id);
                }
                continue;
            };
            let (caller, events) = (Arc::new(caller), events.clone());
            if id.has_ended() {
                let why =
                    "the step ended while no agent was running, so its last moments are missing";
                self.resume(caller)
                    .close(Duration::ZERO, Some(Problem::new(ProblemKind::Gap, why)));
                continue;
            }
            let _ = events.send(Event::Joined(caller.clone(), None));
            spawn(move || {
                while !id.has_ended() {
                    thread::sleep(STEP_PAUSE);
                }
                let _ = events.send(Event::Left(caller));
            })?;
        }
        Ok(())
    }

    pub fn open(&mut self, caller: Arc<Caller>) {
        let id = caller.identity.id;
        if !self.open.contains_key(&id) {
            let _ = RunDir::claim(&caller.settings.run_dir);
            let open = self.resume(caller);
            open.save();
            self.open.insert(id, open);
        }
    }

    pub fn close(&mut self, id: ProcessId, at: Duration) {
        if let Some(open) = self.open.remove(&id) {
            open.close(at, None);
        }
    }

    pub fn charge(&mut self, attempt: &Attempt) {
        self.open.values_mut().for_each(|open| open.charge(attempt));
        if attempt.outcome.is_ok() {
            let ledgers = self.open.values_mut().filter_map(|open| open.state.ledger.as_mut());
            split_energy(&mut ledgers.collect::<Vec<_>>(), &[], attempt.ended);
        }
        self.open.values().for_each(OpenCaller::save);
        self.latest = attempt.status.clone();
    }

    /// The agent stops, and a step stays listed until a successor takes it up.
    pub fn hand_over(&self) {
        for (id, open) in &self.open {
            if open.state.is_handed_over { open.save() } else { open.files.remove_caller(*id) }
        }
    }

    /// A step goes on from its file, if it has one.
    fn resume(&self, caller: Arc<Caller>) -> OpenCaller {
        let (id, step) = (caller.identity.id, caller.identity.step.as_ref());
        let files = Files::new(&caller.settings.run_dir);
        let mut state = files.caller(id).unwrap_or_else(|error| {
            // Slurm's first poll can be long after the start, and that time was not measured.
            let mut ledger = step.map(|_| Ledger::new(id.began()));
            if error.kind() == ErrorKind::InvalidData {
                log_unreadable(id, &error);
                ledger.iter_mut().for_each(running::note_damage);
            }
            let mut entry = Entry::starting(Status::default());
            entry.status.source = self.latest.source;
            let (identity, variables) = (caller.identity.clone(), caller.variables.clone());
            CallerState { identity, variables, entry, ledger, is_handed_over: false }
        });
        state.is_handed_over = self.has_successor && step.is_some();
        if !caller.may_be_recorded() {
            state.ledger.iter_mut().for_each(Ledger::ignore_meters);
        }
        if let Some(off) = caller.settings.switched_off() {
            state.ledger.iter_mut().for_each(|ledger| ledger.miss(since_boot(), off.problem()));
            state.entry.status.state = State::Off;
            state.entry.problem = Some(off.problem());
        }
        let members =
            step.map(|it| it.cgroup.clone().map_or(Members::Tree(id.pid), Members::Cgroup));
        let earlier_starts = self.latest.starts - u64::from(self.latest.state == State::Running);
        OpenCaller {
            roster: members.and_then(|members| Roster::new(members, &NODE).ok()),
            counted: (earlier_starts, self.latest.faults),
            had_hooked_job: has_hooked_job(&caller, &files),
            caller,
            state,
            files,
        }
    }
}

impl OpenCaller {
    fn charge(&mut self, attempt: &Attempt) {
        let Some(period) = self.caller.needs().period else { return };
        match (&mut self.state.ledger, &mut self.roster, &attempt.outcome) {
            (Some(ledger), Some(roster), Ok(sample)) => {
                let (census, mut claim) = (&*attempt.census, roster.claim(&attempt.census, &NODE));
                let step = self.caller.identity.step.as_ref();
                claim.doubtful.retain(|pid| step.is_none_or(|step| step.may_have_started(*pid)));
                let claim = &Claim { is_scheduled: true, ..claim };
                ledger.add(attempt.ended, Evidence { sample, census, claim }, period + LATENESS);
            }
            (Some(ledger), _, Err(error)) => ledger.miss(attempt.ended, error.problem()),
            _ => {}
        }
        let (own, mut status) = (&self.state.entry.status, attempt.status.clone());
        let (starts, faults) = std::mem::replace(&mut self.counted, (status.starts, status.faults));
        if status.faults == faults {
            status.last_fault = own.last_fault.clone();
        }
        status.starts = own.starts + status.starts.saturating_sub(starts);
        status.faults = own.faults + status.faults.saturating_sub(faults);
        self.state.entry = Entry::new(status, &attempt.outcome);
    }

    fn save(&self) {
        // A step does not know its owner, so a private one is root's alone.
        let _ = self.files.save_caller(&self.state, self.caller.readers(None));
    }

    /// The step ends `at` that time, or at its last attempt if that was later.
    fn close(self, at: Duration, problem: Option<Problem>) {
        // An extern step can begin before its job's Prolog.
        let is_needed = || !self.had_hooked_job && !has_hooked_job(&self.caller, &self.files);
        if self.caller.may_be_recorded()
            && self.caller.site.step_records.unwrap_or_else(is_needed)
            && let Some(mut ledger) = self.state.ledger
        {
            ledger.end(at);
            ledger.seal();
            let mut totals = ledger.totals(at);
            totals.problems.extend(problem);
            step_record::post(totals, &self.state.entry.status, &self.caller);
        }
        self.files.remove_caller(self.caller.identity.id);
    }
}

fn has_hooked_job(caller: &Caller, files: &Files) -> bool {
    let ids = caller.identity.step.as_ref().and_then(|step| step.ids.as_ref());
    ids.is_some_and(|(job, _)| files.jobs().keys().any(|key| job.parse() == Ok(key.0)))
}

fn log_unreadable(id: ProcessId, error: &io::Error) {
    log::error!("the file of the step of pid {} is damaged: {error}", id.pid);
}
