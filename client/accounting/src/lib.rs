//! Accounting for jobs: who belongs to each, and what they used.
//!
//! Most programs want the `Monitor` of `gpu-sampler-client`, which drives all this. A host that
//! takes the samples itself does so after each of them:
//!
//! 1. [`Census::next`] looks the sample's pids up, once for all jobs.
//! 2. [`Account::charge`] books the sample for one job, and [`Account::miss`] a failed attempt.
//! 3. [`Account::split_energy`] divides each GPU's energy among the jobs that hold it.
//!
//! [`Account::totals`] then gives a job's figures. Processes are read only through a [`Host`], so a
//! simulated machine can stand in for [`Linux`].
#![cfg_attr(
    not(test),
    deny(
        clippy::exit,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::print_stderr,
        clippy::print_stdout,
        clippy::unreachable,
        clippy::unwrap_used
    )
)]

mod account;
mod census;
mod checkpoint;
mod energy;
mod holding;
mod host;
mod idle;
mod incidents;
mod ledger;
mod members;
mod notes;
pub mod shares;
mod step;
mod tally;
#[cfg(test)]
mod tests;
mod timeline;
mod totals;

use gpu_sampler_os::{fork, procfs};
use gpu_sampler_protocol::{
    Gpu, GpuId, GpuStatus, Problem, ProblemKind, Process, Sample, Source, ThrottleReasons,
};

pub use account::Account;
pub use census::{Census, Fate, Lineage, ProcessId};
pub use host::{Host, Linux};
pub use incidents::Incidents;
pub use members::{Claim, Members, check_cgroup};
pub use step::Step;
pub use timeline::Timeline;
pub use totals::{EnergyMethod, GpuTotals, SmMethod, Totals, Usage};
