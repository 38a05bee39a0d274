//! A mutex that cannot hang a forked copy of the host.

use std::process;
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

/// Held only to copy or to do arithmetic, never across I/O.
#[derive(Debug)]
pub struct Guarded<T> {
    value: Mutex<T>,
    owner: u32,
}

impl<T> Guarded<T> {
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new(value), owner: process::id() }
    }

    /// `None` only in a forked copy, where the holder is a thread that did not come along.
    pub fn lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.value.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(guard)) => Some(guard.into_inner()),
            Err(TryLockError::WouldBlock) if self.is_forked_copy() => None,
            Err(TryLockError::WouldBlock) => {
                Some(self.value.lock().unwrap_or_else(PoisonError::into_inner))
            }
        }
    }

    pub fn is_forked_copy(&self) -> bool {
        process::id() != self.owner
    }
}
