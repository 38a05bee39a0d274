//! `report`: who held GPUs and left them idle.

use std::process::ExitCode;

use gpu_sampler_accounting::Extent;
use gpu_sampler_client::Problem;
use gpu_sampler_cluster::rows::{self, Grouping, Report, Row};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::args::{Format, ReportOptions};
use super::outcome::Exit;
use super::sink::Sink;
use super::table::{self, WARNING};
use super::units::{self, or_unknown, plain};
use super::{complain, report_dir, unreadable, usage};
use crate::json::{SCHEMA, joined, rounded};
use crate::site::Site;

const TABLE_ROWS: usize = 20;

pub fn main(site: &Site, options: &ReportOptions) -> Result<ExitCode, Problem> {
    let folder = report_dir(options.report_dir.as_deref(), site)?;
    std::fs::read_dir(folder).map_err(|error| unreadable(folder, &error))?;
    let period = options.since.unwrap_or(Timestamp::MIN)..options.until.unwrap_or(Timestamp::MAX);
    if period.is_empty() {
        return Err(usage("--since is not before --until"));
    }
    let report = rows::add_up(folder, options.by, &period, complain)
        .map_err(|error| usage(format!("cannot read {folder:?}: {error}")))?;
    if report.skipped > 0 {
        complain(format!(
            "files that are damaged, foreign or not yours to read: {}",
            report.skipped
        ));
    }
    let key = match options.by {
        Grouping::Job => "job_id",
        Grouping::User => "user",
        Grouping::Account => "account",
        Grouping::Partition => "partition",
        Grouping::Node => "node",
    };
    let text = if options.json {
        let rows: Vec<_> = report.rows.iter().map(|row| row_json(key, row, &report)).collect();
        format!("{}\n", json!({ "schema": SCHEMA, "skipped_files": report.skipped, "rows": rows }))
    } else if options.csv {
        csv(key, &report).map_err(usage)?
    } else {
        screen(key, &report, options.all)
    };
    Ok(Sink::open(&Format::default(), false)?.write_text(&text).exit(Exit::Complete).into())
}

fn row_json(key: &str, row: &Row, report: &Report) -> Value {
    let sums = &row.sums;
    let owner = if key == "job_id" { json!({ "user": row.user }) } else { json!({}) };
    let figures = json!({
        "jobs": row.jobs,
        "gpu_seconds": rounded(sums.gpu_seconds),
        "sm_seconds": sums.work(),
        "idle_gpu_seconds": sums.idle(),
        "efficiency": efficiency(row),
        "energy_share_joules": sums.energy_joules.map(rounded),
        "energy_coverage": sums.energy_coverage(),
        "coverage": sums.coverage(),
        "simulated": report.is_simulated,
    });
    joined([json!({ key: row.name }), owner, figures])
}

/// A row of many jobs has that of what was measured, so that one long gap does not blank it.
fn efficiency(row: &Row) -> Option<f64> {
    if row.jobs == 1 { row.sums.efficiency() } else { row.sums.measured_efficiency() }
}

fn csv(key: &str, report: &Report) -> Result<String, Box<dyn std::error::Error>> {
    let cell = |(column, value): (&String, &Value)| match value {
        Value::Null => String::new(),
        Value::String(id) if column == "job_id" && id.parse::<u32>().is_ok() => id.clone(),
        Value::String(name) if name.starts_with(char::is_alphabetic) => plain(name, 1024),
        // A spreadsheet would take it for a formula, a number or a date.
        Value::String(name) => format!("'{}", plain(name, 1024)),
        figure => figure.to_string(),
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(
        row_json(key, &Row::default(), report).as_object().into_iter().flat_map(|it| it.keys()),
    )?;
    for row in &report.rows {
        writer
            .write_record(row_json(key, row, report).as_object().into_iter().flatten().map(cell))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

fn screen(key: &str, report: &Report, shows_all: bool) -> String {
    if report.rows.is_empty() {
        return "No job has a record in that time.\n".into();
    }
    let hours =
        |seconds: f64| format!("{:.*}", if seconds < 3600.0 { 3 } else { 1 }, seconds / 3600.0);
    let cells = |row: &Row| {
        let name =
            |name: &Option<String>, most| or_unknown(name.as_deref(), |name| plain(name, most));
        let sums = &row.sums;
        let at_least = if sums.energy_extent() < Extent::NearlyAll { ">" } else { "" };
        vec![
            name(&row.name, 16),
            if key == "job_id" { name(&row.user, 12) } else { row.jobs.to_string() },
            or_unknown(sums.idle(), hours),
            hours(sums.gpu_seconds),
            units::percent(efficiency(row).map(|share| 100.0 * share)),
            or_unknown(sums.energy_joules, |it| format!("{at_least}{}", units::kilowatt_hours(it))),
            units::percent(Some((100.0 * sums.coverage()).floor())),
        ]
    };
    let (first, second) =
        if key == "job_id" { ("JOB".into(), "USER") } else { (key.to_uppercase(), ">JOBS") };
    let headings =
        [&first, second, ">IDLE HOURS", ">GPU-HOURS", ">EFFICIENCY", ">kWh", ">MEASURED"];
    let shown = if shows_all { usize::MAX } else { TABLE_ROWS };
    let mut page = table::columns(&headings, report.rows.iter().take(shown).map(cells));
    if report.rows.len() > shown {
        page += &format!(
            "These are the first {shown} of {} rows. --all shows them all.\n",
            report.rows.len()
        );
    }
    if report.has_running_jobs {
        page += "Running jobs count with all their time so far. `--until now` leaves them out.\n";
    }
    if report.is_simulated {
        page += &format!(
            "{WARNING}Some or all of these figures are simulated, and not real.{WARNING:#}\n"
        );
    }
    page
}
