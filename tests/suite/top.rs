//! `top`, and the whole of a job, with prepared answers from Slurm.

use gpu_sampler_tests::records::{STARTED, record, store_live, with, with_gpus};
use gpu_sampler_tests::site::{Site, slurm_job};
use jiff::Timestamp;
use serde_json::{Value, json};

pub fn idle_for(id: u32, node: &str, seconds: Option<u32>) -> Value {
    with_gpus(
        record(id, "alice", node, &[50]),
        json!({ "idle_for_seconds": seconds, "memory_bytes": 1 }),
    )
}

fn assert_fits(screen: &str) {
    let widest = screen.lines().map(|line| line.chars().count()).max();
    assert!(widest <= Some(80) && !screen.contains('\u{1b}'), "{screen}");
}

#[test]
fn a_silent_node_is_unmeasured_and_the_counts_add_up() {
    let (site, started) = (Site::with(&[]), Timestamp::now().as_second() - 3600);
    let on_n1 = [(1, Some(0)), (2, Some(900)), (3, None), (4, None)]
        .map(|(id, idle)| idle_for(id, "n1", idle));
    store_live(&site.folder(), &on_n1, started, 10);
    store_live(&site.folder(), &[idle_for(5, "n2", Some(3000))], started, 200);
    let alone = site.run("top --json").json();
    let counts = json!({ "installed": null, "down": null, "free": null, "idle": 1.0, "busy": 1.0, "suspended": 0.0, "unmeasured": 3.0 });
    assert_eq!((&alone["gpus"], &alone["jobs"][0]["job_id"]), (&counts, &json!("2")));

    let job = |id: u32, state| slurm_job(id, &id.to_string(), state, started, 3600);
    let mut jobs =
        vec![job(1, "RUNNING"), job(2, "RUNNING"), job(3, "SUSPENDED"), job(4, "RUNNING")];
    jobs.extend([5, 6].map(|id| job(id, "RUNNING").replace("n1", "n2")));
    site.slurm_says("squeue", &jobs);
    site.slurm_says(
        "sinfo",
        &[
            "n1\tmixed\tgpu:a:8\tgpu:a:4(IDX:0-3)".into(),
            "n2\tmixed*\tgpu:b:4\tgpu:b:2(IDX:0-1)".into(),
        ],
    );
    let top = site.run("top --json").json();
    let counts = json!({ "installed": 12.0, "down": 2.0, "free": 4.0, "idle": 1.0, "busy": 1.0, "suspended": 1.0, "unmeasured": 3.0 });
    assert_eq!((&top["gpus"], &top["gpus_by_type"]["b"]["unmeasured"]), (&counts, &json!(2.0)));
    let count = |filter: &str| {
        site.run(&format!("top --json {filter}")).json()["jobs"].as_array().unwrap().len()
    };
    assert_eq!(
        ["", "--idle 10min", "--idle 20min", "--user bob", "--account Vision,x"].map(count),
        [6, 1, 0, 0, 6]
    );
    let screen = site.run("top").stdout;
    assert_fits(&screen);
    assert_eq!(screen.lines().count(), 13, "{screen}");
}

#[test]
fn a_job_of_2048_gpus_fits_the_screens() {
    let (site, started) = (Site::with(&[]), Timestamp::now().as_second() - 3600);
    for node in 0..256 {
        let job =
            record(4_000_000_000, "a-very-long-name-of-a-user", &format!("n{node}"), &[90; 8]);
        let job = with(
            job,
            json!({ "node_list": "n[0-255]", "account": "a-very-long-account", "recent": vec![700; 16] }),
        );
        gpu_sampler_tests::records::store(&site.folder(), &job);
        store_live(
            &site.folder(),
            &[with_gpus(job, json!({ "idle_for_seconds": 0, "memory_bytes": 70_u64 << 30 }))],
            started,
            0,
        );
    }
    for command in ["top", "job 4000000000"] {
        let screen = site.run(command).stdout;
        assert_fits(&screen);
        assert!(screen.contains("2048") && screen.lines().count() <= 24, "{screen}");
    }
}

#[test]
fn an_array_is_whole_with_slurm_and_then_from_the_history_without_it() {
    let site = Site::with(
        &[(7, 90), (8, 0), (9, 0), (10, 0)]
            .map(|(id, percent)| record(id, "alice", "n1", &[percent])),
    );
    let tasks = [(7, "7_4"), (8, "7_1"), (9, "7_2"), (10, "7_3")];
    site.slurm_says(
        "sacct",
        &tasks.map(|(id, label)| slurm_job(id, label, "COMPLETED", STARTED, 3600)),
    );
    let (whole, task) = (site.run("job 7 --json").json(), site.run("job 7_4 --json").json());
    assert_eq!(
        json!([whole["tasks"], whole["efficiency"], task["efficiency"]]),
        json!([4, 0.225, 0.9])
    );
    assert_eq!(whole["name"], "a\n$(b)\u{1b}[2J");
    assert_fits(&site.run("job 7").stdout);

    assert_eq!(site.run_with("sweep", &[("KEEP_RECORDS", "1h")]).code, Some(0));
    for command in ["sacct", "squeue"] {
        site.program(command, "#!/bin/sh\nexec sleep 100");
    }
    let ran = site.run("job 7 7_4 --json");
    let kept: Vec<Value> =
        ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let figures = |job: &Value| {
        json!(
            ["tasks", "name", "efficiency", "gpus", "advice", "array_task_id"].map(|key| &job[key])
        )
    };
    assert_eq!(kept.iter().map(figures).collect::<Vec<_>>(), [&whole, &task].map(figures));
    assert!(ran.stderr.contains("does not answer"), "{ran:?}");
}

#[test]
fn the_figures_of_a_running_job_have_their_age() {
    let time = Timestamp::now() - jiff::SignedDuration::from_secs(200);
    let site = Site::with(&[with(
        record(1, "alice", "n1", &[50]),
        json!({ "state": "running", "time": time }),
    )]);
    assert!(site.run("job 1").stdout.replace("\n ", "").contains("as of 3m ago"));
    assert!(site.run("job 1 --json").json()["age_seconds"].as_f64() >= Some(200.0));
}

#[test]
fn a_large_job_that_has_just_worked_comes_after_a_small_idle_one() {
    let (site, started) = (Site::with(&[]), Timestamp::now().as_second() - 3600);
    let large = with_gpus(record(1, "alice", "n1", &[80; 8]), json!({ "idle_for_seconds": 20 }));
    store_live(&site.folder(), &[large, idle_for(2, "n1", Some(60))], started, 0);
    assert_eq!(site.run("top --json").json()["jobs"][0]["job_id"], "2");
}

#[test]
fn a_heterogeneous_job_has_the_partitions_of_all_its_parts() {
    let site = Site::with(&[7, 8].map(|id| record(id, "alice", "n1", &[0])));
    let part = |id, label| slurm_job(id, label, "COMPLETED", STARTED, 3600);
    site.slurm_says("sacct", &[part(7, "7+0"), part(8, "7+1").replace("\tgpu\t", "\tdebug\t")]);
    assert_eq!(site.run("job 7 --json").json()["partition"], "gpu,debug");
}

#[test]
fn a_task_does_not_pass_for_its_array_while_the_database_fails() {
    let site = Site::with(&[record(7, "alice", "n1", &[90])]);
    site.program("sacct", "#!/bin/sh\nexit 1");
    site.program("squeue", "#!/bin/sh\necho Invalid job id specified >&2; exit 1");
    assert!(site.run("job 7 --json").json()["problems"].to_string().contains("may be left out"));
}

#[test]
fn an_id_that_slurm_has_used_again_shows_nothing_of_the_earlier_job() {
    let site = Site::with(&[7, 8].map(|id| record(id, "alice", "n1", &[0])));
    let task = |id, label| slurm_job(id, label, "COMPLETED", STARTED, 3600);
    site.slurm_says("sacct", &[task(7, "7_2"), task(8, "7_1")]);
    site.run("sweep");
    let later = slurm_job(7, "7", "COMPLETED", STARTED + 86_400, 3600).replace("alice", "bob");
    site.slurm_says("sacct", &[later]);
    assert_eq!(site.run("job 7").code, Some(1));

    site.slurm_says("sacct", &[]);
    let times =
        json!({ "started": "2026-12-02T00:00:00Z", "time": "2026-12-02T01:00:00Z", "uid": 2000 });
    gpu_sampler_tests::records::store(&site.folder(), &with(record(7, "bob", "n1", &[90]), times));
    let job = site.run("job 7 --json").json();
    assert_eq!(
        json!([job["user"], job["tasks"], job["array_task_id"], job["efficiency"]]),
        json!(["bob", null, null, 0.9])
    );
}
