//! A value of which a forked child gets its own: its parent's may be locked by a thread that it lacks.

use std::process;
use std::sync::OnceLock;

pub struct PerProcess<T>(OnceLock<Box<Owned<T>>>);

struct Owned<T> {
    pid: u32,
    value: T,
    of_child: PerProcess<T>,
}

impl<T> PerProcess<T> {
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn get(&self, make: impl Fn() -> T) -> &T {
        let (mut place, pid) = (self, process::id());
        loop {
            let owned =
                place.0.get_or_init(|| Owned { pid, value: make(), of_child: Self::new() }.into());
            if owned.pid == pid {
                return &owned.value;
            }
            place = &owned.of_child;
        }
    }
}
