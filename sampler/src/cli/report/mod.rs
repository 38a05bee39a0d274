//! `report`: who held GPUs, how much of that was idle, and what it cost.

mod screen;
mod values;

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;
use std::thread;

use gpu_sampler_client::Problem;
use gpu_sampler_cluster::page::{Figures, Page};
use gpu_sampler_cluster::report::lacking::{self, Lacking};
use gpu_sampler_cluster::report::{self, Prices, Query, Report};
use gpu_sampler_cluster::slurm::{self, SlurmJob};
use jiff::Timestamp;

use super::cluster_args::ReportOptions;
use super::progress::Progress;
use super::units::plain;
use super::{complain, readable_report_dir, usage};
use crate::site::Site;
use crate::slurm::commands::Installation;

/// What was asked for.
struct Bill {
    query: Query,
    grams_per_kilowatt_hour: Option<f64>,
}

type Question = Option<thread::JoinHandle<io::Result<Vec<SlurmJob>>>>;

pub fn main(site: &Site, options: &ReportOptions) -> Result<ExitCode, Problem> {
    let (folder, bill) = (readable_report_dir(&options.folder, site)?, Bill::of(site, options)?);
    let Query { period, filter, keeps_runs, .. } = bill.query.clone();
    let question = keeps_runs.then(|| {
        let period = period.start..period.end.min(Timestamp::now());
        thread::spawn(move || slurm::in_period(&Installation::find(), &period, &filter.users))
    });
    match write(folder, &bill, options, question) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            complain(plain(&format!("the report has failed: {error}"), 1000));
            Ok(ExitCode::FAILURE)
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn write(
    folder: &Path,
    bill: &Bill,
    options: &ReportOptions,
    question: Question,
) -> io::Result<()> {
    let mut output = BufWriter::new(io::stdout().lock());
    if options.html {
        let figures = Figures::gather(folder, &bill.query, &Progress::new())?;
        let lacking = bill.lacking(&figures.report, question);
        let mut notes = notes(&figures.report, lacking.as_ref(), options);
        let filter = &bill.query.filter;
        let only = [&filter.users[..], &filter.accounts, &filter.partitions].concat().join(", ");
        notes.extend((!only.is_empty()).then(|| format!("Only the jobs of {only} are counted.")));
        let page = Page {
            figures: &figures,
            has_prices: !bill.query.prices.is_empty(),
            grams_per_kilowatt_hour: bill.grams_per_kilowatt_hour,
            notes,
        };
        output.write_all(page.render().as_bytes())?;
        return output.flush();
    }
    let report = report::add_up(folder, &bill.query, &Progress::new())?;
    let lacking = bill.lacking(&report, question);
    let notes = notes(&report, lacking.as_ref(), options);
    if options.json {
        values::json(bill, report, lacking, &mut output)?;
    } else if options.csv {
        notes.iter().for_each(complain);
        values::csv(bill, report, &mut output)?;
    } else {
        let text = screen::render(bill, report, options.all, &notes)?;
        write!(anstream::stdout(), "{text}")?;
    }
    output.flush()
}

impl Bill {
    fn of(site: &Site, options: &ReportOptions) -> Result<Self, Problem> {
        let period =
            options.since.unwrap_or(Timestamp::MIN)..options.until.unwrap_or(Timestamp::MAX);
        if period.is_empty() {
            return Err(usage("--since is not before --until"));
        }
        if !matches!(options.by[..], [_] | [_, _])
            || options.by.windows(2).any(|pair| pair[0] == pair[1])
        {
            return Err(usage("--by takes one key, or two different ones"));
        }
        let grams = |text: &str| {
            let number = text.parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
            number.ok_or(format!("{text:?} is no number such as 350 or 12.5"))
        };
        let past = period.end.min(Timestamp::now()).duration_since(period.start);
        let query = Query {
            by: options.by.clone(),
            filter: options.filters.filter().map_err(usage)?,
            prices: site.setting("PRICES", Prices::parse).map_err(usage)?.unwrap_or_default(),
            keeps_runs: !options.no_sacct && past.is_positive() && past <= lacking::LONGEST_PERIOD,
            period,
        };
        Ok(Self {
            query,
            grams_per_kilowatt_hour: site.setting("CO2_GRAMS_PER_KWH", grams).map_err(usage)?,
        })
    }

    fn lacking(&self, report: &Report, question: Question) -> Option<Lacking> {
        match question?.join().ok()? {
            Ok(jobs) => Some(lacking::compare(report, &self.query, &jobs, Timestamp::now())),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => {
                complain(format!("{error}, so it is unknown whether the records lack any jobs"));
                None
            }
        }
    }
}

/// What a reader must know before believing the figures.
fn notes(report: &Report, lacking: Option<&Lacking>, options: &ReportOptions) -> Vec<String> {
    let mut notes = Vec::new();
    if !report.unpriced_types.is_empty() {
        let name = |name: &Option<String>| plain(name.as_deref().unwrap_or("an unknown type"), 40);
        let types = report.unpriced_types.iter().map(name).collect::<Vec<_>>().join(", ");
        let hours = screen::hours(report.total.unpriced_seconds);
        notes.push(format!(
            "The cost leaves out {hours} GPU-hours of {types}, since GPU_SAMPLER_PRICES has no price for them."
        ));
    }
    if let Some(Lacking { gpu_seconds, jobs: jobs @ 1.., job_ids }) = lacking {
        let (hours, ids) =
            (screen::hours(*gpu_seconds), job_ids[..job_ids.len().min(3)].join(", "));
        let count = if *jobs == 1 { "job".into() } else { format!("{jobs} jobs such as") };
        notes.push(format!(
            "Slurm has at least {hours} GPU-hours more, of {count} {ids}, for which records are lacking."
        ));
    }
    let until = options.until.unwrap_or(Timestamp::MAX).min(Timestamp::now());
    let is_long = |since| until.duration_since(since) > lacking::LONGEST_PERIOD;
    if !options.no_sacct && options.since.is_some_and(is_long) {
        notes.push(
            "A period of over 35 days is not compared with sacct, so it may lack jobs.".into(),
        );
    }
    if report.skipped > 0 {
        notes.push(format!("Files that are damaged or foreign, and left out: {}.", report.skipped));
    }
    if report.is_simulated {
        notes.push("Some or all of these figures are simulated, and not real.".into());
    }
    notes
}
