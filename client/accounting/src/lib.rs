//! Accounting for jobs: who belongs to each, and what they used.
//!
//! Most programs want the `Monitor` of `gpu-sampler-client`, which drives all this. A host that
//! takes the samples itself does so after each of them:
//!
//! 1. [`Census::next`] looks the sample's pids up, once for all jobs.
//! 2. [`Roster::claim`] picks one job's processes from that.
//! 3. [`Ledger::add`] books the sample for the job, and [`Ledger::miss`] a failed attempt.
//! 4. [`split_energy`] divides each GPU's energy among the jobs that hold it.
//!
//! [`Ledger::totals`] then gives a job's figures, and a [`Checkpoint`] keeps them across a restart.
//! Every time is the caller's, and processes are read only through a [`Host`], so a simulated machine
//! can stand in for [`Linux`].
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

mod activity;
mod census;
mod checkpoint;
mod energy;
mod extent;
mod finding;
mod holding;
mod host;
mod idle;
mod incidents;
pub mod json;
mod kin;
mod ledger;
mod members;
mod notes;
pub mod schedule;
mod scope;
mod series;
pub mod shares;
mod stillness;
mod tally;
#[cfg(test)]
mod tests;
mod timeline;
mod totals;
mod unit;

use gpu_sampler_os::procfs;
pub use gpu_sampler_protocol::figures::PROGRAMS_XIDS;
use gpu_sampler_protocol::{Gpu, GpuId, GpuStatus, Process, Sample, Slice, ThrottleReasons};
pub use gpu_sampler_protocol::{Problem, ProblemKind, Source};

pub use census::{Census, Fate, Lineage, ProcessId};
pub use checkpoint::{Checkpoint, ledger_of_first_format};
pub use extent::Extent;
pub use host::{Host, Linux};
pub use incidents::Incidents;
pub use kin::Kinship;
pub use ledger::{Evidence, History, Ledger, Refund, pass_on, split_energy};
pub use members::{Claim, Members, Roster, Unowned, check_cgroup};
pub use scope::{Choice, Scope, Variables};
pub use series::{Point, Series};
pub use totals::{EnergyMethod, GpuTotals, SmMethod, Totals, Usage};
