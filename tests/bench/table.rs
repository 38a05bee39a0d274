//! Figures, goals and rows.

use std::time::{Duration, Instant};

/// A value, and how it is shown.
pub struct Figure(pub f64, pub String);

impl Figure {
    pub fn of_times(mut times: Vec<Duration>) -> Self {
        times.sort();
        let [low, median, high] =
            [1, 2, 3].map(|quarter| times[times.len() * quarter / 4].as_secs_f64());
        let (scale, unit) = if median < 1e-3 { (1e6, "µs") } else { (1e3, "ms") };
        Self(
            median,
            format!("{:.1} {unit} ({:.1}–{:.1})", median * scale, low * scale, high * scale),
        )
    }

    pub fn of(value: u64, unit: &str) -> Self {
        Self(value as f64, format!("{value} {unit}"))
    }
}

pub fn time(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

/// Takes turns, so that a disturbance hits both alike.
pub fn side_by_side(
    rounds: usize,
    mut ours: impl FnMut() -> Duration,
    mut theirs: impl FnMut() -> Duration,
) -> (Figure, Figure) {
    let (ours, theirs) = (0..rounds).map(|_| (ours(), theirs())).unzip();
    (Figure::of_times(ours), Figure::of_times(theirs))
}

fn row(measure: &str, ours: &str, against: &str, result: &str, goal: &str, holds: bool) {
    println!(
        "| {measure} | {ours} | {against} | {result} | {goal} | {} |",
        if holds { "yes" } else { "**no**" }
    );
}

pub fn less_by(goal: f64, measure: &str, (ours, theirs): (Figure, Figure)) {
    let ratio = theirs.0 / ours.0;
    row(
        measure,
        &ours.1,
        &theirs.1,
        &format!("{ratio:.0}× less"),
        &format!("{goal}× less"),
        ratio >= goal,
    );
}

/// A row without a goal.
pub fn compare(measure: &str, (ours, theirs): (Figure, Figure)) {
    println!("| {measure} | {} | {} | {:.0}× less | | |", ours.1, theirs.1, theirs.0 / ours.0);
}

pub fn within(goal: f64, measure: &str, (ours, theirs): (Figure, Figure)) {
    let ratio = ours.0 / theirs.0;
    row(
        measure,
        &ours.1,
        &theirs.1,
        &format!("{ratio:.2}×"),
        &format!("at most {goal}×"),
        ratio <= goal,
    );
}

/// For resident memory, which varies with where the kernel happens to place each library.
pub fn median_at_most(goal: u64, measure: &str, mut kib: impl FnMut() -> u64) {
    let mut all = [(); 21].map(|()| kib());
    all.sort();
    let [low, median, high] = [1, 2, 3].map(|quarter| all[all.len() * quarter / 4]);
    row(
        measure,
        &format!("{median} KiB ({low}–{high})"),
        "",
        "",
        &format!("at most {goal}"),
        median <= goal,
    );
}

pub fn at_most(goal: u64, measure: &str, value: u64, unit: &str) {
    row(measure, &format!("{value} {unit}"), "", "", &format!("at most {goal}"), value <= goal);
}

pub fn later_by(goal: Duration, measure: &str, (ours, theirs): (Figure, Figure)) {
    let (later, goal) = ((ours.0 - theirs.0) * 1e3, goal.as_secs_f64() * 1e3);
    row(
        measure,
        &ours.1,
        &theirs.1,
        &format!("{later:+.1} ms"),
        &format!("at most +{goal} ms"),
        later <= goal,
    );
}
