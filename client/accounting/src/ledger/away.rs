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
    /// those that are not among the open ones, if they are no more than `most_unseen`.
    pub fn excuse(&mut self, seconds: f64, usual: Draw, most_unseen: f64) -> Draw {
        let seen = self.open.over(seconds.min(self.open.seconds));
        let unseen = usual.over(seconds - seen.seconds);
        if unseen.seconds > most_unseen {
            self.unknown_seconds += unseen.seconds;
        }
        self.open = self.open.minus(seen);
        self.excused = self.excused.plus(seen).plus(unseen);
        seen
    }
}
