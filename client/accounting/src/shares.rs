//! Splits a GPU's energy among the jobs that hold it: half by how much of it each holds, and half by
//! how much work each does. If none works, or the work of one is unknown, all goes by holding.
//!
//! A `Monitor` does this for its own jobs. [`parts`] and [`Share`] are for a caller with other ones.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// One job's hold on a GPU or on one of its slices, between two samples.
#[derive(Debug, Clone)]
pub struct Hold {
    /// In seconds, on any clock.
    pub time: Range<f64>,
    /// 1 for the whole GPU.
    pub size: f64,
    /// The job's use of what it holds.
    pub sm_percent: Option<u32>,
}

/// For each hold: its part of what the GPU drew during its own time.
pub fn parts(holds: &[Hold]) -> Vec<f64> {
    let mut moments: Vec<f64> =
        holds.iter().flat_map(|hold| [hold.time.start, hold.time.end]).collect();
    moments.sort_by(f64::total_cmp);
    moments.dedup();
    // For a hold of no length.
    let mut parts = parts_among(&holds.iter().collect::<Vec<_>>());
    for (part, _) in parts.iter_mut().zip(holds).filter(|(_, hold)| !hold.time.is_empty()) {
        *part = 0.0;
    }
    for (&from, &until) in moments.iter().zip(moments.iter().skip(1)) {
        let (sums, present): (Vec<&mut f64>, Vec<&Hold>) =
            parts.iter_mut().zip(holds).filter(|(_, hold)| hold.time.contains(&from)).unzip();
        for ((sum, hold), part) in sums.into_iter().zip(&present).zip(parts_among(&present)) {
            *sum += part * (until - from) / (hold.time.end - hold.time.start);
        }
    }
    parts
}

/// One job's share of one board's energy so far.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Share {
    /// The energy that has been split, and the job's share of that.
    split_joules: f64,
    joules: f64,
    /// Its part of the latest energy, which also goes for any that has not been split yet.
    part: Option<f64>,
    /// What the board drew while the job had any part.
    pub(super) held_joules: f64,
    /// The part of `joules` from the time in which other jobs had a part too.
    pub(super) joules_beside_others: f64,
    /// Whether the next energy is that of a gap, which goes by the part from before it.
    #[serde(skip)]
    pub(super) is_across_gap: bool,
}

impl Share {
    /// Takes `part` of what the board has drawn since the last call. `drawn` counts from the job's start.
    pub fn add(&mut self, part: f64, drawn: f64) {
        if self.is_across_gap && drawn <= self.split_joules {
            return;
        }
        let before_gap = if std::mem::take(&mut self.is_across_gap) { self.part } else { None };
        let joules = before_gap.unwrap_or(part) * (drawn - self.split_joules);
        self.joules += joules;
        self.joules_beside_others += if part < 0.999 { joules } else { 0.0 };
        self.held_joules += if part > 0.0 { drawn - self.split_joules } else { 0.0 };
        self.split_joules = drawn;
        self.part = Some(part);
    }

    pub(super) fn take_over(&mut self, joules: f64) {
        self.joules += joules;
        self.joules_beside_others += joules;
    }

    /// How much of the board's energy has been split so far.
    pub fn split_joules(&self) -> f64 {
        self.split_joules
    }

    /// The job's share once the board has `drawn` this much. It is unknown until a part has been added.
    pub fn of(&self, drawn: f64) -> Option<f64> {
        Some(self.joules + self.part? * (drawn - self.split_joules))
    }
}

fn parts_among(all: &[&Hold]) -> Vec<f64> {
    let work = |hold: &Hold| Some(hold.size * f64::from(hold.sm_percent?));
    let all_size: f64 = all.iter().map(|hold| hold.size).sum();
    let all_work: Option<f64> = all.iter().map(|hold| work(hold)).sum();
    let part = |hold: &&Hold| match (work(hold), all_work) {
        (Some(own), Some(total)) if total > 0.0 => (hold.size / all_size + own / total) / 2.0,
        _ => hold.size / all_size,
    };
    all.iter().map(part).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_costs_more_than_idling_and_the_parts_add_up_at_every_moment() {
        let of = |holds: &[(Range<f64>, f64, Option<u32>)]| {
            let hold = |(time, size, sm_percent)| Hold { time, size, sm_percent };
            parts(&holds.iter().cloned().map(hold).collect::<Vec<_>>())
        };
        assert_eq!(of(&[(0.0..1.0, 1.0, Some(80)), (0.0..1.0, 1.0, Some(0))]), [0.75, 0.25]);
        assert_eq!(of(&[(0.0..1.0, 1.0, Some(80)), (0.0..1.0, 1.0, None)]), [0.5, 0.5]);
        assert_eq!(of(&[(0.0..1.0, 0.375, Some(0)), (0.0..1.0, 0.125, Some(0))]), [0.75, 0.25]);
        // 0.875 of 4 s and 0.25 of 2 s are the whole 4 s.
        assert_eq!(of(&[(0.0..4.0, 1.0, Some(80)), (2.0..4.0, 1.0, Some(0))]), [0.875, 0.25]);
    }
}
