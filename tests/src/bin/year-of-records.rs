//! `year-of-records FOLDER COUNT` fills a folder for `tests/bench/readers.py`: a history of so many made-up
//! records, an array of 10,000 tasks that no sweep has seen, and 8,000 jobs that are running on 2,000 nodes.

use std::path::{Path, PathBuf};
use std::{env, fs};

use fastrand::Rng;
use gpu_sampler_cluster::history::{Entry, Writer};
use gpu_sampler_cluster::slurm::Facts;
use gpu_sampler_records::live::Live;
use gpu_sampler_records::{Day, GpuRecord, Record, State, folder};
use jiff::{SignedDuration, Timestamp};

const YEAR_SECONDS: i64 = 365 * 86_400;
const NODES: u32 = 2000;

/// Most have one GPU and last for minutes, as in public traces.
fn record(
    id: u32,
    node: u32,
    gpus: u32,
    (started, seconds): (Timestamp, i64),
    random: &mut Rng,
) -> Record {
    let (user, time, length) =
        (random.u32(..2000), started + SignedDuration::from_secs(seconds), seconds as f64);
    let gpu = |index: u32| {
        let percent = random.u32(..=100);
        let work = (length * f64::from(percent) * 10.0 + random.f64() * 999.0).round() / 1000.0;
        let joules =
            Some((length * 70_000.0 + work * 600_000.0 + random.f64() * 999.0).round() / 1000.0);
        let day = Day {
            started,
            time,
            gpu_seconds: length,
            sm_seconds: Some(work),
            sm_measured_seconds: length,
            energy_measured_joules: joules,
        };
        GpuRecord {
            node: format!("n{node}"),
            index: Some(index),
            uuid: format!("GPU-{node:08x}-0000-0000-0000-{index:012x}"),
            gpu_type: Some(["h100", "a100"][node as usize % 2].into()),
            held: Some(true),
            held_share: Some(1.0),
            used: true,
            gpu_seconds: length,
            coverage: 1.0,
            sm_seconds: Some(work),
            sm_measured_seconds: length,
            memory_peak_bytes: Some(random.u64(1..80_000) << 20),
            memory_total_bytes: Some(80 << 30),
            energy_share_joules: joules,
            idle_for_seconds: Some(f64::from(percent)),
            timeline: (0..48).map(|_| Some(percent.saturating_sub(random.u32(..4)))).collect(),
            days: Some(vec![day]),
            ..GpuRecord::default()
        }
    };
    let gpus: Vec<GpuRecord> = (0..gpus).map(gpu).collect();
    let mut record = Record {
        schema: 1,
        source: "simulated".into(),
        job_id: id.to_string(),
        user: Some(format!("user{user}")),
        uid: Some(user),
        account: Some(format!("account{}", user % 200)),
        partition: Some("gpu".into()),
        nodes: vec![format!("n{node}")],
        started,
        time,
        elapsed_seconds: length,
        timeline: gpus[0].timeline.clone(),
        gpus,
        ..Record::default()
    };
    record.set_sums(record.gpus.iter().map(GpuRecord::sums).sum());
    record
}

fn write(path: &Path, document: &impl serde::Serialize) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, serde_json::to_vec(document).unwrap()).unwrap();
}

fn main() {
    let report_dir = PathBuf::from(env::args().nth(1).expect("a folder"));
    let count: u32 = env::args().nth(2).and_then(|it| it.parse().ok()).expect("a count");
    let (now, mut random) =
        (Timestamp::from_second(Timestamp::now().as_second()).unwrap(), Rng::with_seed(1));
    let ago = |seconds: i64| now - SignedDuration::from_secs(seconds);

    let mut writer = Writer::open(&report_dir, None).unwrap();
    for id in 0..count {
        let age = 86_400 + YEAR_SECONDS * i64::from(count - id) / i64::from(count);
        let seconds =
            [200, 200, 200, 4000, 80_000].map(|most| random.i64(1..most))[random.usize(..5)];
        let gpus = [1, 1, 1, 1, 1, 1, 1, 2, 4, 8][random.usize(..10)];
        let record = record(id, random.u32(..NODES), gpus, (ago(age), seconds), &mut random);
        let (text, facts) = (serde_json::to_vec(&record).unwrap(), Facts::default());
        writer
            .add(
                vec![Entry { record: &record, text: Some(&text), id_reuses: 0, facts: &facts }],
                None,
                None,
            )
            .unwrap();
    }
    writer.flush().unwrap();

    for id in count..count + 10_000 {
        let record = record(id, id % NODES, 1, (ago(3600), 300), &mut random);
        write(&folder::of_job(&report_dir, id).join(folder::name(&record)), &record);
    }
    for node in 0..NODES {
        let running = |place: u32| {
            let mut job =
                record(count + 10_000 + 4 * node + place, node, 2, (ago(600), 600), &mut random);
            job.gpus.iter_mut().for_each(|gpu| (gpu.timeline, gpu.days) = (Vec::new(), None));
            Record { state: State::Running, recent: Some(vec![Some(90); 16]), ..job }
        };
        let live = Live {
            schema: 1,
            node: format!("n{node}"),
            time: now,
            jobs: (0..4).map(running).collect(),
        };
        write(&report_dir.join("live").join(live.name(None)), &live);
    }
}
