//! A job as bytes that its host can store. They are released, so a change to any type in them takes a new
//! version, and a reader for the old one.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use gpu_sampler_protocol::{Validate, frame};
use serde::{Deserialize, Serialize};

use super::account::{Account, FORKED_IN_MID_SAMPLE};
use super::ledger::Ledger;
use super::members::Roster;
use crate::{Problem, ProblemKind, Source, procfs};

const MAGIC: &[u8] = b"gpu-sampler checkpoint ";
const VERSION: u8 = b'1';

#[derive(Serialize, Deserialize)]
struct Checkpoint<L> {
    /// Empty if it could not be read.
    boot: String,
    /// When it was taken, since that boot.
    taken: Duration,
    /// The job's age then.
    age: Duration,
    source: Source,
    roster: Roster,
    ledger: L,
}

impl Validate for Checkpoint<Ledger> {
    fn validate(&self) -> Result<(), gpu_sampler_protocol::Error> {
        Ok(())
    }
}

impl Account {
    /// The job as bytes that every later version can read. Its figures came from `source`.
    pub fn to_checkpoint(&self, source: Source) -> io::Result<Vec<u8>> {
        let (boot, roster) = (procfs::boot_id(), self.first_roster.clone());
        let (taken, age) = (procfs::since_boot(), self.age(Instant::now()));
        let ledger = self.ledger.lock().ok_or_else(|| io::Error::other(FORKED_IN_MID_SAMPLE))?;
        let checkpoint = Checkpoint { boot, taken, age, source, roster, ledger: &*ledger };
        let body = frame::encode(&checkpoint).map_err(io::Error::other)?;
        Ok([MAGIC, &[VERSION], &checksum(&body), &body].concat())
    }

    /// The source of a resumed job's figures, where that counts and not the present one.
    pub fn earlier_source(&self) -> Option<Source> {
        self.earlier_source
    }

    /// Goes on from [`Self::to_checkpoint`]. Fails with `InvalidData` if the bytes are damaged or newer.
    pub fn from_checkpoint(bytes: &[u8]) -> io::Result<Self> {
        let refused =
            |why: &str| io::Error::new(ErrorKind::InvalidData, format!("the checkpoint {why}"));
        let damaged =
            || refused("is damaged or cut short. Use an earlier one, or attach the job anew");
        let rest = match bytes.strip_prefix(MAGIC) {
            Some([VERSION, rest @ ..]) => rest,
            Some([_, ..]) => return Err(refused("is of a newer version. Upgrade gpu-sampler")),
            _ => return Err(damaged()),
        };
        let body = rest.split_first_chunk().filter(|(sum, body)| **sum == checksum(body));
        let saved: Checkpoint<Ledger> =
            frame::decode(body.ok_or_else(damaged)?.1).map_err(|_| damaged())?;

        let Checkpoint { boot, taken, age, source, roster, mut ledger } = saved;
        let away =
            procfs::since_boot().checked_sub(taken).filter(|_| !procfs::is_another_boot(&boot));
        if ledger.ended.is_none() && (away.is_none() || roster.has_vanished()) {
            let cause =
                if away.is_none() { "the node has rebooted" } else { "the job ended unseen" };
            let why = format!("{cause}, so the figures end at the last checkpoint");
            ledger.note(Problem::new(ProblemKind::Gap, why));
            ledger.end(age);
        }
        ledger.keep_parts_over_gap();
        // No later sample can speak for a job that has ended.
        ledger.seal_if_ended();
        let began = Instant::now().checked_sub(age.saturating_add(away.unwrap_or_default()));
        let keeps_source = ledger.is_sealed() || source == Source::Simulated;
        let mut account = Self::of(roster, ledger, began.ok_or_else(damaged)?);
        account.earlier_source = keeps_source.then_some(source);
        Ok(account)
    }
}

/// FNV-1a, so that a damaged file never passes for figures.
fn checksum(bytes: &[u8]) -> [u8; 8] {
    let step = |sum: u64, byte: &u8| (sum ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step).to_le_bytes()
}
