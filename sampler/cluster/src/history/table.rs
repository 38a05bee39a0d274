//! Rows, kept by column. A column that has not been read is null throughout.

use gpu_sampler_records::Sums;
use parquet::data_type::ByteArray;

use super::columns::{Int, Real, Text};
use crate::ids::Label;
use crate::slurm::Facts;

#[derive(Default)]
pub struct Table {
    pub rows: usize,
    pub(super) ints: [Vec<Option<i64>>; Int::ALL.len()],
    pub(super) reals: [Vec<Option<f64>>; Real::ALL.len()],
    pub(super) texts: [Vec<Option<ByteArray>>; Text::ALL.len()],
}

/// A job's id, the millisecond of its start, and its count of restarts.
pub type RunId = (u32, i64, u32);

impl Table {
    pub fn int(&self, column: Int, row: usize) -> Option<i64> {
        *self.ints[column as usize].get(row)?
    }

    pub fn real(&self, column: Real, row: usize) -> Option<f64> {
        *self.reals[column as usize].get(row)?
    }

    pub fn bytes(&self, column: Text, row: usize) -> Option<&[u8]> {
        Some(self.texts[column as usize].get(row)?.as_ref()?.data())
    }

    pub fn text(&self, column: Text, row: usize) -> Option<String> {
        self.bytes(column, row).map(|bytes| String::from_utf8_lossy(bytes).into())
    }

    /// For a column that no row leaves null.
    pub fn number(&self, column: Int, row: usize) -> u32 {
        self.int(column, row).unwrap_or(0) as u32
    }

    pub fn run(&self, row: usize) -> RunId {
        let started = self.int(Int::Started, row).unwrap_or(0);
        (self.number(Int::JobId, row), started, self.number(Int::Restarts, row))
    }

    /// The `part` of a row's figures, from 0 to 1.
    pub fn sums(&self, row: usize, part: f64) -> Sums {
        let of = |column| part * self.real(column, row).unwrap_or(0.0);
        Sums {
            gpu_seconds: of(Real::GpuSeconds),
            missing_seconds: 0.0,
            setup_seconds: of(Real::Setup),
            covered_seconds: of(Real::Covered),
            sm_seconds: of(Real::Work),
            sm_measured_seconds: of(Real::Measured),
            idle_seconds: of(Real::Idle),
            energy_joules: self.real(Real::Energy, row).map(|joules| part * joules),
            metered_seconds: of(Real::Metered),
        }
    }

    pub fn label(&self, row: usize) -> Option<Label> {
        let pair = |one, other| Some((self.int(one, row)? as u32, self.int(other, row)? as u32));
        let task =
            pair(Int::ArrayJobId, Int::ArrayTaskId).map(|(array, task)| Label::Task(array, task));
        task.or(
            pair(Int::HetJobId, Int::HetJobOffset).map(|(leader, part)| Label::Part(leader, part))
        )
    }

    pub fn facts(&self, row: usize) -> Facts {
        let [name, qos, state] =
            [Text::Name, Text::Qos, Text::SlurmState].map(|it| self.text(it, row));
        Facts { label: self.label(row), name, qos, state }
    }

    pub fn push(
        &mut self,
        int: impl Fn(Int) -> Option<i64>,
        real: impl Fn(Real) -> Option<f64>,
        text: impl Fn(Text) -> Option<ByteArray>,
    ) {
        self.ints.iter_mut().zip(Int::ALL).for_each(|(values, it)| values.push(int(*it)));
        self.reals.iter_mut().zip(Real::ALL).for_each(|(values, it)| values.push(real(*it)));
        self.texts.iter_mut().zip(Text::ALL).for_each(|(values, it)| values.push(text(*it)));
        self.rows += 1;
    }

    /// Both must have all columns.
    pub fn append(&mut self, more: Self) {
        self.ints.iter_mut().zip(more.ints).for_each(|(values, more)| values.extend(more));
        self.reals.iter_mut().zip(more.reals).for_each(|(values, more)| values.extend(more));
        self.texts.iter_mut().zip(more.texts).for_each(|(values, more)| values.extend(more));
        self.rows += more.rows;
    }
}
