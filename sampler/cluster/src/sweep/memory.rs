//! What the sweeps remember of their actions. It is in their own state folder, where no node can write.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gpu_sampler_os::run_dir::RunDir;
use gpu_sampler_os::whole_file::Readers;
use gpu_sampler_records::folder;
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};

use super::ends::End;
use super::idle::Spell;

#[derive(Default, Serialize, Deserialize)]
pub struct Memory {
    /// The second of Unix time of the first sweep.
    pub began: Option<i64>,
    /// The action that the counts in `idle` are of.
    pub on_idle: Option<String>,
    /// By each job's label and start.
    pub idle: BTreeMap<String, Spell>,
    /// By raw id.
    pub ends: BTreeMap<u32, End>,
}

pub struct Store {
    path: PathBuf,
    /// A dry run has none, and saves nothing.
    lock: Option<File>,
}

impl Store {
    /// Fails with `WouldBlock` while another sweep has it.
    pub fn open(state_dir: &Path, report_dir: &Path, is_dry: bool) -> io::Result<(Self, Memory)> {
        // One host may sweep the folders of several clusters.
        let stem = format!(
            "sweep-{:08x}",
            crc32fast::hash(report_dir.canonicalize()?.as_os_str().as_bytes())
        );
        let mut store = Self { path: state_dir.join(format!("{stem}.json")), lock: None };
        let about =
            |error: io::Error| io::Error::new(error.kind(), format!("{:?}: {error}", store.path));
        if !is_dry {
            let lock = RunDir::claim(state_dir)
                .and_then(|it| it.file(&format!("{stem}.lock"), 0o600))
                .map_err(about)?;
            flock(&lock, FlockOperation::NonBlockingLockExclusive)?;
            store.lock = Some(lock);
        }
        let memory = match fs::read(&store.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Memory::default(),
            read => serde_json::from_slice(&read.map_err(about)?).map_err(|error| {
                about(io::Error::other(format!(
                    "it is damaged ({error}). Remove it, and the actions begin afresh"
                )))
            })?,
        };
        Ok((store, memory))
    }

    pub fn save(&self, memory: &Memory) -> io::Result<()> {
        let saved = self
            .lock
            .as_ref()
            .map_or(Ok(()), |_| folder::replace(&self.path, memory, Readers::Only(0)));
        saved.map_err(|error| io::Error::other(format!("{:?}: {error}", self.path)))
    }
}
