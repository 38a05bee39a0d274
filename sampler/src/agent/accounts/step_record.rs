//! A step's record, in the format of `run`.

use std::time::SystemTime;

use gpu_sampler_client::{Status, Totals};
use gpu_sampler_protocol::text;
use serde_json::json;

use crate::agent::caller::Caller;
use crate::outbox::Contents;
use crate::{json, os};

/// Puts it in the outbox, or else in syslog.
pub fn post(mut totals: Totals, status: &Status, caller: &Caller) {
    totals.source = status.source;
    // The agent does not ask the driver for these.
    totals.device_sm_mean_percent = None;
    totals.device_memory_peak_bytes = None;
    let node = text::printable(rustix::system::uname().nodename().to_bytes(), 64).replace('/', "_");
    let (job_id, step_id) = caller.identity.step.clone().and_then(|step| step.ids).unzip();
    let place = json!({
        "exit_code": null,
        "signal": null,
        "job_id": job_id,
        "step_id": step_id,
        "node": node,
        "time": json::timestamp(SystemTime::now()),
    });
    let record = json::joined([json::totals(&totals, status), place]);

    let [job_id, step_id] = [job_id, step_id].map(|id| id.unwrap_or_else(|| "unknown".into()));
    let stem = format!("{job_id}.{step_id}.{node}");
    if let Err(error) = caller.post(None, Contents::Step { stem, record: record.clone() }) {
        os::syslog(&format!(
            "job {job_id} step {step_id}: its record cannot be kept: {error}. It is: {record}"
        ));
    }
}
