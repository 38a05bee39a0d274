//! Each kind of advice has a job that earns it, and a near miss that does not.

use gpu_sampler_tests::records::{record, with, with_gpus};
use gpu_sampler_tests::site::Site;
use serde_json::{Value, json};

const GIB: u64 = 1 << 30;

fn kinds(record: Value) -> Value {
    let job = Site::with(&[record]).run("job 1 --json").json();
    job["advice"].as_array().unwrap().iter().map(|it| it["kind"].clone()).collect()
}

fn job(percents: &[u32]) -> Value {
    with_gpus(record(1, "alice", "n1", percents), json!({ "memory_peak_bytes": 40 * GIB }))
}

fn with_timeline(steps: &[(usize, Option<u32>)]) -> Value {
    let timeline: Vec<_> =
        steps.iter().flat_map(|(count, percent)| vec![*percent; *count]).collect();
    with(job(&[70]), json!({ "timeline": timeline }))
}

#[test]
fn each_kind_takes_its_evidence() {
    let cpu = |percent, cpus: u32, cores: f64| {
        with(job(&[percent]), json!({ "cpus": cpus, "cpu_seconds": 3600.0 * cores }))
    };
    let host = |peak: u64| {
        with(
            job(&[80]),
            json!({ "host_memory_peak_bytes": peak * GIB, "host_memory_limit_bytes": 100 * GIB }),
        )
    };
    let gpu = |percent, changes| with_gpus(job(&[percent]), changes);
    let slowed = |reason: &str, seconds: u32| {
        gpu(80, json!({ "throttle_seconds_by_reason": { reason: seconds } }))
    };
    let light = |changes| with_gpus(gpu(10, json!({ "memory_peak_bytes": 8 * GIB })), changes);
    let unmeasured = with_gpus(job(&[80, 0]), json!({ "coverage": 0.95 }));
    for (kind, earns, near_misses) in [
        ("unused_gpus", job(&[80, 0]), vec![unmeasured]),
        ("uneven", job(&[90, 90, 40]), vec![job(&[90, 90, 50]), job(&[30, 30, 10])]),
        (
            "idle_start",
            with_timeline(&[(15, Some(0)), (45, Some(90))]),
            vec![
                with_timeline(&[(10, Some(0)), (50, Some(90))]),
                with_timeline(&[(15, None), (45, Some(90))]),
            ],
        ),
        (
            "idle_end",
            with_timeline(&[(45, Some(90)), (15, Some(0))]),
            vec![with_timeline(&[(40, Some(90)), (19, Some(0)), (1, Some(9))])],
        ),
        ("cpu_bound", cpu(10, 8, 1.0), vec![cpu(80, 8, 1.0), cpu(10, 8, 0.3), cpu(10, 8, 4.0)]),
        ("cpu_bound", cpu(40, 8, 7.5), vec![cpu(60, 8, 7.5)]),
        ("host_memory_full", host(92), vec![host(88)]),
        (
            "gpu_memory_full",
            gpu(80, json!({ "memory_peak_bytes": 77 * GIB })),
            vec![gpu(80, json!({ "memory_peak_bytes": 73 * GIB }))],
        ),
        (
            "low_activity",
            gpu(100, json!({ "sm_active_mean_percent": 4 })),
            vec![
                gpu(100, json!({ "sm_active_mean_percent": 25 })),
                gpu(100, json!({})),
                gpu(30, json!({ "sm_active_mean_percent": 4 })),
            ],
        ),
        (
            "smaller_gpu",
            light(json!({})),
            vec![
                light(json!({ "memory_peak_bytes": 25 * GIB })),
                light(json!({ "uuid": "MIG-a" })),
                light(json!({ "timeline": [1, 99, 1] })),
            ],
        ),
        (
            "sick_gpu",
            slowed("hw_thermal", 600),
            vec![slowed("hw_thermal", 60), slowed("sw_power_cap", 3000)],
        ),
    ] {
        assert_eq!(kinds(earns.clone()), json!([kind]));
        let too_little = [json!({ "elapsed_seconds": 20 }), json!({ "coverage": 0.8 })]
            .map(|it| with(earns.clone(), it));
        for miss in near_misses.into_iter().chain(too_little) {
            assert_eq!(kinds(miss.clone()), json!([]), "{kind}: {miss}");
        }
    }
}
