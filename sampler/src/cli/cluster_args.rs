//! The flags of the commands that read the report folder.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use gpu_sampler_cluster::Filter;
use gpu_sampler_cluster::report::Key;
use jiff::Timestamp;

use super::path_flag::trimmed;
use super::when;

#[derive(Args)]
pub struct Folder {
    /// The folder of records [default: GPU_SAMPLER_REPORT_DIR]
    #[arg(long, value_name = "DIR", value_parser = trimmed())]
    pub report_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Filters {
    /// Only your own jobs
    #[arg(long, conflicts_with = "user")]
    me: bool,
    /// Only the jobs of these users
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = name())]
    user: Vec<String>,
    /// Only the jobs of these accounts
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = name())]
    account: Vec<String>,
    /// Only the jobs in these partitions
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = name())]
    partition: Vec<String>,
}

#[derive(Args)]
pub struct JobOptions {
    /// Such as 1234, 1234_7, 1234_[1-9] or 1234+1 [default: the job that this runs in]
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,
    /// Wait until the job has ended and its last records have come
    #[arg(long, requires = "ids")]
    pub wait: bool,
    /// Print JSON, one line for each id
    #[arg(long)]
    pub json: bool,
    /// Show every GPU, task and problem, however many
    #[arg(long)]
    pub all: bool,
    /// Read only the records of this user, as a mail to that user must
    #[arg(long, value_name = "UID", hide = true)]
    pub owner: Option<u32>,
    #[command(flatten)]
    pub folder: Folder,
}

#[derive(Args)]
pub struct TopOptions {
    #[command(flatten)]
    pub filters: Filters,
    /// Only the jobs that have been idle for this long, such as 30min
    #[arg(long, value_name = "D", value_parser = when::length)]
    pub idle: Option<Duration>,
    /// Print JSON, once
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub folder: Folder,
}

#[derive(Args)]
pub struct ReportOptions {
    /// The period's start, such as 7d or 2026-12-01
    #[arg(long, value_name = "WHEN", value_parser = when::parse, allow_hyphen_values = true)]
    pub since: Option<Timestamp>,
    /// The period's end; a date means its first moment
    #[arg(long, value_name = "WHEN", value_parser = when::parse, allow_hyphen_values = true)]
    pub until: Option<Timestamp>,
    #[command(flatten)]
    pub filters: Filters,
    /// What each row is: one key, or two with a comma between them
    #[arg(
        long,
        value_name = "KEYS",
        default_value = "user",
        value_delimiter = ',',
        ignore_case = true
    )]
    pub by: Vec<Key>,
    /// Print JSON
    #[arg(long, group = "format")]
    pub json: bool,
    /// Print CSV
    #[arg(long, group = "format")]
    pub csv: bool,
    /// Print one page of charts and tables
    #[arg(long, group = "format")]
    pub html: bool,
    /// Show every row of the table, and not only the first 20
    #[arg(long)]
    pub all: bool,
    /// Do not ask sacct which GPU time the records lack
    #[arg(long)]
    pub no_sacct: bool,
    #[command(flatten)]
    pub folder: Folder,
}

#[derive(Args)]
pub struct SweepOptions {
    /// Say what would be done and why, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub folder: Folder,
}

impl Filters {
    pub fn filter(&self) -> Result<Filter, &'static str> {
        let mut users = self.user.clone();
        if self.me {
            let own =
                uzers::get_current_username().ok_or("--me: your user has no name. Use --user")?;
            users.push(own.to_string_lossy().into());
        }
        // Slurm keeps the names of accounts in lower case.
        let accounts =
            self.account.iter().flat_map(|name| [name.clone(), name.to_lowercase()]).collect();
        Ok(Filter { users, accounts, partitions: self.partition.clone() })
    }
}

fn name() -> impl TypedValueParser<Value = String> {
    OsStringValueParser::new().try_map(|value| {
        Some(value.to_string_lossy().trim().to_owned())
            .filter(|it| !it.is_empty())
            .ok_or("a name is empty")
    })
}
