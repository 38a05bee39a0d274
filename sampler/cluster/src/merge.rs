//! Joins the records of a job's nodes, and of its runs if it was requeued.

use std::collections::BTreeSet;

use gpu_sampler_accounting::{Problem, ProblemKind};

use gpu_sampler_accounting::json::{self, rounded};
use gpu_sampler_records::hostlist;
use gpu_sampler_records::{GpuRecord, Record, State, share};

/// Slurm uses an id again in time, so of the jobs in `records` this is the latest.
pub fn latest_job(mut records: Vec<Record>) -> Option<Record> {
    // Latest first. Of two records of one node and run, the one that has ended or is fresher stays.
    let run = |record: &Record| (record.started, record.restarts);
    records.sort_by(|a, b| {
        let freshness = |record: &Record| (record.state == State::Ended, record.time);
        (run(b), &a.nodes, freshness(b)).cmp(&(run(a), &b.nodes, freshness(a)))
    });
    records.dedup_by(|a, b| run(a) == run(b) && a.nodes == b.nodes);

    let mut runs = records.chunk_by(|a, b| run(a) == run(b)).map(of_nodes);
    let mut job = runs.next()?;
    let mut restarts = job.restarts;
    for earlier in runs {
        if earlier.restarts >= restarts || earlier.uid != job.uid {
            break;
        }
        restarts = earlier.restarts;
        add_run(&mut job, earlier);
    }
    job.gpus.sort_by(|a, b| (&a.node, a.index).cmp(&(&b.node, b.index)));
    Some(job)
}

fn of_nodes(records: &[Record]) -> Record {
    let mut run = records[0].clone();
    (run.nodes, run.gpus, run.problems, run.state) = Default::default();
    for record in records {
        let node = record.nodes.join(",");
        run.state =
            run.state.max(if record.is_silent() { State::Interrupted } else { record.state });
        if record.is_silent() {
            note(
                &mut run,
                format!(
                    "nothing has been heard from {node} since {:.0}, so its figures end there",
                    record.time
                ),
            );
        }
        let on_node = |problem: &serde_json::Value| {
            json::joined([problem.clone(), serde_json::json!({ "node": node })])
        };
        run.problems.extend(record.problems.iter().map(on_node));
        run.gpus.extend(record.gpus.iter().cloned());
        run.nodes.push(node);
        (run.time, run.elapsed_seconds) =
            (run.time.max(record.time), run.elapsed_seconds.max(record.elapsed_seconds));
    }
    run.memory_peak_bytes = records
        .iter()
        .map(|record| record.memory_peak_bytes)
        .try_fold(0_u64, |sum, bytes| sum.checked_add(bytes?));
    let sum = |figure: fn(&Record) -> f64| records.iter().map(figure).sum();
    run.add_up_gpus(sum(|record| record.gpu_seconds));
    // A node's own sums also cover the GPUs that it could not list.
    run.set_work(sum(|it| it.sm_seconds.unwrap_or(0.0)), sum(|it| it.sm_measured_seconds));
    if records.len() > 1 {
        let at = |step: usize| {
            let steps = records[0].timeline.len();
            records
                .iter()
                .map(|it| *it.timeline.get(step * it.timeline.len() / steps)?)
                .try_fold(0_u32, |sum, percent| sum.checked_add(percent?))
        };
        run.timeline = (0..records[0].timeline.len()).map(at).collect();
    }

    let heard: BTreeSet<&String> = run.nodes.iter().collect();
    let all = run.node_list.as_deref().and_then(hostlist::expand).unwrap_or_default();
    let missing: Vec<&str> =
        all.iter().filter(|node| !heard.contains(node)).map(String::as_str).collect();
    if !missing.is_empty() {
        let more = if missing.len() > 4 {
            format!(" and {} more", missing.len() - 4)
        } else {
            String::new()
        };
        let names = missing[..missing.len().min(4)].join(", ");
        note(
            &mut run,
            format!(
                "there is no record from {names}{more}, so any GPUs there are left out of every figure"
            ),
        );
    }
    run
}

/// The timelines stay those of the latest run.
fn add_run(job: &mut Record, earlier: Record) {
    for gpu in earlier.gpus {
        match job.gpus.iter_mut().find(|later| (&later.node, &later.uuid) == (&gpu.node, &gpu.uuid))
        {
            Some(later) => add_gpu(later, &gpu),
            None => job.gpus.push(GpuRecord { timeline: Vec::new(), ..gpu }),
        }
    }
    job.nodes.extend(earlier.nodes);
    job.nodes.sort();
    job.nodes.dedup();
    job.problems.extend(earlier.problems);
    (job.started, job.elapsed_seconds) =
        (earlier.started, rounded(job.elapsed_seconds + earlier.elapsed_seconds));
    job.memory_peak_bytes = job.memory_peak_bytes.max(earlier.memory_peak_bytes);
    let energy = job.energy_joules.zip(earlier.energy_joules).map(|(a, b)| rounded(a + b));
    let work = job.sm_seconds.unwrap_or(0.0) + earlier.sm_seconds.unwrap_or(0.0);
    let measured = job.sm_measured_seconds + earlier.sm_measured_seconds;
    job.add_up_gpus(job.gpu_seconds + earlier.gpu_seconds);
    job.set_work(work, measured);
    // Two slices of one board count once within a run, but not across runs.
    job.energy_joules = energy;
}

fn add_gpu(sum: &mut GpuRecord, more: &GpuRecord) {
    let both = |figure: fn(&GpuRecord) -> f64| figure(sum) + figure(more);
    let (held, measured) = (both(|it| it.gpu_seconds), both(|it| it.sm_measured_seconds));
    let covered = both(|it| it.coverage * it.gpu_seconds);
    let work = both(|it| it.sm_seconds.unwrap_or(0.0));
    let energy = |a: Option<f64>, b: Option<f64>| Some(rounded(a? + b?));
    *sum = GpuRecord {
        used: sum.used || more.used,
        shared: sum.shared || more.shared,
        gpu_seconds: rounded(held),
        coverage: share(covered, held).unwrap_or(0.0),
        sm_mean_percent: (measured > 0.0).then(|| rounded(100.0 * work / measured)),
        sm_seconds: (measured > 0.0).then(|| rounded(work)),
        sm_measured_seconds: rounded(measured),
        sm_method: sum.sm_method.clone().or(more.sm_method.clone()),
        memory_peak_bytes: sum.memory_peak_bytes.max(more.memory_peak_bytes),
        energy_joules: energy(sum.energy_joules, more.energy_joules),
        energy_share_joules: energy(sum.energy_share_joules, more.energy_share_joules),
        ..sum.clone()
    };
    sum.incidents.add(&more.incidents);
}

pub fn note(record: &mut Record, message: String) {
    record.problems.push(json::problem(&Problem::new(ProblemKind::Gap, message)));
}
