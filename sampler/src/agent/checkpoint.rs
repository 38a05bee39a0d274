//! What the node's agent leaves in the run folder for its successor. Best effort.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use gpu_sampler_client::GpuId;
use gpu_sampler_os::procfs;
use gpu_sampler_os::run_dir::RunDir;
use gpu_sampler_protocol::agent::Variables;
use gpu_sampler_protocol::{Error, Validate, frame};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::caller::Identity;
use super::id::Id;

/// The number is the format's. A successor may be newer, so a change to the bytes takes a new
/// number, and a reader for the old one.
const STEP_PREFIX: &str = "step1-";
const SUSPECTS: &str = "suspects1";

/// A running step.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    pub identity: Identity,
    pub variables: Variables,
    /// An encoded entry of its status file.
    pub entry: Vec<u8>,
    pub ledger: Vec<u8>,
}

impl Validate for Checkpoint {
    fn validate(&self) -> Result<(), Error> {
        Ok(())
    }
}

pub enum Saved {
    Absent,
    Damaged,
    Whole(Box<Checkpoint>),
}

/// The GPUs that crash or hang the driver.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Suspects(Vec<GpuId>);

impl Validate for Suspects {
    fn validate(&self) -> Result<(), Error> {
        self.0.iter().try_for_each(GpuId::validate)
    }
}

/// Without a folder it keeps nothing, as for a private agent, which has no successor.
#[derive(Default)]
pub struct Checkpoints {
    folder: Option<PathBuf>,
    suspects: Suspects,
}

impl Checkpoints {
    pub fn new(run_dir: &Path) -> Self {
        let suspects = read(&run_dir.join(SUSPECTS)).unwrap_or_default();
        Self { folder: Some(run_dir.into()), suspects }
    }

    pub fn suspects(&self) -> Vec<GpuId> {
        self.suspects.0.clone()
    }

    /// The whole ones. A damaged one stays for as long as its step may still connect.
    pub fn steps(&self) -> Vec<Checkpoint> {
        let files = self.folder.iter().flat_map(fs::read_dir).flatten().flatten();
        let mut steps = Vec::new();
        for id in files.filter_map(|file| id_in(file.file_name().to_str()?)) {
            match self.step(id) {
                Saved::Whole(step) => steps.push(*step),
                Saved::Damaged if procfs::has_ended(id.pid, id.started) => {
                    log::error!(
                        "the file of the step of pid {} is damaged, so it gets no record",
                        id.pid
                    );
                    self.remove(id);
                }
                Saved::Damaged | Saved::Absent => {}
            }
        }
        steps
    }

    pub fn step(&self, id: Id) -> Saved {
        let bytes = self.open().and_then(|folder| fs::read(folder.path(&name(id))));
        let Ok(bytes) = bytes else { return Saved::Absent };
        frame::decode(&bytes).map_or(Saved::Damaged, |step| Saved::Whole(Box::new(step)))
    }

    pub fn save(&self, step: &Checkpoint) {
        let _ = self.write(&name(step.identity.id), step);
    }

    pub fn remove(&self, id: Id) {
        let _ = self.open().and_then(|folder| folder.remove(&name(id)));
    }

    pub fn save_suspects(&mut self, gpus: Vec<GpuId>) {
        if self.suspects.0 != gpus {
            self.suspects = Suspects(gpus);
            let _ = self.write(SUSPECTS, &self.suspects);
        }
    }

    fn write(&self, name: &str, contents: &impl Serialize) -> io::Result<()> {
        self.open()?.replace(name, 0o600, &frame::encode(contents).map_err(io::Error::other)?)
    }

    /// The folder is opened each time, since it may have been removed and made anew.
    fn open(&self) -> io::Result<RunDir> {
        RunDir::open(self.folder.as_ref().ok_or(io::ErrorKind::NotFound)?)
    }
}

fn id_in(name: &str) -> Option<Id> {
    let (pid, started) = name.strip_prefix(STEP_PREFIX)?.split_once('-')?;
    Some(Id { pid: pid.parse().ok()?, started: started.parse().ok()? })
}

fn name(id: Id) -> String {
    format!("{STEP_PREFIX}{}-{}", id.pid, id.started)
}

fn read<T: DeserializeOwned + Validate>(path: &Path) -> Option<T> {
    frame::decode(&fs::read(path).ok()?).ok()
}
