//! What the node's agent leaves in the run folder for its successor. Best effort.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use gpu_sampler_client::GpuId;
use gpu_sampler_node::run_dir::RunDir;
use gpu_sampler_protocol::agent::Variables;
use gpu_sampler_protocol::{Error, Validate, frame};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::caller::{Id, Identity};

/// The number is the format's. A successor may be newer, so a change to the bytes takes a new
/// number, and a reader for the old one.
const STEP_PREFIX: &str = "step1-";
const SUSPECTS: &str = "suspects1";
const DRAFT: &str = "agent.draft";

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
    folder: Option<RunDir>,
    suspects: Suspects,
}

impl Checkpoints {
    pub fn new(folder: RunDir) -> Self {
        let suspects = read(&folder.path(SUSPECTS)).unwrap_or_default();
        Self { folder: Some(folder), suspects }
    }

    pub fn suspects(&self) -> Vec<GpuId> {
        self.suspects.0.clone()
    }

    pub fn steps(&self) -> Vec<Checkpoint> {
        let Some(folder) = &self.folder else { return Vec::new() };
        let files = fs::read_dir(folder.path("")).into_iter().flatten().flatten();
        let steps =
            files.filter(|file| file.file_name().to_string_lossy().starts_with(STEP_PREFIX));
        steps.filter_map(|file| read(&file.path())).collect()
    }

    pub fn save(&self, step: &Checkpoint) {
        let _ = self.write(&name(step.identity.id), step);
    }

    pub fn remove(&self, id: Id) {
        if let Some(folder) = &self.folder {
            let _ = folder.remove(&name(id));
        }
    }

    pub fn save_suspects(&mut self, gpus: Vec<GpuId>) {
        if self.suspects.0 != gpus {
            self.suspects = Suspects(gpus);
            let _ = self.write(SUSPECTS, &self.suspects);
        }
    }

    fn write(&self, name: &str, contents: &impl Serialize) -> io::Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        folder
            .file(DRAFT, 0o600)?
            .write_all(&frame::encode(contents).map_err(io::Error::other)?)?;
        folder.rename(DRAFT, name)
    }
}

fn name(id: Id) -> String {
    format!("{STEP_PREFIX}{}-{}", id.pid, id.started)
}

fn read<T: DeserializeOwned + Validate>(path: &Path) -> Option<T> {
    frame::decode(&fs::read(path).ok()?).ok()
}
