//! `status` as a table for people.

use std::io::stdout;
use std::path::Path;

use gpu_sampler_client::{ProblemKind, Source, State};

use super::{Client, Overview};
use crate::cli::table::{WARNING, columns, problem};
use crate::cli::units::{self, or_unknown};

pub fn render(overview: &Overview, folder: &Path) -> String {
    let time = humantime::format_rfc3339_seconds(overview.time);
    let switch = if overview.is_off { "off" } else { "on" };
    let mut page = format!("Sampling is {switch}, {time}");
    if overview.clients.iter().any(|client| client.entry.status.source == Source::Simulated) {
        page += &format!(", {WARNING}simulated: no figure is real{WARNING:#}");
    }
    page += "\n\n";
    let headings = [">PID", "PROGRAM", "STEP", "STATE", ">STRIKES", ">MEMORY", ">SM", ">MEASURED"];
    page += &match overview.clients.is_empty() {
        true => format!("No client is listed in {folder:?}.\n"),
        false => columns(&headings, overview.clients.iter().map(row)),
    };
    if !overview.jobs.is_empty() {
        page += &format!(
            "\nJobs with GPUs: {}\n",
            overview.jobs.iter().map(|job| &*job.job_id).collect::<Vec<_>>().join(" ")
        );
    }
    let mut problems: Vec<_> = overview.clients.iter().flat_map(problems).collect();
    problems.extend(overview.stuck_pids.iter().map(|pid| {
        format!("the sampler with pid {pid} is stuck in the kernel. Reset the GPU, or reboot")
    }));
    if overview.unattended_jobs > 0 {
        problems.push(format!(
            "running jobs that no agent accounts for: {}. Run `gpu-sampler doctor`",
            overview.unattended_jobs
        ));
    }
    if !problems.is_empty() {
        page += "\n";
    }
    problems.iter().fold(page, |page, line| page + &problem(line, stdout()))
}

fn step_name(client: &Client) -> Option<String> {
    Some(format!("{}.{}", client.job_id.as_ref()?, client.step_id.as_ref()?))
}

fn row(client: &Client) -> Vec<String> {
    let (status, step) = (&client.entry.status, client.usage());
    vec![
        client.pid.to_string(),
        client.program.clone(),
        or_unknown(step_name(client), |name| name),
        status.state.name().into(),
        status.strikes.to_string(),
        units::bytes(step.and_then(|step| step.memory_bytes)),
        units::percent(step.and_then(|step| step.sm_percent)),
        units::percent(step.map(|step| (step.coverage * 100.0).floor())),
    ]
}

fn problems(client: &Client) -> Vec<String> {
    let status = &client.entry.status;
    let current = client.entry.problem.as_ref().filter(|_| status.state != State::Off);
    let told = current
        .filter(|problem| problem.kind == ProblemKind::Quarantined)
        .and_then(|problem| problem.gpu.as_ref());
    let current = current.map(ToString::to_string);
    let is_untold =
        |fault: &String| current.as_ref().is_none_or(|current| !current.contains(fault));
    let fault = status.last_fault.as_ref().map(ToString::to_string).filter(is_untold);
    let quarantined = status
        .quarantined
        .iter()
        .filter(|gpu| told != Some(gpu))
        .map(|gpu| format!("{gpu} is quarantined"));
    let lines = current
        .into_iter()
        .chain(fault.map(|fault| format!("last fault: {fault}")))
        .chain(quarantined);
    let name = step_name(client)
        .map_or_else(|| format!("pid {}", client.pid), |name| format!("step {name}"));
    lines.map(|line| format!("{name}: {line}")).collect()
}
