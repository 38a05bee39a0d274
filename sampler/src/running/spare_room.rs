//! Room in the run folder that is kept for Prologs, so that a job that starts while the folder is full
//! still gets its record.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;

use gpu_sampler_os::run_dir::RunDir;
use rustix::fs::{FallocateFlags, fallocate};

const NAME: &str = ".spare-room";
/// A Prolog usually takes two blocks.
const BLOCKS: u64 = 64;

/// Calls `write`, and again with more of the spare room for as long as the folder is too full for it.
pub fn lend_to(folder: &RunDir, write: impl Fn() -> io::Result<()>) -> io::Result<()> {
    let mut written = write();
    if written.is_ok() {
        // This Prolog has what it needs, and the next one tries again.
        let _ = refill(folder);
    }
    while written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::StorageFull)
        && free_a_block(folder).is_ok()
    {
        written = write();
    }
    written
}

fn refill(folder: &RunDir) -> io::Result<()> {
    Ok(fallocate(open(folder)?, FallocateFlags::empty(), 0, BLOCKS * block_bytes())?)
}

fn free_a_block(folder: &RunDir) -> io::Result<()> {
    let file = open(folder)?;
    let rest = file.metadata()?.len().checked_sub(block_bytes());
    file.set_len(rest.ok_or(io::ErrorKind::StorageFull)?)
}

/// The run folder is a tmpfs, whose blocks are pages.
fn block_bytes() -> u64 {
    rustix::param::page_size() as u64
}

fn open(folder: &RunDir) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).mode(0o600).open(folder.path(NAME))
}
