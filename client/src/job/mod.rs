//! Accounting for one job: who belongs to it, and what they used.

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

pub use account::Account;
pub use census::{Census, Fate};
pub use host::{Host, Linux};
pub use incidents::Incidents;
pub use members::{Claim, Members, check_cgroup};
pub use step::Step;
pub use timeline::Timeline;
pub use totals::{EnergyMethod, GpuTotals, SmMethod, Totals, Usage};
