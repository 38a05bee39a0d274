//! What the agent's threads tell its main thread, and each other.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;
use gpu_sampler_accounting::Census;
use gpu_sampler_client::{Error, Sample, Status};
use gpu_sampler_protocol::agent::{Library, Reply, Request};

use super::caller::Caller;
use super::planner::Patience;

pub enum Event {
    /// Without a way to answer, it is a step that an earlier agent served.
    Joined(Arc<Caller>, Option<Sender<Order>>),
    Polled {
        caller: Arc<Caller>,
        meters: bool,
        library: Library,
        patience: Patience,
    },
    Left(Arc<Caller>),
    /// A request that needs no `Hello`.
    Told(Request, Sender<Order>),
    /// There are jobs, with these settings, or none. `was_asked` if this answers a hook.
    Jobs {
        caller: Option<Arc<Caller>>,
        was_asked: bool,
    },
    Attempted(Arc<Attempt>),
    Released {
        is_clear: bool,
    },
    /// A signal has asked for that.
    Stop,
    /// Its program, its settings or its run folder has been replaced.
    Outdated,
}

/// What a connection is to do next.
pub enum Order {
    Proceed,
    Refuse,
    Answer(Reply),
}

/// One attempt to sample.
pub struct Attempt {
    /// Since boot.
    pub ended: Duration,
    pub outcome: Result<Sample, Error>,
    /// Of the latest sample.
    pub census: Arc<Census>,
    pub status: Status,
    /// Whether any of the node's drivers is disabled.
    pub has_given_up: bool,
}
