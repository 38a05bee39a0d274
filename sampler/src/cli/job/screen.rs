//! A job on one screen of 80 columns.

use gpu_sampler_cluster::advice;
use gpu_sampler_cluster::job::{Job, Part};
use gpu_sampler_records::{GpuRecord, Record, State};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::gpu_table::{self, MOST_PROBLEMS};
use crate::cli::table::{self, WARNING};
use crate::cli::units::{self, or_unknown, plain};

const MOST_TASKS: usize = 5;
/// A shorter set-up or suspension is not worth a word.
const BRIEF_SECONDS: f64 = 5.0;
const BAR: usize = 40;

pub fn render(whole: &Job, shows_all: bool, now: Timestamp) -> String {
    let job = whole.record();
    let mut page = heading(whole, now) + "\n" + &figures(job);
    for (name, text) in [("Activity", activity(job)), ("Host", host(whole))] {
        page.extend(text.map(|text| format!("{name:12}{text}\n")));
    }
    if whole.is_array() {
        page += &tasks(whole, shows_all);
    } else if !job.gpus.is_empty() {
        page += &format!("\n{}", gpu_table::gpus(job, shows_all));
    }
    let advice = [gpu_table::incidents(job, shows_all), remarks(whole)].concat();
    if !advice.is_empty() || !job.problems.is_empty() {
        page += "\n";
    }
    for line in advice {
        page += &table::paragraph(&line, "  ");
    }
    let shown = if shows_all { usize::MAX } else { MOST_PROBLEMS };
    // Those of the job as a whole have no node, and come first.
    let mut problems: Vec<_> = job.problems.iter().collect();
    problems.sort_by_key(|problem| problem["node"].is_string());
    for problem in problems.iter().take(shown) {
        let node = problem["node"]
            .as_str()
            .filter(|_| job.nodes.len() > 1)
            .map(|node| format!("{node}: "));
        let line = node.unwrap_or_default() + problem["message"].as_str().unwrap_or_default();
        page +=
            &table::paragraph(&format!("{WARNING}Problem:{WARNING:#} {}", plain(&line, 400)), "  ");
    }
    if problems.len() > shown {
        page += &format!("--all shows {} more problems.\n", problems.len() - shown);
    }
    page
}

fn heading(whole: &Job, now: Timestamp) -> String {
    let job = whole.record();
    let mut who =
        format!("{} {}", if whole.is_array() { "Array" } else { "Job" }, plain(&whole.label(), 20));
    for (word, name) in
        [(" of", &job.user), (", account", &job.account), (", partition", &job.partition)]
    {
        who.extend(name.as_ref().map(|name| format!("{word} {}", plain(name, 14))));
    }
    let verb = match job.state {
        _ if whole.is_array() => "Its tasks have run for up to",
        State::Ended => "Ran for",
        State::Running => "Running for",
        State::Interrupted => "Interrupted after",
    };
    let place = match &job.nodes[..] {
        [node] => plain(node, 20),
        nodes => format!("{} nodes", nodes.len()),
    };
    let from = job.started.to_zoned(TimeZone::system()).strftime("%Y-%m-%d %H:%M");
    let mut when = format!("{verb} {} from {from} on {place}", units::seconds(job.elapsed_seconds));
    if job.restarts > 0 {
        when += &format!(", in {} runs", u64::from(job.restarts) + 1);
    }
    for (seconds, what) in
        [(job.setup_seconds, "of it in the Prolog"), (job.suspended_seconds, "more suspended")]
    {
        if let Some(seconds @ BRIEF_SECONDS..) = seconds {
            when += &format!(", {} {what}", units::seconds(seconds));
        }
    }
    if let Some(age @ 3.0..) = whole.age_seconds(now) {
        when += &format!(", as of {} ago", units::brief_length(age));
    }
    let facts = &whole.facts;
    let parts =
        format!("{} {}", whole.parts.len(), if whole.is_array() { "tasks" } else { "parts" });
    let what = [
        facts.name.as_ref().map(|name| format!("Name {}", plain(name, 30))),
        facts.qos.as_ref().map(|qos| format!("QOS {}", plain(qos, 14))),
        facts.state.as_ref().map(|state| plain(state, 14)),
        whole
            .has_parts()
            .then_some(parts + if whole.goes_on && whole.is_array() { " so far" } else { "" }),
    ];
    let what = what.into_iter().flatten().reduce(|line, more| format!("{line}, {more}"));
    let mut lines: String = [Some(who), what, Some(when)]
        .iter()
        .flatten()
        .map(|it| table::paragraph(it, "  "))
        .collect();
    if job.source == "simulated" {
        lines += &format!("{WARNING}Its GPUs were simulated: no figure is real.{WARNING:#}\n");
    }
    lines
}

fn figures(job: &Record) -> String {
    let bar = |efficiency: f64| {
        let full = ((efficiency * BAR as f64).round() as usize).min(BAR);
        format!(
            "{}{} {}",
            "█".repeat(full),
            "░".repeat(BAR - full),
            units::percent(Some(100.0 * efficiency))
        )
    };
    let idle = job.idle_gpu_seconds.map(|idle| format!(", {} of it idle", units::gpu_time(idle)));
    let energy = match (job.energy_share_joules, job.energy_joules) {
        (Some(own), Some(all)) if own < 0.995 * all => {
            format!(
                "{} kWh, its share of {} kWh",
                units::kilowatt_hours(own),
                units::kilowatt_hours(all)
            )
        }
        (Some(own), _) => format!("{} kWh", units::kilowatt_hours(own)),
        (None, all) => match (job.energy_measured_joules, job.energy_coverage, all) {
            (Some(part), Some(coverage), _) => format!(
                "at least {} kWh, which is that of {}% of the GPU time",
                units::kilowatt_hours(part),
                (coverage * 100.0).floor()
            ),
            (.., Some(all)) => format!("{} kWh", units::kilowatt_hours(all)),
            _ => "unknown".into(),
        },
    };
    let lines = [
        ("Efficiency", job.efficiency.map_or("unknown".into(), bar)),
        ("GPU time", units::gpu_time(job.gpu_seconds) + &idle.unwrap_or_default()),
        ("Energy", energy),
        // Rounded down, so that 100% means all.
        ("Measured", format!("{}% of the GPU time", (job.coverage * 100.0).floor())),
    ];
    lines.map(|(name, text)| format!("{name:12}{text}\n")).concat()
}

fn host(job: &Job) -> Option<String> {
    let record = job.record();
    let running = record.elapsed_seconds - record.setup_seconds.unwrap_or(0.0);
    let of = |all: Option<String>| all.map(|all| format!(" of {all}")).unwrap_or_default();
    let cpus = record.cpu_seconds.filter(|_| !job.is_array() && running > 0.0).map(|seconds| {
        format!("{:.1}{} CPUs busy", seconds / running, of(record.cpus.map(|it| it.to_string())))
    });
    let memory = record.host_memory_peak_bytes.map(|peak| {
        let limit = record.host_memory_limit_bytes.map(|limit| units::bytes(Some(limit)));
        format!("{}{} memory at the peak", units::bytes(Some(peak)), of(limit))
    });
    cpus.into_iter().chain(memory).reduce(|cpus, memory| format!("{cpus}, {memory}"))
}

fn activity(job: &Record) -> Option<String> {
    let mean = |figure: fn(&GpuRecord) -> Option<f64>| {
        let each: Vec<f64> =
            job.gpus.iter().filter(|gpu| gpu.used).map(figure).collect::<Option<_>>()?;
        (!each.is_empty()).then(|| each.iter().sum::<f64>() / each.len() as f64)
    };
    let (sm, tensor) =
        (mean(|it| it.sm_active_mean_percent)?, mean(|it| it.tensor_active_mean_percent));
    Some(format!(
        "{} of the SMs, {} of the tensor cores",
        units::percent(Some(sm)),
        units::percent(tensor)
    ))
}

/// An array's spread, and its least efficient tasks.
fn tasks(job: &Job, shows_all: bool) -> String {
    let mut parts: Vec<&Part> = job.parts.iter().collect();
    parts.sort_by(|a, b| {
        a.record.efficiency.unwrap_or(2.0).total_cmp(&b.record.efficiency.unwrap_or(2.0))
    });
    let percent = |share: Option<f64>| units::percent(share.map(|it| 100.0 * it));
    let known: Vec<f64> = parts.iter().filter_map(|part| part.record.efficiency).collect();
    let at =
        |quarter: usize| percent(known.get(quarter * known.len().saturating_sub(1) / 4).copied());
    let spread = format!(
        "Spread      {} to {}, with a median of {} and half from {} to {}\n",
        at(0),
        at(4),
        at(2),
        at(1),
        at(3)
    );
    let row = |Part { record, facts, .. }: &Part, label: String| {
        vec![
            plain(&label, 18),
            or_unknown(facts.state.as_deref(), |state| plain(state, 13)),
            plain(&record.nodes.join(","), 12),
            units::brief_length(record.elapsed_seconds),
            percent(record.efficiency),
            units::bytes(record.memory_peak_bytes),
        ]
    };
    let shown = if shows_all { parts.len() } else { parts.len().min(MOST_TASKS) };
    let headings = ["TASK", "STATE", "NODES", ">TIME", ">EFFICIENCY", ">PEAK"];
    let mut page = spread
        + "\n"
        + &table::columns(&headings, parts[..shown].iter().map(|it| row(it, it.label())));
    if shown < parts.len() {
        page += &format!(
            "These are the least efficient of its {} tasks. --all shows them all.\n",
            parts.len()
        );
    }
    page
}

fn remarks(job: &Job) -> Vec<String> {
    let (record, advice) = (job.record(), advice::of(job));
    let mut lines: Vec<String> = advice.iter().map(|it| plain(&it.message, 400)).collect();
    if !job.is_array() && advice.iter().all(|it| it.kind != "unused_gpus") {
        lines.extend(advice::unused_gpus(record));
    }
    if lines.is_empty() && record.coverage >= 0.9 && record.efficiency >= Some(0.7) {
        lines.push(format!(
            "The job keeps its GPU{} busy.",
            if record.gpus.len() > 1 { "s" } else { "" }
        ));
    }
    lines
}
