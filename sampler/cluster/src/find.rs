//! Finds the files of one job in the report folder.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use gpu_sampler_records::stored::{self, Stored};
use gpu_sampler_records::{Record, folder};
use serde::{Deserialize, Serialize};

use crate::steps;

#[derive(Default, Serialize, Deserialize)]
pub struct Found {
    pub records: Vec<Record>,
    /// What the records of its steps tell, if the job has none of its own.
    pub of_steps: Option<Record>,
    /// About the files that were skipped, or not read whole.
    pub complaints: Vec<String>,
}

pub fn find(report_dir: &Path, id: u32) -> io::Result<Found> {
    fs::read_dir(report_dir)?;
    let mut found = Found::default();
    found.records = read_all(&folder::of_job(report_dir, id), id, &mut found.complaints);
    if found.records.is_empty() {
        found.of_steps = steps::as_job(&read_all(report_dir, id, &mut found.complaints), id);
    }
    Ok(found)
}

/// The files in `folder` that belong to job `id`. One that cannot be used is named and skipped.
fn read_all<T: Stored>(folder: &Path, id: u32, complaints: &mut Vec<String>) -> Vec<T> {
    let files = folder::files(folder, &format!("{id}.")).unwrap_or_else(|error| {
        if error.kind() != ErrorKind::NotFound {
            complaints.push(format!("cannot read {folder:?}: {error}"));
        }
        Vec::new()
    });
    let mut found = Vec::new();
    for (_, path) in files {
        match stored::read(&path, &mut Vec::new()) {
            Ok((record, remark)) => {
                found.push(record);
                complaints.extend(remark);
            }
            Err(error) => complaints.push(format!("{path:?} is skipped: {error}")),
        }
    }
    found
}
