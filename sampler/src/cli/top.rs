//! `top`: which GPUs are held and idle right now.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use gpu_sampler_client::Problem;
use gpu_sampler_cluster::document::Document;
use gpu_sampler_cluster::top::{self, Counts, Line, Top};
use gpu_sampler_cluster::{present, slurm};
use jiff::Timestamp;
use serde::Serialize;

use super::args::Format;
use super::cluster_args::TopOptions;
use super::outcome::Exit;
use super::sink::{Sink, Written};
use super::table::{self, WARNING};
use super::units::{self, or_unknown, plain};
use super::{complain, readable_report_dir, unreadable, usage};
use crate::json::SCHEMA;
use crate::site::Site;
use crate::slurm::commands::Installation;

/// Each refresh costs the controller two lists.
const PAUSE: Duration = Duration::from_secs(30);
const MOST_COMPLAINTS: usize = 3;
const SPARKLINE: usize = 8;

#[derive(Serialize)]
struct Answer<'a> {
    schema: u32,
    time: Timestamp,
    gpus: Counts,
    gpus_by_type: &'a std::collections::BTreeMap<String, Counts>,
    jobs: Vec<Document<'a>>,
}

pub fn main(site: &Site, options: &TopOptions) -> Result<ExitCode, Problem> {
    let (folder, filter) =
        (readable_report_dir(&options.folder, site)?, options.filters.filter().map_err(usage)?);
    let (slurm, format) =
        (Installation::find(), Format { json: options.json, ..Format::default() });
    let refreshes = io::stdout().is_terminal() && !options.json;
    let mut sink = Sink::open(&format, refreshes)?;
    loop {
        let (mut top, mut complaints) =
            survey(folder, &slurm).map_err(|error| unreadable(folder, &error))?;
        top.keep(&filter, options.idle.map(|it| it.as_secs_f64()));
        complaints.truncate(MOST_COMPLAINTS);
        let text = if options.json {
            let time = Timestamp::now();
            let jobs = top.lines.iter().map(|line| Document::of(&line.job, time)).collect();
            let answer =
                Answer { schema: SCHEMA, time, gpus: top.all, gpus_by_type: &top.by_type, jobs };
            serde_json::to_string(&answer).map_err(usage)? + "\n"
        } else {
            screen(&top, if refreshes { &complaints } else { &[] })
        };
        complaints.iter().filter(|_| !refreshes).for_each(|it| complain(plain(it, 1000)));
        let written = sink.write_text(&text);
        if !refreshes || written != Written::Yes {
            return Ok(written.exit(Exit::Complete).into());
        }
        thread::sleep(PAUSE);
    }
}

fn survey(folder: &Path, installation: &Installation) -> io::Result<(Top, Vec<String>)> {
    let complaints = Mutex::new(Vec::new());
    let (nodes, jobs, runs) = thread::scope(|scope| {
        let nodes = scope.spawn(|| slurm::nodes(installation));
        let jobs = scope.spawn(|| (slurm::running(installation, None), Timestamp::now()));
        let runs = present::read(folder, &complaints);
        let lost = |_| io::Error::other("a thread has failed");
        io::Result::Ok((nodes.join().map_err(lost)?, jobs.join().map_err(lost)?, runs?))
    })?;
    let (jobs, now) = jobs;
    let failure = nodes.as_ref().err().or(jobs.as_ref().err());
    let failure =
        failure.map(|error| format!("{error}, so only what the nodes have told is shown"));
    let top = top::survey(runs, jobs.as_deref().ok(), nodes.as_ref().ok(), now);
    Ok((top, failure.into_iter().chain(complaints.into_inner().unwrap_or_default()).collect()))
}

fn screen(top: &Top, complaints: &[String]) -> String {
    let count =
        |count: Option<f64>| or_unknown(count, |it| ((100.0 * it).round() / 100.0).to_string());
    let counts = |(name, it): (&str, &Counts)| {
        let figures = [
            it.installed,
            it.down,
            it.free,
            Some(it.idle),
            Some(it.busy),
            Some(it.suspended),
            Some(it.unmeasured),
        ];
        [plain(if name.is_empty() { "untyped" } else { name }, 14)]
            .into_iter()
            .chain(figures.map(count))
            .collect()
    };
    let types =
        top.by_type.iter().filter(|_| top.by_type.len() > 1).map(|(name, it)| (name.as_str(), it));
    let headings =
        ["GPUS", ">INSTALLED", ">DOWN", ">FREE", ">IDLE", ">BUSY", ">SUSPENDED", ">UNMEASURED"];
    let mut page =
        table::columns(&headings, [("all", &top.all)].into_iter().chain(types).map(counts));
    if top.lines.iter().any(|line| line.job.record().source == "simulated") {
        page += &format!(
            "{WARNING}Some or all of these figures are simulated, and not real.{WARNING:#}\n"
        );
    }
    page.extend(complaints.iter().map(|it| table::problem(plain(it, 200), io::stdout())));
    if top.lines.is_empty() {
        return page + "\nNo such job is running.\n";
    }
    let headings = ["JOB", "USER", "ACCOUNT", ">GPUS", "LAST 8m", ">IDLE FOR", ">GiB", "NAME"];
    let mut rows: Vec<Vec<String>> =
        top.lines.iter().map(|line| cells(line, count(Some(line.gpus)))).collect();
    table::fit(&headings, &mut rows, headings.len() - 1, 4);
    page + "\n" + &table::columns(&headings, rows)
}

fn cells(line: &Line, gpus: String) -> Vec<String> {
    let (record, facts) = (line.job.record(), &line.job.facts);
    let name = |name: &Option<String>, most| or_unknown(name.as_deref(), |it| plain(it, most));
    // The use of a slice is a percentage of the slice.
    let full: f64 = record
        .gpus
        .iter()
        .map(|gpu| gpu.held_share.filter(|_| !gpu.is_slice()).unwrap_or(1.0))
        .sum();
    let recent = record.recent.as_deref().unwrap_or(&[None]);
    let sparkline: String = recent
        .rchunks(2)
        .take(SPARKLINE)
        .rev()
        .map(|steps| units::bar_of_mean(steps, 100.0 * full))
        .collect();
    let idle = match line.idle_seconds {
        _ if facts.state.as_deref() == Some("SUSPENDED") => "suspended".into(),
        None => "unknown".into(),
        Some(..top::BUSY_SECONDS) if record.sm_seconds > Some(0.0) => "busy".into(),
        Some(seconds) => units::brief_length(seconds),
    };
    let memory: Option<u64> =
        record.gpus.iter().map(|gpu| gpu.memory_bytes).reduce(|a, b| a?.checked_add(b?)).flatten();
    let memory = or_unknown(memory, |bytes| format!("{:.0}", bytes as f64 / f64::from(1 << 30)));
    vec![
        plain(&line.job.label(), 14),
        name(&record.user, 10),
        name(&record.account, 10),
        gpus,
        sparkline,
        idle,
        memory,
        name(&facts.name, 40),
    ]
}
