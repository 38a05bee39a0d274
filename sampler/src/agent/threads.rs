//! The agent has a thread for each connection, so their stacks are small.

use std::{io, thread};

const STACK_BYTES: usize = 512 << 10;

pub fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().stack_size(STACK_BYTES).spawn(work).map(drop)
}

/// `ps -L` shows the name.
pub fn spawn_named(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(work).map(drop)
}
