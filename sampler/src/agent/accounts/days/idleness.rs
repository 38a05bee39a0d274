//! What `sweep` takes for idle in a day, against the truth.

use std::ops::Range;

use gpu_sampler_cluster::ids::Label;
use gpu_sampler_cluster::present;
use gpu_sampler_cluster::slurm::{Facts, SlurmJob};
use gpu_sampler_cluster::sweep::idle::{self, Spell};
use gpu_sampler_records::Record;

use super::node::{EPOCH, Node};
use super::world::{Day, Doing, Fault, Grant, Run, overlap};

const IDLE_AFTER: u64 = 40_000;
/// A sample's window, and the driver's own delay.
const EDGE: u64 = 1200;
/// A live file is at most this old at a sweep, with the time that idleness takes to show.
const LATENESS: u64 = 20_000;

/// What one sweep has made of one running job.
pub struct Finding {
    run: (u32, u32),
    now: u64,
    /// The time for which `ON_IDLE` would run.
    window: Option<Range<u64>>,
}

pub fn sweep(node: &Node, live: Vec<Record>) -> Vec<Finding> {
    let runs: Vec<&Run> =
        node.runs.iter().copied().filter(|run| run.time.contains(&node.now)).collect();
    let of_slurm = |run: &&Run| {
        let state = if run.doing(node.now).is_some_and(Doing::is_suspended) {
            "SUSPENDED"
        } else {
            "RUNNING"
        };
        SlurmJob {
            id: run.id,
            facts: Facts {
                label: Some(Label::Plain(run.id)),
                state: Some(state.into()),
                ..Facts::default()
            },
            started: Some((EPOCH + run.time.start / 1000) as i64),
            used_seconds: run.used(node.now) as f64,
            node_list: "n1".into(),
            gpus: if let Grant::Gpus(count) = run.grant { count as u32 } else { 0 },
            ..SlurmJob::default()
        }
    };
    let (running, time) = (runs.iter().map(of_slurm).collect::<Vec<_>>(), node.moment().time);
    let candidates = idle::candidates(&present::runs(live), &running, time);
    let finding = |run: &&Run| {
        let idle =
            candidates.iter().find(|it| it.label == Label::Plain(run.id)).and_then(|it| it.idle);
        let due =
            idle.filter(|idle| Spell::due(None, *idle, IDLE_AFTER as f64 / 1000.0, 0.0).is_some());
        let of_day = |second: f64| ((second - EPOCH as f64) * 1000.0) as u64;
        Finding {
            run: (run.id, run.restarts),
            now: node.now,
            window: due.map(|it| of_day(it.since)..of_day(it.until)),
        }
    };
    runs.iter().map(finding).collect()
}

/// Returns how often a job was found idle.
pub fn check(day: &Day, findings: &[Finding]) -> Result<usize, String> {
    for Finding { run, now, window } in findings {
        let run = day.runs.iter().find(|it| (it.id, it.restarts) == *run).unwrap();
        let wrong = match window {
            Some(window) => why_not_idle(day, run, &(window.start + EDGE..window.end - EDGE)),
            None => is_plainly_idle(day, run, *now).then_some("is not found idle"),
        };
        if let Some(wrong) = wrong {
            return Err(format!("a job {wrong} at {now}, in {window:?}\n  {run:?}\n"));
        }
    }
    Ok(findings.iter().filter(|it| it.window.is_some()).count())
}

fn why_not_idle(day: &Day, run: &Run, window: &Range<u64>) -> Option<&'static str> {
    let phases = || run.phases.iter().filter(|phase| overlap(&phase.time, window) > 0);
    // A sample reaches back over a shorter gap.
    let is_gap = |(fault, time): &(Fault, Range<u64>)| {
        [Fault::DriverDown, Fault::ListsFail, Fault::AgentDown].contains(fault)
            && overlap(time, window) > 2 * EDGE
    };
    // Only Slurm's count shows the suspension of a job without a step, and a short one is lost in its slack.
    let is_unseen = |it: &super::world::Phase| {
        it.doing == Doing::SuspendedWithoutStep && it.time.end - it.time.start < 12_000
    };
    if phases().any(|phase| phase.percent() > 0) {
        Some("is found idle while it works")
    } else if phases()
        .any(|it| it.doing.is_suspended() && overlap(&it.time, window) > 2 * EDGE && !is_unseen(it))
    {
        Some("is found idle while it is suspended")
    } else if day.faults.iter().any(is_gap) || window.start < run.phases[0].time.start {
        Some("is found idle while it is not measured")
    } else {
        None
    }
}

fn is_plainly_idle(day: &Day, run: &Run, now: u64) -> bool {
    let phase = run.phases.iter().find(|phase| phase.time.contains(&now));
    let is_long = phase.is_some_and(|it| {
        it.percent() == 0 && !it.doing.is_suspended() && now - it.time.start > IDLE_AFTER + LATENESS
    });
    // Slurm's answer about a suspension, which may come a minute later, starts the count anew.
    let is_settled = run
        .suspensions()
        .all(|time| time.start > now || time.end + 60_000 + IDLE_AFTER + LATENESS < now);
    day.is_faultless && is_long && is_settled
}
