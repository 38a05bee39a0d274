//! A job as bytes that its host can store: a mark, a version, a checksum, and then JSON.

mod first;

use std::io::{self, ErrorKind};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ledger::Ledger;
use crate::members::Roster;
use crate::{Problem, ProblemKind, Source, procfs};
pub use first::ledger_of_first_format;

const MARK: &[u8] = b"gpu-sampler checkpoint ";

/// All that another process needs to go on with a job whose clock counts from boot.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    /// The boot's id. Empty if it could not be read.
    pub boot: String,
    /// When it was taken.
    pub taken: Duration,
    /// Where the figures came from.
    pub source: Source,
    /// Who the job is.
    pub roster: Roster,
    /// What it has used.
    pub ledger: Ledger,
}

impl Checkpoint {
    /// Bytes that every later version can read.
    pub fn to_bytes(&self) -> io::Result<Vec<u8>> {
        let body = serde_json::to_vec(self)?;
        Ok([MARK, b"2", &checksum(&body), &body].concat())
    }

    /// Fails with `InvalidData` if the bytes are damaged, or of a newer version.
    pub fn from_bytes(bytes: &[u8]) -> io::Result<Self> {
        let refused =
            |why: &str| io::Error::new(ErrorKind::InvalidData, format!("the checkpoint {why}"));
        let read = match bytes.strip_prefix(MARK) {
            Some([b'1', rest @ ..]) => checked(rest).and_then(first::checkpoint),
            Some([b'2', rest @ ..]) => checked(rest).and_then(|it| serde_json::from_slice(it).ok()),
            Some([_, ..]) => return Err(refused("is of a newer version. Upgrade gpu-sampler")),
            _ => None,
        };
        read.ok_or_else(|| {
            refused("is damaged or cut short. Use an earlier one, or attach the job anew")
        })
    }

    /// Readies the ledger for the samples from `now` on, or ends it if the job has ended meanwhile.
    pub fn resume(&mut self, now: Duration) {
        let has_rebooted = now < self.taken || procfs::is_another_boot(&self.boot);
        if (has_rebooted || self.roster.has_vanished()) && self.ledger.end(self.taken) {
            let cause = if has_rebooted { "the node has rebooted" } else { "the job ended unseen" };
            let why = format!("{cause}, so the figures end at the last checkpoint");
            self.ledger.note(Problem::new(ProblemKind::Gap, why));
        }
        self.ledger.keep_parts_over_gap();
        // No later sample can speak for a job that has ended.
        self.ledger.seal();
    }
}

/// The body that follows a checksum, if that is right.
fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (sum, body) = bytes.split_first_chunk()?;
    (*sum == checksum(body)).then_some(body)
}

/// FNV-1a, so that a damaged file never passes for figures.
fn checksum(bytes: &[u8]) -> [u8; 8] {
    let step = |sum: u64, byte: &u8| (sum ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step).to_le_bytes()
}
