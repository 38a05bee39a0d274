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
    // For a hold of no length.
    let mut parts = parts_among(&holds.iter().collect::<Vec<_>>());
    for (part, _) in parts.iter_mut().zip(holds).filter(|(_, hold)| !hold.time.is_empty()) {
        *part = 0.0;
    }
    for pair in moments.windows(2) {
        let (places, present): (Vec<usize>, Vec<&Hold>) =
            holds.iter().enumerate().filter(|(_, hold)| hold.time.contains(&pair[0])).unzip();
        for (place, part) in places.into_iter().zip(parts_among(&present)) {
            let Range { start, end } = holds[place].time;
            parts[place] += part * (pair[1] - pair[0]) / (end - start);
        }
    }
    parts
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
