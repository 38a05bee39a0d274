//! Where records lie in the report folder: `jobs/THOUSAND/ID.NODE.STARTED.RESTARTS.json`. One small
//! folder then holds all that there is of any job.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use gpu_sampler_os::whole_file::{Draft, Readers};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Record;

pub const JOBS: &str = "jobs";
/// Far more than the record of a node with 64 GPUs.
const MOST_BYTES: u64 = 4 << 20;

pub fn of_job(report_dir: &Path, id: u32) -> PathBuf {
    report_dir.join(JOBS).join((id / 1000).to_string())
}

pub fn name(record: &Record) -> String {
    name_of(&record.job_id, &record.nodes.join(","), record.started, record.restarts)
}

pub fn name_of(job_id: &str, node: &str, started: Timestamp, restarts: u32) -> String {
    format!("{job_id}.{node}.{}.{restarts}.json", started.as_second())
}

/// The files in `folder` whose names have this `prefix`, by name. Drafts are left out.
pub fn files(folder: &Path, prefix: &str) -> io::Result<Vec<(String, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(prefix) && !name.starts_with('.') {
            files.push((name, entry.path()));
        }
    }
    files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(files)
}

/// `buffer` can serve for one file after another. A damaged file gives `InvalidData`.
pub fn read<T: DeserializeOwned>(path: &Path, buffer: &mut Vec<u8>) -> io::Result<T> {
    buffer.clear();
    // A named pipe would wait for a writer, and a link could lead root to any file.
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW)
        .open(path)?
        .take(MOST_BYTES)
        .read_to_end(buffer)?;
    serde_json::from_slice(buffer).map_err(|error| {
        io::Error::new(ErrorKind::InvalidData, format!("it is no record ({error})"))
    })
}

/// Replaces the file at `path`, so that it is whole at all times.
pub fn replace(path: &Path, record: &impl Serialize, readers: Readers) -> io::Result<()> {
    let text = serde_json::to_string(record)? + "\n";
    Draft::new(path, readers, text.as_bytes())?.synced()?.replace(path)
}

/// Adds `STEM.json` to `folder`. A requeued job has its old id, so a name that is taken gets a number.
pub fn add(folder: &Path, stem: &str, text: &str, readers: Readers) -> io::Result<()> {
    let mut path = folder.join(format!("{stem}.json"));
    for number in 2.. {
        match Draft::new(&path, readers, text.as_bytes())?.synced()?.create(&path) {
            Err(taken) if taken.kind() == ErrorKind::AlreadyExists => {}
            outcome => return outcome,
        }
        // A courier that was cut off has delivered it already.
        if path.is_file() && fs::read(&path).is_ok_and(|stored| stored == text.as_bytes()) {
            break;
        }
        path = folder.join(format!("{stem}.{number}.json"));
    }
    Ok(())
}
