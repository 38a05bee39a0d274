//! `status --prometheus`. No name is also one of `watch`'s, so one collector can serve both.

use std::time::UNIX_EPOCH;

use gpu_sampler_client::State;

use super::{Client, Overview};
use crate::cli::prometheus::{Metric, families, flag, label};
use gpu_sampler_records::GpuRecord;

const NODE: &[Metric<Overview>] = &[
    ("node_timestamp_seconds", "When this was written.", |o| {
        Some(o.time.duration_since(UNIX_EPOCH).ok()?.as_millis() as f64 / 1e3)
    }),
    ("node_off", "Whether sampling is switched off.", |o| flag(o.is_off)),
    ("node_clients", "Clients on the node.", |o| Some(o.clients.len() as f64)),
    ("node_unattended_jobs", "Running jobs that no agent accounts for.", |o| {
        Some(o.unattended_jobs as f64)
    }),
    ("node_waiting_records", "Records that the report folder has not taken yet.", |o| {
        Some(o.waiting_records? as f64)
    }),
    ("node_stuck_samplers", "Samplers that SIGKILL has not ended.", |o| {
        Some(o.stuck_pids.len() as f64)
    }),
];

const CLIENT: &[Metric<Client>] = &[
    ("client_up", "Whether the client has a working sampler.", |c| flag(c.is_up())),
    ("client_disabled", "Whether it has given up.", |c| {
        flag(c.entry.status.state == State::Disabled)
    }),
    ("client_starts_total", "Samplers that it started.", |c| Some(c.entry.status.starts as f64)),
    ("client_faults_total", "Its crashes, hangs and bad frames.", |c| {
        Some(c.entry.status.faults as f64)
    }),
    ("client_strikes", "Faults held against the driver; three disable it.", |c| {
        Some(c.entry.status.strikes.into())
    }),
    ("client_stuck_samplers", "Its samplers that have not died.", |c| {
        Some(c.entry.status.stuck.into())
    }),
    ("client_quarantined_gpus", "GPUs that it is not asking.", |c| {
        Some(c.entry.status.quarantined.len() as f64)
    }),
    ("step_memory_bytes", "GPU memory that the step holds.", |c| {
        Some(c.usage()?.memory_bytes? as f64)
    }),
    ("step_memory_peak_bytes", "The most that it has held.", |c| {
        Some(c.usage()?.memory_peak_bytes? as f64)
    }),
    ("step_sm_ratio", "Its SM use; one busy GPU is 1.", |c| {
        Some(f64::from(c.usage()?.sm_percent?) / 100.0)
    }),
    ("step_energy_joules_total", "Energy of its GPUs.", |c| c.usage()?.energy_joules),
    ("step_coverage_ratio", "Share of its time that was measured.", |c| Some(c.usage()?.coverage)),
];

const JOB_GPU: &[Metric<GpuRecord>] = &[
    ("job_gpu_held_seconds_total", "The job's time, times its share of this GPU.", |g| {
        Some(g.gpu_seconds)
    }),
    ("job_gpu_sm_measured_seconds_total", "For how long its SM use was known.", |g| {
        Some(g.sm_measured_seconds)
    }),
    ("job_gpu_sm_used_seconds_total", "The job's SM use of it, times that time.", |g| g.sm_seconds),
    ("job_gpu_sm_ratio", "Its SM use at the last sample.", |g| {
        Some(f64::from(g.sm_percent?) / 100.0)
    }),
    ("job_gpu_memory_bytes", "The job's memory on it.", |g| Some(g.memory_bytes? as f64)),
    ("job_gpu_memory_total_bytes", "Its memory.", |g| Some(g.memory_total_bytes? as f64)),
    (
        "job_gpu_energy_share_joules_total",
        "The job's share of its energy, as far as it is known.",
        |g| g.energy_measured_joules,
    ),
    ("job_gpu_coverage_ratio", "Share of the time that was measured.", |g| Some(g.coverage)),
];

fn jobs(overview: &Overview) -> String {
    let (mut gpus, mut infos) = (Vec::new(), Vec::new());
    for job in &overview.jobs {
        let own = label("job_id", Some(&job.job_id))
            + &label("user", job.user.as_ref())
            + &label("account", job.account.as_ref());
        infos.push((
            own.clone()
                + &label("partition", job.partition.as_ref())
                + &label("source", Some(&job.source)),
            &(),
        ));
        for gpu in &job.gpus {
            gpus.push((own.clone() + &label("uuid", Some(&gpu.uuid)), gpu));
        }
    }
    families(
        &[("job_info", "A running job; simulated figures are not real.", |()| Some(1.0))],
        &infos,
    ) + &families(JOB_GPU, &gpus)
}

pub fn render(overview: &Overview) -> String {
    let (mut clients, mut infos) = (vec![], vec![]);
    for client in &overview.clients {
        let status = &client.entry.status;
        // Prometheus itself takes the label `job`.
        let own = label("job_id", client.job_id.as_ref())
            + &label("step_id", client.step_id.as_ref())
            + &label("client", Some(format!("{}.{}", client.pid, client.number)));
        let fault = status.last_fault.as_ref().map(|fault| fault.problem().kind.name());
        let info = label("program", Some(&client.program))
            + &label("source", Some(status.source.name()))
            + &label("state", Some(status.state.name()))
            + &label("last_fault", fault);
        infos.push((own.clone() + &info, &()));
        clients.push((own, client));
    }
    let about = "What the client is; simulated figures are not real.";
    [
        families(NODE, &[(String::new(), overview)]),
        families(&[("client_info", about, |()| Some(1.0))], &infos),
        families(CLIENT, &clients),
        jobs(overview),
    ]
    .concat()
}
