//! Where records lie in the report folder: `jobs/THOUSAND/ID.NODE.STARTED.RESTARTS.json`. One small
//! folder then holds all that there is of any job.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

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
    // A named pipe would wait for a writer.
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?
        .take(MOST_BYTES)
        .read_to_end(buffer)?;
    serde_json::from_slice(buffer).map_err(|error| {
        io::Error::new(ErrorKind::InvalidData, format!("it is no record ({error})"))
    })
}

/// Replaces the file `name` in `folder`, so that it is whole at all times.
pub fn replace(
    folder: &Path,
    name: &str,
    record: &impl Serialize,
    only_reader: Option<u32>,
) -> io::Result<()> {
    let draft = draft(folder, &(serde_json::to_string(record)? + "\n"), only_reader)?;
    draft.persist(folder.join(name)).map(drop).map_err(|failure| failure.error)
}

/// Adds `STEM.json` to `folder`. A requeued job has its old id, so a name that is taken gets a number.
pub fn add(folder: &Path, stem: &str, text: &str, only_reader: Option<u32>) -> io::Result<()> {
    let mut draft = draft(folder, text, only_reader)?;
    let mut path = folder.join(format!("{stem}.json"));
    for number in 2.. {
        match draft.persist_noclobber(&path) {
            Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => draft = taken.file,
            outcome => return outcome.map(drop).map_err(|failure| failure.error),
        }
        // A courier that was cut off has delivered it already.
        if path.is_file() && fs::read(&path).is_ok_and(|stored| stored == text.as_bytes()) {
            break;
        }
        path = folder.join(format!("{stem}.{number}.json"));
    }
    Ok(())
}

/// With an `only_reader`, nobody else but root can read it, and that user still cannot change it.
fn draft(folder: &Path, text: &str, only_reader: Option<u32>) -> io::Result<NamedTempFile> {
    let mut draft = tempfile::Builder::new().prefix(".gpu-sampler-").tempfile_in(folder)?;
    draft.write_all(text.as_bytes())?;
    match only_reader {
        None => draft.as_file().set_permissions(Permissions::from_mode(0o644))?,
        Some(0) => {}
        // Where there are no ACLs, it stays root's alone.
        Some(uid) => _ = let_read(draft.as_file(), uid),
    }
    draft.as_file().sync_data()?;
    Ok(draft)
}

/// Whether a file in `folder` can be opened to one user. Fails if none can be made there.
pub fn has_acls(folder: &Path) -> io::Result<bool> {
    Ok(let_read(draft(folder, "", Some(0))?.as_file(), 0).is_ok())
}

/// Sets a POSIX ACL, in the format of `linux/posix_acl_xattr.h`.
fn let_read(file: &File, uid: u32) -> io::Result<()> {
    let (read, write, nobody) = (4_u16, 2, u32::MAX);
    let (owner, user, group, mask, others) = (0x01_u16, 0x02, 0x04, 0x10, 0x20);
    let mut acl = 2_u32.to_le_bytes().to_vec();
    for (tag, rights, id) in [
        (owner, read | write, nobody),
        (user, read, uid),
        (group, 0, nobody),
        (mask, read, nobody),
        (others, 0, nobody),
    ] {
        acl.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    Ok(rustix::fs::fsetxattr(
        file,
        "system.posix_acl_access",
        &acl,
        rustix::fs::XattrFlags::empty(),
    )?)
}
