//! Splits a GPU's energy among the jobs that hold it: half by how much of it each holds, and half by
//! how much work each does. If none works, or the work of one is unknown, all goes by holding.

use std::ops::Range;

/// One job's hold on a GPU or on one of its slices, between two samples.
pub struct Hold {
    /// In seconds, on any clock.
    pub time: Range<f64>,
    /// 1 for the whole GPU.
    pub size: f64,
    pub sm_percent: Option<u32>,
}

/// For each hold: its part of what the GPU drew during its own time.
pub fn parts(holds: &[Hold]) -> Vec<f64> {
    let mut moments: Vec<f64> =
        holds.iter().flat_map(|hold| [hold.time.start, hold.time.end]).collect();
    moments.sort_by(f64::total_cmp);
    moments.dedup();
    let part = |hold: &Hold| {
        let (mut sum, length) = (0.0, hold.time.end - hold.time.start);
        for pair in moments.windows(2).filter(|pair| hold.time.contains(&pair[0])) {
            let present: Vec<&Hold> =
                holds.iter().filter(|other| other.time.contains(&pair[0])).collect();
            sum += part_among(hold, &present) * (pair[1] - pair[0]);
        }
        if length > 0.0 {
            sum / length
        } else {
            part_among(hold, &holds.iter().collect::<Vec<_>>())
        }
    };
    holds.iter().map(part).collect()
}

fn part_among(hold: &Hold, all: &[&Hold]) -> f64 {
    let work = |hold: &Hold| Some(hold.size * f64::from(hold.sm_percent?));
    let by_size = hold.size / all.iter().map(|hold| hold.size).sum::<f64>();
    match (work(hold), all.iter().map(|hold| work(hold)).sum::<Option<f64>>()) {
        (Some(own), Some(total)) if total > 0.0 => (by_size + own / total) / 2.0,
        _ => by_size,
    }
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
