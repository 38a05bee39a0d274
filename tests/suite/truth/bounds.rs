//! The error bounds of `docs/accounting.md`. A figure keeps to its bound, or is unknown, or is off
//! by no more than the time that `coverage` owns up to.

use std::ops::Range;

use gpu_sampler_client::{EnergyMethod, Totals, Usage};
use gpu_sampler_simulator::history::{self, Work};
use gpu_sampler_tests::truth::uuid;

use super::world::{Fault, Kin, Process, World};

/// The longest time between two samples that coverage does not own up to, and the driver's slot.
fn resolution(world: &World) -> f64 {
    if world.time_of(Fault::HostStopped).is_some() { 3.2 } else { 1.2 }
}

macro_rules! require {
    ($holds:expr, $($message:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)*));
        }
    };
}

pub fn check(world: &World, totals: &Totals) -> Result<(), String> {
    let all: Vec<usize> = (0..world.gpus.len()).collect();
    let usage = &totals.usage;
    require!((totals.elapsed_seconds - seconds(&world.job)).abs() < 1e-6, "elapsed time");
    let is_whole =
        usage.coverage == 1.0 && usage.sm_seconds.is_some() && usage.memory_peak_bytes.is_some();
    require!(is_whole || !totals.problems.is_empty(), "no problem explains {usage:?}");
    check_use(world, &all, usage).map_err(|what| format!("the job's {what}"))?;

    let mut joules = Some(0.0);
    for gpu in all {
        let Some(found) = totals.gpus.iter().find(|found| found.uuid == uuid(gpu)) else {
            let stayed = own(world, &[gpu])
                .any(|process| seconds(&within(&process.life, &world.job)) > resolution(world));
            require!(
                !stayed || usage.coverage < 1.0 || is_lost(world, gpu),
                "GPU {gpu} is left out"
            );
            continue;
        };
        check_use(world, &[gpu], &found.usage).map_err(|what| format!("GPU {gpu}'s {what}"))?;
        check_energy(world, gpu, &found.usage, found.energy_method)?;
        require!(!found.used || own(world, &[gpu]).count() > 0, "GPU {gpu} was not used");
        let strangers =
            || world.processes.iter().filter(|it| it.gpu == gpu && it.kin == Kin::Stranger);
        let stayed = strangers()
            .any(|process| seconds(&within(&process.life, &world.job)) > resolution(world));
        require!(!found.shared || strangers().count() > 0, "GPU {gpu} was not shared");
        require!(found.shared || !stayed || found.usage.coverage < 1.0, "GPU {gpu} was shared");
        joules = joules.zip(found.usage.energy_joules).map(|(sum, more)| sum + more);
    }
    require!(usage.energy_joules == joules.filter(|_| !totals.gpus.is_empty()), "the job's energy");

    let is_healthy = world.faults.is_empty()
        && world
            .processes
            .iter()
            .all(|it| it.kin != Kin::Orphan && seconds(&it.life) > resolution(world));
    if is_healthy && seconds(&world.job) > 5.0 {
        // The rows of a process that has just exited reach into the job's first second.
        let start = world.job.start;
        let follows_another =
            world.processes.iter().any(|it| (start - 1200..start + 200).contains(&it.life.end));
        // So does the unknown memory of one that starts after the last sample into its last.
        let end = world.job.end;
        let starts_late =
            world.processes.iter().any(|it| (end - 1200..end + 200).contains(&it.life.start));
        let lost = 1.5 * f64::from(follows_another) + 1.2 * f64::from(starts_late);
        let least = 0.98 - lost / seconds(&world.job);
        require!(
            usage.coverage > least && usage.sm_seconds.is_some(),
            "a healthy job has {usage:?}"
        );
    }
    Ok(())
}

fn check_use(world: &World, gpus: &[usize], usage: &Usage) -> Result<(), String> {
    let (job, count) = (&world.job, gpus.len() as f64);
    let unmeasured = (1.0 - usage.coverage) * seconds(job) * count;
    // Each gap has two ends, as the job has.
    let ends = 2.0 * (1 + world.faults.len() * usize::from(usage.coverage < 1.0)) as f64;
    let work: Vec<&Work> = own(world, gpus).flat_map(|process| &process.work).collect();
    let in_use = gpus.iter().filter(|gpu| own(world, &[**gpu]).count() > 0).count() as f64;

    if let Some(found) = usage.sm_seconds {
        let truth = work.iter().map(|work| work.amount(job)).sum::<u64>() as f64 / 100_000.0;
        let bound = in_use * (0.5 * resolution(world) * ends + 0.02 * seconds(job));
        let error = found - truth;
        require!((-bound - unmeasured..=bound).contains(&error), "SM time is {found}, not {truth}");
    }
    if let Some(found) = usage.idle_seconds {
        let is_idle = |time: &u64| !work.iter().any(|work| work.time.contains(time));
        let steps: Vec<bool> = job.clone().step_by(20).map(|time| is_idle(&time)).collect();
        let truth = steps.iter().filter(|is_idle| **is_idle).count() as f64 * 0.02;
        let changes = steps.windows(2).filter(|pair| pair[0] != pair[1]).count() as f64;
        let (bound, error) = (resolution(world) * (changes + ends), found - truth);
        require!(error.abs() <= bound + unmeasured, "idle time is {found}, not {truth}");
    }

    let held =
        |time: u64| own(world, gpus).filter(|it| it.life.contains(&time)).map(|it| it.bytes).sum();
    let levels: Vec<u64> = job.clone().step_by(20).map(held).collect();
    let moments = own(world, gpus).map(|process| process.life.start.clamp(job.start, job.end));
    let peak = moments.map(held).max().unwrap_or(0);
    if let Some(found) = usage.memory_peak_bytes {
        let lasting = levels
            .windows((resolution(world) / 0.02) as usize)
            .filter_map(|it| it.iter().min())
            .max();
        let least = lasting.copied().filter(|_| usage.coverage == 1.0).unwrap_or(0);
        let is_spared = gpus.iter().any(|gpu| is_lost(world, *gpu));
        require!(
            found <= peak && (found >= least || is_spared),
            "peak is {found}, not {least} to {peak}"
        );
    }
    if let (Some(found), false) =
        (usage.memory_mean_bytes, gpus.iter().any(|gpu| is_lost(world, *gpu)))
    {
        let truth = levels.iter().sum::<u64>() as f64 / levels.len() as f64;
        let moves = |it: &Process| {
            [it.life.start, it.life.end].iter().filter(|it| job.contains(it)).count()
        };
        let moved: u64 =
            own(world, gpus).map(|process| process.bytes * moves(process) as u64).sum();
        let bound =
            (resolution(world) * moved as f64 + unmeasured * peak as f64) / seconds(job) + 1.0;
        require!((found as f64 - truth).abs() <= bound, "mean memory is {found}, not {truth}");
    }
    Ok(())
}

fn check_energy(
    world: &World,
    gpu: usize,
    usage: &Usage,
    method: Option<EnergyMethod>,
) -> Result<(), String> {
    let Some(found) = usage.energy_joules else { return Ok(()) };
    let (draw, elapsed) = (world.gpus[gpu].draw, seconds(&world.job));
    let energy = |time| history::energy(&world.work_on(gpu), draw, 1, time) as f64 / 1000.0;
    let truth = energy(world.job.end) - energy(world.job.start);
    let (swing, most) = (f64::from(draw[1]) / 1000.0, f64::from(draw[0] + draw[1]) / 1000.0);

    let ends = 2.0 * (1 + world.faults.len()) as f64;
    let step =
        if elapsed < 1.0 && world.faults.is_empty() && swing == 0.0 { 0.001 } else { 0.15 * ends };
    let drift = if method == Some(EnergyMethod::Power) { 0.02 * elapsed } else { 0.0 };
    let bound = most * (step + drift) + swing * (0.5 * ends).min(elapsed);
    // That a counter stands still shows only in whole seconds with both readings.
    let stall = world.time_of(Fault::CounterStalls(gpu)).map_or(0..0, |it| within(&it, &world.job));
    let blind = [Fault::HostStopped, Fault::DriverDown, Fault::NoPower(gpu), Fault::NoCounter(gpu)]
        .map(|it| world.time_of(it));
    let unseen: f64 = blind.iter().flatten().map(|time| seconds(&within(time, &stall))).sum();
    let unseen = unseen + seconds(&stall).min(2.0 * resolution(world));
    let unmeasured = ((1.0 - usage.coverage) * elapsed + unseen) * most;
    require!(
        (-bound - unmeasured..=bound).contains(&(found - truth)),
        "energy of GPU {gpu} is {found}, not {truth}"
    );
    Ok(())
}

/// A job that was never seen on a GPU before it was lost is taken not to be there.
fn is_lost(world: &World, gpu: usize) -> bool {
    world.time_of(Fault::Lost(gpu)).is_some() && world.given.is_none()
}

fn own<'a>(world: &'a World, gpus: &'a [usize]) -> impl Iterator<Item = &'a Process> {
    world
        .processes
        .iter()
        .filter(|process| process.kin != Kin::Stranger && gpus.contains(&process.gpu))
}

fn within(time: &Range<u64>, limits: &Range<u64>) -> Range<u64> {
    time.start.max(limits.start)..time.end.min(limits.end)
}

fn seconds(time: &Range<u64>) -> f64 {
    time.end.saturating_sub(time.start) as f64 / 1000.0
}
