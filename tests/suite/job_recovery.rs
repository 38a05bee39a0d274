//! A job's record outlasts what happens to the agent, to its files and to the node.

use std::fs;
use std::path::Path;

use gpu_sampler_tests::job::Job;
use gpu_sampler_tests::{Node, Ran, signal, until};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::jobs::{GIB, assert_drew, gpu, number, says};

/// With its guard, so that no successor comes.
pub fn kill_agent(node: &Node) {
    for role in ["guard", "agent"] {
        node.running(role).into_iter().for_each(|pid| signal(pid, Signal::KILL));
    }
    node.assert_nothing_left();
}

pub fn waiting_records(node: &Node) -> u64 {
    node.run("status --json").json()["waiting_records"].as_u64().unwrap()
}

/// Halves the one file in `folder` whose name begins and ends so.
pub fn cut_short(folder: &Path, prefix: &str, suffix: &str) {
    let is_it = |name: &str| name.starts_with(prefix) && name.ends_with(suffix);
    let mut files = fs::read_dir(folder).unwrap().flatten();
    let path = files.find(|file| is_it(file.file_name().to_str().unwrap())).unwrap().path();
    let bytes = fs::read(&path).unwrap();
    fs::write(path, &bytes[..bytes.len() / 2]).unwrap();
}

/// The couriers of this node.
fn couriers(node: &Node) -> Vec<u32> {
    let start = format!("gpu-sampler\0deliver\0{}", node.path("").display());
    let is_courier = |pid: &u32| {
        let words = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        words.starts_with(start.trim_end_matches('/'))
    };
    let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.parse().ok()).filter(is_courier).collect()
}

/// A job whose run folder holds nothing else, so that it can be removed.
fn job_with_own_run_folder<'a>(node: &'a Node, id: u32, uuid: &str) -> Job<'a> {
    let job = Job::new(node, id, &[uuid]).with("SLURM_JOB_GPUS", id);
    job.with("GPU_SAMPLER_RUN_DIR", node.path("run").display())
}

/// Ends each job while the report folder is away, and then plays a reboot.
fn end_and_reboot(node: &Node, jobs: &[&Job]) {
    fs::rename(node.path("records"), node.path("away")).unwrap();
    jobs.iter().for_each(|job| job.hook("epilog"));
    node.assert_nothing_left();
    until("the records to leave the run folder", || {
        let is_empty = fs::read_dir(node.path("run/outbox1")).unwrap().next().is_none();
        (is_empty && couriers(node).len() == 1).then_some(())
    });
    couriers(node).into_iter().for_each(|pid| signal(pid, Signal::KILL));
    until("the courier to end", || couriers(node).is_empty().then_some(()));
    fs::remove_dir_all(node.path("run")).unwrap();
    fs::rename(node.path("away"), node.path("records")).unwrap();
}

fn findings(job: &Job, check: &str) -> Vec<Value> {
    let all = Ran::of(&mut job.command("doctor --json")).json()["findings"].take();
    all.as_array().unwrap().iter().filter(|it| it["check"] == check).cloned().collect()
}

#[test]
fn a_record_that_waits_arrives_after_a_reboot() {
    let node = Node::new(&gpu("GPU-a", &[]));
    let job = job_with_own_run_folder(&node, 1, "GPU-a").begin();
    job.measure(0.5);
    end_and_reboot(&node, &[&job]);
    Ran::of(&mut job.command("health-check --no-drain"));
    let record = job.until("its record", |record| record["state"] == "ended");
    assert_eq!(record["problems"], json!([]));
}

#[test]
fn a_damaged_record_is_set_aside_and_holds_no_other_up() {
    let node = Node::new(&(gpu("GPU-a", &[]) + &gpu("GPU-b", &[])));
    let damaged = job_with_own_run_folder(&node, 1, "GPU-a").begin();
    let whole = job_with_own_run_folder(&node, 2, "GPU-b").begin();
    whole.measure(0.5);
    end_and_reboot(&node, &[&damaged, &whole]);
    cut_short(&node.path("state/outbox1"), "1.", ".2");

    let next = job_with_own_run_folder(&node, 3, "GPU-a").begin();
    next.end();
    whole.until("its record", |record| record["state"] == "ended");
    until("the couriers to end", || couriers(&node).is_empty().then_some(()));
    let [finding] = &findings(&next, "damaged_records")[..] else { panic!("it is not named") };
    assert!(finding["message"].as_str().unwrap().contains(".damaged-1.n1."), "{finding}");
}

#[test]
fn records_arrive_without_a_state_folder_and_doctor_warns() {
    let node = Node::new(&gpu("GPU-a", &[]));
    let job = Job::new(&node, 1, &["GPU-a"]).with("GPU_SAMPLER_STATE_DIR", "/dev/null").begin();
    job.end();
    assert_eq!(findings(&job, "state_folder").len(), 1);

    let job = Job::new(&node, 2, &["GPU-a"]);
    job.with("GPU_SAMPLER_STATE_DIR", node.path("").display()).begin().end();
}

#[test]
fn a_run_folder_that_is_removed_costs_no_job_its_record_and_leaves_one_agent() {
    let node = Node::new(&(gpu("GPU-a", &[]) + &gpu("GPU-b", &[])));
    let first = job_with_own_run_folder(&node, 1, "GPU-a").begin();
    let before = first.measure(2.0);
    let old_agent = node.running("agent")[0];
    // Stopped, so that the next job's agent surely comes before it notices.
    for pid in [node.running("guard")[0], old_agent] {
        signal(pid, Signal::STOP);
    }
    let old_guard = node.running("guard")[0];
    fs::rename(node.path("run"), node.path("removed")).unwrap();
    let second = job_with_own_run_folder(&node, 2, "GPU-b").begin();
    second.measure(0.1);
    signal(old_agent, Signal::CONT);
    signal(old_guard, Signal::CONT);
    until("just one agent", || {
        let agents = node.running("agent");
        (agents.len() == 1 && agents[0] != old_agent && node.running("guard").len() == 1)
            .then_some(())
    });
    first.measure(1.0);

    let (first, second) = (first.end(), second.end());
    assert!(number(&first["sm_measured_seconds"]) > number(&before["sm_measured_seconds"]));
    for record in [first, second] {
        assert!(!says(&record, "Epilog"), "{record}");
        assert_drew(&record["energy_joules"], 250.0, number(&record["elapsed_seconds"]));
    }
    node.assert_nothing_left();
}

#[test]
fn without_an_agent_every_reader_says_so_and_the_health_check_starts_one() {
    let node = Node::new(&gpu("GPU-a", &[]));
    let job = Job::new(&node, 1, &["GPU-a"]).begin();
    job.measure(1.0);
    assert_eq!(node.run("status --json").json()["unattended_jobs"], 0);
    kill_agent(&node);

    let record = job.until("the remark", |record| says(record, "no agent"));
    assert!(number(&record["gpu_seconds"]) > 10.0 && number(&record["coverage"]) < 0.5, "{record}");
    assert!(record["energy_joules"].is_null(), "{record}");
    assert!(node.run("status").stdout.contains("no agent accounts for: 1"));
    let metrics = node.run("status --prometheus").stdout;
    assert!(metrics.contains("gpu_sampler_node_unattended_jobs 1\n"), "{metrics}");
    assert!(!metrics.contains("job_gpu_sm_ratio{"), "{metrics}");
    assert_eq!(findings(&job, "agent")[0]["level"], "warning");

    node.run("health-check --no-drain");
    until("an agent", || (node.run("status --json").json()["unattended_jobs"] == 0).then_some(()));
    job.end();
}

#[test]
fn one_damaged_file_of_a_job_costs_only_the_figures_that_it_held() {
    for kind in [".began", ".state"] {
        let node = Node::new(&gpu("GPU-a", &[]));
        let job = Job::new(&node, 1, &["GPU-a"]).begin();
        job.measure(2.0);
        kill_agent(&node);
        cut_short(&node.path(""), "job1-", kind);
        // Another job brings an agent, which then has time to read the energy counter.
        let other = Job::new(&node, 2, &["GPU-b"]).with("SLURM_JOB_GPUS", 1).begin();
        other.until("its record", |record| number(&record["elapsed_seconds"]) > 1.0);
        let record = job.end();
        if kind == ".state" {
            assert!(says(&record, "damaged") && record["energy_joules"].is_null(), "{record}");
        } else {
            assert_drew(&record["energy_joules"], 250.0, number(&record["elapsed_seconds"]));
        }
        other.end();
    }
}

#[test]
fn a_killed_agent_costs_only_the_gap_and_no_energy() {
    let node = Node::new("");
    let job = Job::new(&node, 1, &["GPU-a"]);
    let step = job.step();
    node.rewrite(&gpu("GPU-a", &[(&step, 4, 50)]));
    let job = job.begin();
    let before = job.measure(2.0);
    // With its guard, so that only the Epilog starts another.
    for role in ["guard", "agent"] {
        node.running(role).into_iter().for_each(|pid| signal(pid, Signal::KILL));
    }
    node.assert_nothing_left();
    node.rewrite(&gpu("GPU-a", &[(&step, 1, 50)]));
    let record = job.end();
    assert_eq!(
        (number(&record["efficiency"]), &record["memory_peak_bytes"]),
        (0.5, &json!(4 * GIB))
    );
    assert!(number(&record["sm_seconds"]) >= number(&before["sm_seconds"]));
    assert_drew(&record["energy_joules"], 250.0, number(&record["elapsed_seconds"]));
    assert_eq!(record["energy_share_joules"], record["energy_joules"]);
}

#[test]
fn records_wait_for_a_folder_that_takes_none_and_arrive_later() {
    let node = Node::new(&gpu("GPU-a", &[]));
    let job = Job::new(&node, 1, &["GPU-a"]).begin();
    job.measure(0.5);
    fs::rename(node.path("records"), node.path("away")).unwrap();
    job.hook("epilog");
    node.assert_nothing_left();
    assert!(number(&node.run("status --json").json()["waiting_records"]) >= 1.0);
    assert!(!node.path("records").exists(), "a mount point was filled");
    fs::rename(node.path("away"), node.path("records")).unwrap();
    job.until("its record", |record| record["state"] == "ended");
    until("none to wait", || {
        (node.run("status --json").json()["waiting_records"] == 0).then_some(())
    });
}
