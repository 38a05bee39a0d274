//! Caps how many processes of one node can get stuck in its driver, or at a disk.
//!
//! A process that goes in locks the byte of its pid in a shared file, until it exits. So the file
//! lists those that are inside, and nothing in it can go stale.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use gpu_sampler_os::run_dir::RunDir;
use gpu_sampler_protocol::limits;

use crate::os;

/// Without a file it admits everyone, as for a user who does not own the run folder.
#[derive(Default)]
pub struct Gate(Option<File>);

impl Gate {
    /// Only the folder's owner can open the file, so no user can fill the places.
    pub fn open(run_dir: &Path, name: &str) -> Self {
        Self(RunDir::claim(run_dir).and_then(|folder| folder.file(name, 0o600)).ok())
    }

    /// Goes in, unless `most` of the pids inside are ones that `count`. Locking comes first, so
    /// that a crowd cannot slip in together.
    pub fn try_enter(&self, most: usize, count: impl Fn(u32) -> bool) -> bool {
        let Some(file) = &self.0 else { return true };
        os::lock_byte(file, std::process::id(), true);
        let has_room = others(file).into_iter().filter(|pid| count(*pid)).count() < most;
        if !has_room {
            os::lock_byte(file, std::process::id(), false);
        }
        has_room
    }
}

fn others(file: &File) -> Vec<u32> {
    let (mut pids, mut unsearched) = (Vec::new(), Vec::<Range<u32>>::new());
    unsearched.push(1..limits::PID + 1);
    while let Some(range) = unsearched.pop() {
        if let Some(pid) = os::locked_byte(file, &range) {
            pids.push(pid);
            let sides = [range.start..pid, pid + 1..range.end];
            unsearched.extend(sides.into_iter().filter(|side| !side.is_empty()));
        }
    }
    pids
}
