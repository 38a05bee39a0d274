//! The one way to be safe across `fork`. A child has copies of its parent's values and none of its
//! threads, so a value notes its [`Owner`]. A copy never waits for a lock, and never touches a
//! descriptor, file or process of the parent's.

use std::process;
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use once_cell::race::OnceBox;

/// The process that made a value.
#[derive(Debug, Clone, Copy)]
pub struct Owner(u32);

impl Owner {
    /// The one that calls it.
    pub fn this_process() -> Self {
        Self(process::id())
    }

    /// Whether the caller is a child with a copy of the value.
    pub fn is_forked_copy(self) -> bool {
        self.0 != process::id()
    }
}

/// A mutex for a value that a child may still read.
#[derive(Debug)]
pub struct Guarded<T> {
    value: Mutex<T>,
    /// Who made it.
    pub owner: Owner,
}

impl<T> Guarded<T> {
    /// Unlocked.
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new(value), owner: Owner::this_process() }
    }

    /// `None` only in a forked copy, where the holder is a thread that did not come along.
    pub fn lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.value.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(guard)) => Some(guard.into_inner()),
            Err(TryLockError::WouldBlock) if self.owner.is_forked_copy() => None,
            Err(TryLockError::WouldBlock) => {
                Some(self.value.lock().unwrap_or_else(PoisonError::into_inner))
            }
        }
    }
}

/// A static of which a child gets a new one. It has no lock that a fork could catch held.
pub struct PerProcess<T>(OnceBox<Owned<T>>);

struct Owned<T> {
    owner: Owner,
    value: T,
    of_child: PerProcess<T>,
}

impl<T> PerProcess<T> {
    /// Empty.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(OnceBox::new())
    }

    /// This process's value, which `make` gives the first time.
    pub fn get(&self, make: impl Fn() -> T) -> &T {
        let new = || Owned { owner: Owner::this_process(), value: make(), of_child: Self::new() };
        let mut owned = self.0.get_or_init(|| new().into());
        while owned.owner.is_forked_copy() {
            owned = owned.of_child.0.get_or_init(|| new().into());
        }
        &owned.value
    }
}
