//! `job`: what one Slurm job held, used and drew, on all its nodes.

mod merge;
mod screen;
mod steps;

use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;

use gpu_sampler_client::{Problem, Settings};

use super::args::{Format, JobOptions};
use super::outcome::Exit;
use super::sink::Sink;
use super::{complain, report_dir, usage};
use crate::agent::jobs::files::Files;
use crate::job_record::folder;
use crate::site::Site;
use crate::slurm::commands::Installation;
use crate::slurm::job::id_in_environment;

pub fn main(settings: &Settings, site: &Site, options: &JobOptions) -> Result<ExitCode, Problem> {
    let id = match &options.id {
        Some(id) => raw_id(id.trim())?,
        None => id_in_environment().ok_or_else(|| usage("say which job: `gpu-sampler job ID`"))?,
    };
    // This node's own record of a running job is fresher than the one in the folder.
    let mut records = Files::new(&settings.run_dir).records();
    records.retain(|record| record.job_id == id.to_string());
    let folder = match report_dir(options.report_dir.as_deref(), site) {
        Err(problem) if records.is_empty() => return Err(problem),
        folder => folder.ok(),
    };
    records.extend(
        folder.as_ref().map(|folder| read_all(&folder::of_job(folder, id), id)).unwrap_or_default(),
    );

    let Some(record) = merge::latest_job(records).or_else(|| steps::as_job(folder.as_ref()?, id))
    else {
        complain(format!(
            "there is no record of job {id} that you may read in {:?}. It may have had no GPU, or not have \
             started. An admin can check a node's set-up with `gpu-sampler doctor`",
            folder.unwrap_or_default()
        ));
        return Ok(ExitCode::FAILURE);
    };
    let text = match options.json {
        true => format!("{}\n", serde_json::json!(record)),
        false => screen::render(&record, options.all),
    };
    Ok(Sink::open(&Format::default(), false)?.write_text(&text).exit(Exit::Complete).into())
}

/// The files in `folder` that belong to job `id`. One that cannot be used is named and skipped.
fn read_all<T: serde::de::DeserializeOwned>(folder: &Path, id: u32) -> Vec<T> {
    let (prefix, mut found) = (format!("{id}."), Vec::new());
    let files = folder::files(folder, &prefix).unwrap_or_else(|error| {
        if error.kind() != ErrorKind::NotFound {
            complain(format!("cannot read {folder:?}: {error}"));
        }
        Vec::new()
    });
    for (_, path) in files {
        match folder::read(&path, &mut Vec::new()) {
            Ok(record) => found.push(record),
            Err(error) => complain(format!("{path:?} is skipped: {error}")),
        }
    }
    found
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
