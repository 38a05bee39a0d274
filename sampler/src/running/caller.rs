//! A process that the agent serves: mostly the slurmstepd of a step.

use std::os::unix::net::UnixStream;

use gpu_sampler_accounting::Ledger;
use gpu_sampler_client::status_file::Entry;
use gpu_sampler_os::daemon::Daemon;
use gpu_sampler_protocol::agent::Variables;
use serde::{Deserialize, Serialize};

use crate::process_id::ProcessId;
use crate::slurm::Step;

#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub id: ProcessId,
    /// For a slurmstepd.
    pub step: Option<Step>,
}

impl Identity {
    /// `None` for another user than ours, and for a process that has gone.
    pub fn of_peer(socket: &UnixStream) -> Option<Self> {
        let peer = rustix::net::sockopt::socket_peercred(socket).ok()?;
        if peer.uid != rustix::process::geteuid() {
            return None;
        }
        let pid = peer.pid.as_raw_pid() as u32;
        let step = (Daemon::of(pid) == Some(Daemon::Slurmstepd)).then(|| Step::of(pid));
        Some(Self { id: ProcessId::of(pid)?, step })
    }
}

#[derive(Serialize, Deserialize)]
pub struct CallerState {
    pub identity: Identity,
    /// Its settings, as it sent them.
    pub variables: Variables,
    /// Its row in `status`.
    pub entry: Entry,
    /// Only a step has one.
    pub ledger: Option<Ledger>,
    /// Whether a successor of its agent is to go on with it.
    pub is_handed_over: bool,
}
