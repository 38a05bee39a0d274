//! Joins the records of a job's nodes, and of its runs if it was requeued.

use std::collections::BTreeSet;

use gpu_sampler_accounting::json::{self, rounded};
use gpu_sampler_accounting::{Problem, ProblemKind};
use gpu_sampler_records::{GpuRecord, Record, State, Sums, hostlist};

/// Slurm uses an id again in time, so of the jobs in `records` this is the latest. It leaves in `records`
/// those of that job's last run.
pub fn latest_job(records: &mut Vec<Record>) -> Option<(Record, Sums)> {
    // Latest first. Of two records of one node and run, the one that has ended or is fresher stays.
    let run = |record: &Record| (record.started, record.restarts);
    records.sort_by(|a, b| {
        let freshness = |record: &Record| (record.state == State::Ended, record.time);
        (run(b), &a.nodes, freshness(b)).cmp(&(run(a), &b.nodes, freshness(a)))
    });
    records.dedup_by(|a, b| run(a) == run(b) && a.nodes == b.nodes);

    let mut runs = records.chunk_by(|a, b| run(a) == run(b)).map(of_nodes);
    let (mut job, mut sums) = runs.next()?;
    let (mut restarts, mut found) = (job.restarts, 1);
    for (earlier, of_earlier) in runs {
        if earlier.restarts >= restarts || earlier.uid != job.uid {
            break;
        }
        restarts = earlier.restarts;
        found += 1;
        sums += of_earlier;
        add_run(&mut job, earlier);
    }
    let all = job.restarts as usize + 1;
    if found < all {
        note(
            &mut job,
            format!("only {found} of its {all} runs have a record, so the others are left out"),
        );
    }
    let sums = sums.beside_missing(found, all);
    job.set_sums(sums);
    job.gpus.sort_by(|a, b| (&a.node, a.index).cmp(&(&b.node, b.index)));
    let last = run(&records[0]);
    records.retain(|record| run(record) == last);
    Some((job, sums))
}

/// For the records of one run, of which there must be some. [`Record::set_sums`] is left to the caller.
pub fn of_nodes(records: &[Record]) -> (Record, Sums) {
    let most =
        |figure: fn(&Record) -> Option<f64>| records.iter().filter_map(figure).reduce(f64::max);
    let all = |figure: fn(&Record) -> Option<f64>| {
        records.iter().map(figure).sum::<Option<f64>>().map(rounded)
    };
    let bytes = |figure: fn(&Record) -> Option<u64>| {
        records.iter().try_fold(0_u64, |sum, record| sum.checked_add(figure(record)?))
    };
    let mut run = Record {
        state: State::Ended,
        nodes: Vec::new(),
        gpus: Vec::new(),
        problems: Vec::new(),
        elapsed_seconds: most(|it| Some(it.elapsed_seconds)).unwrap_or(0.0),
        setup_seconds: most(|it| it.setup_seconds),
        suspended_seconds: most(|it| it.suspended_seconds),
        memory_peak_bytes: bytes(|it| it.memory_peak_bytes),
        cpus: bytes(|it| it.cpus.map(u64::from)).and_then(|count| count.try_into().ok()),
        cpu_seconds: all(|it| it.cpu_seconds),
        host_memory_peak_bytes: bytes(|it| it.host_memory_peak_bytes),
        host_memory_limit_bytes: bytes(|it| it.host_memory_limit_bytes),
        recent: joined_recent(records),
        energy_joules: all(|it| it.energy_joules),
        energy_share_joules: all(|it| it.energy_share_joules),
        timeline: joined_timeline(records),
        ..records[0].clone()
    };
    let mut sums = Sums::default();
    for record in records {
        let node = record.nodes.join(",");
        sums += record.sums();
        run.state =
            run.state.max(if record.is_silent() { State::Interrupted } else { record.state });
        if record.is_silent() {
            let time = record.time;
            note(
                &mut run,
                format!(
                    "nothing has been heard from {node} since {time:.0}, so its figures end there"
                ),
            );
            let gpus = record.gpu_seconds / record.elapsed_seconds.max(1.0);
            sums.missing_seconds += gpus * (run.elapsed_seconds - record.elapsed_seconds);
        }
        let on_node = |problem: &serde_json::Value| {
            json::joined([problem.clone(), serde_json::json!({ "node": node })])
        };
        run.problems.extend(record.problems.iter().map(on_node));
        run.gpus.extend(record.gpus.iter().cloned());
        run.nodes.push(node);
        run.time = run.time.max(record.time);
    }

    let heard: BTreeSet<&String> = run.nodes.iter().collect();
    let mut missing = run.node_list.as_deref().and_then(hostlist::expand).unwrap_or_default();
    missing.retain(|node| !heard.contains(node));
    if !missing.is_empty() {
        (run.cpus, run.cpu_seconds) = (None, None);
        (run.host_memory_peak_bytes, run.host_memory_limit_bytes) = (None, None);
        let (named, others) = missing.split_at(missing.len().min(4));
        let more =
            if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        let names = named.join(", ");
        note(
            &mut run,
            format!("there is no record from {names}{more}, so any GPUs there count as unmeasured"),
        );
    }
    (run, sums.beside_missing(records.len(), records.len() + missing.len()))
}

fn joined_timeline(records: &[Record]) -> Vec<Option<u32>> {
    let steps = records[0].timeline.len();
    let at = |step: usize| {
        let mut each =
            records.iter().map(|it| *it.timeline.get(step * it.timeline.len() / steps)?);
        each.try_fold(0_u32, |sum, percent| sum.checked_add(percent?))
    };
    (0..steps).map(at).collect()
}

/// They end together.
fn joined_recent(records: &[Record]) -> Option<Vec<Option<u32>>> {
    let each: Vec<_> =
        records.iter().map(|record| record.recent.as_ref()).collect::<Option<_>>()?;
    let at = |ago: usize| {
        each.iter().try_fold(0_u32, |sum, steps| sum.checked_add((*steps.iter().rev().nth(ago)?)?))
    };
    Some((0..each.iter().map(|steps| steps.len()).min()?).rev().map(at).collect())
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
    job.started = earlier.started;
    job.elapsed_seconds = rounded(job.elapsed_seconds + earlier.elapsed_seconds);
    job.setup_seconds = both(job.setup_seconds, earlier.setup_seconds);
    job.suspended_seconds = both(job.suspended_seconds, earlier.suspended_seconds);
    job.memory_peak_bytes = job.memory_peak_bytes.max(earlier.memory_peak_bytes);
    job.cpu_seconds = both(job.cpu_seconds, earlier.cpu_seconds);
    job.host_memory_peak_bytes = job.host_memory_peak_bytes.max(earlier.host_memory_peak_bytes);
    job.energy_joules = both(job.energy_joules, earlier.energy_joules);
    job.energy_share_joules = both(job.energy_share_joules, earlier.energy_share_joules);
}

fn add_gpu(gpu: &mut GpuRecord, more: &GpuRecord) {
    let mut sums = gpu.sums();
    sums += more.sums();
    let weighted = |it: &GpuRecord| it.sm_mean_percent.unwrap_or(0.0) * it.sm_measured_seconds;
    let mean =
        sums.work().map(|_| rounded((weighted(gpu) + weighted(more)) / sums.sm_measured_seconds));
    let activity = |figure: fn(&GpuRecord) -> Option<f64>| {
        let sum = figure(gpu)? * gpu.gpu_seconds + figure(more)? * more.gpu_seconds;
        (sums.gpu_seconds > 0.0).then(|| rounded(sum / sums.gpu_seconds))
    };
    *gpu = GpuRecord {
        sm_active_mean_percent: activity(|it| it.sm_active_mean_percent),
        tensor_active_mean_percent: activity(|it| it.tensor_active_mean_percent),
        days: more
            .days
            .clone()
            .zip(gpu.days.clone())
            .map(|(earlier, later)| [earlier, later].concat()),
        used: gpu.used || more.used,
        shared: gpu.shared || more.shared,
        gpu_seconds: rounded(sums.gpu_seconds),
        coverage: sums.coverage(),
        sm_mean_percent: mean,
        sm_seconds: sums.work(),
        sm_measured_seconds: rounded(sums.sm_measured_seconds),
        sm_method: gpu.sm_method.clone().or(more.sm_method.clone()),
        memory_peak_bytes: gpu.memory_peak_bytes.max(more.memory_peak_bytes),
        energy_joules: both(gpu.energy_joules, more.energy_joules),
        energy_share_joules: both(gpu.energy_share_joules, more.energy_share_joules),
        energy_measured_joules: sums.energy_joules.map(rounded),
        energy_coverage: Some(sums.energy_coverage()),
        ..gpu.clone()
    };
    gpu.incidents.add(&more.incidents);
}

fn both(one: Option<f64>, other: Option<f64>) -> Option<f64> {
    Some(rounded(one? + other?))
}

pub fn note(record: &mut Record, message: String) {
    record.problems.push(json::problem(&Problem::new(ProblemKind::Gap, message)));
}
