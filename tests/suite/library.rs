//! What other agents need of the library: checkpoints, shares of energy, and the documented JSON.

use std::io::ErrorKind;
use std::time::{Duration, SystemTime};

use gpu_sampler_client::{Job, Members, Monitor, Source, json};
use gpu_sampler_tests::job::Job as SlurmJob;
use gpu_sampler_tests::{Bystander, Node, until};
use serde_json::Value;

/// Taken before a reboot, of a job with 4096 bytes at 50% on a GPU of 250 W.
const STORED: &[u8] = include_bytes!("released/checkpoint-1");

fn monitor(node: &Node) -> Monitor {
    Monitor::start(node.builder().interval(Duration::from_millis(100)).build().unwrap()).unwrap()
}

fn measure(job: &Job, seconds: f64) {
    let before = job.totals().usage.sm_measured_seconds;
    until("measured time", || {
        (job.totals().usage.sm_measured_seconds > before + seconds).then_some(())
    });
}

fn keys(object: &Value) -> Vec<&String> {
    let mut keys: Vec<_> = object.as_object().unwrap().keys().collect();
    keys.sort();
    keys
}

#[test]
fn a_stored_checkpoint_opens_whole_and_its_job_ended_with_the_reboot() {
    let totals = monitor(&Node::new("gpu = []")).resume(STORED).unwrap().totals();
    let usage = totals.usage;
    assert_eq!(
        (usage.memory_peak_bytes, usage.sm_mean_percent.map(f64::round)),
        (Some(4096), Some(50.0))
    );
    assert!(
        (usage.energy_joules.unwrap() / totals.elapsed_seconds - 250.0).abs() < 25.0,
        "{totals:?}"
    );
    assert_eq!(
        (totals.source, totals.gpus[0].name.as_deref()),
        (Source::Simulated, Some("Simulated H100"))
    );
    assert!(totals.problems.iter().any(|problem| problem.message.contains("has rebooted")));
}

#[test]
fn a_checkpoint_that_is_damaged_anywhere_or_too_new_is_refused() {
    let node = Node::new("gpu = []");
    let monitor = monitor(&node);
    for place in 0..STORED.len() {
        let mut flipped = STORED.to_vec();
        flipped[place] ^= 0x10;
        for bytes in [&flipped[..], &STORED[..place]] {
            assert_eq!(monitor.resume(bytes).unwrap_err().kind(), ErrorKind::InvalidData);
        }
    }
    assert!(
        monitor.resume(b"gpu-sampler checkpoint 3").unwrap_err().to_string().contains("Upgrade")
    );
}

#[test]
fn the_shares_of_two_jobs_add_up_and_work_costs_more() {
    let [busy, idle] = [(); 2].map(|()| Bystander::start());
    let node = Node::new(&format!(
        "[[gpu]]\npower_milliwatts = 250000\nprocess = [{{ pid = {}, sm_percent = 80 }}, {{ pid = {} }}]",
        busy.pid(),
        idle.pid()
    ));
    let monitor = monitor(&node);
    monitor.wait(0, Duration::from_secs(60));
    let jobs = [&busy, &idle].map(|worker| monitor.attach(Members::Tree(worker.pid())).unwrap());
    measure(&jobs[1], 3.0);
    let parts = jobs.each_ref().map(Job::totals).map(|totals| {
        totals.usage.energy_share_joules.unwrap() / totals.usage.energy_joules.unwrap()
    });
    assert!((parts[0] - 0.75).abs() < 0.05 && (parts[1] - 0.25).abs() < 0.05, "{parts:?}");
}

#[test]
fn a_job_that_has_ended_unseen_is_not_billed_for_the_time_since_its_checkpoint() {
    let worker = Bystander::start();
    let node = Node::new(&format!("[[gpu]]\nprocess = [{{ pid = {} }}]", worker.pid()));
    let monitor = monitor(&node);
    let job = monitor.attach(Members::Tree(worker.pid())).unwrap();
    measure(&job, 0.3);
    let checkpoint = job.checkpoint().unwrap();
    let saved = job.totals();
    drop(worker);
    measure(&job, 0.5);

    let resumed = monitor.resume(&checkpoint).unwrap().finish();
    assert!(resumed.elapsed_seconds <= saved.elapsed_seconds, "{resumed:?}");
    assert!(resumed.problems.iter().any(|problem| problem.message.contains("ended unseen")));
}

#[test]
fn jobs_that_resume_one_by_one_share_the_energy_of_the_gap() {
    let workers = [(); 2].map(|()| Bystander::start());
    let [first, second] = workers.each_ref().map(Bystander::pid);
    let node =
        Node::new(&format!("[[gpu]]\nprocess = [{{ pid = {first} }}, {{ pid = {second} }}]"));
    let monitor = monitor(&node);
    let jobs = [first, second].map(|pid| monitor.attach(Members::Tree(pid)).unwrap());
    measure(&jobs[1], 0.5);
    let checkpoints = jobs.each_ref().map(|job| job.checkpoint().unwrap());
    measure(&jobs[1], 4.0);
    drop(jobs);

    let resumed = monitor.resume(&checkpoints[0]).unwrap();
    measure(&resumed, 0.1);
    let usage = resumed.totals().usage;
    let part = usage.energy_share_joules.unwrap() / usage.energy_joules.unwrap();
    assert!((0.45..0.75).contains(&part), "{part}");
}

#[test]
fn a_failed_attempt_keeps_its_time() {
    let monitor = Monitor::start(Node::new("gpu = []").builder().disable(true).build().unwrap());
    let reading = monitor.unwrap().wait(0, Duration::from_secs(60));
    let time = |json: Value| humantime::parse_rfc3339(json["time"].as_str().unwrap()).unwrap();
    let seen = SystemTime::now();
    until("a later time", || (seen.elapsed().unwrap().as_millis() > 1200).then_some(()));
    assert!(time(json::reading(&reading)) < seen + Duration::from_secs(1));
}

#[test]
fn the_librarys_json_is_that_of_the_commands() {
    let node = Node::builtin("healthy");
    let monitor = monitor(&node);
    let (ours, printed) = (
        json::reading(&monitor.wait(0, Duration::from_secs(60))),
        node.run("--once --json").json(),
    );
    assert_eq!((keys(&ours), keys(&ours["gpus"][0])), (keys(&printed), keys(&printed["gpus"][0])));

    node.run("run --report report -- sleep 1");
    let mut report: Value =
        serde_json::from_slice(&std::fs::read(node.path("report")).unwrap()).unwrap();
    assert_eq!(
        (&report["command"], &report["gpus"][0]["name"]),
        (&serde_json::json!(["sleep", "1"]), &"Simulated H100".into())
    );
    assert!(report["timeline"].as_array().unwrap().contains(&72.0.into()), "{report}");
    for own in ["command", "host", "started", "exit_code", "signal"] {
        assert!(
            report
                .as_object_mut()
                .unwrap()
                .remove(own)
                .is_some_and(|it| !it.is_null() || own == "signal")
        );
    }
    let job = monitor.attach(Members::Tree(std::process::id())).unwrap();
    assert_eq!(keys(&json::totals(&job.totals(), &job.status())), keys(&report));
}

#[test]
fn the_commands_name_each_processs_user_and_job() {
    let node = Node::new("gpu = []");
    let (step, other) = (SlurmJob::new(&node, 77, &[]).step(), Bystander::start());
    node.rewrite(&format!(
        "[[gpu]]\nprocess = [{{ pid = {} }}, {{ pid = {} }}]",
        step.pid(),
        other.pid()
    ));
    let me = node.command("id").arg("-u").arg("-n").output().unwrap().stdout;
    let me = String::from_utf8(me).unwrap();
    let sample = until("the step", || {
        Some(node.run("--once --json").json()).filter(|it| it.to_string().contains("\"77\""))
    });
    for process in sample["gpus"][0]["processes"].as_array().unwrap() {
        assert_eq!(
            (&process["user"], process["job_id"] == "77"),
            (&me.trim().into(), process["pid"] == step.pid())
        );
    }
    let table = node.run("--once").stdout;
    assert!(["USER", "JOB", " 77 "].iter().all(|part| table.contains(part)), "{table}");
}
