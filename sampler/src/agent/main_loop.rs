//! The agent's main thread: tells the planner what happens, and hands out the work that it plans.
//! It waits for nothing but the next event.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use gpu_sampler_client::Error;
use gpu_sampler_os::procfs::since_boot;
use gpu_sampler_protocol::agent::Request;

use super::accounts::Accounts;
use super::caller::Caller;
use super::events::{Attempt, Event, Order};
use super::figures::Figures;
use super::planner::{Action, Outcome, Planner};
use super::return_code::code_of;
use super::sampling::Sampling;
use super::since_poll::SincePoll;
use crate::process_id::ProcessId;
use crate::running::Identity;

/// How an agent has ended.
pub struct Departure {
    /// It leaves steps or jobs behind, for a successor.
    pub leaves_work: bool,
    pub is_outdated: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    /// Until it is stopped.
    Foreground,
    /// Until nothing needs it.
    OnDemand,
    /// Until its one caller has left.
    Private,
}

struct Served {
    caller: Arc<Caller>,
    answer: Option<Sender<Order>>,
    since_poll: SincePoll,
}

pub struct Agent {
    lifetime: Lifetime,
    epoch: Instant,
    planner: Planner,
    callers: BTreeMap<ProcessId, Served>,
    /// The latest to join since the driver was free. The sampler has its settings.
    leader: Option<Arc<Caller>>,
    figures: Figures,
    sampling: Sampling,
    accounts: Accounts,
    has_jobs: bool,
    /// The agent must not leave before it has heard what these have found.
    looks_for_jobs: usize,
}

impl Agent {
    pub fn new(lifetime: Lifetime, sampling: Sampling, accounts: Accounts) -> Self {
        Self {
            lifetime,
            epoch: Instant::now(),
            planner: Planner::default(),
            callers: BTreeMap::new(),
            leader: None,
            figures: Figures::default(),
            sampling,
            accounts,
            has_jobs: false,
            looks_for_jobs: 0,
        }
    }

    pub fn run(mut self, events: &Receiver<Event>) -> Departure {
        let mut is_outdated = false;
        self.look_for_jobs();
        loop {
            let event = match self.planner.next(self.epoch.elapsed()) {
                Action::Rest
                    if self.lifetime != Lifetime::Foreground && self.looks_for_jobs == 0 =>
                {
                    break;
                }
                Action::Rest | Action::WaitUntil(None) => events.recv().ok(),
                Action::WaitUntil(Some(then)) => events.recv_deadline(self.epoch + then).ok(),
                work => {
                    self.begin(work);
                    continue;
                }
            };
            is_outdated = matches!(event, Some(Event::Outdated));
            if event.is_some_and(|event| !self.handle(event)) {
                break;
            }
        }
        let leaves_work = !self.steps().is_empty() || self.has_jobs || self.looks_for_jobs > 0;
        self.accounts.finish();
        self.sampling.finish();
        Departure { leaves_work, is_outdated }
    }

    fn begin(&mut self, work: Action) {
        match (work, &self.leader) {
            (Action::Answer(id), _) => {
                if let Some(Served { caller, answer: Some(answer), since_poll }) =
                    self.callers.get_mut(&id)
                {
                    let figures =
                        if caller.settings.disable { &Figures::default() } else { &self.figures };
                    let _ = answer.try_send(Order::Answer(since_poll.reply(figures, since_boot())));
                }
            }
            (Action::Sample { meters, rearm }, Some(leader)) => {
                self.sampling.begin(leader.clone(), meters, rearm)
            }
            (Action::Release, _) => self.sampling.release(),
            _ => {}
        }
    }

    /// False when it is time to stop.
    fn handle(&mut self, event: Event) -> bool {
        let now = self.epoch.elapsed();
        match event {
            Event::Joined(caller, answer) => self.join(caller, answer),
            Event::Polled { caller, meters, library, patience } if self.is_present(&caller) => {
                self.callers
                    .entry(caller.identity.id)
                    .and_modify(|it| it.since_poll.library = library);
                self.planner.poll(caller.identity.id, meters, patience, now)
            }
            Event::Left(caller) if self.is_present(&caller) => {
                let id = caller.identity.id;
                self.callers.remove(&id);
                self.planner.leave(id, now);
                self.accounts.close(id);
                return self.lifetime != Lifetime::Private;
            }
            // Of a connection that its process has replaced.
            Event::Polled { .. } | Event::Left(_) => {}
            Event::Told(request, answer) => {
                match request {
                    Request::Rearm => self.planner.rearm(now),
                    Request::Jobs => self.look_for_jobs(),
                    _ => {}
                }
                let _ = answer.try_send(Order::Proceed);
            }
            Event::Jobs { caller, was_asked } => {
                self.looks_for_jobs -= usize::from(was_asked);
                self.serve_jobs(caller, now);
            }
            Event::Attempted(attempt) => {
                self.take_figures(&attempt);
                self.planner.attempted(outcome_of(&attempt), now);
                if attempt.has_given_up && attempt.outcome.is_ok() {
                    self.planner.rearm_later(now);
                }
                self.accounts.charge(attempt);
            }
            Event::Released { is_clear } => {
                self.planner.released(is_clear, now);
                self.figures = Figures::default();
                if self.callers.is_empty() && !self.has_jobs {
                    self.leader = None;
                }
            }
            Event::Stop | Event::Outdated => return false,
        }
        true
    }

    fn join(&mut self, caller: Arc<Caller>, answer: Option<Sender<Order>>) {
        let may_share = self
            .leader
            .as_ref()
            .is_none_or(|leader| leader.settings.has_driver_of(&caller.settings));
        if let Some(answer) = &answer {
            let _ = answer.try_send(if may_share { Order::Proceed } else { Order::Refuse });
        }
        if may_share {
            self.planner.join(caller.identity.id, caller.needs());
            self.accounts.open(caller.clone());
            self.leader = Some(caller.clone());
            let Identity { id, step } = &caller.identity;
            let earlier = self.callers.remove(id).map(|served| served.since_poll);
            let mut since_poll =
                earlier.unwrap_or_else(|| SincePoll::new(step.as_ref().map(|_| *id), since_boot()));
            since_poll.denied_minors = caller.denied_minors.clone();
            self.callers.insert(*id, Served { caller, answer, since_poll });
        }
    }

    fn look_for_jobs(&mut self) {
        self.looks_for_jobs += 1;
        self.accounts.look_for_jobs();
    }

    /// Jobs make do with any driver that is already in use.
    fn serve_jobs(&mut self, caller: Option<Arc<Caller>>, now: Duration) {
        let had_jobs = std::mem::replace(&mut self.has_jobs, caller.is_some());
        match caller {
            Some(caller) => {
                self.planner.join(ProcessId::JOBS, caller.needs());
                if self
                    .leader
                    .as_ref()
                    .is_none_or(|leader| leader.settings.has_driver_of(&caller.settings))
                {
                    self.leader = Some(caller);
                }
            }
            None if had_jobs => self.planner.leave(ProcessId::JOBS, now),
            None => {}
        }
    }

    fn take_figures(&mut self, attempt: &Attempt) {
        match &attempt.outcome {
            Ok(sample) => {
                let now = attempt.ended;
                self.figures.add(sample, &attempt.census, &self.steps(), now);
                for served in self.callers.values_mut() {
                    served.since_poll.add(&self.figures, now);
                }
            }
            Err(error) => self.figures.failure = Some(code_of(&error.problem())),
        }
    }

    fn steps(&self) -> Vec<ProcessId> {
        let steps = self.callers.iter().filter(|(_, served)| served.caller.identity.step.is_some());
        steps.map(|(id, _)| *id).collect()
    }

    fn is_present(&self, caller: &Arc<Caller>) -> bool {
        self.callers
            .get(&caller.identity.id)
            .is_some_and(|known| Arc::ptr_eq(&known.caller, caller))
    }
}

fn outcome_of(attempt: &Attempt) -> Outcome {
    match &attempt.outcome {
        Ok(_) => Outcome::Sampled,
        Err(Error::Off(_)) => Outcome::Off,
        Err(Error::Disabled(_)) => Outcome::Disabled,
        Err(Error::Unavailable { retry_in, .. }) => Outcome::RetryIn(*retry_in),
        Err(Error::Fault(fault)) if fault.gpu.is_some() => Outcome::GpuFault,
        Err(_) => Outcome::RetryIn(Duration::ZERO),
    }
}
