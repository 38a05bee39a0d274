//! `status --json`. Keys are only ever added; `docs/json.md` lists them.

use gpu_sampler_client::{Fault, Totals};
use serde_json::{Value, json};

use super::{Client, Overview};
use crate::json::{SCHEMA, joined, problem, rounded, sampler, usage};

pub fn render(overview: &Overview) -> Value {
    json!({
        "schema": SCHEMA,
        "time": humantime::format_rfc3339_millis(overview.time).to_string(),
        "off": overview.is_off,
        "stuck_pids": overview.stuck_pids,
        "clients": overview.clients.iter().map(client).collect::<Value>(),
        "jobs": overview.jobs,
        "unattended_jobs": overview.unattended_jobs,
        "waiting_records": overview.waiting_records,
    })
}

fn client(client: &Client) -> Value {
    let status = &client.entry.status;
    let quarantined =
        status.quarantined.iter().map(|gpu| json!({ "uuid": gpu.uuid, "index": gpu.index }));
    let head = json!({
        "pid": client.pid,
        "program": client.program,
        "job_id": client.job_id,
        "step_id": client.step_id,
        "source": status.source.name(),
    });
    let tail = json!({
        "faults": status.faults,
        "quarantined": quarantined.collect::<Value>(),
        "last_fault": status.last_fault.as_ref().map(Fault::problem).as_ref().map(problem),
        "problem": client.entry.problem.as_ref().map(problem),
        "usage": client.totals.as_ref().map(step),
    });
    joined([head, sampler(status), tail])
}

fn step(totals: &Totals) -> Value {
    let now = json!({
        "memory_bytes": totals.usage.memory_bytes,
        "sm_percent": totals.usage.sm_percent,
        "elapsed_seconds": rounded(totals.elapsed_seconds),
    });
    joined([now, usage(&totals.usage)])
}
