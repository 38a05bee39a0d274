//! `status --json`. Keys are only ever added; `docs/json.md` lists them.

use gpu_sampler_accounting::Step;
use gpu_sampler_client::Fault;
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
    let (status, (job_id, step_id)) = (&client.entry.status, client.ids());
    let quarantined =
        status.quarantined.iter().map(|gpu| json!({ "uuid": gpu.uuid, "index": gpu.index }));
    let head = json!({
        "pid": client.pid,
        "program": client.program,
        "job_id": job_id,
        "step_id": step_id,
        "source": status.source.name(),
    });
    let tail = json!({
        "faults": status.faults,
        "quarantined": quarantined.collect::<Value>(),
        "last_fault": status.last_fault.as_ref().map(Fault::problem).as_ref().map(problem),
        "problem": client.entry.problem.as_ref().map(problem),
        "usage": client.step().map(step),
    });
    joined([head, sampler(status), tail])
}

fn step(step: &Step) -> Value {
    let now = json!({
        "memory_bytes": step.memory_bytes,
        "sm_percent": step.sm_percent,
        "elapsed_seconds": rounded(step.totals.elapsed_seconds),
    });
    joined([now, usage(&step.totals.usage)])
}
