//! A step's record, in the format of `run`.

use std::time::SystemTime;

use gpu_sampler_accounting::Step;
use gpu_sampler_client::Status;
use gpu_sampler_protocol::text;
use serde_json::json;

use super::caller::Caller;
use crate::job_record::outbox::{Contents, WaitingRecord};
use crate::{json, os};

/// Puts it in the outbox, or else in syslog.
pub fn post(mut step: Step, status: &Status, caller: &Caller) {
    let Some(report_dir) = caller.site.report_dir.clone() else { return };
    step.update();
    step.totals.source = status.source;
    let node = text::printable(rustix::system::uname().nodename().to_bytes(), 64).replace('/', "_");
    let (job_id, step_id) = step.ids.unzip();
    let place = json!({
        "exit_code": null,
        "signal": null,
        "job_id": job_id,
        "step_id": step_id,
        "node": node,
        "time": json::timestamp(SystemTime::now()),
    });
    let record = json::joined([json::totals(&step.totals, status), place]);

    let [job_id, step_id] = [job_id, step_id].map(|id| id.unwrap_or_else(|| "unknown".into()));
    let stem = format!("{job_id}.{step_id}.{node}");
    let waiting = WaitingRecord {
        report_dir,
        // A step does not know its owner, so a private record is root's alone.
        only_reader: caller.is_private().then_some(0),
        contents: Contents::Step { stem, record: record.clone() },
    };
    if let Err(error) = caller.outbox().post(&waiting) {
        os::syslog(&format!(
            "job {job_id} step {step_id}: its record cannot be kept: {error}. It is: {record}"
        ));
    }
}
