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

pub fn path(report_dir: &Path, id: u32, node: &str) -> PathBuf {
    report_dir.join(format!("jobs/{}/{id}.{node}.1796083200.0.json", id / 1000))
}

pub fn store(report_dir: &Path, record: &Value) -> PathBuf {
    let id = record["job_id"].as_str().unwrap().parse().unwrap();
    let path = path(report_dir, id, record["nodes"][0].as_str().unwrap());
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, record.to_string()).unwrap();
    path
}
