//! Samples and status, as C sees them.

use gpu_sampler_tests::truth::{self, TICKET, fault, uuid};
use gpu_sampler_tests::{Node, until};
use serde_json::json;

use crate::probe::{Probe, assert_has};

#[test]
fn every_figure_arrives() {
    let node = Node::new(&truth::scenario(2));
    let gpu = |index: u32| {
        let processes = TICKET.map(|(pid, bytes, sm)| {
            json!({"pid": pid + index, "kinds": 1, "mig_uuid": null, "memory_bytes": bytes,
                   "sm_percent": sm})
        });
        json!({"uuid": uuid(index as usize), "name": "Simulated H100", "status": "ok",
               "pci_address": format!("00000000:0{}:00.0", index + 1), "index": index,
               "minor_number": index, "memory_total_bytes": 80_u64 << 30,
               "memory_used_bytes": 359_350_272, "utilization_percent": 64,
               "power_milliwatts": 100_000 + index, "energy_millijoules": 5_000 + index,
               "slice_count": 0, "processes": processes})
    };
    assert_has(
        &Probe::start(&node, &[]).settle(),
        json!({"source": "simulated", "driver_version": "550.163.01", "state": "running",
               "error": null, "starts": 1, "faults": 0, "gpus": [gpu(0), gpu(1)], "problems": []}),
    );
}

#[test]
fn slices_and_kinds_arrive() {
    let slice = |n: u8| format!("MIG-0000000{n}-0000-0000-0000-000000000000");
    assert_has(
        &Probe::start(&Node::builtin("mig"), &[]).settle()["gpus"][0],
        json!({"utilization_percent": null,
               "slices": [{"uuid": slice(0), "utilization_percent": 85},
                          {"uuid": slice(2), "memory_total_bytes": 20_u64 << 30,
                           "memory_used_bytes": 4_u64 << 30},
                          {"uuid": slice(6), "memory_used_bytes": 0}],
               "processes": [{"sm_percent": null}, {}, {"mig_uuid": slice(2)}]}),
    );
    let kinds = |scenario: &str| {
        let reading = Probe::start(&Node::new("[[gpu]]"), &[scenario]).settle();
        [0, 1].map(|process| reading["gpus"][0]["processes"][process]["kinds"].as_u64().unwrap())
    };
    assert_eq!(kinds("simulate=healthy"), [1, 1 | 2]);
    assert_eq!(kinds("simulate=mps"), [1, 4]);
}

#[test]
fn a_failed_list_is_unknown_and_not_empty() {
    let failure = fault("*RunningProcesses*", "{ return = 999 }", "gpu = 0");
    let node = Node::new(&format!("[[gpu]]\n[[gpu]]\n{failure}"));
    let reading = Probe::start(&node, &[]).settle();
    assert_has(&reading["gpus"], json!([{"process_count": null}, {"process_count": 0}]));
    let problem = &reading["problems"][0];
    assert_has(problem, json!({"kind": "query_failed", "gpu_uuid": uuid(0), "gpu_index": 0}));
    assert!(problem["call"].as_str().unwrap().contains("RunningProcesses"));
}

#[test]
fn no_call_waits_for_a_hung_driver() {
    let node = Node::new(&(truth::scenario(1) + &fault("nvmlInit*", r#""hang""#, "")));
    let mut probe = Probe::start(&node, &["start_timeout=1h"]);
    until("the hang", || node.calls().pop().filter(|call| call.name.starts_with("nvmlInit")));
    for question in ["latest", "wait 0 20"] {
        assert_has(
            &probe.ask(question),
            json!({"number": 0, "age_seconds": null, "gpu_count": null}),
        );
    }
    probe.ask(&format!("tree {}", std::process::id()));
    let unknown = json!({"coverage": 0.0, "memory_peak_bytes": null, "sm_mean_percent": null,
                         "idle_seconds": null, "energy_joules": null});
    assert_has(&probe.ask("finish"), unknown);
    probe.ask("stop");
    node.assert_nothing_left();
}

#[test]
fn the_last_sample_ages_through_faults_until_a_rearm() {
    let node = Node::new(&truth::scenario(1));
    let mut probe = Probe::start(&node, &[]);
    probe.readings(1);
    node.rewrite(&(truth::scenario(1) + &fault("nvmlDeviceGetCount*", r#""abort""#, "")));
    let disabled = probe.readings(1000);
    assert_has(&disabled, json!({"state": "disabled", "strikes": 3, "faults": 3, "gpu_count": 1}));
    assert_eq!(
        disabled["error"].as_str(),
        Some(disabled["problems"][0]["message"].as_str().unwrap())
    );
    assert!(probe.ask("latest")["age_seconds"].as_f64() > disabled["age_seconds"].as_f64());

    node.rewrite(&truth::scenario(1));
    probe.ask("rearm");
    assert_has(&probe.readings(1), json!({"state": "running", "strikes": 0, "error": null}));
}

#[test]
fn options_switch_it_off_and_set_its_deadline() {
    let [disabled, off] = [(); 2].map(|()| Node::new("[[gpu]]"));
    assert_eq!(Probe::start(&disabled, &["disable=1"]).readings(1)["state"], "off");
    std::fs::write(off.path("off"), "").unwrap();
    assert_eq!(Probe::start(&off, &[]).readings(1)["state"], "off");

    let node = Node::new("[[gpu]]");
    let mut probe = Probe::start(&node, &["simulate=hang", "timeout=123ms"]);
    let reading = until("a hang", || Some(probe.readings(1)).filter(|r| r["faults"] != 0));
    assert!(reading.to_string().contains("123"), "{reading}");
}
