//! The thread that keeps each caller's account. It is the only one that reads the cgroups of
//! jobs or writes files, so neither sampling nor a poll waits for those.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use gpu_sampler_client::{GpuStatus, Status};

use super::account::Account;
use super::caller::Caller;
use super::checkpoint::Checkpoints;
use super::events::Attempt;
use super::id::Id;
use super::supervisor::{BEAT, Heartbeat};
use super::threads::spawn_named;

/// While the thread is this far behind, samples are dropped, and become gaps in coverage.
const MOST_QUEUED: usize = 256;
const FINISH_WAIT: Duration = Duration::from_secs(5);

enum Work {
    Open(Arc<Caller>),
    Charge(Arc<Attempt>),
    Close(Id, Instant),
}

pub struct Accounts {
    work: Sender<Work>,
    /// Closes when the thread has ended.
    ended: Receiver<()>,
}

impl Accounts {
    /// Goes on with `accounts`.
    pub fn start(
        accounts: Vec<Account>,
        checkpoints: Checkpoints,
        heartbeat: Heartbeat,
    ) -> io::Result<Self> {
        let ((work, orders), (alive, ended)) =
            (crossbeam_channel::unbounded(), crossbeam_channel::bounded(0));
        let accounts = accounts.into_iter().map(|account| (account.id(), account)).collect();
        let mut thread = Thread { accounts, checkpoints, latest: Status::default() };
        spawn_named("steps", move || {
            loop {
                heartbeat.beat();
                match orders.recv_timeout(BEAT) {
                    Ok(work) => thread.perform(work),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => break,
                }
            }
            for account in thread.accounts.into_values() {
                account.hand_over(&thread.checkpoints);
            }
            drop(alive);
        })?;
        Ok(Self { work, ended })
    }

    pub fn open(&self, caller: Arc<Caller>) {
        let _ = self.work.send(Work::Open(caller));
    }

    pub fn charge(&self, attempt: Arc<Attempt>) {
        if self.work.len() < MOST_QUEUED {
            let _ = self.work.send(Work::Charge(attempt));
        }
    }

    pub fn close(&self, id: Id) {
        let _ = self.work.send(Work::Close(id, Instant::now()));
    }

    /// Saves the accounts that are still open.
    pub fn finish(self) {
        drop(self.work);
        let _ = self.ended.recv_timeout(FINISH_WAIT);
    }
}

struct Thread {
    accounts: BTreeMap<Id, Account>,
    checkpoints: Checkpoints,
    /// Of the client, after its last attempt.
    latest: Status,
}

impl Thread {
    fn perform(&mut self, work: Work) {
        match work {
            Work::Open(caller) => {
                let id = caller.identity.id;
                let open = || Account::open_or_resume(caller, &self.latest, &self.checkpoints);
                self.accounts.entry(id).or_insert_with(open).publish(&self.checkpoints);
            }
            Work::Charge(attempt) => {
                self.accounts.values_mut().for_each(|account| account.charge(&attempt));
                if attempt.outcome.is_ok() {
                    Account::split_energy(self.accounts.values(), attempt.ended);
                }
                for account in self.accounts.values_mut() {
                    account.publish(&self.checkpoints);
                }
                if let Ok(sample) = &attempt.outcome {
                    let aside =
                        sample.gpus.iter().filter(|gpu| gpu.status == GpuStatus::Quarantined);
                    self.checkpoints.save_suspects(aside.map(|gpu| gpu.id()).collect());
                }
                self.latest = attempt.status.clone();
            }
            Work::Close(id, at) => {
                if let Some(account) = self.accounts.remove(&id) {
                    account.close(at, &self.checkpoints);
                }
            }
        }
    }
}
