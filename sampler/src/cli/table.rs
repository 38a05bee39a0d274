//! A sample as a table for people.

use std::fmt::{Display, Write};
use std::os::fd::AsFd;

use anstyle::{AnsiColor, Style};
use comfy_table::{CellAlignment, Table, presets};
use gpu_sampler_client::{GpuStatus, Sample, Source};
use gpu_sampler_protocol::text;

use super::ailments;
use super::outcome::Outcome;
use super::people::People;
use super::units::{self, UNKNOWN, or_unknown};

const HEADING: Style = Style::new().bold();
const SCREEN: usize = 80;
const NAME_COLUMN: usize = 2;
pub const BY_DEVICE: &str =
    "Some use is that of a whole device or slice, while the job had it alone.\n";
pub const WARNING: Style = AnsiColor::Yellow.on_default();

/// With colour codes, which the caller strips where they are not wanted.
pub fn render(outcome: &Outcome) -> String {
    let version = outcome.sample.as_ref().and_then(|sample| sample.driver.version.as_deref());
    let time = humantime::format_rfc3339_seconds(outcome.time);
    let mut page = format!("Driver {}, {time}", version.unwrap_or(UNKNOWN));
    if outcome.source() == Source::Simulated {
        let _ = write!(page, ", {WARNING}simulated: no figure is real{WARNING:#}");
    }
    if outcome.source() == Source::Procfs {
        let _ = write!(page, ", {WARNING}from procfs: names only{WARNING:#}");
    }
    page += "\n";
    if let Some(sample) = outcome.sample.as_ref().filter(|sample| !sample.gpus.is_empty()) {
        page += &format!("\n{}\n{}", gpus(sample), processes(sample));
    }
    let mut warnings = String::new();
    for gpu in outcome.sample.iter().flat_map(|sample| &sample.gpus) {
        for ailment in ailments::of(gpu) {
            let line = format!("{WARNING}Warning:{WARNING:#} GPU {} {}.", gpu.index, ailment.text);
            warnings += &wrapped(&line, "  ", std::io::stdout());
        }
    }
    if !outcome.problems.is_empty() || !warnings.is_empty() {
        page += &format!("\n{warnings}");
    }
    for problem in &outcome.problems {
        page += &self::problem(problem, std::io::stdout());
    }
    page
}

pub fn problem(problem: impl Display, destination: impl AsFd) -> String {
    wrapped(&format!("{WARNING}Problem:{WARNING:#} {problem}"), "  ", destination)
}

/// Wrapped between words if it is going to a terminal, and otherwise one line.
pub fn wrapped(line: &str, indent: &str, destination: impl AsFd) -> String {
    let width =
        rustix::termios::tcgetwinsize(destination).map_or(0, |size| usize::from(size.ws_col));
    fill(line, indent, if width > 0 { width } else { usize::MAX })
}

/// Aligned columns. A heading that starts with `>` is set to the right.
pub fn columns(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .set_header(headings.iter().map(|h| h.trim_start_matches('>')));
    table.add_rows(rows);
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    let line = |(number, line): (usize, String)| {
        let style = if number == 0 { HEADING } else { Style::new() };
        format!("{style}{}{style:#}\n", line.trim_end())
    };
    table.lines().enumerate().map(line).collect()
}

/// Shortens one `column` to what the others leave of the screen, but to no less than `least`.
pub fn fit(headings: &[&str], rows: &mut [Vec<String>], column: usize, least: usize) {
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count());
        cells.fold(headings[column].trim_start_matches('>').len(), usize::max)
    };
    let others: usize =
        (0..headings.len()).filter(|it| *it != column).map(|it| width(it) + 2).sum();
    for row in rows {
        row[column] = units::plain(&row[column], SCREEN.saturating_sub(others).max(least));
    }
}

/// Wrapped to the terminal, or to 80 columns.
pub fn paragraph(line: &str, indent: &str) -> String {
    let width =
        rustix::termios::tcgetwinsize(std::io::stdout()).map_or(0, |size| usize::from(size.ws_col));
    fill(line, indent, if width > 0 { width } else { SCREEN })
}

fn fill(line: &str, indent: &str, width: usize) -> String {
    let options = textwrap::Options::new(width).subsequent_indent(indent);
    textwrap::fill(line, options.word_splitter(textwrap::WordSplitter::NoHyphenation)) + "\n"
}

fn gpus(sample: &Sample) -> String {
    let mut rows = Vec::new();
    for gpu in &sample.gpus {
        let name = match gpu.status {
            GpuStatus::Ok => or_unknown(gpu.name.clone(), |name| name),
            status => format!("({})", status.name().replace('_', " ")),
        };
        rows.push(vec![
            gpu.index.to_string(),
            or_unknown(gpu.uuid.as_deref(), units::short_uuid),
            name,
            units::bytes(gpu.memory_used_bytes),
            units::bytes(gpu.memory_total_bytes),
            units::percent(gpu.utilization_percent),
            or_unknown(gpu.power_milliwatts, |milliwatts| {
                format!("{} W", (milliwatts + 500) / 1000)
            }),
            or_unknown(gpu.temperature_celsius, |celsius| format!("{celsius}°C")),
        ]);
        rows.extend(gpu.mig.iter().flatten().map(|slice| {
            vec![
                String::new(),
                units::short_uuid(&slice.uuid),
                "slice".into(),
                units::bytes(slice.memory_used_bytes),
                units::bytes(slice.memory_total_bytes),
                units::percent(slice.utilization_percent),
                String::new(),
            ]
        }));
    }
    let headings = ["GPU", "UUID", "NAME", ">MEMORY", ">OF", ">UTIL", ">POWER", ">TEMP"];
    fit(&headings, &mut rows, NAME_COLUMN, 15);
    columns(&headings, rows)
}

fn processes(sample: &Sample) -> String {
    let headings =
        ["GPU", ">PID", "USER", "JOB", "PROCESS", "TYPE", ">MEMORY", ">SM", ">OCCUPANCY"];
    let (mut rows, mut people) = (Vec::new(), People::default());
    for gpu in &sample.gpus {
        let Some(processes) = &gpu.processes else {
            let mut row = headings.map(|_| UNKNOWN.to_owned());
            (row[0], row[4]) = (gpu.index.to_string(), "(unknown)".into());
            rows.push(row);
            continue;
        };
        for process in processes {
            let slice =
                process.mig_uuid.as_deref().map(|uuid| format!(" {}", units::short_uuid(uuid)));
            let (user, job) = people.of(process.pid);
            rows.push([
                format!("{}{}", gpu.index, slice.unwrap_or_default()),
                process.pid.to_string(),
                or_unknown(user, |user| units::plain(&user, 12)),
                or_unknown(job, |job| job),
                name(process.pid),
                process.kinds.names().collect::<Vec<_>>().join("+"),
                units::bytes(process.memory_bytes),
                units::percent(process.sm_percent),
                units::percent(process.occupancy_percent),
            ]);
        }
    }
    if rows.is_empty() {
        return "No process is using a GPU.\n".into();
    }
    // Most nodes have no use for some columns.
    let is_shown = |column: &usize| {
        !["USER", "JOB", ">OCCUPANCY"].contains(&headings[*column])
            || rows.iter().any(|row| row[*column] != UNKNOWN)
    };
    let shown: Vec<usize> = (0..headings.len()).filter(is_shown).collect();
    let cells = |row: &[String; 9]| shown.iter().map(|column| row[*column].clone()).collect();
    columns(
        &shown.iter().map(|column| headings[*column]).collect::<Vec<_>>(),
        rows.iter().map(cells),
    )
}

/// A job chooses its own name, escape sequences and all.
pub fn name(pid: u32) -> String {
    let name = std::fs::read(format!("/proc/{pid}/comm")).ok();
    or_unknown(name, |name| text::printable(name.strip_suffix(b"\n").unwrap_or(&name), 32))
}
