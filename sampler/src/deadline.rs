//! Work that a hung file system could hold up for ever.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

/// `None` if it has not ended in time. Its thread is then left to it.
pub fn within<T: Send + 'static>(
    wait: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || _ = sender.send(work())).ok()?;
    receiver.recv_timeout(wait).ok()
}
