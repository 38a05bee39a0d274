//! One caller's row in `status`, and for a step, its totals and its record.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gpu_sampler_accounting::{self as accounting, Step};
use gpu_sampler_client::internals::{Entry, StatusFile};
use gpu_sampler_client::{Members, Problem, ProblemKind, State, Status};

use super::caller::Caller;
use super::checkpoint::{Checkpoint, Checkpoints, Saved};
use super::events::Attempt;
use super::id::Id;
use super::step_record;
use crate::job_files::Files;
use crate::slurm::{self, NODE};

/// What a sample may take before its step counts as unmeasured.
const LATENESS: Duration = Duration::from_secs(1);
const CHECKPOINT_GAP: Duration = Duration::from_millis(900);

pub struct Account {
    pub caller: Arc<Caller>,
    /// Only a step has totals.
    totals: Option<accounting::Account>,
    entry: Entry,
    /// The client's starts and faults when last seen. Those from before a step are not its own.
    counted: (u64, u64),
    file: StatusFile,
    saved: Option<Instant>,
    /// Whether the hooks accounted for its job as it began.
    has_hooked_job: bool,
}

impl Account {
    pub fn open(caller: Arc<Caller>, client: &Status) -> Self {
        let id = caller.identity.id;
        // Slurm's first poll can be long after the start, and that time was not measured.
        let began = Instant::now().checked_sub(id.age()).unwrap_or_else(Instant::now);
        let totals = caller.identity.step.as_ref().and_then(|step| {
            let members = step.cgroup.clone().map_or(Members::Tree(id.pid), Members::Cgroup);
            accounting::Account::open(members, began, &NODE).ok()
        });
        if let (Some(totals), false) = (&totals, caller.may_be_recorded()) {
            totals.ignore_meters();
        }
        let mut entry = Entry::starting(Status::default());
        entry.status.source = client.source;
        let counted = (client.starts - u64::from(client.state == State::Running), client.faults);
        let file =
            StatusFile::of(id.pid, id.started, &caller.settings.run_dir, caller.is_private());
        let has_hooked_job = has_hooked_job(&caller);
        let mut account =
            Self { caller, totals, entry, counted, file, saved: None, has_hooked_job };
        account.note_if_off();
        account.update_step();
        if let (Some(of_slurm), None) = (&account.caller.identity.step, &account.totals) {
            account.entry.step = Some(unmeasured(of_slurm, id.age()));
        }
        account
    }

    /// Goes on from where an earlier agent was.
    pub fn resume(checkpoint: Checkpoint) -> Option<Self> {
        let caller = Caller::new(checkpoint.identity, checkpoint.variables)?;
        let mut account = Self::open(caller.into(), &Status::default());
        if let Some(totals) = &account.totals {
            totals.resume(&checkpoint.ledger);
        }
        account.entry = Entry::decode(&checkpoint.entry)?;
        account.note_if_off();
        Some(account)
    }

    fn note_if_off(&mut self) {
        let Some(off) = self.caller.settings.switched_off() else { return };
        if let Some(totals) = &self.totals {
            totals.miss(Instant::now(), off.problem());
        }
        let mut status = self.entry.status.clone();
        status.state = State::Off;
        self.entry = Entry { step: self.entry.step.take(), ..Entry::new(status, &Err(off)) };
    }

    /// A step goes on from its checkpoint, which an agent may have left after this one began.
    pub fn open_or_resume(caller: Arc<Caller>, client: &Status, checkpoints: &Checkpoints) -> Self {
        match checkpoints.step(caller.identity.id) {
            Saved::Whole(checkpoint) => {
                Self::resume(*checkpoint).unwrap_or_else(|| Self::open(caller, client))
            }
            Saved::Absent => Self::open(caller, client),
            Saved::Damaged => {
                log::error!("the file of the step of pid {} is damaged", caller.identity.id.pid);
                let account = Self::open(caller, client);
                if let Some(totals) = &account.totals {
                    let why = "the agent's file of the step was damaged, so its energy and its earlier use are unknown";
                    totals.ignore_meters();
                    totals.miss(Instant::now(), Problem::new(ProblemKind::Gap, why));
                }
                account
            }
        }
    }

    /// Splits the energy of each GPU among those of these steps that have used it.
    pub fn split_energy<'a>(accounts: impl Iterator<Item = &'a Self>, now: Instant) {
        accounting::Account::split_energy(accounts.filter_map(|it| it.totals.as_ref()), now);
    }

    pub fn id(&self) -> Id {
        self.caller.identity.id
    }

    pub fn charge(&mut self, attempt: &Attempt) {
        let Some(period) = self.caller.needs().period else { return };
        match (&self.totals, &attempt.outcome) {
            (Some(totals), Ok(sample)) => {
                totals.charge((sample, &attempt.census), attempt.ended, period + LATENESS, &NODE)
            }
            (Some(totals), Err(error)) => totals.miss(attempt.ended, error.problem()),
            (None, _) => {}
        }
        let (own, mut status) = (&self.entry.status, attempt.status.clone());
        let (starts, faults) = std::mem::replace(&mut self.counted, (status.starts, status.faults));
        if status.faults == faults {
            status.last_fault = own.last_fault.clone();
        }
        status.starts = own.starts + status.starts.saturating_sub(starts);
        status.faults = own.faults + status.faults.saturating_sub(faults);
        self.entry = Entry { step: self.entry.step.take(), ..Entry::new(status, &attempt.outcome) };
    }

    pub fn publish(&mut self, checkpoints: &Checkpoints) {
        self.update_step();
        self.file.post(self.entry.clone());
        if self.saved.is_none_or(|saved| saved.elapsed() >= CHECKPOINT_GAP) {
            self.saved = Some(Instant::now());
            self.save(checkpoints);
        }
    }

    /// The agent stops, and a step stays listed until a successor takes it up.
    pub fn hand_over(self, checkpoints: &Checkpoints) {
        self.save(checkpoints);
        if self.totals.is_some() {
            self.file.leave();
        }
    }

    /// Its connection ended `at` that time.
    pub fn close(mut self, at: Instant, checkpoints: &Checkpoints) {
        if let Some(totals) = &self.totals {
            totals.end(at);
            totals.seal();
        }
        self.update_step();
        self.record(checkpoints);
    }

    fn record(self, checkpoints: &Checkpoints) {
        // An extern step can begin before its job's Prolog.
        let is_needed = || !self.has_hooked_job && !has_hooked_job(&self.caller);
        if self.caller.may_be_recorded()
            && self.caller.site.step_records.unwrap_or_else(is_needed)
            && let Some(step) = self.entry.step.clone()
        {
            step_record::post(step, &self.entry.status, &self.caller);
        }
        checkpoints.remove(self.id());
    }

    /// It ended while no agent was running, so nobody knows when.
    pub fn close_unseen(mut self, checkpoints: &Checkpoints) {
        if let Some(step) = &mut self.entry.step {
            step.end();
            let why = "the step ended while no agent was running, so its last moments are missing";
            step.totals.problems.push(Problem::new(ProblemKind::Gap, why));
        }
        self.record(checkpoints);
    }

    fn update_step(&mut self) {
        let (Some(totals), Some(of_slurm)) = (&self.totals, &self.caller.identity.step) else {
            return;
        };
        let step = self.entry.step.insert(totals.step());
        step.ids = of_slurm.ids.clone();
    }

    fn save(&self, checkpoints: &Checkpoints) {
        let (Some(totals), Ok(entry)) = (&self.totals, self.entry.encode()) else { return };
        checkpoints.save(&Checkpoint {
            identity: self.caller.identity.clone(),
            variables: self.caller.variables.clone(),
            entry,
            ledger: totals.checkpoint(),
        });
    }
}

fn has_hooked_job(caller: &Caller) -> bool {
    let ids = caller.identity.step.as_ref().and_then(|step| step.ids.as_ref());
    ids.is_some_and(|(job, _)| Files::new(&caller.settings.run_dir).has_job(job))
}

/// For a step that was gone before its account could be opened.
fn unmeasured(of_slurm: &slurm::Step, elapsed: Duration) -> Step {
    let mut step = Step::default();
    step.end();
    (step.ids, step.totals.elapsed_seconds) = (of_slurm.ids.clone(), elapsed.as_secs_f64());
    step.totals
        .problems
        .push(Problem::new(ProblemKind::Gap, "the step ended before it was sampled"));
    step
}
