//! `job`: what a Slurm job held, used and drew, on all its nodes.

mod gpu_table;
pub mod reader;
mod screen;

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, thread};

use gpu_sampler_client::{Problem, Settings};
use gpu_sampler_cluster::document::Document;
use gpu_sampler_cluster::find::Found;
use gpu_sampler_cluster::ids::{Label, Wanted};
use gpu_sampler_cluster::job::{self, Job};
use gpu_sampler_cluster::slurm::{self, Facts, Listing, SlurmJob};
use gpu_sampler_records::{Record, State};
use jiff::Timestamp;

use super::args::Format;
use super::cluster_args::JobOptions;
use super::outcome::Exit;
use super::sink::Sink;
use super::units::plain;
use super::{complain, report_dir, unreadable, usage};
use crate::running::Files;
use crate::site::Site;
use crate::slurm::commands::Installation;
use crate::slurm::job::id_in_environment;

/// Once Slurm has ended a job, `--wait` waits this long for its last records.
const RECORD_WAIT: Duration = Duration::from_secs(20);
/// The pauses of `--wait` grow from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

struct Search<'a> {
    settings: &'a Settings,
    site: &'a Site,
    options: &'a JobOptions,
}

/// One look at Slurm and at the folder.
struct Look {
    jobs: Vec<Option<Job>>,
    of_slurm: Vec<SlurmJob>,
    complaints: Vec<String>,
}

pub fn main(settings: &Settings, site: &Site, options: &JobOptions) -> Result<ExitCode, Problem> {
    let search = Search { settings, site, options };
    if options.ids.is_empty() {
        let id = id_in_environment().ok_or_else(|| usage("say which job: `gpu-sampler job ID`"))?;
        // Under `set -e`, a failure in a script's trap would become that of the job.
        if let Err(problem) = search.own_job(id) {
            complain(problem);
        }
        return Ok(ExitCode::SUCCESS);
    }
    let words: Result<Vec<_>, _> = options.ids.iter().map(|word| Wanted::parse_all(word)).collect();
    let wanted = words.map_err(usage)?.concat();
    let (mut pause, mut over_since) = (FIRST_PAUSE, None);
    loop {
        let look = search.look(&wanted)?;
        let is_running =
            |job: &Job| look.of_slurm.is_empty() && job.record().state == State::Running;
        let is_over = look.of_slurm.iter().all(SlurmJob::is_over)
            && !look.jobs.iter().flatten().any(is_running);
        let may_come = look.of_slurm.iter().any(SlurmJob::had_gpus);
        let is_final = look.jobs.iter().all(|job| job.as_ref().map_or(!may_come, Job::is_final));
        if is_over && over_since.is_none() {
            (over_since, pause) = (Some(Instant::now()), FIRST_PAUSE);
        }
        if !options.wait
            || over_since.is_some_and(|since| is_final || since.elapsed() >= RECORD_WAIT)
        {
            return search.show(&wanted, look);
        }
        thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause.mul_f32(1.3));
    }
}

impl Search<'_> {
    /// It asks Slurm nothing, since every job of a cluster may do this.
    fn own_job(&self, id: u32) -> Result<ExitCode, Problem> {
        let (wanted, variable) = ([Wanted::Raw(id)], |name| env::var(name).ok());
        let found = self.find(&wanted, true)?;
        let mut job = Job::gather(&wanted[0], &[], &found);
        if let Some(job) = &mut job {
            let task = variable("SLURM_ARRAY_JOB_ID").zip(variable("SLURM_ARRAY_TASK_ID"));
            let label = task.and_then(|(array, task)| Label::parse(&format!("{array}_{task}")));
            job.facts = Facts {
                label,
                name: variable("SLURM_JOB_NAME"),
                qos: variable("SLURM_JOB_QOS"),
                state: None,
            };
        }
        self.show(
            &wanted,
            Look { jobs: vec![job], of_slurm: Vec::new(), complaints: found.complaints },
        )
    }

    fn look(&self, wanted: &[Wanted]) -> Result<Look, Problem> {
        let ids: Vec<String> = wanted.iter().map(Wanted::to_string).collect();
        let Listing { jobs: mut of_slurm, failure } = slurm::by_ids(&Installation::find(), &ids)
            .unwrap_or_else(|error| Listing { jobs: Vec::new(), failure: Some(error) });
        let failure = failure.filter(|error| error.kind() != std::io::ErrorKind::NotFound);
        let doubt =
            failure.map(|it| format!("{it}, so other tasks or parts of the job may be left out"));
        of_slurm.retain(|job| wanted.iter().any(|it| it.takes(job.id, job.facts.label)));
        let mut found = self.find(
            &wanted.iter().flat_map(|it| job::resolve(it, &of_slurm)).collect::<Vec<_>>(),
            false,
        )?;
        if let Some(owner) = self.options.owner {
            found.records.values_mut().for_each(|all| all.retain(|it| it.uid == Some(owner)));
            found.of_steps.clear();
        }
        let gather = |wanted| {
            let mut job = Job::gather(wanted, &of_slurm, &found)?;
            let is_plain = matches!(job.facts.label, Some(Label::Plain(_)));
            if let (Some(doubt), Wanted::Whole(_), false) = (&doubt, wanted, is_plain) {
                job.note(doubt.clone());
            }
            Some(job)
        };
        let jobs = wanted.iter().map(gather).collect();
        Ok(Look { jobs, of_slurm, complaints: doubt.into_iter().chain(found.complaints).collect() })
    }

    fn find(&self, wanted: &[Wanted], is_own_job: bool) -> Result<Found, Problem> {
        // This node's own record of a running job is fresher than the one in the folder.
        let mut local = Files::new(&self.settings.run_dir).records(false);
        local.retain(|record| {
            record.job_id.parse().is_ok_and(|id| wanted.iter().any(|it| it.takes(id, None)))
        });
        let mut found = Found::default();
        match report_dir(&self.options.folder, self.site) {
            _ if is_own_job && is_all_on_this_node(&local) => {}
            Ok(folder) => {
                match reader::read(folder, wanted).map_err(|error| unreadable(folder, &error)) {
                    Ok(read) => found = read,
                    Err(problem) if local.is_empty() => return Err(problem),
                    Err(problem) => found.complaints.push(problem.to_string()),
                }
            }
            Err(problem) if local.is_empty() => return Err(problem),
            // A node needs no folder to tell of its own running job.
            Err(_) => {}
        }
        local.into_iter().for_each(|record| found.add(record));
        Ok(found)
    }

    fn show(&self, wanted: &[Wanted], look: Look) -> Result<ExitCode, Problem> {
        look.complaints.iter().take(20).for_each(|it| complain(plain(it, 1000)));
        let (format, now) =
            (Format { json: self.options.json, ..Format::default() }, Timestamp::now());
        let (mut sink, mut exit) = (Sink::open(&format, false)?, Exit::Complete);
        for (wanted, job) in wanted.iter().zip(look.jobs) {
            let Some(job) = job else {
                let place =
                    report_dir(&self.options.folder, self.site).map(|it| format!(" in {it:?}"));
                complain(format!(
                    "there is no record of job {wanted} that you may read{}. It may have had no GPU, or not have \
                     started. An admin can check a node's set-up with `gpu-sampler doctor`",
                    place.unwrap_or_default()
                ));
                exit = Exit::Partial;
                continue;
            };
            let text = match self.options.json {
                true => serde_json::to_string(&Document::of(&job, now)).map_err(usage)? + "\n",
                false => screen::render(&job, self.options.all, now),
            };
            exit = sink.write_text(&text).exit(exit);
        }
        Ok(exit.into())
    }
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
