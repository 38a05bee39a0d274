//! The bounds of `docs/jobs.md`. A figure keeps to its bound, or is unknown, or is off by no more than
//! the time that the record owns up to.

use gpu_sampler_cluster::merge;
use gpu_sampler_records::{Record, State};

use super::agent::Records;
use super::node::MEMORY;
use super::world::{Day, Doing, Fault, Grant, Run, SHARDED, SLICED, joules};

/// Slurm counts in whole seconds, and samples are a second apart.
const EDGE_SECONDS: f64 = 2.0;
const MOST_WATTS: f64 = 300.0;

macro_rules! require {
    ($holds:expr, $($message:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)*));
        }
    };
}

pub fn check(day: &Day, records: &Records) -> Result<(), String> {
    for run in &day.runs {
        let Some(record) = records.get(&(run.id, run.restarts)) else {
            let was_lost = run.prolog.is_none() || is_rebooted(day, run);
            require!(was_lost, "there is no record of {run:?}");
            continue;
        };
        if is_beyond_knowing(day, run, record) {
            continue;
        }
        let about = |what: String| {
            let record = Record { timeline: Vec::new(), gpus: Vec::new(), ..record.clone() };
            format!("{what}\n  {run:?}\n  {}", serde_json::json!(record))
        };
        check_time(day, run, record).map_err(about)?;
        check_use(run, record).map_err(about)?;
        check_energy(day, run, record).map_err(about)?;
        if day.is_faultless {
            check_whole(run, record).map_err(about)?;
        }
    }
    check_shares(day, records)?;
    check_requeues(day, records)
}

fn check_time(day: &Day, run: &Run, record: &Record) -> Result<(), String> {
    require!(record.state == State::Ended || is_rebooted(day, run), "it never ends");
    let (found, truth) = (record.elapsed_seconds, run.used(run.time.end) as f64);
    let is_owned_up_to = record.state != State::Ended || !record.problems.is_empty();
    let unmeasured = (1.0 - record.coverage) * found;
    let bound = EDGE_SECONDS * (1 + run.suspensions().count()) as f64;
    require!(found >= truth - bound || is_owned_up_to, "it lasts {found} s, not {truth}");
    require!(found <= truth + bound + unmeasured, "it lasts {found} s, not {truth}");
    let error = record.gpu_seconds - run.held() * found;
    require!(
        error.abs() < 0.01 || (error < 0.0 && record.coverage == 0.0),
        "its GPU time is wrong"
    );
    Ok(())
}

fn check_use(run: &Run, record: &Record) -> Result<(), String> {
    let running = || run.phases.iter().filter(|phase| !phase.doing.is_suspended());
    let seconds = |time: &std::ops::Range<u64>| (time.end - time.start) as f64 / 1000.0;
    let work: f64 = running().map(|it| seconds(&it.time) * f64::from(it.percent())).sum();
    let work = run.scale() * work / 100.0;
    let time = run.held() * running().map(|it| seconds(&it.time)).sum::<f64>();
    let bound = run.held() * EDGE_SECONDS * (2 + run.suspensions().count()) as f64;
    if let Some(found) = record.sm_seconds {
        let unmeasured = (time - record.sm_measured_seconds).max(0.0);
        let allowed = work - bound - unmeasured..=work + bound;
        require!(allowed.contains(&found), "its work is {found} s, not {work}");
    }
    if let Some(found) = record.idle_gpu_seconds {
        require!(found <= time - work + bound, "it is idle for {found} s, not {}", time - work);
    }
    let was_there = running().any(|it| it.doing.has_step() && seconds(&it.time) > EDGE_SECONDS);
    let is_whole = record.state == State::Ended && record.problems.is_empty();
    let seems_unused = record.gpus.iter().all(|gpu| gpu.is_unused()) && is_whole;
    require!(!was_there || !seems_unused, "it is said to have used no GPU");
    require!(record.memory_peak_bytes <= Some(MEMORY), "its peak is too high");
    Ok(())
}

fn check_energy(day: &Day, run: &Run, record: &Record) -> Result<(), String> {
    let gpus = if let Grant::Gpus(count) = run.grant { 0..count } else { run.gpu()..run.gpu() + 1 };
    let of_gpu = |gpu: usize| {
        let suspended: f64 = run.suspensions().map(|time| joules(&day.runs, gpu, time)).sum();
        joules(&day.runs, gpu, &run.time) - suspended
    };
    let truth: f64 = gpus.clone().map(of_gpu).sum();
    let edges = EDGE_SECONDS * (1 + run.suspensions().count()) as f64;
    // It is of the record's own span, which has been checked.
    let excess = record.elapsed_seconds - run.used(run.time.end) as f64;
    let bound = |seconds: f64| 0.01 * truth + MOST_WATTS * gpus.len() as f64 * seconds;
    let allowed = truth - bound(edges - excess.min(0.0))..=truth + bound(edges + excess.max(0.0));
    if let Some(found) = record.energy_joules {
        require!(allowed.contains(&found), "its energy is {found} J, not {truth}");
    }
    if let (Some(found), Grant::Gpus(_)) = (record.energy_share_joules, run.grant) {
        require!(allowed.contains(&found), "its share is {found} J, not {truth}");
    }
    Ok(())
}

/// "Unknown" must not pass for right.
fn check_whole(run: &Run, record: &Record) -> Result<(), String> {
    let after_setup = record.elapsed_seconds - record.setup_seconds.unwrap_or(0.0);
    let unmeasured = (1.0 - record.coverage) * after_setup;
    let edges = EDGE_SECONDS * run.suspensions().count() as f64 + 1.5;
    require!(unmeasured <= edges, "{unmeasured} s are not measured");
    require!(record.efficiency.is_some() || after_setup < EDGE_SECONDS, "it has no efficiency");
    require!(record.energy_joules.and(record.energy_share_joules).is_some(), "it has no energy");
    Ok(())
}

/// The jobs on a board are charged no more than it drew while any held it, and without faults no less.
fn check_shares(day: &Day, records: &Records) -> Result<(), String> {
    for gpu in [SHARDED, SLICED] {
        let runs: Vec<&Run> = day.runs.iter().filter(|run| run.gpu() == gpu).collect();
        let is_held = |now: &u64| {
            // Slurm rounds a job's start and end down.
            let has_it =
                |run: &Run| (run.time.start / 1000..run.time.end / 1000).contains(&(now / 1000));
            runs.iter().any(|it| has_it(it) && !it.doing(*now).is_some_and(Doing::is_suspended))
        };
        let held = (0..day.length).step_by(250).filter(is_held);
        let drawn: f64 = held.map(|now| joules(runs.iter().copied(), gpu, &(now..now + 250))).sum();
        let share = |run: &&Run| records.get(&(run.id, run.restarts))?.energy_measured_joules;
        let charged: f64 = runs.iter().filter_map(share).sum();
        let suspensions: usize = runs.iter().map(|run| run.suspensions().count()).sum();
        let edges = suspensions + if day.is_faultless { 0 } else { runs.len() };
        // Until its end is known a job is charged, and what it then gives back may go to the wrong job.
        let lateness = |run: &&Run| run.epilog.map_or(0, |at| at - run.time.end).min(20_000);
        let late_seconds = runs.iter().map(lateness).sum::<u64>() as f64 / 1000.0;
        let bound = 0.01 * drawn + MOST_WATTS * (EDGE_SECONDS * edges as f64 + late_seconds / 2.0);
        let least = if day.is_faultless { drawn - bound } else { 0.0 };
        let allowed = least..=drawn + bound;
        require!(allowed.contains(&charged), "{charged} J of GPU {gpu}'s {drawn} are charged");
    }
    Ok(())
}

/// What `job` makes of all the runs of one id.
fn check_requeues(day: &Day, records: &Records) -> Result<(), String> {
    for id in day.runs.iter().filter(|run| run.restarts == 0).map(|run| run.id) {
        let runs: Vec<Record> =
            records.range((id, 0)..(id + 1, 0)).map(|it| it.1.clone()).collect();
        let Some((job, _)) = merge::latest_job(&mut runs.clone()) else { continue };
        let sum = |figure: fn(&Record) -> f64| runs.iter().map(figure).sum::<f64>();
        let idle = |record: &Record| record.idle_gpu_seconds.unwrap_or(0.0);
        require!((job.gpu_seconds - sum(|it| it.gpu_seconds)).abs() < 0.01, "job {id} loses time");
        require!((idle(&job) - sum(idle)).abs() < 0.01, "the idle time of job {id} changes");
        let seems_whole = job.coverage == 1.0 || job.energy_joules.is_some();
        require!(runs.len() > job.restarts as usize || !seems_whole, "job {id} hides a lost run");
    }
    Ok(())
}

/// The limits that the manual states.
fn is_beyond_knowing(day: &Day, run: &Run, record: &Record) -> bool {
    // Only its Epilog or the controller can show the end of a job that never has a step, or for which a
    // process of no job seems to go on working.
    let escapes = |it: &Run| {
        it.gpu() == run.gpu() && it.phases.iter().any(|it| matches!(it.doing, Doing::Escaped(_)))
    };
    let seems_alive = !run.has_step() || (run.epilog.is_none() && day.runs.iter().any(escapes));
    let is_cut_off = seems_alive && record.state != State::Ended && is_rebooted(day, run);
    // Two runs of a job look like one if neither hook runs between them.
    let is_next = |it: &&Run| (it.id, it.restarts) == (run.id, run.restarts + 1);
    let is_joined =
        run.epilog.is_none() && day.runs.iter().find(is_next).is_some_and(|it| it.prolog.is_none());
    // Only the controller can show a suspension without a step, and a requeue wipes what it knows.
    let is_unvouched = run.phases.iter().any(|it| it.doing == Doing::SuspendedWithoutStep)
        && (record.state != State::Ended
            || day.runs.iter().any(|it| is_next(&it))
            || day.during(Fault::ControllerDown, &(run.time.start..run.time.end + 330_000)));
    is_cut_off || is_joined || is_unvouched
}

fn is_rebooted(day: &Day, run: &Run) -> bool {
    day.during(Fault::Reboot, &(run.time.start..run.time.end + 330_000))
}
