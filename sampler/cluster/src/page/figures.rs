//! What the page shows, from one report for each way of grouping.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use jiff::civil::Date;

use crate::Listener;
use crate::report::{self, Key, Query, Report, Row};

pub const MOST_ROWS: usize = 25;
/// The upper ends of the classes of GPU memory, in GiB.
pub const MEMORY_CLASSES: [u64; 7] = [5, 10, 16, 24, 48, 80, 144];

/// For each name, its figures on each day.
pub type OverTime = BTreeMap<Option<String>, BTreeMap<Date, Row>>;

pub struct Figures {
    /// By user, with its rows taken.
    pub report: Report,
    pub users: Vec<Row>,
    pub accounts: OverTime,
    pub types: OverTime,
    pub worst_jobs: Vec<Row>,
    /// GPU time by each tenth of efficiency, and by the class of a job's peak on one GPU.
    pub by_efficiency: [f64; 10],
    pub by_memory: [f64; MEMORY_CLASSES.len() + 1],
    pub sick_gpus: Vec<Row>,
}

impl Figures {
    pub fn gather(report_dir: &Path, query: &Query, listener: &dyn Listener) -> io::Result<Self> {
        let quiet = Quiet(listener);
        let by = |keys: &[Key]| {
            report::add_up(
                report_dir,
                &Query { by: keys.into(), keeps_runs: false, ..query.clone() },
                &quiet,
            )
        };
        let mut report =
            report::add_up(report_dir, &Query { by: vec![Key::User], ..query.clone() }, listener)?;
        let mut figures = Self {
            users: report.rows.by_ref().take(MOST_ROWS).collect::<io::Result<_>>()?,
            report,
            accounts: over_time(by(&[Key::Day, Key::Account])?)?,
            types: over_time(by(&[Key::Day, Key::GpuType])?)?,
            worst_jobs: Vec::new(),
            by_efficiency: Default::default(),
            by_memory: Default::default(),
            sick_gpus: Vec::new(),
        };
        for job in by(&[Key::Job])?.rows {
            figures.add_job(job?);
        }
        for gpu in by(&[Key::Gpu])?.rows {
            figures.sick_gpus.extend(Some(gpu?).filter(|gpu| gpu.errors > 0));
        }
        figures.sick_gpus.sort_by_key(|gpu| std::cmp::Reverse(gpu.errors));
        figures.sick_gpus.truncate(MOST_ROWS);
        Ok(figures)
    }

    /// The most idle come first.
    fn add_job(&mut self, job: Row) {
        if let Some(efficiency) = job.efficiency() {
            self.by_efficiency[((10.0 * efficiency) as usize).min(9)] += job.sums.gpu_seconds;
        }
        if let Some(bytes) = job.memory_peak_bytes {
            self.by_memory[MEMORY_CLASSES.partition_point(|most| most << 30 < bytes)] +=
                job.sums.gpu_seconds;
        }
        let of_user = self.worst_jobs.iter().filter(|it| it.names[1] == job.names[1]).count();
        if self.worst_jobs.len() < MOST_ROWS && of_user < 3 && job.sums.idle_seconds > 0.0 {
            self.worst_jobs.push(job);
        }
    }
}

fn over_time(report: Report) -> io::Result<OverTime> {
    let mut all = OverTime::new();
    for row in report.rows {
        let row = row?;
        if let Some(day) = row.names[0].as_deref().and_then(|day| day.parse().ok()) {
            all.entry(row.names[1].clone()).or_default().insert(day, row);
        }
    }
    Ok(all)
}

/// The first report has made every complaint.
struct Quiet<'a>(&'a dyn Listener);

impl Listener for Quiet<'_> {
    fn complain(&self, _: String) {}

    fn progress(&self, what: &str, done: usize, all: usize) {
        self.0.progress(what, done, all);
    }
}
