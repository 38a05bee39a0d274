//! Decides what a failed request was, and tells the policy.

use std::io;
use std::sync::atomic::Ordering;

use gpu_sampler_protocol::message::{Answer, Ending};

use super::Client;
use crate::sampler::{self, Broken, Budget, Sampler, Stopped};
use crate::{Error, Fault, FaultKind, Problem, ProblemKind, Source};

/// How a request failed.
pub enum Setback {
    /// Somebody else terminated or suspended the sampler.
    Dismissed(Box<Stopped>),
    Failed(Error),
}

impl Client {
    /// `answered` tells whether some GPU has already answered for this sample.
    pub(super) fn judge(
        &mut self,
        outcome: Result<Answer, Broken>,
        budget: &Budget,
        answered: bool,
    ) -> Result<Answer, Setback> {
        match outcome {
            Ok(Answer::Unavailable { source, problem }) => {
                self.history.source = source;
                Err(self.unavailable(problem))
            }
            outcome => outcome.map_err(|broken| self.broke(broken, budget, answered)),
        }
    }

    pub(super) fn broke(&mut self, broken: Broken, budget: &Budget, answered: bool) -> Setback {
        let was_suspended = self.sampler.as_ref().is_some_and(Sampler::resume);
        let stopped = self.sampler.take().and_then(|mut sampler| sampler.stop());
        let mut stopped = stopped.unwrap_or_else(Stopped::unheard);
        stopped.report.another_answered |= answered;
        let seen = match (broken, stopped.report.ending) {
            _ if self.cancel.load(Ordering::Relaxed) => {
                return Setback::Failed(Error::off("sampling has been stopped"));
            }
            (_, Ending::NotStarted(errno)) => {
                return self
                    .unavailable(sampler::no_resources(&io::Error::from_raw_os_error(errno)));
            }
            (Broken::Incompatible(theirs), _) => {
                let message = format!(
                    "the sampler speaks protocol {} to {}, and this client does not. Install a \
                     gpu-sampler that is at least as new as the client",
                    theirs.oldest, theirs.newest
                );
                return self.unavailable(Problem::new(ProblemKind::NoSampler, message));
            }
            (Broken::Ended, Ending::Stopped) => return Setback::Dismissed(stopped.into()),
            (Broken::Late, Ending::Stopped) if was_suspended => {
                return Setback::Dismissed(stopped.into());
            }
            (Broken::Ended, _) => FaultKind::Vanished,
            (Broken::Late, _) => FaultKind::Hang(budget.total),
            (Broken::BadFrame(why), _) => FaultKind::BadFrame(why),
        };
        Setback::Failed(self.fault(seen, stopped))
    }

    pub(super) fn give_up(&mut self, setback: Setback) -> Error {
        match setback {
            Setback::Dismissed(stopped) => self.fault(FaultKind::Vanished, *stopped),
            Setback::Failed(error) => error,
        }
    }

    fn fault(&mut self, seen: FaultKind, stopped: Stopped) -> Error {
        let Stopped { report, keeper_was_killed, in_health_query } = stopped;
        if report.source != Source::default() {
            self.history.source = report.source;
        }
        let another_answered = report.another_answered;
        // The OOM killer picks a sampler first, whoever needed the memory.
        let is_sacrificed = seen == FaultKind::Vanished
            && (report.ending == Ending::Signalled(libc::SIGKILL) || keeper_was_killed);
        let mut fault = Fault::new(seen, report);
        // Only once, so that a sampler which always claims it still gets its strikes.
        fault.costs_only_health = in_health_query
            && !is_sacrificed
            && fault.call.is_some()
            && self.health_fault.is_none();
        if is_sacrificed {
            self.policy.interrupted(self.now(), fault.problem());
        } else if fault.costs_only_health {
            self.health_fault = Some(fault.loss_of_health());
        } else {
            self.policy.fault(self.now(), fault.problem(), another_answered);
        }
        self.history.faults += 1;
        self.history.last_fault = Some(fault.clone());
        Error::Fault(fault.into())
    }

    pub(super) fn unavailable(&mut self, problem: Problem) -> Setback {
        self.sampler = None;
        // What has worked before is only missing for the moment of an upgrade.
        let has_worked = self.history.confined.is_some();
        if has_worked && matches!(problem.kind, ProblemKind::NoSampler | ProblemKind::NoLibrary) {
            return Setback::Failed(self.policy.interrupted(self.now(), problem));
        }
        Setback::Failed(self.policy.unavailable(self.now(), problem))
    }
}
