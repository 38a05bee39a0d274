//! `status`: every client of the node, from what they publish. It never touches the driver.

mod json;
mod prometheus;
mod table;

use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use gpu_sampler_client::status_file::{Entry, Listed, read_all};
use gpu_sampler_client::{Problem, Settings, State, Totals, Usage};
use gpu_sampler_os::procfs::since_boot;
use gpu_sampler_os::run_dir::is_unsafe;

use super::args::{Format, StatusOptions};
use super::outcome::Exit;
use super::sink::Sink;
use super::{node, usage};
use crate::running::Files;
use crate::site::Site;
use gpu_sampler_records::Record;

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
    /// For a step: its job's id and its own, and what it has used so far.
    job_id: Option<String>,
    step_id: Option<String>,
    totals: Option<Totals>,
}

impl Client {
    fn of(Listed { pid, number, entry }: Listed) -> Self {
        let program = super::table::name(pid);
        Self { pid, number, program, entry, job_id: None, step_id: None, totals: None }
    }

    fn usage(&self) -> Option<Usage> {
        Some(self.totals.as_ref()?.usage)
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
    let stuck = node::samplers().into_iter().filter(|sampler| sampler.status.is_stuck());
    let files = Files::new(folder);
    let mut jobs = files.records(hides_private);
    // Latest first, since a requeued job is there twice for a moment.
    jobs.reverse();
    jobs.dedup_by(|a, b| a.job_id == b.job_id);
    let overview = Overview {
        time: SystemTime::now(),
        is_off: settings.has_off_file(),
        clients: clients(folder, hides_private),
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

/// Those that publish for themselves, and those that an agent serves.
fn clients(folder: &Path, hides_private: bool) -> Vec<Client> {
    let mut clients: Vec<Client> = read_all(folder).into_iter().map(Client::of).collect();
    let files = Files::new(folder);
    for id in files.callers().filter(|id| !id.has_ended()) {
        let Ok(state) = files.caller(id) else { continue };
        let mut client = Client::of(Listed { pid: id.pid, number: 0, entry: state.entry });
        if !hides_private || files.is_caller_public(id) {
            (client.job_id, client.step_id) = state.identity.step.and_then(|step| step.ids).unzip();
            client.totals = state.ledger.map(|ledger| ledger.totals(since_boot()));
        }
        clients.push(client);
    }
    clients.sort_by_key(|client| client.pid);
    clients
}
