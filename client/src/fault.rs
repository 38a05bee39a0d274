//! The account of one sampler's failure.

use std::{fmt, time::Duration};

use gpu_sampler_protocol::message::{Ending, Report};

use serde::{Deserialize, Serialize};

use crate::{GpuId, Problem, ProblemKind, Source};

/// How a sampler failed, and what it was doing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fault {
    /// What happened.
    pub kind: FaultKind,
    /// The driver call in progress.
    pub call: Option<String>,
    /// The GPU being queried.
    pub gpu: Option<GpuId>,
    /// How many GPUs the driver listed, if it got that far.
    pub gpu_count: Option<u32>,
    /// The driver's version.
    pub driver_version: Option<String>,
    /// The end of what the driver printed, as one printable line.
    pub output: String,
    /// Whether the sampler outlived SIGKILL.
    pub unkillable: bool,
    /// Whether it was in a query about a GPU's health. It is then no strike, and later samples do
    /// without those figures until the client is re-armed.
    #[serde(skip)]
    pub costs_only_health: bool,
    pub(crate) source: Source,
}

/// The ways in which a sampler fails.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum FaultKind {
    /// It died of this signal.
    Signal(i32),
    /// It exited unasked, with this status.
    Exit(i32),
    /// It closed its pipe, or was killed together with its keeper.
    Vanished,
    /// It missed this deadline.
    Hang(Duration),
    /// It sent something that is not a valid reply.
    BadFrame(String),
}

impl Fault {
    /// `seen` is what the client saw. The keeper's report says more.
    pub(crate) fn new(seen: FaultKind, report: Report) -> Self {
        let kind = match (seen, report.ending) {
            (FaultKind::Vanished, Ending::Signalled(signal)) => FaultKind::Signal(signal),
            (FaultKind::Vanished, Ending::Exited(status)) => FaultKind::Exit(status),
            (seen, _) => seen,
        };
        // By the time a bad frame is read, the worker has moved on from whatever caused it.
        let located = !matches!(kind, FaultKind::BadFrame(_));
        Self {
            kind,
            call: report.call.filter(|_| located),
            gpu: report.gpu.filter(|_| located),
            gpu_count: Some(report.gpu_count).filter(|count| *count > 0),
            driver_version: report.driver_version,
            output: report.output,
            unkillable: report.ending == Ending::Unkillable,
            costs_only_health: false,
            source: report.source,
        }
    }

    /// What later samples say of a fault that costs only health.
    pub(crate) fn loss_of_health(&self) -> Problem {
        let message = format!("the health of the GPUs is unknown, because {self}");
        let problem = Problem::new(ProblemKind::QueryFailed, message);
        problem.on(self.gpu.clone()).in_call(self.call.as_deref())
    }

    /// The fault, in the form that samples use.
    pub fn problem(&self) -> Problem {
        let kind = match self.kind {
            FaultKind::Hang(_) => ProblemKind::Hang,
            FaultKind::BadFrame(_) => ProblemKind::BadFrame,
            FaultKind::Signal(_) | FaultKind::Exit(_) | FaultKind::Vanished => ProblemKind::Crash,
        };
        Problem::new(kind, self).on(self.gpu.clone()).in_call(self.call.as_deref())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the sampler ")?;
        match &self.kind {
            FaultKind::Signal(signal) => match signal_name(*signal) {
                Some(name) => write!(f, "crashed with {name}"),
                None => write!(f, "crashed with signal {signal}"),
            },
            FaultKind::Exit(status) => write!(f, "exited unasked with status {status}"),
            FaultKind::Vanished => f.write_str("died or closed its pipe"),
            FaultKind::Hang(deadline) => {
                write!(f, "hung past its deadline of {}", humantime::format_duration(*deadline))
            }
            FaultKind::BadFrame(why) => write!(f, "sent a bad reply ({why})"),
        }?;
        self.call.iter().try_for_each(|call| write!(f, " in {call}"))?;
        self.gpu.iter().try_for_each(|gpu| write!(f, " on {gpu}"))?;
        let simulated = if self.source == Source::Simulated { "simulated " } else { "" };
        self.driver_version
            .iter()
            .try_for_each(|version| write!(f, ", {simulated}driver {version}"))?;
        if self.unkillable {
            f.write_str(", and SIGKILL has not ended it")?;
        }
        if !self.output.is_empty() {
            write!(f, "; its last output: {}", self.output)?;
        }
        Ok(())
    }
}

fn signal_name(signal: i32) -> Option<&'static str> {
    Some(match signal {
        libc::SIGSEGV => "SIGSEGV",
        libc::SIGABRT => "SIGABRT",
        libc::SIGBUS => "SIGBUS",
        libc::SIGFPE => "SIGFPE",
        libc::SIGILL => "SIGILL",
        libc::SIGKILL => "SIGKILL",
        libc::SIGSYS => "SIGSYS",
        libc::SIGTRAP => "SIGTRAP",
        _ => return None,
    })
}
