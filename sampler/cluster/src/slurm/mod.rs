//! The readers' questions to Slurm.

mod jobs;
mod nodes;

use std::io;
use std::time::Duration;

pub use jobs::{Facts, Listing, SlurmJob, by_ids, in_period, running, runs_of};
pub use nodes::{Node, nodes};

/// Runs Slurm's commands, with times as seconds of Unix time. One that is not installed is `NotFound`.
pub trait Slurm: Sync {
    fn ask(&self, command: &str, arguments: &[&str], wait: Duration) -> io::Result<String>;
}

/// Ends each field of an answer. A job's name can hold any text, but not one that its owner cannot guess.
struct Mark(String);

impl Mark {
    fn new() -> Self {
        Self(format!("|{:010x}|", fastrand::u64(..1 << 40)))
    }

    /// For `squeue` and `sinfo`.
    fn format(&self, fields: &[&str]) -> String {
        let fields: Vec<_> = fields.iter().map(|field| format!("{field}:{}", self.0)).collect();
        format!("--Format={}", fields.join(","))
    }

    fn rows<'a, const N: usize>(&self, answer: &'a str) -> Vec<[&'a str; N]> {
        let fields: Vec<&str> = answer.split(self.0.as_str()).collect();
        let mut rows = fields.as_chunks::<N>().0.to_vec();
        rows.iter_mut().for_each(|row| row[0] = row[0].trim_start());
        rows
    }
}
