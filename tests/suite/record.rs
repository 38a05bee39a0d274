//! The record of a step, under a caller with slurmstepd's name and title.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;

use gpu_sampler_tests::host::Host;
use gpu_sampler_tests::job::Job;
use gpu_sampler_tests::truth::{self, fault};
use gpu_sampler_tests::{Bystander, Node, built, signal, until};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::job_recovery::{cut_short, kill_agent, waiting_records};
use crate::proxy::{PROXY, Polled};
use crate::status::clients;

/// Step 17.batch, on one GPU with a stranger. Its task is the caller itself.
pub struct Step {
    pub node: Node,
    host: Option<Host>,
    stranger: Bystander,
}

impl Step {
    pub fn start(environment: &[(&str, &str)]) -> Self {
        let node = Node::new("[[gpu]]");
        symlink(built("nvml-caller"), node.path("slurmstepd")).unwrap();
        let mut step = Self { node, host: None, stranger: Bystander::start() };
        step.launch(environment);
        step
    }

    fn recorded() -> Self {
        Self::start(&[("GPU_SAMPLER_REPORT_DIR", "/"), ("GPU_SAMPLER_TIMEOUT", "1h")])
    }

    /// A folder of `/` stands for the node's own.
    fn launch(&mut self, environment: &[(&str, &str)]) {
        let mut command = self.node.command(self.node.path("slurmstepd"));
        command
            .arg0("slurmstepd: [17.batch]")
            .arg(built(PROXY))
            .env("GPU_SAMPLER_INTERVAL", "100ms");
        for &(name, value) in environment {
            command.env(name, if value == "/" { self.node.path("") } else { value.into() });
        }
        self.host = Some(Host::of(&mut command));
        self.change(4096, "");
    }

    fn change(&self, bytes: u64, faults: &str) {
        let (ours, theirs) = (self.host.as_ref().unwrap().process.id(), self.stranger.pid());
        self.node.rewrite(&format!(
            "[[gpu]]\npower_milliwatts = 100000\nprocess = [{{ pid = {ours}, memory_bytes = {bytes}, sm_percent = 40 }}, \
             {{ pid = {theirs}, memory_bytes = 1000000, sm_percent = 7 }}]\n{faults}"
        ));
    }

    fn poll(&mut self) {
        let host = self.host.as_mut().unwrap();
        host.ask::<Value>("nvmlInit_v2");
        assert!(host.ask::<Polled>("poll 1 1")[0].is_ok());
    }

    #[track_caller]
    fn await_client(&mut self, is_awaited: impl Fn(&Value) -> bool) -> Value {
        until("the step's entry", || {
            self.poll();
            clients(&self.node).pop().filter(&is_awaited)
        })
    }

    pub fn await_figures(&mut self) {
        self.await_client(|client| client["usage"]["memory_bytes"] == 4096);
    }

    pub fn crash_once(&mut self) {
        let after = self.node.count("nvmlDeviceGetCount_v2") + 1;
        self.change(
            4096,
            &fault("*GetCount*", r#""segfault""#, &format!("after = {after},times = 1")),
        );
        self.await_client(|client| client["starts"] == 2 && client["state"] == "running");
    }

    /// Kills the caller, and returns the records by name once none waits.
    fn end(&mut self) -> Vec<(String, Value)> {
        self.host = None;
        self.node.assert_nothing_left();
        until("delivery", || (waiting_records(&self.node) == 0).then_some(()));
        let files = fs::read_dir(self.node.path("")).unwrap().flatten();
        let named = files.map(|file| (file.file_name().into_string().unwrap(), file.path()));
        let records =
            named.filter(|(name, _)| name.contains("17.batch") || name.starts_with(".gpu"));
        records
            .map(|(name, path)| (name, serde_json::from_slice(&fs::read(path).unwrap()).unwrap()))
            .collect()
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn it_has_runs_format_and_the_steps_figures_even_if_slurmstepd_is_killed() {
    let mut step = Step::recorded();
    step.await_figures();
    step.change(8192, "");
    step.await_client(|client| client["usage"]["memory_bytes"] == 8192);
    step.change(4096, "");
    step.await_client(|client| {
        client["usage"]["memory_bytes"] == 4096
            && client["usage"]["energy_joules"].as_f64() > Some(150.0)
    });
    let [(name, record)] = &step.end()[..] else { panic!("not one record") };

    let keys = ["job_id", "step_id", "source", "memory_peak_bytes", "sm_mean_percent", "exit_code"];
    assert_eq!(
        json!(keys.map(|key| &record[key])),
        json!(["17", "batch", "simulated", 8192, 40.0, null])
    );
    assert_eq!(*name, format!("17.batch.{}.json", record["node"].as_str().unwrap()));
    let gpu = &record["gpus"][0];
    assert_eq!(
        json!([gpu["uuid"], gpu["energy_method"], gpu["shared"]]),
        json!([truth::uuid(0), "counter", true])
    );
    assert!(
        (50.0..=100.0 * (number(&record["elapsed_seconds"]) + 0.3))
            .contains(&number(&record["energy_joules"])),
        "{record}"
    );

    assert_eq!(record["energy_share_joules"], record["energy_joules"]);

    step.node.run("run --report of-run -- true");
    let of_run: Value =
        serde_json::from_slice(&fs::read(step.node.path("of-run")).unwrap()).unwrap();
    let only_of_run = of_run.as_object().unwrap().keys().filter(|key| record.get(key).is_none());
    assert_eq!(only_of_run.collect::<Vec<_>>(), ["command", "host", "started"]);
}

#[test]
fn a_step_without_a_record_keeps_its_figures_between_polls() {
    let mut step = Step::start(&[]);
    step.await_figures();
    for _ in 0..8 {
        let before = step.node.count("nvmlDeviceGetCount_v2");
        until("a sample", || (step.node.count("nvmlDeviceGetCount_v2") > before).then_some(()));
        let usage = &clients(&step.node)[0]["usage"];
        assert_eq!(json!([usage["memory_bytes"], usage["sm_percent"]]), json!([4096, 40]));
    }
}

#[test]
fn the_time_that_a_driver_hangs_or_sampling_is_off_is_a_gap() {
    for kind in ["gap", "off"] {
        let mut step = Step::recorded();
        step.await_figures();
        match kind {
            "off" => drop(step.node.run("off")),
            _ => step.change(4096, &fault("*GetCount*", r#""hang""#, "")),
        }
        let client = step.await_client(|client| {
            let (usage, is_off) = (&client["usage"], client["state"] == "off");
            number(&usage["coverage"]) < 0.6
                && usage["memory_bytes"].is_null()
                && is_off == (kind == "off")
        });
        let record = step.end().pop().unwrap().1;
        assert!(
            number(&record["coverage"]) < 0.6 && record["memory_peak_bytes"] == 4096,
            "{record}"
        );
        assert!(number(&record["elapsed_seconds"]) >= number(&client["usage"]["elapsed_seconds"]));
        assert!(
            record["problems"].as_array().unwrap().iter().any(|problem| problem["kind"] == kind),
            "{record}"
        );
    }
}

#[test]
fn the_time_before_slurms_first_poll_is_a_gap() {
    let mut step = Step::recorded();
    // The delay is what is tested: it is more than a first sample can look back.
    std::thread::sleep(std::time::Duration::from_secs(3));
    step.await_figures();
    let record = step.end().pop().unwrap().1;
    assert!(
        number(&record["elapsed_seconds"]) * (1.0 - number(&record["coverage"])) > 1.9,
        "{record}"
    );
}

#[test]
fn a_successor_goes_on_with_the_totals_and_needs_no_poll_for_that() {
    for harm in [Signal::KILL, Signal::TERM] {
        let mut step = Step::recorded();
        step.change(8192, "");
        step.await_client(|client| client["usage"]["memory_bytes"] == 8192);
        step.change(4096, "");
        step.await_figures();
        // Two checkpoints later, one of them has the peak.
        let elapsed = |client: &Value| number(&client["usage"]["elapsed_seconds"]);
        let seen = elapsed(&clients(&step.node)[0]);
        let checkpoint = fs::read_dir(step.node.path("")).unwrap().flatten();
        let checkpoint = checkpoint
            .map(|file| file.path())
            .find(|path| path.to_string_lossy().contains("/caller1-"));
        let saved = || fs::read(checkpoint.as_ref().unwrap()).unwrap();
        for _ in 0..2 {
            let before = saved();
            until("a checkpoint", || (saved() != before).then_some(()));
        }

        let agent = step.node.running("agent")[0];
        signal(agent, harm);
        until("it to end", || (!step.node.running("agent").contains(&agent)).then_some(()));
        step.change(2048, "");
        until("a successor", || {
            (clients(&step.node)[0]["usage"]["memory_bytes"] == 2048).then_some(())
        });
        let [(_, record)] = &step.end()[..] else { panic!("not one record") };
        assert_eq!(record["memory_peak_bytes"], 8192);
        assert!(number(&record["elapsed_seconds"]) > seen, "{record}");
    }
}

#[test]
fn a_step_that_ends_while_there_is_no_agent_is_recorded_by_the_next() {
    let mut step = Step::recorded();
    step.await_figures();
    for pid in [step.node.running("guard"), step.node.running("agent")].concat() {
        signal(pid, Signal::KILL);
    }
    assert_eq!(step.end(), []);
    step.launch(&[]);
    step.await_figures();
    let [(_, record)] = &step.end()[..] else { panic!("not one record") };
    assert!(record["problems"].to_string().contains("while no agent was running"), "{record}");
}

#[test]
fn a_requeued_job_keeps_its_earlier_record() {
    let mut step = Step::recorded();
    step.await_figures();
    let first = step.end().pop().unwrap();
    step.launch(&[("GPU_SAMPLER_REPORT_DIR", "/"), ("GPU_SAMPLER_DISABLE", "1")]);
    step.await_client(|client| client["state"] == "off");
    let mut both = step.end();
    both.sort_by_key(|(name, _)| name.len());
    assert_eq!(both[0], first);
    assert!(both[1].0.ends_with(".2.json"));
    assert_eq!(json!([both[1].1["coverage"], both[1].1["memory_peak_bytes"]]), json!([0.0, null]));
}

#[test]
fn without_a_usable_folder_polls_go_on_and_nothing_is_left() {
    for folder in ["", "."] {
        let mut step = Step::start(&[("GPU_SAMPLER_REPORT_DIR", folder)]);
        step.await_figures();
        step.host.take().unwrap().exit();
        assert_eq!(step.end(), []);
    }
}

#[test]
fn a_step_that_opens_no_gpu_is_not_said_to_have_drawn_nothing() {
    let mut step = Step::recorded();
    step.node.rewrite("[[gpu]]");
    step.await_client(|client| client["usage"]["memory_bytes"] == 0);
    let record = step.end().pop().unwrap().1;
    assert_eq!(json!([record["memory_peak_bytes"], record["energy_joules"]]), json!([0, null]));
}

#[test]
fn a_step_without_a_record_is_covered_although_its_energy_is_not_read() {
    let mut step = Step::start(&[]);
    let usage = step
        .await_client(|client| client["usage"]["sm_measured_seconds"].as_f64() > Some(4.0))["usage"]
        .take();
    let covered = number(&usage["coverage"]) * number(&usage["elapsed_seconds"]);
    assert!(covered > 3.0 && usage["energy_joules"].is_null(), "{usage}");
}

#[test]
fn it_waits_for_a_folder_that_is_away() {
    let away = tempfile::tempdir().unwrap();
    let folder = away.path().join("records");
    let mut step = Step::start(&[("GPU_SAMPLER_REPORT_DIR", folder.to_str().unwrap())]);
    step.await_figures();
    step.host.take().unwrap().exit();
    step.node.assert_nothing_left();
    assert!(waiting_records(&step.node) > 0);
    fs::create_dir(&folder).unwrap();
    until("delivery", || (waiting_records(&step.node) == 0).then_some(()));
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
}

#[test]
fn a_step_of_a_job_with_a_record_leaves_none_unless_a_setting_says_so() {
    for (is_hooked, setting, files) in [(true, "", 0), (true, "1", 1), (false, "0", 0)] {
        let mut step =
            Step::start(&[("GPU_SAMPLER_REPORT_DIR", "/"), ("GPU_SAMPLER_STEP_RECORDS", setting)]);
        let id = if is_hooked { 17 } else { 18 };
        Job::new(&step.node, id, &[&truth::uuid(0)]).begin();
        step.await_figures();
        Job::new(&step.node, id, &[]).end();
        assert_eq!(step.end().len(), files, "{is_hooked} {setting:?}");
    }
}

#[test]
fn a_damaged_checkpoint_is_named_and_leaves_the_energy_unknown() {
    let mut step = Step::recorded();
    step.await_figures();
    kill_agent(&step.node);
    cut_short(&step.node.path(""), "caller1-", "");
    step.change(8192, "");
    step.await_client(|client| client["usage"]["memory_bytes"] == 8192);
    let record = step.end().pop().unwrap().1;
    assert!(record["problems"].to_string().contains("damaged"), "{record}");
    assert!(record["energy_joules"].is_null(), "{record}");
}
