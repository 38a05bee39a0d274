//! `job`: what one Slurm job held, used and drew, on all its nodes.

pub mod reader;
mod screen;

use std::env;
use std::process::ExitCode;

use gpu_sampler_client::{Problem, Settings};
use gpu_sampler_cluster::merge;

use super::args::{Format, JobOptions};
use super::outcome::Exit;
use super::sink::Sink;
use super::{complain, report_dir, unreadable, usage};
use crate::running::Files;
use crate::site::Site;
use crate::slurm::commands::Installation;
use crate::slurm::job::id_in_environment;
use gpu_sampler_records::Record;

pub fn main(settings: &Settings, site: &Site, options: &JobOptions) -> Result<ExitCode, Problem> {
    if let Some(id) = &options.id {
        return show(raw_id(id.trim())?, settings, site, options);
    }
    let id = id_in_environment().ok_or_else(|| usage("say which job: `gpu-sampler job ID`"))?;
    // Under `set -e`, a failure in a script's trap would become that of the job.
    if let Err(problem) = show(id, settings, site, options) {
        complain(problem);
    }
    Ok(ExitCode::SUCCESS)
}

fn show(
    id: u32,
    settings: &Settings,
    site: &Site,
    options: &JobOptions,
) -> Result<ExitCode, Problem> {
    // This node's own record of a running job is fresher than the one in the folder.
    let mut records = Files::new(&settings.run_dir).records(false);
    records.retain(|record| record.job_id == id.to_string());
    let mut of_steps = None;
    let mut place = String::new();
    if options.id.is_some() || !is_all_on_this_node(&records) {
        let found = report_dir(options.report_dir.as_deref(), site).and_then(|folder| {
            place = format!(" in {folder:?}");
            reader::read(folder, id).map_err(|error| unreadable(folder, &error))
        });
        match found {
            Ok(found) => {
                found.complaints.into_iter().for_each(complain);
                records.extend(found.records);
                of_steps = found.of_steps;
            }
            Err(problem) if records.is_empty() => return Err(problem),
            Err(problem) if !place.is_empty() => complain(problem),
            // A node needs no folder to tell of its own running job.
            Err(_) => {}
        }
    }

    let Some(record) = merge::latest_job(records).or(of_steps) else {
        complain(format!(
            "there is no record of job {id} that you may read{place}. It may have had no GPU, or not have \
             started. An admin can check a node's set-up with `gpu-sampler doctor`"
        ));
        return Ok(ExitCode::FAILURE);
    };
    let text = match options.json {
        true => format!("{}\n", serde_json::json!(record)),
        false => screen::render(&record, options.all),
    };
    Ok(Sink::open(&Format::default(), false)?.write_text(&text).exit(Exit::Complete).into())
}

/// Whether the folder can add nothing to what this node has of the job that we run in. The job then
/// does not touch it, since Slurm drains a node on which a process is stuck at a hung disk.
fn is_all_on_this_node(records: &[Record]) -> bool {
    let is_set = |name: &str| env::var_os(name).is_some();
    let is_first_run_on_one_node = is_set("SLURMD_NODENAME")
        && env::var_os("SLURM_JOB_NUM_NODES").is_some_and(|count| count == "1")
        && env::var_os("SLURM_RESTART_COUNT").is_none_or(|count| count == "0");
    let has_gpus = ["SLURM_JOB_GPUS", "SLURM_STEP_GPUS"].into_iter().any(is_set);
    is_first_run_on_one_node && (!records.is_empty() || !has_gpus)
}

/// A task of an array, or a part of a heterogeneous job, has an id of its own that only Slurm knows.
fn raw_id(id: &str) -> Result<u32, Problem> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    if let (true, Ok(raw)) = (is_number(id), id.parse()) {
        return Ok(raw);
    }
    if !id.split_once(['_', '+']).is_some_and(|(job, part)| is_number(job) && is_number(part)) {
        return Err(usage(format!(
            "{id:?} is no job id. Write one such as 1234, or 1234_7 for a task of an array"
        )));
    }
    let (slurm, jobs) = (Installation::find(), format!("--jobs={id}"));
    let ask = |command, options: &[&str]| -> Option<u32> {
        let listing = slurm.run(command, &[&["--noheader", &jobs], options].concat()).ok()?;
        let mut rows = listing.lines().filter_map(|row| row.split_once('|'));
        rows.find(|(name, _)| *name == id)?.1.parse().ok()
    };
    ask("squeue", &["--array", "--states=all", "--format=%i|%A"])
        .or_else(|| ask("sacct", &["--allocations", "--parsable2", "--format=jobid,jobidraw"]))
        .ok_or_else(|| {
            usage(format!(
                "neither squeue nor sacct knows {id}. Give its raw id, which is its SLURM_JOB_ID"
            ))
        })
}
