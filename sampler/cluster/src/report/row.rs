//! One row of a report.

use std::cmp::Ordering;

use gpu_sampler_accounting::json::rounded;
use gpu_sampler_records::Sums;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Key {
    Job,
    User,
    Account,
    Partition,
    Node,
    #[value(alias = "gpu_type")]
    GpuType,
    Gpu,
    Day,
    Month,
}

impl Key {
    /// In JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Job => "job_id",
            Self::User => "user",
            Self::Account => "account",
            Self::Partition => "partition",
            Self::Node => "node",
            Self::GpuType => "gpu_type",
            Self::Gpu => "gpu",
            Self::Day => "day",
            Self::Month => "month",
        }
    }

    /// What a row has besides, to tell whose job or which GPU it is.
    pub fn companion(self) -> Option<Self> {
        match self {
            Self::Job => Some(Self::User),
            Self::Gpu => Some(Self::Node),
            _ => None,
        }
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Day | Self::Month)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Row {
    /// One for each of [`Query::columns`](super::Query::columns).
    pub names: Vec<Option<String>>,
    /// Tells jobs with one id apart.
    pub(super) id_reuses: u32,
    pub jobs: u64,
    /// Until they are counted. It stays empty in the row of a single job.
    pub(super) job_set: RoaringTreemap,
    pub sums: Sums,
    /// Of the time that has a price.
    pub cost: f64,
    pub unpriced_seconds: f64,
    /// On any one GPU.
    pub memory_peak_bytes: Option<u64>,
    pub errors: u64,
}

impl Row {
    /// A row of many jobs has that of what was measured, so that one long gap does not blank it.
    pub fn efficiency(&self) -> Option<f64> {
        if self.jobs == 1 { self.sums.efficiency() } else { self.sums.measured_efficiency() }
    }

    pub(crate) fn absorb(&mut self, other: &Self) {
        if !other.job_set.is_empty() {
            self.job_set |= &other.job_set;
        }
        self.sums += other.sums;
        self.cost += other.cost;
        self.unpriced_seconds += other.unpriced_seconds;
        self.memory_peak_bytes = self.memory_peak_bytes.max(other.memory_peak_bytes);
        self.errors = self.errors.saturating_add(other.errors);
    }

    pub(super) fn by_name(&self, other: &Self) -> Ordering {
        (&self.names, self.id_reuses).cmp(&(&other.names, other.id_reuses))
    }

    pub(super) fn most_idle_first(&self, other: &Self) -> Ordering {
        let idle = |row: &Self| rounded(row.sums.idle_seconds);
        idle(other).total_cmp(&idle(self)).then_with(|| self.by_name(other))
    }

    /// For rows whose first name is a day or a month.
    pub(super) fn earliest_first(&self, other: &Self) -> Ordering {
        self.names.first().cmp(&other.names.first()).then_with(|| self.most_idle_first(other))
    }
}
