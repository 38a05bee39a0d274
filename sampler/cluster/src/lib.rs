//! Reads the report folder and adds its records up. It touches neither an agent nor a driver.
//!
//! It has no stable API: programs read the JSON of the commands, and the history.
#![allow(missing_docs)]

pub mod advice;
pub mod document;
pub mod find;
pub mod history;
pub mod ids;
pub mod job;
pub mod merge;
pub mod page;
mod parallel;
mod pinned;
pub mod present;
pub mod report;
pub mod slurm;
mod steps;
pub mod sweep;
pub mod top;
mod unswept;

/// Which jobs are meant. An empty list takes all.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub users: Vec<String>,
    pub accounts: Vec<String>,
    pub partitions: Vec<String>,
}

impl Filter {
    /// Takes a job's user, account and partition.
    pub fn takes(&self, names: [Option<&[u8]>; 3]) -> bool {
        let is_among = |(wanted, name): (&Vec<String>, Option<&[u8]>)| {
            wanted.is_empty() || wanted.iter().any(|it| Some(it.as_bytes()) == name)
        };
        [&self.users, &self.accounts, &self.partitions].into_iter().zip(names).all(is_among)
    }
}

/// Where long work tells how it goes.
pub trait Listener: Sync {
    /// About something that was skipped, or has failed.
    fn complain(&self, what: String);
    fn progress(&self, _what: &str, _done: usize, _all: usize) {}
}

impl Listener for std::sync::Mutex<Vec<String>> {
    fn complain(&self, what: String) {
        self.lock().into_iter().for_each(|mut complaints| complaints.push(what.clone()));
    }
}
