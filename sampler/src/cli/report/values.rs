//! A report as JSON or CSV, written a row at a time.

use std::io::{self, Write};

use gpu_sampler_cluster::report::lacking::Lacking;
use gpu_sampler_cluster::report::{Key, Report, Row};
use serde::Serializer;
use serde_json::{Value, json};

use super::Bill;
use crate::cli::units::plain;
use crate::json::{SCHEMA, rounded};

impl Bill {
    pub fn kilograms(&self, row: &Row) -> Option<f64> {
        Some(row.sums.energy_joules? / 3.6e6 * self.grams_per_kilowatt_hour? / 1000.0)
    }

    /// Later releases only add at the end, where a spreadsheet's formulas are not disturbed.
    fn values(&self, keys: &[Key], row: Row, is_simulated: bool) -> Vec<(&'static str, Value)> {
        let (sums, has_prices) = (&row.sums, !self.query.prices.is_empty());
        let finely = |value: f64| (value * 1e6).round() / 1e6;
        let figures = [
            ("jobs", json!(row.jobs)),
            ("gpu_seconds", json!(rounded(sums.gpu_seconds))),
            ("sm_seconds", json!(sums.work())),
            ("idle_gpu_seconds", json!(sums.idle())),
            ("efficiency", json!(row.efficiency())),
            ("energy_share_joules", json!(sums.energy_joules.map(rounded))),
            ("energy_coverage", json!(sums.energy_coverage())),
            ("coverage", json!(sums.coverage())),
            ("simulated", json!(is_simulated)),
            ("memory_peak_bytes", json!(row.memory_peak_bytes)),
            ("cost", json!((has_prices && row.unpriced_seconds == 0.0).then(|| finely(row.cost)))),
            ("unpriced_gpu_seconds", json!(has_prices.then(|| rounded(row.unpriced_seconds)))),
            ("co2_kilograms", json!(self.kilograms(&row).map(finely))),
            ("errors", json!(row.errors)),
        ];
        let names = row.names.into_iter().chain(std::iter::repeat(None)).map(Value::from);
        keys.iter().map(|key| key.name()).zip(names).chain(figures).collect()
    }
}

pub fn json(
    bill: &Bill,
    report: Report,
    lacking: Option<Lacking>,
    output: &mut impl Write,
) -> io::Result<()> {
    let write_row = |output: &mut dyn Write, keys: &[Key], row: Row| {
        serde_json::Serializer::new(output).collect_map(bill.values(keys, row, report.is_simulated))
    };
    let (skipped, unpriced, lacking) =
        (report.skipped, json!(report.unpriced_types), json!(lacking));
    write!(
        output,
        r#"{{"schema":{SCHEMA},"skipped_files":{skipped},"unpriced_types":{unpriced},"lacking":{lacking},"total":"#
    )?;
    write_row(output, &[], report.total)?;
    write!(output, r#","rows":["#)?;
    let keys = bill.query.columns();
    for (place, row) in report.rows.enumerate() {
        output.write_all(if place > 0 { b"," } else { b"" })?;
        write_row(output, &keys, row?)?;
    }
    writeln!(output, "]}}")
}

pub fn csv(bill: &Bill, report: Report, output: &mut impl Write) -> io::Result<()> {
    let cell = |(column, value): (&str, Value)| match value {
        Value::Null => String::new(),
        // These are our own text.
        Value::String(text) if ["job_id", "day", "month"].contains(&column) => text,
        Value::String(name) if name.starts_with(char::is_alphabetic) => plain(&name, 1024),
        // A spreadsheet would take it for a formula, a number or a date.
        Value::String(name) => format!("'{}", plain(&name, 1024)),
        figure => figure.to_string(),
    };
    let of_writer = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let (keys, mut writer) = (bill.query.columns(), csv::Writer::from_writer(output));
    writer
        .write_record(bill.values(&keys, Row::default(), false).iter().map(|it| it.0))
        .map_err(of_writer)?;
    for row in report.rows {
        writer
            .write_record(bill.values(&keys, row?, report.is_simulated).into_iter().map(cell))
            .map_err(of_writer)?;
    }
    writer.flush()
}
