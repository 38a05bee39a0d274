//! `status`: every client of the node, from what they publish. It never touches the driver.

mod json;
mod prometheus;
mod table;

use std::time::SystemTime;
use std::{fs, io};

use gpu_sampler_accounting::Step;
use gpu_sampler_client::internals::{Entry, Listed, read_all};
use gpu_sampler_client::{Problem, Settings, State};
use gpu_sampler_os::run_dir::is_unsafe;

use super::args::{Format, StatusOptions};
use super::outcome::Exit;
use super::sink::Sink;
use super::{node, usage};
use crate::job_files::Files;
use crate::job_record::Record;
use crate::site::Site;

struct Overview {
    time: SystemTime,
    is_off: bool,
    clients: Vec<Client>,
    /// Slurm's jobs that are running, where the hooks are set up.
    jobs: Vec<Record>,
    /// How many of them no agent accounts for.
    unattended_jobs: usize,
    /// Their records that the report folder has not taken yet.
    waiting_records: Option<usize>,
    /// Of any client, living or not.
    stuck_pids: Vec<u32>,
}

struct Client {
    pid: u32,
    /// Tells the clients of one process apart.
    number: u32,
    program: String,
    entry: Entry,
}

impl Client {
    fn step(&self) -> Option<&Step> {
        self.entry.step.as_ref()
    }

    /// The job's and the step's.
    fn ids(&self) -> (Option<&String>, Option<&String>) {
        self.step().and_then(|step| step.ids.as_ref()).map(|(job, step)| (job, step)).unzip()
    }

    fn is_up(&self) -> bool {
        self.entry.status.state == State::Running
    }
}

pub fn main(settings: &Settings, site: &Site, options: &StatusOptions) -> Result<Exit, Problem> {
    let format = &options.format;
    let mut sink = Sink::open(format, false)?;
    let folder = &settings.run_dir;
    // No client has run yet if there is no folder. One that cannot be read must not look like that.
    if let Some(error) =
        fs::read_dir(folder).err().filter(|error| error.kind() != io::ErrorKind::NotFound)
    {
        return Err(usage(format!(
            "cannot read the run folder {folder:?}: {error}. Run this as root, or check --run-dir"
        )));
    }
    if is_unsafe(folder) {
        return Err(usage(format!(
            "no client publishes in {folder:?}: it must be root's, no link, and writable by nobody else"
        )));
    }
    // Root writes the metrics, and anybody on the network may then read them.
    let hides_private = format.prometheus && !options.with_private;
    let client = |Listed { pid, number, is_private, mut entry }: Listed| {
        entry.step.take_if(|_| is_private && hides_private);
        entry.step.iter_mut().for_each(Step::update);
        Client { pid, number, program: super::table::name(pid), entry }
    };
    let stuck = node::samplers().into_iter().filter(|sampler| sampler.status.is_stuck());
    let files = Files::new(folder);
    let mut jobs = if hides_private { files.public_records() } else { files.records() };
    // Latest first, since a requeued job is there twice for a moment.
    jobs.reverse();
    jobs.dedup_by(|a, b| a.job_id == b.job_id);
    let overview = Overview {
        time: SystemTime::now(),
        is_off: settings.has_off_file(),
        clients: read_all(folder).into_iter().map(client).collect(),
        jobs,
        unattended_jobs: files.unattended(),
        waiting_records: site.outbox(folder).waiting(),
        stuck_pids: stuck.map(|sampler| sampler.pid).collect(),
    };
    let text = match format {
        Format { json: true, .. } => format!("{}\n", json::render(&overview)),
        Format { prometheus: true, .. } => prometheus::render(&overview),
        _ => table::render(&overview, folder),
    };
    Ok(sink.write_text(&text).exit(Exit::Complete))
}
