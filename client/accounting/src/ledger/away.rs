//! The energy of the time in which a job was not seen running, which may turn out not to be the job's.

use serde::{Deserialize, Serialize};

/// What a board drew in some time, and a job's share of that.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Draw {
    pub seconds: f64,
    pub joules: f64,
    pub share_joules: f64,
    /// The part of the share that other jobs would have had without this one.
    pub joules_beside_others: f64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Away {
    /// Since the scheduler last told the job's time.
    pub open: Draw,
    /// Whether there has been a gap in that time.
    pub has_gap: bool,
    /// What has been found not to be the job's.
    pub excused: Draw,
    /// More time that is not the job's, of which nobody knows the energy.
    pub unknown_seconds: f64,
}

impl Draw {
    pub fn plus(self, other: Self) -> Self {
        Self {
            seconds: self.seconds + other.seconds,
            joules: self.joules + other.joules,
            share_joules: self.share_joules + other.share_joules,
            joules_beside_others: self.joules_beside_others + other.joules_beside_others,
        }
    }

    pub fn minus(self, other: Self) -> Self {
        self.plus(other.times(-1.0))
    }

    /// For this many `seconds` at the same rate.
    pub fn over(self, seconds: f64) -> Self {
        Self {
            seconds,
            ..self.times(if self.seconds > 0.0 { seconds / self.seconds } else { 0.0 })
        }
    }

    fn times(self, factor: f64) -> Self {
        Self {
            seconds: factor * self.seconds,
            joules: factor * self.joules,
            share_joules: factor * self.share_joules,
            joules_beside_others: factor * self.joules_beside_others,
        }
    }
}

impl Away {
    /// This many `seconds` were not the job's. Returns the draw that was seen in them. `usual` stands in for
    /// those that are not among the open ones.
    ///
    /// Their energy is unknown if more than `slack` of them may have been in a gap or were not seen. So it is
    /// if other jobs shared the board, and more than `slack` of the open time was the job's after all.
    pub fn excuse(&mut self, seconds: f64, usual: Draw, slack: f64) -> Draw {
        let seen = self.open.over(seconds.min(self.open.seconds));
        let unseen = usual.over(seconds - seen.seconds);
        let is_mixed = seen.joules_beside_others > 0.0 && self.open.seconds > seconds + slack;
        if seconds > slack && (self.has_gap || is_mixed || unseen.seconds > slack) {
            self.unknown_seconds += seconds;
        }
        self.open = self.open.minus(seen);
        self.excused = self.excused.plus(seen).plus(unseen);
        seen
    }
}
