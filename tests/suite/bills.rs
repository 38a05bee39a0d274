//! Periods, prices and the page.

use gpu_sampler_tests::Ran;
use gpu_sampler_tests::records::{record, with, with_gpus};
use gpu_sampler_tests::site::{Site, slurm_job};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

/// It holds its GPUs from `started` for so many `hours`.
fn long_job(gpus: usize, started: Timestamp, hours: i64) -> Value {
    let (time, seconds) = (started + SignedDuration::from_hours(hours), 3600 * hours);
    let whole = json!({ "started": started, "time": time, "elapsed_seconds": seconds, "gpu_seconds": seconds * gpus as i64 });
    with_gpus(
        with(record(1, "alice", "n1", &vec![50; gpus]), whole),
        json!({ "gpu_seconds": seconds }),
    )
}

#[test]
fn a_job_is_split_at_the_end_of_a_month_and_its_work_stays_in_its_day() {
    let job = long_job(8, "2026-11-25T00:00Z".parse().unwrap(), 7 * 24);
    let day = |started: &str, time: &str, days: u32, work: u32| json!({ "started": started, "time": time, "gpu_seconds": days * 86_400, "sm_seconds": work, "sm_measured_seconds": 1 });
    let days = [
        day("2026-11-25T00:00Z", "2026-11-26T00:00Z", 1, 1800),
        day("2026-11-26T00:00Z", "2026-12-02T00:00Z", 6, 0),
    ];
    let site = Site::with(&[with_gpus(job, json!({ "days": days }))]);
    let keys = ["month", "gpu_seconds", "sm_seconds"];
    let (first, second) =
        (json!(["2026-11", 1152.0 * 3600.0, 14_400.0]), json!(["2026-12", 192.0 * 3600.0, 0.0]));
    assert_eq!(site.rows("--by month", &keys), json!([first, second]));
    assert_eq!(
        site.rows("--by month --since 2026-11-01 --until 2026-12-01", &keys),
        json!([first])
    );
}

#[test]
fn a_running_job_has_only_its_part_of_the_period() {
    let job = long_job(1, Timestamp::now() - SignedDuration::from_hours(480), 480);
    let site = Site::with(&[with(job, json!({ "state": "running" }))]);
    for period in ["--since 7d", "--since 7d --until now"] {
        let hours = site.rows(period, &["gpu_seconds"])[0][0].as_f64().unwrap() / 3600.0;
        assert!((hours - 168.0).abs() < 0.1, "{period}: {hours}");
    }
}

#[test]
fn the_day_on_which_the_clocks_go_back_has_25_hours() {
    let site = Site::with(&[long_job(1, "2026-10-23T22:00Z".parse().unwrap(), 73)]);
    let report =
        Ran::of(site.command("report --by day --json").env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3"))
            .json();
    let hours = report["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["gpu_seconds"].as_f64().unwrap() / 3600.0);
    assert_eq!(hours.collect::<Vec<_>>(), [24.0, 25.0, 24.0]);
}

fn mixed() -> Site {
    let of_type = |id, name: &str| {
        with_gpus(record(id, "alice", "n1", &[50, 50]), json!({ "gpu_type": name }))
    };
    let of_others = with(of_type(4, "A100"), json!({ "account": "<script>alert(1)</script>" }));
    Site::with(&[of_type(1, "A100-SXM4"), of_type(2, "A10"), of_type(3, "T4"), of_others])
}

#[test]
fn a_type_without_a_price_is_named_and_never_free() {
    let (site, settings) = (mixed(), [("PRICES", "A100=2.5,A10=1"), ("CO2_GRAMS_PER_KWH", "500")]);
    let bill =
        site.run_with("report --account vision --by account,gpu-type --json", &settings).json();
    let costs: Value = bill["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["gpu_type"], it["cost"]]))
        .collect();
    assert_eq!(costs, json!([["A10", 2.0], ["A100-SXM4", 5.0], ["T4", null]]));
    let total = &bill["total"];
    assert_eq!(
        json!([bill["unpriced_types"], total["cost"], total["co2_kilograms"], total["jobs"]]),
        json!([["T4"], null, 0.3, 3])
    );
    for by in ["user", "account,gpu-type", "job", "day,account", "gpu"] {
        let screen = site.run_with(&format!("report --by {by}"), &settings).stdout;
        let fits = screen.lines().all(|line| line.chars().count() <= 80);
        assert!(
            fits && screen.contains(">12.00") && screen.contains("GPU-hours of T4"),
            "{screen}"
        );
    }
    let ran = site.run_with("report", &[("PRICES", "A100=2,5")]);
    assert!(ran.code == Some(2) && ran.stderr.contains("GPU_SAMPLER_PRICES"), "{ran:?}");
}

#[test]
fn the_page_keeps_names_as_text_and_names_no_other_file() {
    let page = mixed().run("report --html").stdout;
    assert!(
        page.contains("&lt;script&gt;alert(1)") && page.matches("<script>").count() == 1,
        "{page}"
    );
    assert!(page.matches("<svg").count() == 6 && !page.contains("src=") && !page.contains("href="));
    assert!(Site::with(&[]).run("report --html").stdout.contains("No job has a record"));
}

#[test]
fn a_slice_or_a_shard_whose_records_stop_early_is_named_and_so_is_a_period_too_long_to_check() {
    let started = Timestamp::from_second(Timestamp::now().as_second() - 50 * 3600).unwrap();
    let job = |id: u32, uuid| {
        with_gpus(
            with(long_job(1, started, 1), json!({ "job_id": id.to_string() })),
            json!({ "uuid": uuid }),
        )
    };
    let site = Site::with(&[job(1, "MIG-a"), job(2, "GPU-a"), job(3, "MIG-b")]);
    let ran = |id: u32, hours: i64| {
        slurm_job(id, &id.to_string(), "NODE_FAIL", started.as_second(), hours * 3600)
    };
    site.slurm_says("sacct", &[ran(1, 48), ran(2, 48).replace("gpu=1", "shard=4"), ran(3, 1)]);
    assert_eq!(
        site.run("report --since 7d --json").json()["lacking"]["job_ids"],
        json!(["1", "2"])
    );
    assert!(site.run("report --since 92d").stdout.contains("not compared with sacct"));
}
