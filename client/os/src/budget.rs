//! A deadline that runs only while the host does.
//!
//! A host that was stopped or frozen together with its sampler must not wake to a missed
//! deadline. So waits are cut into slices, and a slice that overran is charged as a normal one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, Timespec, poll};

const SLICE: Duration = Duration::from_millis(50);

/// The time that is left for some work.
pub struct Budget {
    /// What it began with.
    pub total: Duration,
    left: Duration,
    charged_at: Instant,
    cancel: Option<Arc<AtomicBool>>,
}

impl Budget {
    /// It also runs out, within a slice, when `cancel` is set.
    pub fn new(total: Duration, cancel: Option<Arc<AtomicBool>>) -> Self {
        Self { total, left: total, charged_at: Instant::now(), cancel }
    }

    /// As of the last wait.
    pub fn left(&self) -> Duration {
        self.left
    }

    /// Charges the time since the last call, and gives the longest that the next wait may take.
    pub fn next_slice(&mut self) -> Option<Duration> {
        let (now, slice) = (Instant::now(), SLICE.min(self.total / 8));
        let elapsed = now.saturating_duration_since(std::mem::replace(&mut self.charged_at, now));
        self.left = self.left.saturating_sub(elapsed.min(2 * slice));
        let cancelled = self.cancel.as_ref().is_some_and(|cancel| cancel.load(Ordering::Relaxed));
        (!self.left.is_zero() && !cancelled).then(|| self.left.min(slice))
    }

    /// Waits until one of `watched` is ready. False if the budget runs out first.
    pub fn wait(&mut self, watched: &mut [PollFd]) -> bool {
        while let Some(slice) = self.next_slice() {
            let limit = Timespec::try_from(slice).unwrap_or_default();
            match poll(watched, Some(&limit)) {
                Ok(0) | Err(rustix::io::Errno::INTR) => {}
                Ok(_) => return true,
                // As when the host lowered its descriptor limit to nothing. Reads do not block.
                Err(_) => {
                    std::thread::sleep(slice);
                    return true;
                }
            }
        }
        false
    }
}
