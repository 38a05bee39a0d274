//! `job` and `report`, over folders of records whose sums are known.

use std::fs;

use gpu_sampler_tests::manual::root;
use gpu_sampler_tests::records::{record, store, with};
use gpu_sampler_tests::{Node, Ran, built};
use serde_json::{Value, json};

fn node_with(records: &[Value]) -> Node {
    let node = Node::new("");
    records.iter().for_each(|record| _ = store(&node.path(""), record));
    node
}

fn run(node: &Node, arguments: &str) -> Ran {
    Ran::of(node.cli(arguments).env("GPU_SAMPLER_REPORT_DIR", node.path("")).env("TZ", "UTC"))
}

fn widest(text: &str) -> usize {
    text.lines().map(|line| line.chars().count()).max().unwrap()
}

#[test]
fn a_jobs_nodes_add_up_and_a_missing_or_silent_one_is_named() {
    let on =
        |node, percents| with(record(5, "alice", node, percents), json!({ "node_list": "n[1-3]" }));
    let node = node_with(&[on("n1", &[90, 0]), on("n2", &[30, 0])]);
    let job = run(&node, "job 5 --json").json();
    assert_eq!((&job["nodes"], &job["state"]), (&json!(["n1", "n2"]), &json!("ended")));
    let figures = ["gpu_seconds", "sm_seconds", "efficiency", "energy_measured_joules"];
    assert_eq!(figures.map(|key| job[key].as_f64().unwrap()), [14_400.0, 4320.0, 0.3, 1_440_000.0]);
    assert_eq!([&job["coverage"], &job["energy_coverage"]], [0.666, 0.666]);
    assert!(job["energy_joules"].is_null() && job["energy_share_joules"].is_null(), "{job}");
    let screen = run(&node, "job 5").stdout;
    assert!(
        screen.contains("2 of 4 GPUs were never used") && screen.contains("no record from n3"),
        "{screen}"
    );

    store(
        &node.path(""),
        &with(on("n3", &[50]), json!({ "state": "running", "time": "2020-01-01T00:00:00Z" })),
    );
    let job = run(&node, "job 5 --json").json();
    assert_eq!((&job["state"], &job["gpu_seconds"]), (&json!("interrupted"), &json!(18_000.0)));
    assert!(job["problems"].to_string().contains("nothing has been heard from n3"));
}

#[test]
fn a_job_of_256_gpus_and_a_long_report_fit_one_screen() {
    let long = "a-name-that-is-much-too-long-for-any-column\u{1b}[2J";
    let of_node =
        |n| record(5, long, &format!("a-long-name-of-a-node-{n}"), &[100, 100, 100, 0, 9, 9, 9, 9]);
    let others = (6..50).map(|id| record(id, &format!("{id}{long}"), "n1", &[100]));
    let node = node_with(&(0..32).map(of_node).chain(others).collect::<Vec<_>>());
    for command in ["job 5", "job 6", "report", "report --by user", "report --by node"] {
        let screen = run(&node, command).stdout;
        assert!(
            widest(&screen) <= 80 && screen.lines().count() <= 24 && !screen.contains('\u{1b}'),
            "{screen}"
        );
    }
    assert!(run(&node, "job 5").stdout.contains("32 of 256 GPUs were never used"));
    assert!(run(&node, "job 5 --all").stdout.lines().count() > 256);
}

#[test]
fn step_records_of_the_first_release_tell_what_they_can() {
    let node = Node::new("");
    let folder = root().join("tests/suite/released");
    let job = Ran::of(node.cli("job 1 --json --report-dir").arg(folder)).json();
    assert_eq!(
        (&job["memory_peak_bytes"], &job["nodes"]),
        (&json!(5_u64 << 30), &json!(["node1"]))
    );
    assert_eq!((&job["gpus"][0]["used"], &job["user"]), (&json!(true), &Value::Null));
    assert!(job["problems"].to_string().contains("only records of its steps"), "{job}");
}

#[test]
fn a_bad_request_says_what_to_do() {
    let node = node_with(&[record(5, "alice", "n1", &[1])]);
    for (arguments, code, words) in [
        ("job 6", 1, "no record of job 6"),
        ("job", 2, "say which job"),
        ("job 5.", 2, "is no job id"),
        ("job 5 --report-dir /nowhere", 2, "cannot read the folder"),
        ("report --since 1y6M", 2, "`min` for minutes, or `months`"),
        ("report --by user,user", 2, "two different ones"),
        ("report --since 7", 2, "such as 7d"),
        ("report --since 1d --until 2d", 2, "not before"),
    ] {
        let ran = run(&node, arguments);
        let said = ran.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(ran.code == Some(code) && said.contains(words), "{arguments}: {ran:?}");
    }
}

#[test]
fn a_report_ranks_by_idle_time_and_unmeasured_time_is_no_waste() {
    let unmeasured = json!({ "coverage": 0.0, "sm_seconds": null, "sm_measured_seconds": 0.0, "energy_share_joules": null });
    let node = node_with(&[
        record(1, "alice", "n1", &[100, 50]),
        record(1, "alice", "n2", &[100, 50]),
        record(2000, "bob", "n1", &[0, 0]),
        with(record(3, "carol", "n1", &[0; 8]), unmeasured),
        with(
            record(4, "alice", "n1", &[100]),
            json!({ "started": "2026-12-08T23:00:00Z", "time": "2026-12-09T00:00:00Z" }),
        ),
    ]);
    let column = |arguments: &str, key: &str| -> Value {
        let report = run(&node, &format!("report --json {arguments}")).json();
        report["rows"].as_array().unwrap().iter().map(|row| row[key].clone()).collect()
    };
    assert_eq!(column("--by user", "user"), json!(["bob", "alice", "carol"]));
    assert_eq!(column("--by user", "idle_gpu_seconds"), json!([7200.0, 3600.0, null]));
    assert_eq!(column("--by user", "jobs"), json!([1, 2, 1]));
    assert_eq!(column("--by user", "efficiency"), json!([0.0, 0.8, null]));
    assert_eq!(column("--by user", "coverage"), json!([1.0, 1.0, 0.0]));
    assert_eq!(column("--by user", "energy_share_joules"), json!([720_000.0, 1_800_000.0, null]));
    assert_eq!(column("--by node", "jobs"), json!([4, 1]));
    assert_eq!(column("--by account", "gpu_seconds"), json!([54_000.0]));
    assert_eq!(column("--by job --since 2026-12-02", "job_id"), json!(["4"]));
    assert_eq!(column("--by job --until 2026-12-02", "job_id"), json!(["2000", "1", "3"]));
}

#[test]
fn a_damaged_or_foreign_file_is_named_and_skipped() {
    let node = node_with(&[record(1, "alice", "n1", &[50])]);
    let (folder, good) = (node.path("jobs/0"), record(1, "alice", "n1", &[50]).to_string());
    fs::write(folder.join("1.cut.json"), &good[..200]).unwrap();
    fs::write(folder.join("1.copy.json"), &good).unwrap();
    fs::write(folder.join("notes.txt"), [0xff, 0]).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, folder.join("1.pipe.json"), 0o600.into()).unwrap();
    let ran = run(&node, "report --json");
    assert_eq!(
        (&ran.json()["rows"][0]["gpu_seconds"], &ran.json()["skipped_files"]),
        (&json!(3600.0), &json!(4))
    );
    assert!(
        ["cut", "copy", "notes", "pipe"].iter().all(|name| ran.stderr.contains(name)),
        "{ran:?}"
    );
    let ran = run(&node, "job 1 --json");
    assert!(ran.json()["gpu_seconds"] == 3600.0 && ran.stderr.contains("cut"), "{ran:?}");
}

#[test]
fn names_stay_text_in_a_spreadsheet() {
    let node = node_with(&[
        record(1, "=1+1", "n1", &[0]),
        record(2, "007", "n1", &[1]),
        record(3, "a,\"b", "n1", &[2]),
    ]);
    let csv = run(&node, "report --by user --csv").stdout;
    let starts = ["user,jobs,", "'=1+1,1,", "'007,1,", "\"a,\"\"b\",1,"];
    assert!(
        csv.lines().count() == 4
            && csv.lines().zip(starts).all(|(line, start)| line.starts_with(start)),
        "{csv}"
    );
}

#[test]
fn the_trial_without_a_cluster_prints_what_the_readme_shows() {
    let mut script = Node::new("").command(root().join("sampler/examples/try-job.sh"));
    let script = script.current_dir(root()).env_remove("GPU_SAMPLER_BINARY");
    let ran = Ran::of(script.arg(built("gpu-sampler-twin")));
    for line in
        ["Job 1234 of alice, account vision", "3 of 4 GPUs were never used.", "30.0 of 80.0"]
    {
        assert!(
            ran.stdout.contains(line) && include_str!("../../README.md").contains(line),
            "{line}: {ran:?}"
        );
    }
}

#[test]
fn what_a_reader_does_not_know_is_named_and_the_rest_of_the_record_counts() {
    let mut no_numbers = record(5, "alice", "n1", &[90, 30]);
    for key in ["elapsed_seconds", "gpu_seconds", "coverage"] {
        no_numbers[key] = Value::Null;
    }
    no_numbers["gpus"][0]["gpu_seconds"] = Value::Null;
    let changed = |changes| with(record(5, "alice", "n1", &[90, 30]), changes);
    for (stored, remark) in [
        (changed(json!({ "state": "hibernating" })), "state is unknown"),
        (changed(json!({ "schema": 99 })), "schema 99"),
        (no_numbers, "no number for coverage, elapsed_seconds, gpu_seconds"),
    ] {
        let node = node_with(&[stored]);
        let (job, report) = (run(&node, "job 5 --json"), run(&node, "report --json"));
        for (ran, figures) in [(&job, job.json()), (&report, report.json()["rows"][0].take())] {
            assert_eq!(
                json!([figures["gpu_seconds"], figures["efficiency"]]),
                json!([7200.0, 0.6])
            );
            assert!(ran.stderr.contains(remark), "{ran:?}");
        }
    }
    let node = node_with(&[changed(json!({ "sm_measured_seconds": null }))]);
    assert!(run(&node, "report --json").json()["rows"][0]["sm_seconds"].is_null());
}
