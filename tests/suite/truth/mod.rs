//! Totals against a truth that is known in advance, on a simulated clock.
#![allow(clippy::single_range_in_vec_init)]

mod bounds;
mod replay;
mod world;

use gpu_sampler_client::{EnergyMethod, Totals};

use world::{Fault, Kin, World};

/// `SEEDS=10000` tries more.
#[test]
fn every_figure_is_within_its_bound_or_owned_up_to() {
    let seeds = std::env::var("SEEDS").map_or(1000, |seeds| seeds.parse().unwrap());
    let mut failures = Vec::new();
    for seed in 0..seeds {
        let world = World::generate(seed);
        if let Err(what) = bounds::check(&world, &replay::totals(&world)) {
            failures.push(format!(
                "seed {seed}: {what}; interval {}, job {:?}, {:?}",
                world.interval, world.job, world.faults
            ));
        }
    }
    assert!(failures.is_empty(), "{} seeds fail:\n{}", failures.len(), failures.join("\n"));
}

#[track_caller]
fn checked(world: &World) -> Totals {
    let totals = replay::totals(world);
    bounds::check(world, &totals).unwrap();
    totals
}

#[track_caller]
fn assert_near(found: Option<f64>, truth: f64, bound: f64) {
    assert!(found.is_some_and(|found| (found - truth).abs() <= bound), "{found:?} is not {truth}");
}

#[test]
fn the_work_of_processes_that_have_exited_counts_at_any_interval() {
    for interval in [100, 1000, 8000, 60_000] {
        let follow = |world: World, n: u64| {
            let life = n * 2000..(n + 1) * 2000;
            world.with(Kin::Job, 0, life.clone(), &[life])
        };
        let usage = checked(&(0..12).fold(World::plain(24_000, interval), follow)).usage;
        assert_near(usage.sm_seconds, 24.0, 1.0);
        assert_eq!(usage.coverage, 1.0);
    }
}

#[test]
fn rests_are_idle_time_at_any_interval() {
    for interval in [100, 1000, 8000, 60_000] {
        let bursts = [0..4000, 9000..13_000, 18_000..22_000];
        let usage =
            checked(&World::plain(27_000, interval).with(Kin::Job, 0, 0..27_000, &bursts)).usage;
        assert_near(usage.idle_seconds, 15.0, 0.8);
        assert_near(usage.sm_seconds, 12.0, 0.5);
        assert_eq!(usage.coverage, 1.0);
    }
}

#[test]
fn a_host_out_of_descriptors_loses_that_time_and_no_more() {
    let mut world = World::plain(20_000, 100).with(Kin::Job, 0, 1000..20_000, &[1000..20_000]);
    world.faults.push((Fault::OutOfDescriptors, world.job.start + 900..world.job.start + 2400));
    let usage = checked(&world).usage;
    assert_eq!(usage.memory_peak_bytes, Some(1 << 30));
    assert_near(usage.sm_seconds, 17.6, 0.3);
    assert_near(Some(usage.coverage), 0.93, 0.01);
}

#[test]
fn energy_covers_a_short_jobs_own_span() {
    for (length, bound) in [(210, 0.01), (3076, 25.0)] {
        let totals = checked(&World::plain(length, 1000).with(Kin::Job, 0, 0..length, &[]));
        assert_near(totals.usage.energy_joules, length as f64 / 4.0, bound);
        assert_eq!(totals.usage.coverage, 1.0);
    }
}

/// AMDResearch/hpcfund#21
#[test]
fn a_counter_that_stands_still_gives_way_to_the_power_draw_and_a_coarse_one_does_not() {
    let mut world = World::plain(2000, 100).with(Kin::Job, 0, 0..2000, &[]);
    world.gpus[0].counter_step = 250;
    let coarse = checked(&world);
    assert_eq!(
        (coarse.gpus[0].energy_method, coarse.problems),
        (Some(EnergyMethod::Counter), vec![])
    );

    world.faults.push((Fault::CounterStalls(0), 0..u64::MAX));
    let stalled = checked(&world);
    assert_near(stalled.usage.energy_joules, 500.0, 0.01);
    assert_eq!(stalled.gpus[0].energy_method, Some(EnergyMethod::Power));
    assert!(stalled.problems[0].message.contains("stands still"));
}

/// Project-HAMi/HAMi#2015
#[test]
fn a_job_on_a_gpu_that_gives_no_rows_is_never_idle() {
    let mut world = World::plain(20_000, 1000).with(Kin::Job, 0, 0..20_000, &[5000..20_000]);
    world.faults.push((Fault::NoRows(0), 0..u64::MAX));
    let usage = checked(&world).usage;
    assert_eq!(
        (usage.sm_seconds, usage.idle_seconds, usage.memory_peak_bytes),
        (None, None, Some(1 << 30))
    );
}

#[test]
fn nor_is_one_that_works_in_bursts_there() {
    let bursts: Vec<_> = (1..8).map(|n| n * 2000..n * 2000 + 1000).collect();
    let mut world = World::plain(16_000, 1000).with(Kin::Job, 0, 0..16_000, &bursts);
    world.faults.push((Fault::NoRows(0), 0..u64::MAX));
    assert_eq!(checked(&world).usage.sm_seconds, None);
}

#[test]
fn work_by_a_process_that_was_never_seen_is_not_idle_time() {
    let world = World::plain(20_000, 1000).with(Kin::Job, 0, 0..20_000, &[]).with(
        Kin::Job,
        0,
        4700..5100,
        &[4700..5100],
    );
    let totals = checked(&world);
    assert!(totals.usage.idle_seconds < Some(19.1) && totals.usage.coverage < 0.96, "{totals:?}");
}

#[test]
fn work_in_a_jobs_last_second_is_not_idle_time() {
    let idle = World::plain(3350, 1000).with(Kin::Job, 0, 0..3350, &[2750..3350]);
    assert!(checked(&idle).usage.sm_seconds > Some(0.2));
    let unseen = checked(&World::plain(3350, 1000).with(Kin::Job, 0, 2750..3350, &[2750..3350]));
    assert!(unseen.usage.coverage < 0.9, "{unseen:?}");
}
