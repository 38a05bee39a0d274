//! Reads the first format, which is postcard and so depends on the order of fields.
//!
//! The types that have changed since are frozen here, with the names that their fields have today.
//! Copy any other one here before you change it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Source;
use crate::energy::Energy;
use crate::incidents::IncidentLog;
use crate::members::Roster;
use crate::notes::Notes;
use crate::tally::Tally;
use crate::timeline::Timeline;
use gpu_sampler_protocol::frame::PREFIX_BYTES;

#[derive(Serialize, Deserialize)]
struct Ledger {
    booked: Duration,
    stands: Duration,
    ended: Option<Duration>,
    sealed: bool,
    is_unmetered: bool,
    given: BTreeSet<String>,
    given_is_all: bool,
    job: Tally,
    gpus: BTreeMap<String, GpuLedger>,
    saw_lost_gpu: bool,
    split: Duration,
    timeline: Timeline,
    notes: Notes,
}

#[derive(Serialize, Deserialize)]
struct GpuLedger {
    index: u32,
    slices: Vec<String>,
    tally: Tally,
    energy: Energy,
    log: IncidentLog,
    shared: bool,
    has_only_device_use: bool,
    board: Option<String>,
    name: Option<String>,
    share: Share,
}

#[derive(Serialize, Deserialize)]
struct Share {
    split_joules: f64,
    joules: f64,
    part: Option<f64>,
}

pub fn checkpoint(frame: &[u8]) -> Option<super::Checkpoint> {
    let (boot, taken, age, source, roster, ledger): (
        String,
        Duration,
        Duration,
        Source,
        Roster,
        Ledger,
    ) = postcard::from_bytes(frame.get(PREFIX_BYTES..)?).ok()?;
    let mut ledger: crate::Ledger =
        serde_json::from_value(serde_json::to_value(ledger).ok()?).ok()?;
    // A job that was resumed after a reboot is older than the boot, and has ended.
    ledger.began = taken.saturating_sub(age);
    Some(super::Checkpoint { boot, taken, source, roster, ledger })
}

/// The serde form of a [`Ledger`](crate::Ledger), less its `began`, from the frame in which the agent
/// of version 0.1.1 kept one.
pub fn ledger_of_first_format(frame: &[u8]) -> Option<serde_json::Value> {
    let (_format, ledger): (u8, Ledger) = postcard::from_bytes(frame.get(PREFIX_BYTES..)?).ok()?;
    serde_json::to_value(ledger).ok()
}
