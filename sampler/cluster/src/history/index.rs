//! `history/index.json`, which makes readers quick and shows that no file is missing. All else works without it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;

use gpu_sampler_os::whole_file::Readers;
use gpu_sampler_records::folder;
use serde::{Deserialize, Serialize};

use crate::pinned::Pinned;

pub const NAME: &str = "index.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Index {
    /// Each file's least count of rows, and the ids that it had then.
    pub files: BTreeMap<String, (usize, RangeInclusive<u32>)>,
    /// The folders of records that the history holds whole, each with the time of its last change.
    pub swept: BTreeMap<String, i64>,
    /// It rises before records are removed, so that a reader knows to start again.
    pub removals: u64,
}

impl Index {
    pub fn read(history: &Pinned) -> io::Result<Self> {
        let read = history
            .file(NAME)
            .and_then(|file| Ok(serde_json::from_slice(io::read_to_string(file)?.as_bytes())?));
        match read {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => {
                let why = format!("{error}. Remove it, and the next sweep makes a new one");
                Err(history.about(NAME, io::Error::new(error.kind(), why)))
            }
            index => index,
        }
    }

    /// The files that it names reach the disk first.
    pub fn write(&self, history: &Pinned) -> io::Result<()> {
        let written = history
            .sync()
            .and_then(|()| folder::replace(&history.path(NAME), self, Readers::Everyone));
        written.and_then(|()| history.sync()).map_err(|error| history.about(NAME, error))
    }
}
