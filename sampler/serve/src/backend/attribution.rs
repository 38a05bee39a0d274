//! Gives each of a GPU's processes its share of the use that the driver reports, and decides when
//! a process without any was idle. Pure: every `now` is the caller's.

use std::collections::BTreeMap;
use std::time::Duration;

use gpu_sampler_protocol::{Gpu, Process, limits};

/// The driver adds a row about five times a second. A shorter window could fall between two,
/// and a busy process would read as idle.
const SHORTEST_WINDOW: Duration = Duration::from_secs(1);
/// Below this, a GPU's own utilisation can be work too brief to round to 1% in any row.
const BUSY_PERCENT: u8 = 10;
/// How long a GPU's own utilisation may be ahead of its rows as work begins.
const ROW_DELAY: Duration = Duration::from_millis(500);
/// Once a GPU has been busy without rows, their absence proves nothing for this long.
const DISTRUST: Duration = Duration::from_secs(60);

/// What the driver says of one window.
#[derive(Default)]
pub struct Usage {
    /// [`Process::percents`] of each pid that has valid rows.
    pub rows: BTreeMap<u32, [Option<u8>; 4]>,
    /// Whether any other row was impossible.
    pub has_junk: bool,
    /// Of the GPU as a whole, in its last moments.
    pub busy_percent: Option<u8>,
}

impl Usage {
    /// Whether any row shows SM use.
    pub fn has_work(&self) -> bool {
        self.rows.values().any(|[sm, ..]| *sm > Some(0))
    }
}

/// Why the absence of a row does not show idleness.
pub enum Doubt {
    /// It may be among the impossible ones.
    Junk,
    /// This pid used this much, and may be a listed process under its pid in another namespace.
    Stray(u32, u8),
    /// The driver leaves rows out.
    BusyWithoutRows,
}

/// What one GPU's earlier samples have shown.
#[derive(Default)]
pub struct Attribution {
    last_asked: Option<Duration>,
    /// When each pid was last listed, or found to exist.
    recent_pids: BTreeMap<u32, Duration>,
    /// Until then, a busy GPU without rows may merely have begun to work. `None` while all agrees.
    excused_until: Option<Duration>,
    has_answered: bool,
    has_given_rows: bool,
    distrusted_until: Duration,
}

impl Attribution {
    /// The time to ask about. No row and no step of the wall clock can move it.
    pub fn window(&mut self, now: Duration) -> Duration {
        let longest = Duration::from_millis(limits::WINDOW_MILLISECONDS.into());
        let since_last = self.last_asked.replace(now).map(|last| now.saturating_sub(last));
        since_last.unwrap_or_default().clamp(SHORTEST_WINDOW, longest)
    }

    /// Sets the use of `gpu`'s processes wherever it can be known, and its unlisted processes.
    pub fn apply(
        &mut self,
        gpu: &mut Gpu,
        mut usage: Usage,
        now: Duration,
        exists: impl Fn(u32) -> bool,
    ) -> Option<Doubt> {
        let is_distrusted = self.distrusts(&usage, now);
        // A window can reach back over several samples.
        let window = Duration::from_millis(gpu.window_milliseconds.into());
        self.recent_pids
            .retain(|_, seen| now.saturating_sub(*seen) <= 2 * window + SHORTEST_WINDOW);

        let has_list = gpu.processes.is_some();
        let listed = gpu.processes.as_deref_mut().unwrap_or_default();
        for process in listed.iter_mut() {
            process.set_percents(usage.rows.remove(&process.pid).unwrap_or_default());
            self.recent_pids.insert(process.pid, now);
        }
        let (mut unlisted, mut stray) = (Vec::new(), None);
        for (pid, percents) in usage.rows {
            if exists(pid) {
                self.recent_pids.insert(pid, now);
            } else if let (false, Some(sm @ 1..)) =
                (self.recent_pids.contains_key(&pid), percents[0])
            {
                stray = Some(Doubt::Stray(pid, sm));
            }
            if percents.iter().any(|percent| *percent > Some(0)) {
                let mut process = Process::default();
                process.pid = pid;
                process.set_percents(percents);
                unlisted.push(process);
            }
        }
        let doubt = match (usage.has_junk, is_distrusted) {
            (true, _) => Some(Doubt::Junk),
            (_, true) => Some(Doubt::BusyWithoutRows),
            _ => stray,
        };

        let mut is_undecided = has_list && listed.is_empty() && usage.busy_percent > Some(0);
        // An MPS client's work is booked to its server.
        for process in listed.iter_mut().filter(|it| it.sm_percent <= Some(0) && !it.kinds.mps) {
            if doubt.is_none() {
                let known = process.sm_percent.map(|_| process.percents());
                process.set_percents(known.unwrap_or([Some(0); 4]));
            } else if is_distrusted || process.sm_percent.is_none() {
                (process.sm_percent, is_undecided) = (None, true);
            }
        }
        gpu.unlisted_processes = (!is_distrusted).then_some(unlisted);
        doubt.filter(|_| is_undecided)
    }

    /// Checks the rows against the GPU's own utilisation.
    fn distrusts(&mut self, usage: &Usage, now: Duration) -> bool {
        let is_busy = usage.busy_percent >= Some(BUSY_PERCENT);
        if usage.has_work() {
            (self.excused_until, self.distrusted_until) = (None, Duration::ZERO);
            self.has_given_rows = true;
        } else if !is_busy && self.has_given_rows {
            self.excused_until = None;
        } else if is_busy {
            let excuse = if self.has_answered { ROW_DELAY } else { Duration::ZERO };
            self.excused_until.get_or_insert(now + excuse);
        }
        // The rows of that work should have come by now, even if it has ended.
        if self.excused_until.take_if(|until| now >= *until).is_some() {
            self.distrusted_until = now + DISTRUST;
        }
        self.has_answered = true;
        now < self.distrusted_until
    }
}
