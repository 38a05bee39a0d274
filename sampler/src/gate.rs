//! Caps how many processes of one node can get stuck in its driver, or at a disk.
//!
//! A process locks one byte of a shared file while it is inside, and one that is stuck keeps that
//! lock. A new one goes in only while few bytes are locked. Nothing can go stale.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use gpu_sampler_node::run_dir::RunDir;
use gpu_sampler_protocol::limits;

use crate::os;

/// Without a file it admits everyone, as for a user who does not own the run folder.
#[derive(Default)]
pub struct Gate {
    file: Option<File>,
    places: usize,
}

impl Gate {
    /// Only the folder's owner can open the file, so no user can fill the places.
    pub fn open(run_dir: &Path, name: &str, places: usize) -> Self {
        Self {
            file: RunDir::claim(run_dir).and_then(|folder| folder.file(name, 0o600)).ok(),
            places,
        }
    }

    /// Takes a place if there is one. Locking comes first, so that a crowd cannot slip in together.
    pub fn try_enter(&self) -> bool {
        self.enter();
        let has_room = self.others() < self.places;
        if !has_room {
            self.leave();
        }
        has_room
    }

    /// Takes a place whatever the count: stuck samplers must not stop those that work.
    pub fn enter(&self) {
        self.file.iter().for_each(|file| os::lock_byte(file, std::process::id(), true));
    }

    pub fn leave(&self) {
        self.file.iter().for_each(|file| os::lock_byte(file, std::process::id(), false));
    }

    /// Counts no further than the cap.
    fn others(&self) -> usize {
        let Some(file) = &self.file else { return 0 };
        let (mut count, mut unsearched) = (0, Vec::<Range<u32>>::new());
        unsearched.push(1..limits::PID + 1);
        while let Some(range) = unsearched.pop().filter(|_| count < self.places) {
            if let Some(byte) = os::locked_byte(file, &range) {
                count += 1;
                let sides = [range.start..byte, byte + 1..range.end];
                unsearched.extend(sides.into_iter().filter(|side| !side.is_empty()));
            }
        }
        count
    }
}
