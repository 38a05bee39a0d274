//! When `sweep` runs a site's programs, what the shipped ones do, and the mail at a job's end.

use std::fs;
use std::os::unix::process::CommandExt;

use gpu_sampler_tests::Ran;
use gpu_sampler_tests::manual::root;
use gpu_sampler_tests::records::{record, store, store_live, with};
use gpu_sampler_tests::site::{Site, slurm_job};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::top::idle_for;

/// Returns its path. It notes its arguments and variables in the file `log`.
fn logger(site: &Site, name: &str, then: &str) -> String {
    let log = site.0.path("log").display().to_string();
    site.program(
        name,
        &format!(
            "#!/bin/sh\necho {name} \"$@\" $GPU_SAMPLER_JOB $GPU_SAMPLER_IDLE_COUNT >>{log}\n{then}"
        ),
    )
}

/// The lines since the last call.
fn log(site: &Site) -> Vec<String> {
    let text = fs::read_to_string(site.0.path("log")).unwrap_or_default();
    fs::write(site.0.path("log"), "").unwrap();
    text.lines().map(|line| line.trim().into()).collect()
}

fn ends_now(id: u32, started: i64) -> Value {
    let times =
        json!({ "started": Timestamp::from_second(started).unwrap(), "time": Timestamp::now() });
    with(record(id, "alice", "n1", &[50]), times)
}

#[test]
fn on_end_runs_once_for_each_new_end_and_a_failure_or_a_hang_stops_no_other() {
    let (site, started) =
        (Site::with(&[record(1, "alice", "n1", &[50])]), Timestamp::now().as_second() - 60);
    let action = logger(
        &site,
        "end",
        "case $GPU_SAMPLER_JOB in 2) exit 1;; 3) sleep 100;; esac; grep -q alice",
    );
    let sweep = |arguments| {
        let ran = site.run_with(arguments, &[("ON_END", &action), ("ACTION_TIMEOUT", "2s")]);
        (ran.code.unwrap(), log(&site).join(","))
    };
    assert_eq!(sweep("sweep"), (0, String::new()));
    (2..8).for_each(|id| _ = store(&site.folder(), &ends_now(id, started)));
    let job = |id, label, state| slurm_job(id, label, state, started, 60);
    // Slurm knows nothing of 7, and 6 is to run again.
    let mut jobs = vec![
        job(2, "2", "FAILED"),
        job(3, "3", "TIMEOUT"),
        job(4, "4_9", "COMPLETED"),
        job(5, "5+0", "CANCELLED by 1"),
    ];
    site.slurm_says("sacct", &[&jobs[..], &[job(6, "6", "PENDING")]].concat());
    assert_eq!(sweep("sweep --dry-run"), (0, String::new()));
    assert_eq!(sweep("sweep"), (1, "end 2,end 3,end 4_9,end 5+0".into()));
    jobs.push(slurm_job(6, "6", "COMPLETED", started + 30, 30));
    site.slurm_says("sacct", &jobs);
    assert_eq!(sweep("sweep"), (1, "end 2,end 3".into()));
    store(&site.folder(), &with(ends_now(6, started + 30), json!({ "restarts": 1 })));
    assert_eq!(sweep("sweep"), (1, "end 2,end 3,end 6".into()));
    store(&site.folder(), &with(ends_now(4, started), json!({ "nodes": ["late"] })));
    assert_eq!(sweep("sweep"), (0, String::new()));
}

#[test]
fn on_end_runs_for_a_job_whose_node_has_died_with_its_arguments_unquoted() {
    let (site, started) = (Site::with(&[]), Timestamp::now().as_second() - 7200);
    let action = format!("{} 'a  b'", logger(&site, "end", ""));
    let sweep = || (site.run_with("sweep", &[("ON_END", &action)]).code, log(&site).join(","));
    sweep();
    // The first sweep was long ago.
    let mut files = fs::read_dir(site.0.path("state")).unwrap().map(|it| it.unwrap().path());
    let memory = files.find(|it| it.extension() == Some("json".as_ref())).unwrap();
    let kept: Value = serde_json::from_slice(&fs::read(&memory).unwrap()).unwrap();
    fs::write(memory, with(kept, json!({ "began": started })).to_string()).unwrap();

    let time = Timestamp::from_second(started + 60).unwrap();
    store(&site.folder(), &with(ends_now(1, started), json!({ "state": "running", "time": time })));
    site.slurm_says("sacct", &[slurm_job(1, "1", "RUNNING", started, 300)]);
    assert_eq!(sweep(), (Some(0), String::new()));
    site.slurm_says("sacct", &[slurm_job(1, "1", "NODE_FAIL", started, 300)]);
    assert_eq!([sweep(), sweep()], [(Some(0), "end a  b 1".into()), (Some(0), String::new())]);
}

#[test]
fn the_history_waits_for_a_database_that_lags() {
    let started = Timestamp::now().as_second() - 60;
    let site = Site::with(&[ends_now(1, started)]);
    for state in ["RUNNING", "FAILED"] {
        site.slurm_says("sacct", &[slurm_job(1, "1", state, started, 60)]);
        assert_eq!(site.run("sweep").code, Some(0));
    }
    site.slurm_says("sacct", &[]);
    assert_eq!(site.run("job 1 --json").json()["slurm_state"], "FAILED");
}

#[test]
fn on_idle_takes_fresh_proof_and_slurms_word() {
    let (site, started) = (Site::with(&[]), Timestamp::now().as_second() - 7200);
    let idle = |id| idle_for(id, "n1", Some(4000));
    let forged = with(idle(1), json!({ "user": "root" }));
    let records = [
        forged,
        idle_for(2, "n1", Some(3000)),
        idle_for(3, "n1", None),
        idle(4),
        idle(5),
        idle(6),
        idle(7),
        idle(8),
        idle(20),
        idle(21),
        idle(30),
        idle_for(31, "n1", Some(0)),
    ];
    store_live(&site.folder(), &records, started, 20);
    store_live(&site.folder(), &[idle_for(9, "n2", Some(4000))], started, 150);
    let running = |id, label: &str| slurm_job(id, label, "RUNNING", started, 7200);
    let mut jobs =
        [(1, "1_3"), (2, "2"), (3, "3"), (20, "20+0"), (21, "20+1"), (30, "30+0"), (31, "30+1")]
            .map(|(id, label)| running(id, label))
            .to_vec();
    jobs.extend([
        slurm_job(4, "4", "SUSPENDED", started, 7200),
        // It has been requeued; it has been suspended meanwhile; it has a GPU on another node.
        slurm_job(5, "5", "RUNNING", started + 100, 7100),
        slurm_job(6, "6", "RUNNING", started, 5000),
        running(7, "7").replace("n1", "n[1,3]").replace("gpu=1", "gpu=2"),
        running(9, "9").replace("n1", "n2"),
    ]);
    site.slurm_says("squeue", &jobs);
    let action = logger(&site, "idle", "! grep -q root");
    assert!(site.run("sweep --dry-run").stdout.contains("would run for job 1_3"));
    assert!(!site.0.path("state").exists() && !site.folder().join("history").exists());
    for wanted in [&["idle 20 1", "idle 1_3 1"][..], &[]] {
        let ran = site.run_with("sweep", &[("ON_IDLE", &action)]);
        assert_eq!(
            (ran.code, log(&site)),
            (Some(0), wanted.iter().map(|it| it.to_string()).collect()),
            "{ran:?}"
        );
    }
}

#[test]
fn on_idle_spares_a_job_that_changes_while_an_earlier_action_runs() {
    let started = Timestamp::now().as_second() - 7200;
    let site_with = |state_of_2, idleness_of_3| {
        let site = Site::with(&[]);
        let idleness = [(1, 4000), (2, 4000), (3, idleness_of_3), (4, 4000)];
        let records = idleness.map(|(id, seconds)| idle_for(id, "n1", Some(seconds)));
        store_live(&site.folder(), &records, started, 20);
        let states = [(1, "RUNNING"), (2, state_of_2), (3, "RUNNING"), (4, "RUNNING")];
        let jobs = states.map(|(id, state)| slurm_job(id, &id.to_string(), state, started, 7200));
        site.slurm_says("squeue", &jobs);
        site
    };
    let (site, later) = (site_with("RUNNING", 4000), site_with("SUSPENDED", 0));
    let (from, to) = (later.0.path(""), site.0.path(""));
    let (from, to) = (from.display(), to.display());
    let action = logger(&site, "idle", &format!("cp -r {from}/records {from}/squeue.txt {to}"));
    let ran = site.run_with("sweep", &[("ON_IDLE", &action)]);
    assert_eq!((ran.code, log(&site).join(",")), (Some(0), "idle 1 1,idle 4 1".into()), "{ran:?}");
}

#[test]
fn a_job_is_cancelled_only_after_its_warnings_unless_it_is_exempt_or_too_many_are() {
    let site = Site::with(&[]);
    let job = json!({ "job_id": "8", "name": "$(x)\nBcc: y", "user": "alice", "account": "a", "partition": "big,gpu", "qos": null });
    fs::write(site.0.path("job"), job.to_string()).unwrap();
    logger(&site, "scancel", "");
    let act = |label: &str, count: u32, options: &str, tells: bool| {
        let [_, mail] =
            ["scontrol", "mail"].map(|name| logger(&site, name, if tells { "" } else { "false" }));
        let mut action = site.0.command(root().join("packaging/actions/warn_then_cancel.py"));
        action
            .args(["--mail-program", &mail, "--most-cancelled=2"])
            .args(options.split_whitespace());
        action.env(
            "PATH",
            format!("{}:{}", site.0.path("").display(), std::env::var("PATH").unwrap()),
        );
        action.env("GPU_SAMPLER_JOB", label).env("GPU_SAMPLER_SWEEP_DIR", site.0.path(""));
        action
            .env("GPU_SAMPLER_IDLE_COUNT", count.to_string())
            .env("GPU_SAMPLER_IDLE_SECONDS", "3600");
        let ran = Ran::of(action.stdin(fs::File::open(site.0.path("job")).unwrap()));
        (
            ran.code.unwrap(),
            log(&site).iter().any(|line| line.starts_with(&format!("scancel {label} "))),
        )
    };
    assert_eq!([act("7_1", 1, "", false), act("7_1", 2, "", true)], [(1, false), (0, false)]);
    for exemption in [
        "--exempt-user=bob,Alice",
        "--exempt-account=a",
        "--exempt-partition=gpu",
        "--exempt-qos=high",
    ] {
        assert_eq!(act("7_1", 3, exemption, true), (0, false), "{exemption}");
    }
    assert_eq!(act("7_1", 3, "", false), (1, false), "its user would never learn why");
    assert_eq!(
        ["7_1", "7_2", "7_3"].map(|label| act(label, 3, "--exempt-user=bob", true)),
        [(0, true), (0, true), (1, false)]
    );
}

#[test]
fn the_mail_goes_out_whatever_is_wrong_and_a_name_begins_no_header() {
    let of_bob = with(record(3, "bob", "n1", &[50]), json!({ "uid": 2000 }));
    let site = Site::with(&[record(1, "alice", "n1", &[50]), of_bob]);
    let program = logger(
        &site,
        "mail",
        &format!("grep -c Efficiency >>{}; exit 3", site.0.path("log").display()),
    );
    for (kind, id, folder, summaries) in [
        ("Ended", 1, "records", "1"),
        ("Failed", 1, "records", "1"),
        ("Began", 1, "records", "0"),
        ("Ended", 2, "records", "0"),
        ("Ended", 3, "records", "0"),
        ("Ended", 1, "away", "0"),
    ] {
        let mut mail = site.command("");
        mail.arg0("gpu-sampler-mail")
            .args(["-s", "Name=a\nBcc: b", "-oQ/tmp"])
            .env("GPU_SAMPLER_MAIL_PROGRAM", &program);
        mail.env("SLURM_JOB_MAIL_TYPE", kind)
            .env("SLURM_JOB_ID", id.to_string())
            .env("SLURM_JOB_UID", "1000")
            .env("GPU_SAMPLER_REPORT_DIR", site.0.path(folder));
        assert_eq!(Ran::of(&mut mail).code, Some(3));
        assert_eq!(
            log(&site),
            ["mail -s Name=a Bcc: b -- -oQ/tmp", summaries],
            "{kind} {id} {folder}"
        );
    }
}
