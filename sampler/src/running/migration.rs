//! Turns the files that the agent of version 0.1.1 leaves of running jobs and steps into today's.

use std::fs;

use gpu_sampler_accounting::ledger_of_first_format;
use gpu_sampler_client::Status;
use gpu_sampler_os::whole_file::Readers;
use gpu_sampler_protocol::agent::Variables;
use gpu_sampler_protocol::frame::PREFIX_BYTES;
use serde_json::{Value, json};

use super::files::{CALLER, JOB, Part};
use super::{Files, Identity, Key, Moment};

const PROGRESS: Part = Part("job1-", ".progress");
const RECORD: Part = Part("job1-", ".json");
const STEP: Part = Part("step1-", "");

/// A file that cannot be read becomes a damaged one of today's, and is then named as that.
pub fn migrate(files: &Files) {
    for key in files.keys(PROGRESS) {
        let _ = files.write(JOB, key, &job(files, key), Readers::Only(0));
        files.remove(PROGRESS, key);
        files.remove(RECORD, key);
    }
    for key in files.keys(STEP) {
        let _ = files.write(CALLER, key, &step(files, key), Readers::Only(0));
        files.remove(STEP, key);
    }
}

fn job(files: &Files, key: Key) -> Option<Value> {
    let (job, mut state) = (files.notice(key).ok()?, files.read::<Value>(PROGRESS, key).ok()?);
    let bytes: Vec<u8> = serde_json::from_value(state.get_mut("ledger")?.take()).ok()?;
    let mut ledger = ledger_of_first_format(&bytes)?;
    ledger["began"] = json!(job.began);
    ledger["source"] = state["source"].take();
    ledger["split"] = state["sampled"].clone();
    ledger["is_allotted"] = json!(true);
    for (uuid, gpu) in ledger["gpus"].as_object_mut()? {
        gpu["index"] = state["labels"][uuid]["index"].take();
        gpu["board"] = state["labels"][uuid]["parent_uuid"].take();
        if let Some(unit) = state["units"].get_mut(uuid) {
            gpu["timeline"] = unit["timeline"].take();
            gpu["share"] = unit["share"].take();
        }
    }
    let sampled = job.began + serde_json::from_value(state["sampled"].take()).ok()?;
    state["confirmed"] = json!((Moment::now().back_to(sampled), &ledger));
    let grant = |device: &Value| json!({ "device": device, "part": 1.0, "is_exact": true });
    state["grants"] = state["devices"].as_array()?.iter().map(grant).collect();
    state["ledger"] = ledger;
    state["job"] = json!(job);
    Some(state)
}

fn step(files: &Files, key: Key) -> Option<Value> {
    let frame = fs::read(files.path(STEP, key)).ok()?;
    let (identity, variables, entry, ledger): (Identity, Variables, Vec<u8>, Vec<u8>) =
        postcard::from_bytes(frame.get(PREFIX_BYTES..)?).ok()?;
    let status: Status = postcard::from_bytes(entry.get(PREFIX_BYTES..)?).ok()?;
    let mut ledger = ledger_of_first_format(&ledger)?;
    ledger["began"] = json!(identity.id.began());
    Some(json!({
        "identity": identity,
        "variables": variables,
        "entry": { "status": status, "unused": false },
        "ledger": ledger,
        "is_handed_over": true,
    }))
}
