//! Seeded folders with requeues, reused ids, late and missing records, and records of both ages.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use fastrand::Rng;
use gpu_sampler_records::{Day, GpuRecord, Record, State, Sums, folder};

use super::*;
use crate::slurm::Slurm;
use crate::sweep::{Plan, sweep};

const START: i64 = 1_700_000_000;
const DAY: i64 = 86_400;

struct NoSlurm;

impl Slurm for NoSlurm {
    fn ask(&self, _: &str, _: &[&str], _: Duration) -> io::Result<String> {
        Err(io::ErrorKind::NotFound.into())
    }
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn record(random: &mut Rng, (id, restarts): (u32, u32), node: usize, time: Range<i64>) -> Record {
    let seconds = (time.end - time.start) as f64;
    let gpu = |index: u32| {
        let measured = seconds * [0.0, 0.5, 1.0, 1.0][random.usize(..4)];
        let work = (measured > 0.0).then(|| measured * random.f64());
        let middle = at(random.i64(time.start..=time.end));
        let day = |started: Timestamp, time: Timestamp, sm_seconds| {
            let gpu_seconds = time.duration_since(started).as_secs_f64();
            Day {
                started,
                time,
                gpu_seconds,
                sm_seconds,
                sm_measured_seconds: gpu_seconds,
                ..Day::default()
            }
        };
        GpuRecord {
            node: format!("n{node}"),
            uuid: format!("GPU-{node}-{index}"),
            name: Some(["A10", "A100"][node % 2].into()),
            gpu_seconds: seconds,
            coverage: measured / seconds.max(1.0),
            sm_seconds: work,
            sm_measured_seconds: measured,
            energy_share_joules: random.bool().then_some(200.0 * seconds),
            days: random.bool().then(|| {
                vec![day(at(time.start), middle, work), day(middle, at(time.end), Some(0.0))]
            }),
            ..GpuRecord::default()
        }
    };
    let mut record = Record {
        schema: 1,
        job_id: id.to_string(),
        user: Some(format!("user{}", id % 3)),
        uid: Some(id % 3),
        nodes: vec![format!("n{node}")],
        restarts,
        started: at(time.start),
        time: at(time.end),
        elapsed_seconds: seconds,
        gpus: (0..2).map(gpu).collect(),
        ..Record::default()
    };
    let mut sums: Sums = record.gpus.iter().map(GpuRecord::sums).sum();
    // A GPU that is not listed.
    sums.gpu_seconds += if id % 7 == 0 { seconds } else { 0.0 };
    record.set_sums(sums);
    record
}

/// In the order of their arrival, and how many jobs they are of.
fn records(random: &mut Rng) -> (Vec<Record>, u64) {
    let (mut records, jobs) = (Vec::new(), 12);
    for job in 0..jobs {
        // The last two have the ids of the first two.
        let (id, mut start) = (400 * (job % 10) as u32, START + 9 * DAY * job as i64);
        for restarts in 0..random.u32(1..3) {
            let (end, nodes) = (start + [0, 60, 3 * DAY][random.usize(..3)], random.usize(1..4));
            for node in (0..nodes).filter(|node| *node < 2 || job % 2 == 0) {
                let node_list = Some(format!("n[0-{}]", nodes - 1));
                let state = if job == 5 { State::Running } else { State::Ended };
                records.push(Record {
                    node_list,
                    state,
                    ..record(random, (id, restarts), node, start..end)
                });
            }
            start = end + 5;
        }
    }
    // Some come late.
    for place in 1..records.len() {
        if random.u8(..4) == 0 {
            records.swap(place - 1, place);
        }
    }
    (records, jobs)
}

fn store(report_dir: &Path, records: &[Record]) {
    for record in records {
        let place = folder::of_job(report_dir, record.job_id.parse().unwrap());
        fs::create_dir_all(&place).unwrap();
        fs::write(place.join(folder::name(record)), serde_json::to_vec(record).unwrap()).unwrap();
    }
}

type Answer = BTreeMap<(Vec<Option<String>>, u32), (u64, [f64; 9])>;

fn ask(report_dir: &Path, by: &[Key], period: Range<Timestamp>) -> Answer {
    let (complaints, prices) = (Mutex::new(Vec::new()), Prices::parse("A100=2").unwrap());
    let query =
        Query { by: by.into(), period, filter: Filter::default(), prices, keeps_runs: false };
    let report = add_up(report_dir, &query, &complaints).unwrap();
    assert_eq!(complaints.into_inner().unwrap(), [""; 0]);
    let entry = |Row { names, id_reuses, jobs, sums: it, cost, unpriced_seconds, .. }: Row| {
        let energy = it.energy_joules.unwrap_or(0.0);
        let times = [
            it.gpu_seconds,
            it.missing_seconds,
            it.covered_seconds,
            it.sm_seconds,
            it.idle_seconds,
        ];
        let figures = [&times[..], &[energy, it.metered_seconds, cost, unpriced_seconds]].concat();
        ((names, id_reuses), (jobs, figures.try_into().unwrap()))
    };
    report.rows.map(Result::unwrap).chain([report.total]).map(entry).collect()
}

#[track_caller]
fn assert_close(one: &Answer, other: &Answer, counts_jobs: bool, about: &str) {
    assert!(one.keys().eq(other.keys()), "{about}: {:?}\n{:?}", one.keys(), other.keys());
    for ((name, one), other) in one.iter().zip(other.values()) {
        let is_close = one.1.iter().zip(other.1).all(|(a, b)| (a - b).abs() < 1e-3);
        assert!(
            is_close && (one.0 == other.0 || !counts_jobs),
            "{about}: {name:?} {one:?} {other:?}"
        );
    }
}

const EVER: Range<Timestamp> = Timestamp::MIN..Timestamp::MAX;

#[test]
fn any_split_of_a_period_adds_up_to_the_records() {
    for seed in 0..20 {
        let (mut random, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let (records, jobs) = records(&mut random);
        store(folder.path(), &records);
        let whole = ask(folder.path(), &[Key::User], EVER);
        let (counted, total) = whole[&(Vec::new(), 0)];
        let sums: Sums = records.iter().map(Record::sums).sum();
        assert_eq!(counted, jobs, "seed {seed}");
        assert!(
            (total[0] - sums.gpu_seconds).abs() + (total[4] - sums.idle_seconds).abs() < 1e-3,
            "seed {seed}"
        );

        let mut edge = |it: &Record| {
            [it.started, it.time, at(it.started.as_second() + random.i64(0..DAY))]
                [random.usize(..3)]
        };
        let edges =
            records.iter().step_by(5).map(&mut edge).chain([EVER.start, EVER.end]).sorted().dedup();
        let mut added = Answer::new();
        for (name, (_, figures)) in edges
            .tuple_windows()
            .flat_map(|(from, until)| ask(folder.path(), &[Key::User], from..until))
        {
            added
                .entry(name)
                .or_default()
                .1
                .iter_mut()
                .zip(figures)
                .for_each(|(sum, more)| *sum += more);
        }
        assert_close(&whole, &added, false, &format!("seed {seed}"));
    }
}

#[test]
fn a_sweep_changes_no_answer() {
    for seed in 0..10 {
        let (mut random, [plain, swept, state]) =
            (Rng::with_seed(seed), [(); 3].map(|()| tempfile::tempdir().unwrap()));
        let plan = Plan {
            report_dir: swept.path().into(),
            state_dir: state.path().into(),
            on_idle: None,
            idle_after: Duration::MAX,
            on_end: None,
            keep_records: (seed % 2 == 0).then_some(Duration::ZERO),
            slurm_user: None,
            is_dry: false,
        };
        let (records, _) = records(&mut random);
        for arrived in records.chunks(records.len().div_ceil(4)) {
            [&plain, &swept].into_iter().for_each(|folder| store(folder.path(), arrived));
            for when in ["before", "after"] {
                let some = at(START + random.i64(0..50 * DAY))
                    ..at(START + random.i64(50 * DAY..110 * DAY));
                for (by, period) in [
                    (&[Key::Job][..], EVER),
                    (&[Key::Node, Key::GpuType], EVER),
                    (&[Key::Day, Key::Gpu], some),
                ] {
                    let [one, other] =
                        [&plain, &swept].map(|folder| ask(folder.path(), by, period.clone()));
                    assert_close(&one, &other, true, &format!("seed {seed}, {when}, {by:?}"));
                }
                assert!(sweep(&plan, &NoSlurm, &Mutex::new(Vec::new()), &drop).unwrap());
            }
        }
        let is_emptied = fs::read_dir(swept.path().join("jobs")).unwrap().next().is_none();
        assert_eq!(is_emptied, plan.keep_records.is_some());
    }
}
