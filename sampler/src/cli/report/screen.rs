//! A report as a table of 80 columns.

use std::io;

use gpu_sampler_accounting::Extent;
use gpu_sampler_cluster::report::{Key, Report, Row};

use super::Bill;
use crate::cli::table::{self, WARNING};
use crate::cli::units::{self, or_unknown, plain};

const FIRST_ROWS: usize = 20;
/// A table is laid out in memory.
const MOST_ROWS: usize = 100_000;

pub fn hours(seconds: f64) -> String {
    let decimals = match seconds / 3600.0 {
        ..1.0 => 3,
        ..100_000.0 => 1,
        _ => 0,
    };
    format!("{:.decimals$}", seconds / 3600.0)
}

pub fn render(
    bill: &Bill,
    report: Report,
    shows_all: bool,
    notes: &[String],
) -> io::Result<String> {
    let keys = bill.query.columns();
    // A month of days is no use in part.
    let first = if keys[0].is_time() && keys.len() == 1 { 31 } else { FIRST_ROWS };
    let rows: Vec<Row> =
        report.rows.take(if shows_all { MOST_ROWS } else { first }).collect::<io::Result<_>>()?;
    let mut page = String::new();
    if rows.is_empty() {
        page += "No job has a record in that time.\n";
    } else {
        let mut total = report.total;
        total.names = keys
            .iter()
            .enumerate()
            .map(|(at, _)| Some(if at == 0 { "total" } else { "" }.into()))
            .collect();
        let all = rows.iter().chain((report.row_count > 1).then_some(&total));
        let headings: Vec<String> = cells(bill, &keys, &total).into_iter().map(|it| it.0).collect();
        let headings: Vec<&str> = headings.iter().map(String::as_str).collect();
        let mut lines: Vec<Vec<String>> =
            all.map(|row| cells(bill, &keys, row).into_iter().map(|it| it.1).collect()).collect();
        for column in
            (0..keys.len()).rev().filter(|it| !keys[*it].is_time() && keys[*it] != Key::Job)
        {
            table::fit(&headings, &mut lines, column, 12);
        }
        page += &table::columns(&headings, lines);
        if let Some(kilograms) = bill.kilograms(&total) {
            page += &format!(
                "The measured energy comes to {kilograms:.*} kg of CO2.\n",
                if kilograms < 10.0 { 3 } else { 0 }
            );
        }
    }
    if report.row_count > rows.len() {
        let flag = if shows_all { "--csv" } else { "--all" };
        page += &format!(
            "These are the first {} of {} rows. {flag} shows them all.\n",
            rows.len(),
            report.row_count
        );
    }
    page.extend(
        notes.iter().map(|note| table::paragraph(&format!("{WARNING}{note}{WARNING:#}"), "  ")),
    );
    Ok(page)
}

/// Each with its heading.
fn cells(bill: &Bill, keys: &[Key], row: &Row) -> Vec<(String, String)> {
    let name = |(key, name): (&Key, &Option<String>)| {
        let shown = |name: &String| {
            plain(&if *key == Key::Gpu { units::short_uuid(name) } else { name.clone() }, 24)
        };
        (
            key.name().trim_end_matches("_id").replace('_', " ").to_uppercase(),
            or_unknown(name.as_ref(), shown),
        )
    };
    let (sums, has_prices) = (&row.sums, !bill.query.prices.is_empty());
    let at_least = |is_so: bool| if is_so { ">" } else { "" };
    let energy = |joules| {
        format!(
            "{}{}",
            at_least(sums.energy_extent() < Extent::NearlyAll),
            units::kilowatt_hours(joules)
        )
    };
    // With a second name or a cost, there is room for less.
    let is_roomy = keys.len() == 1 && !has_prices;
    let figures = [
        (keys.len() == 1).then(|| (">JOBS", row.jobs.to_string())),
        Some((if is_roomy { ">IDLE HOURS" } else { ">IDLE" }, or_unknown(sums.idle(), hours))),
        Some((">GPU-HOURS", hours(sums.gpu_seconds))),
        Some((
            if is_roomy { ">EFFICIENCY" } else { ">EFF." },
            units::percent(row.efficiency().map(|it| 100.0 * it)),
        )),
        Some((">kWh", or_unknown(sums.energy_joules, energy))),
        Some((
            if is_roomy { ">MEASURED" } else { ">MEAS." },
            units::percent(Some((100.0 * sums.coverage()).floor())),
        )),
        has_prices
            .then(|| (">COST", format!("{}{:.2}", at_least(row.unpriced_seconds > 0.0), row.cost))),
    ];
    let figures = figures.into_iter().flatten().map(|(heading, text)| (heading.into(), text));
    keys.iter().zip(&row.names).map(name).chain(figures).collect()
}
