//! Whole jobs against a truth that is known in advance, through the life cycle and the readers.

mod agent;
mod bounds;
mod idleness;
mod node;
mod world;

use world::Day;

/// `SEEDS=10000` tries more days, `FIRST_SEED` others, and `DAY_MINUTES=1440` longer ones.
#[test]
fn every_figure_of_a_job_is_within_its_bound_or_owned_up_to() {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (first, minutes) = (setting("FIRST_SEED", 0), setting("DAY_MINUTES", 10));
    let (mut failures, mut found_idle) = (Vec::new(), 0);
    for seed in first..first + setting("SEEDS", 24) {
        let day = Day::generate(seed, 60_000 * minutes);
        assert!(day.runs.len() > 3, "seed {seed} has next to no jobs");
        let (records, findings) = agent::records(&day);
        match bounds::check(&day, &records).and_then(|()| idleness::check(&day, &findings)) {
            Ok(count) => found_idle += count,
            Err(what) => failures.push(format!("seed {seed}: {what}\n  {:?}", day.faults)),
        }
    }
    assert!(failures.is_empty(), "{} seeds fail:\n{}", failures.len(), failures.join("\n"));
    assert!(found_idle > 0, "no job was ever idle");
}
