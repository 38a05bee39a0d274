//! `report --html`: one page that needs no server and no network.

mod chart;
mod figures;

use std::collections::BTreeMap;

use gpu_sampler_records::Sums;
use itertools::Itertools;
use jiff::ToSpan;
use jiff::civil::Date;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use plotters::style::RGBColor;

use crate::report::Row;
use chart::{COLOURS, GREY, Series, bars, css};
pub use figures::Figures;
use figures::{MEMORY_CLASSES, MOST_ROWS, OverTime};

/// With more days than this, each bar is a month.
const MOST_DAYS: i32 = 93;
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

type Figure = fn(&Sums) -> f64;

/// They add up to the GPU time.
const KINDS_OF_TIME: [(&str, RGBColor, Figure); 4] = [
    ("used", COLOURS[0], |it| it.sm_measured_seconds - it.idle_seconds),
    ("idle", COLOURS[1], |it| it.idle_seconds),
    ("set-up", COLOURS[4], |it| it.setup_seconds),
    ("unmeasured", GREY, |it| it.gpu_seconds - it.sm_measured_seconds - it.setup_seconds),
];

pub struct Page<'a> {
    pub figures: &'a Figures,
    pub has_prices: bool,
    pub grams_per_kilowatt_hour: Option<f64>,
    /// Sentences for the top of the page.
    pub notes: Vec<String>,
}

/// The bars of each chart over time.
struct Axis {
    starts: Vec<Date>,
    labels: Vec<String>,
}

impl Page<'_> {
    pub fn render(&self) -> String {
        let days =
            self.figures.accounts.values().flat_map(BTreeMap::keys).copied().minmax().into_option();
        let title = days
            .map_or("GPU use".into(), |(first, last)| format!("GPU use from {first} to {last}"));
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    title { (title) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    h1 { (title) }
                    @for note in &self.notes { p.note { (note) } }
                    @match days {
                        Some((first, last)) => (self.sections(&Axis::new(first, last))),
                        None => p { "No job has a record in that time." },
                    }
                    script { (PreEscaped(include_str!("sort.js"))) }
                }
            }
        };
        page.into_string() + "\n"
    }

    fn sections(&self, axis: &Axis) -> Markup {
        let figures = self.figures;
        let of_all = |name: &str, colour, figure: &dyn Fn(&Row) -> f64| {
            axis.series(name, colour, figures.accounts.values(), figure)
        };
        let kinds = KINDS_OF_TIME.map(|(name, colour, figure)| {
            of_all(name, colour, &|row| figure(&row.sums).max(0.0) / 3600.0)
        });
        let hours = |seconds: &[f64]| {
            [Series {
                name: String::new(),
                colour: COLOURS[0],
                values: seconds.iter().map(|it| it / 3600.0).collect(),
            }]
        };
        let tenths: Vec<String> = (0..10).map(|tenth| format!("{}%+", 10 * tenth)).collect();
        let classes: Vec<String> =
            MEMORY_CLASSES.iter().map(|most| format!("≤{most}")).chain(["more".into()]).collect();
        html! {
            (self.totals())
            .charts {
                (bars("GPU-hours", &axis.labels, &kinds))
                (bars("GPU-hours by account", &axis.labels, &axis.largest(&figures.accounts)))
                (bars("GPU-hours by type of GPU", &axis.labels, &axis.largest(&figures.types)))
                (bars("Measured energy, in kWh", &axis.labels, &[of_all("", COLOURS[2], &|row| kilowatt_hours(row).unwrap_or(0.0))]))
                @if self.has_prices { (bars("Cost", &axis.labels, &[of_all("", COLOURS[3], &|row| row.cost)])) }
                (bars("GPU-hours by the job's efficiency", &tenths, &hours(&figures.by_efficiency)))
                (bars("GPU-hours by the job's peak on one GPU, in GiB", &classes, &hours(&figures.by_memory)))
            }
            p { "The last two charts leave out the jobs for which that figure is unknown." }
            (self.table("Accounts", &["Account"], &summed(&figures.accounts)))
            (self.table("Types of GPU", &["Type"], &summed(&figures.types)))
            (self.table(&format!("Who left the most idle (at most {MOST_ROWS})"), &["User"], &figures.users))
            (self.table("Their worst jobs (at most three for each user)", &["Job", "User"], &figures.worst_jobs))
            (errors(&figures.sick_gpus))
        }
    }

    fn totals(&self) -> Markup {
        let total = &self.figures.report.total;
        let kilograms = kilowatt_hours(total)
            .zip(self.grams_per_kilowatt_hour)
            .map(|(energy, grams)| energy * grams / 1000.0);
        html! {
            .totals {
                div { b { (number(Some(total.sums.gpu_seconds / 3600.0))) } "GPU-hours in " (with_commas(&total.jobs.to_string())) @if total.jobs == 1 { " job" } @else { " jobs" } }
                div { b { (percent(total.efficiency())) } "efficiency" }
                div { b { (number(total.sums.idle().map(|it| it / 3600.0))) } "idle GPU-hours" }
                div { b { (percent(Some(total.sums.coverage()))) } "measured" }
                div { b { (number(kilowatt_hours(total))) } "kWh, in " (percent(Some(total.sums.energy_coverage()))) " of the time" }
                @if self.has_prices { div { b { (cost(total)) } "cost" } }
                @if kilograms.is_some() { div { b { (number(kilograms)) } "kg of CO₂" } }
            }
        }
    }

    fn table(&self, title: &str, names: &[&str], rows: &[Row]) -> Markup {
        let cell = |value: Option<f64>, text: String| html! { td data-value=(value.unwrap_or(-1.0)) { (text) } };
        let plain = |value: Option<f64>| cell(value, number(value));
        let headings = ["GPU-hours", "Idle hours", "Efficiency", "Measured", "kWh"]
            .into_iter()
            .chain(self.has_prices.then_some("Cost"));
        html! {
            h2 { (title) }
            .scroll { table {
                thead { tr {
                    @for name in names { th.name { button { (name) } } }
                    @for heading in headings { th { button { (heading) } } }
                    th.name { "Used, idle, unmeasured" }
                } }
                tbody { @for row in rows { tr {
                    @for name in &row.names { td.name { (name.as_deref().unwrap_or("unknown")) } }
                    (plain(Some(row.sums.gpu_seconds / 3600.0)))
                    (plain(row.sums.idle().map(|it| it / 3600.0)))
                    (cell(row.efficiency(), percent(row.efficiency())))
                    (cell(Some(row.sums.coverage()), percent(Some(row.sums.coverage()))))
                    (plain(kilowatt_hours(row)))
                    @if self.has_prices { (cell(Some(row.cost), cost(row))) }
                    td { .bar { @for (name, colour, figure) in KINDS_OF_TIME {
                        @let share = figure(&row.sums).max(0.0) / row.sums.gpu_seconds.max(1e-9);
                        span title=(name) style=(format!("width:{:.1}%;background:{}", 100.0 * share, css(colour))) {}
                    } } }
                } } }
            } }
        }
    }
}

fn errors(gpus: &[Row]) -> Markup {
    html! {
        h2 { "The GPUs with the most errors" }
        @if gpus.is_empty() { p { "No job has met an uncorrected memory error, or an Xid that a program cannot cause." } } @else {
            .scroll { table {
                thead { tr { th.name { button { "GPU" } } th.name { button { "Node" } } th { button { "Errors" } } } }
                tbody { @for gpu in gpus { tr {
                    @for name in &gpu.names { td.name { (name.as_deref().unwrap_or("unknown")) } }
                    td data-value=(gpu.errors) { (gpu.errors) }
                } } }
            } }
        }
    }
}

impl Axis {
    fn new(first: Date, last: Date) -> Self {
        let is_long = (last - first).get_days() >= MOST_DAYS;
        let (first, step, format) = if is_long {
            (first.first_of_month(), 1.month(), "%Y-%m")
        } else {
            (first, 1.day(), "%b %-d")
        };
        let starts: Vec<Date> = first.series(step).take_while(|day| *day <= last).collect();
        Self { labels: starts.iter().map(|day| day.strftime(format).to_string()).collect(), starts }
    }

    fn series<'a>(
        &self,
        name: &str,
        colour: RGBColor,
        each: impl Iterator<Item = &'a BTreeMap<Date, Row>>,
        figure: &dyn Fn(&Row) -> f64,
    ) -> Series {
        let mut values = vec![0.0; self.starts.len()];
        for (day, row) in each.flatten() {
            values[self.starts.partition_point(|start| start <= day).saturating_sub(1)] +=
                figure(row);
        }
        Series { name: name.into(), colour, values }
    }

    /// The GPU-hours of the largest few, and of the others together.
    fn largest(&self, all: &OverTime) -> Vec<Series> {
        let hours = |row: &Row| row.sums.gpu_seconds / 3600.0;
        let ranked = all.iter().sorted_by_cached_key(|(_, days)| {
            -days.values().map(|it| it.sums.gpu_seconds).sum::<f64>() as i64
        });
        let (ranked, colours) = (ranked.collect_vec(), &COLOURS[..COLOURS.len() - 1]);
        let one = |((name, days), colour): (&(&Option<String>, _), &RGBColor)| {
            self.series(
                name.as_deref().unwrap_or("unknown"),
                *colour,
                std::iter::once(*days),
                &hours,
            )
        };
        let others = ranked.iter().skip(colours.len()).map(|(_, days)| *days);
        let others = (ranked.len() > colours.len())
            .then(|| self.series("others", COLOURS[colours.len()], others, &hours));
        ranked.iter().zip(colours).map(one).chain(others).collect()
    }
}

/// The largest first.
fn summed(all: &OverTime) -> Vec<Row> {
    let sum = |(name, days): (&Option<String>, &BTreeMap<Date, Row>)| {
        let mut row = Row::default();
        row.names = vec![name.clone()];
        days.values().for_each(|day| row.absorb(day));
        row
    };
    all.iter()
        .map(sum)
        .sorted_by(|a, b| b.sums.gpu_seconds.total_cmp(&a.sums.gpu_seconds))
        .collect()
}

fn kilowatt_hours(row: &Row) -> Option<f64> {
    row.sums.energy_joules.map(|joules| joules / 3.6e6)
}

fn cost(row: &Row) -> String {
    format!("{}{}", if row.unpriced_seconds > 0.0 { "over " } else { "" }, number(Some(row.cost)))
}

/// Rounded down, so that 100% means all.
fn percent(share: Option<f64>) -> String {
    share.map_or("unknown".into(), |share| format!("{:.0}%", (100.0 * share + 1e-6).floor()))
}

fn number(value: Option<f64>) -> String {
    match value {
        None => "unknown".into(),
        Some(value @ ..100.0) => format!("{value:.*}", if value < 1.0 { 3 } else { 1 }),
        Some(value) => with_commas(&format!("{value:.0}")),
    }
}

fn with_commas(digits: &str) -> String {
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}
