//! Divides a record into rows, one for each GPU and day. Whatever the record holds, they add up to it.

use std::ops::Range;

use gpu_sampler_records::{Day, GpuRecord, Record, Sums};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use parquet::data_type::ByteArray;

use super::columns::{Int, Real, Text};
use super::table::Table;
use crate::ids::Label;
use crate::slurm::Facts;

/// The rest of a longer span is one row.
const MOST_DAYS: usize = 1000;
/// Less GPU time than this is the rounding of a record's figures.
const ROUNDING_SECONDS: f64 = 0.1;

/// A record, and what its rows have besides.
pub struct Entry<'a> {
    pub record: &'a Record,
    /// The file as it is, which goes into the first row.
    pub text: Option<&'a [u8]>,
    pub id_reuses: u32,
    pub facts: &'a Facts,
}

struct Piece<'a> {
    gpu: Option<&'a GpuRecord>,
    span: Range<Timestamp>,
    sums: Sums,
    is_first_day: bool,
}

impl Table {
    pub fn add(&mut self, Entry { record, text, id_reuses, facts }: Entry, zone: &TimeZone) {
        let (array, het) = match facts.label {
            Some(Label::Task(array, task)) => (Some((array, task)), None),
            Some(Label::Part(leader, part)) => (None, Some((leader, part))),
            _ => (None, None),
        };
        for (place, Piece { gpu, span, sums, is_first_day }) in
            pieces(record, zone).into_iter().enumerate()
        {
            let errors = |gpu: &GpuRecord| {
                let xids = gpu.incidents.serious_xids().count() as u64;
                xids.saturating_add(gpu.incidents.ecc_uncorrected_errors.unwrap_or(0))
            };
            let int = |column| match column {
                Int::JobId => record.job_id.parse().ok(),
                Int::IdReuses => Some(id_reuses.into()),
                Int::Restarts => Some(record.restarts.into()),
                Int::Uid => record.uid.map(i64::from),
                Int::Index => gpu?.index.map(i64::from),
                Int::ArrayJobId => Some(array?.0.into()),
                Int::ArrayTaskId => Some(array?.1.into()),
                Int::HetJobId => Some(het?.0.into()),
                Int::HetJobOffset => Some(het?.1.into()),
                Int::Started => Some(record.started.as_millisecond()),
                Int::SpanStarted => Some(span.start.as_millisecond()),
                Int::SpanEnded => Some(span.end.as_millisecond()),
                Int::MemoryPeak => gpu?.memory_peak_bytes?.try_into().ok(),
                Int::MemoryTotal => gpu?.memory_total_bytes?.try_into().ok(),
                Int::Errors => {
                    if is_first_day {
                        errors(gpu?).try_into().ok()
                    } else {
                        Some(0)
                    }
                }
                Int::Simulated => Some((record.source == "simulated").into()),
            };
            let if_measured =
                |seconds: f64| (sums.sm_measured_seconds > 0.0 || seconds > 0.0).then_some(seconds);
            let real = |column| match column {
                Real::GpuSeconds => Some(sums.gpu_seconds),
                Real::Setup => Some(sums.setup_seconds),
                Real::Covered => Some(sums.covered_seconds),
                Real::Work => if_measured(sums.sm_seconds),
                Real::Measured => Some(sums.sm_measured_seconds),
                Real::Idle => if_measured(sums.idle_seconds),
                Real::Energy => sums.energy_joules,
                Real::Metered => Some(sums.metered_seconds),
            };
            let bytes = |column| match column {
                Text::Node => record.nodes.first().map(|it| it.as_str().into()),
                Text::Uuid => Some(gpu?.uuid.as_str().into()),
                Text::GpuType => gpu?.type_or_name().map(ByteArray::from),
                Text::User => record.user.as_deref().map(ByteArray::from),
                Text::Account => record.account.as_deref().map(ByteArray::from),
                Text::Partition => record.partition.as_deref().map(ByteArray::from),
                Text::Cluster => record.cluster.as_deref().map(ByteArray::from),
                Text::Name => facts.name.as_deref().map(ByteArray::from),
                Text::Qos => facts.qos.as_deref().map(ByteArray::from),
                Text::SlurmState => facts.state.as_deref().map(ByteArray::from),
                Text::Day => {
                    Some(zone.to_datetime(span.start).date().to_string().into_bytes().into())
                }
                Text::Record => text.filter(|_| place == 0).map(ByteArray::from),
            };
            self.push(int, real, bytes);
        }
    }
}

fn pieces<'a>(record: &'a Record, zone: &TimeZone) -> Vec<Piece<'a>> {
    let whole = record.sums();
    let mut gpus: Vec<Option<&GpuRecord>> = record.gpus.iter().map(Some).collect();
    let mut weights: Vec<Sums> = record.gpus.iter().map(GpuRecord::sums).collect();
    // GPUs that could not be tied to a UUID are in the record's figures, and not in its list.
    let listed: Sums = weights.iter().copied().sum();
    if gpus.is_empty() || whole.gpu_seconds - listed.gpu_seconds > ROUNDING_SECONDS {
        let measured = (whole.sm_measured_seconds - listed.sm_measured_seconds).max(0.0);
        let rest = Sums::of_time((whole.gpu_seconds - listed.gpu_seconds).max(0.0), 0.0, 0.0);
        weights.push(rest.with_work(None, measured, None));
        gpus.push(None);
    }
    let mut pieces = Vec::new();
    for (gpu, sums) in gpus.into_iter().zip(divide(whole, &weights)) {
        let stored = gpu
            .and_then(|gpu| gpu.days.clone())
            .filter(|days| (1..=MOST_DAYS + 1).contains(&days.len()));
        let days = stored.unwrap_or_else(|| days_by_time(record, zone));
        let weights: Vec<Sums> = days.iter().map(weight_of).collect();
        for (place, (day, sums)) in days.iter().zip(divide(sums, &weights)).enumerate() {
            let span = day.started..day.time.max(day.started);
            pieces.push(Piece { gpu, span, sums, is_first_day: place == 0 });
        }
    }
    pieces
}

/// For a record from before `days`.
fn days_by_time(record: &Record, zone: &TimeZone) -> Vec<Day> {
    let (mut days, mut started) = (Vec::new(), record.started.min(record.time));
    loop {
        let midnight = started.to_zoned(zone.clone()).tomorrow().and_then(|it| it.start_of_day());
        let midnight = midnight.ok().filter(|_| days.len() < MOST_DAYS).map(|it| it.timestamp());
        let time = midnight.map_or(record.time, |midnight| midnight.min(record.time));
        let gpu_seconds = time.duration_since(started).as_secs_f64();
        days.push(Day { started, time, gpu_seconds, ..Day::default() });
        if time == record.time {
            return days;
        }
        started = time;
    }
}

fn weight_of(day: &Day) -> Sums {
    let time = Sums::of_time(day.gpu_seconds, 0.0, 0.0);
    let covered_seconds = day.sm_measured_seconds;
    Sums { covered_seconds, ..time }
        .with_work(day.sm_seconds, day.sm_measured_seconds, None)
        .with_energy(None, day.energy_measured_joules, None)
}

/// Each figure in the proportions that `weights` have of it, or else of the GPU time, or else equally.
fn divide(whole: Sums, weights: &[Sums]) -> Vec<Sums> {
    let parts = |weight: fn(&Sums) -> f64| -> Vec<f64> {
        let choices: [fn(&Sums) -> f64; 3] = [weight, |it| it.gpu_seconds, |_| 1.0];
        let sum_by =
            |weight: fn(&Sums) -> f64| weights.iter().map(|it| weight(it).max(0.0)).sum::<f64>();
        let weight = choices.into_iter().find(|it| sum_by(*it) > 0.0).unwrap_or(weight);
        let sum = sum_by(weight);
        weights.iter().map(|it| weight(it).max(0.0) / sum).collect()
    };
    let (time, covered) = (parts(|it| it.gpu_seconds), parts(|it| it.covered_seconds));
    let (work, measured) = (parts(|it| it.sm_seconds), parts(|it| it.sm_measured_seconds));
    let (idle, metered) = (parts(|it| it.idle_seconds), parts(|it| it.metered_seconds));
    let energy = parts(|it| it.energy_joules.unwrap_or(0.0));
    let part = |place: usize| Sums {
        gpu_seconds: whole.gpu_seconds * time[place],
        missing_seconds: 0.0,
        setup_seconds: whole.setup_seconds * time[place],
        covered_seconds: whole.covered_seconds * covered[place],
        sm_seconds: whole.sm_seconds * work[place],
        sm_measured_seconds: whole.sm_measured_seconds * measured[place],
        idle_seconds: whole.idle_seconds * idle[place],
        energy_joules: whole
            .energy_joules
            .filter(|_| energy[place] > 0.0)
            .map(|it| it * energy[place]),
        metered_seconds: whole.metered_seconds * metered[place],
    };
    (0..weights.len()).map(part).collect()
}
