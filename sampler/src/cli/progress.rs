//! Shows on a terminal how long work goes.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use gpu_sampler_cluster::Listener;

use super::complain;
use super::units::plain;

const PAUSE: Duration = Duration::from_millis(500);

/// When it was last shown, or else made, and whether it is on the screen.
pub struct Progress(Mutex<(Instant, bool)>);

impl Progress {
    pub fn new() -> Self {
        Self(Mutex::new((Instant::now(), false)))
    }

    pub fn clear(&self) {
        if self.0.lock().is_ok_and(|mut state| std::mem::take(&mut state.1)) {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}

impl Listener for Progress {
    fn complain(&self, what: String) {
        self.clear();
        complain(plain(&what, 1000));
    }

    fn progress(&self, what: &str, done: usize, all: usize) {
        let Ok(mut state) = self.0.lock() else { return };
        if state.0.elapsed() >= PAUSE && io::stderr().is_terminal() {
            *state = (Instant::now(), true);
            let _ = write!(io::stderr(), "\r{what}: {}%\x1b[K", 100 * done / all.max(1));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
