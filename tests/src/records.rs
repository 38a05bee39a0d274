//! Made-up records of jobs, in the released format, for `job` and `report` to read.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

/// Of a job that held these GPUs for an hour, each with its SM percent and 360 kJ.
pub fn record(id: u32, user: &str, node: &str, percents: &[u32]) -> Value {
    let gpu = |(index, percent): (usize, &u32)| {
        json!({
            "node": node, "index": index, "uuid": format!("GPU-{node}-{index}"), "parent_uuid": null,
            "name": "Simulated H100", "held": true, "used": *percent > 0, "shared": false,
            "gpu_seconds": 3600.0, "coverage": 1.0, "sm_mean_percent": percent, "sm_seconds": 36 * percent,
            "sm_measured_seconds": 3600.0, "memory_peak_bytes": u64::from(*percent) << 29,
            "memory_total_bytes": 80_u64 << 30, "energy_joules": 360_000.0, "energy_share_joules": 360_000.0,
            "sm_percent": null, "memory_bytes": null, "timeline": vec![percent; 60],
        })
    };
    let (count, sum) = (percents.len() as f64, percents.iter().sum::<u32>());
    json!({
        "schema": 1, "source": "simulated", "job_id": id.to_string(), "user": user, "uid": 1000,
        "account": "vision", "partition": "gpu", "state": "ended", "nodes": [node], "node_list": node,
        "restarts": 0, "started": "2026-12-01T00:00:00Z", "time": "2026-12-01T01:00:00Z",
        "elapsed_seconds": 3600.0, "coverage": 1.0, "gpu_seconds": 3600.0 * count, "sm_seconds": 36 * sum,
        "sm_measured_seconds": 3600.0 * count, "efficiency": f64::from(sum) / 100.0 / count,
        "memory_peak_bytes": u64::from(sum) << 29, "energy_joules": 360_000.0 * count,
        "energy_share_joules": 360_000.0 * count,
        "gpus": percents.iter().enumerate().map(gpu).collect::<Value>(), "problems": [], "timeline": vec![sum; 60],
    })
}

/// The second of Unix time at which those start.
pub const STARTED: i64 = 1_796_083_200;

pub fn with(mut record: Value, changes: Value) -> Value {
    record.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    record
}

/// The same for each of its GPUs.
pub fn with_gpus(mut record: Value, changes: Value) -> Value {
    record["gpus"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|gpu| *gpu = with(gpu.take(), changes.clone()));
    record
}

pub fn store(report_dir: &Path, record: &Value) -> PathBuf {
    let id: u32 = record["job_id"].as_str().unwrap().parse().unwrap();
    let started =
        record["started"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let name = format!(
        "{id}.{}.{started}.{}.json",
        record["nodes"][0].as_str().unwrap(),
        record["restarts"]
    );
    let path = report_dir.join(format!("jobs/{}/{name}", id / 1000));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, record.to_string()).unwrap();
    path
}

/// Puts a node's live file in place, with records that are `age` seconds old, of jobs that `started` then.
pub fn store_live(report_dir: &Path, records: &[Value], started: i64, age: i64) {
    let time = jiff::Timestamp::now().as_second() - age;
    let [from, until] = [started, time].map(|it| jiff::Timestamp::from_second(it).unwrap());
    let running = json!({ "state": "running", "started": from, "time": until, "elapsed_seconds": time - started });
    let jobs: Vec<Value> = records.iter().map(|it| with(it.clone(), running.clone())).collect();
    let node = records[0]["nodes"][0].as_str().unwrap();
    fs::create_dir_all(report_dir.join("live")).unwrap();
    let live = json!({ "schema": 1, "node": node, "time": until, "jobs": jobs });
    fs::write(report_dir.join(format!("live/{node}.json")), live.to_string()).unwrap();
}
