//! The agent: one host of the client that samples for all of a node's steps, outside every job.
//!
//! [`planner`] decides, and [`events`] carries that out on the main thread. All that can block has a
//! thread of its own: the driver ([`sampling`]), files ([`accounts`] for steps, and [`jobs`]) and each peer ([`connection`]).

mod account;
mod accounts;
mod caller;
mod checkpoint;
mod claim;
mod connection;
mod detach;
mod events;
mod figures;
pub mod guard;
pub mod hook;
pub mod jobs;
pub mod namespaces;
mod planner;
pub mod relay;
mod sampling;
mod since_poll;
mod syslog;
mod view;
pub mod wire;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use crossbeam_channel::{Receiver, Sender};
use gpu_sampler_client::Settings;
use gpu_sampler_node::procfs;
use gpu_sampler_node::run_dir::{RunDir, SOCKET};
use gpu_sampler_protocol::agent::Request;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::os;
use account::Account;
use accounts::Accounts;
use caller::Identity;
use checkpoint::Checkpoints;
use events::{Agent, Event, Lifetime};
use sampling::Sampling;

/// How often to look at what gives no event: a step without a connection, and the program's file.
const STEP_GLANCE: Duration = Duration::from_millis(200);
const PROGRAM_GLANCE: Duration = Duration::from_secs(2);

/// Runs the node's agent. Returns whether it leaves steps or jobs behind, for a successor.
pub fn run(settings: &Settings, on_demand: bool) -> io::Result<bool> {
    let (epoch, (sender, events)) = (Instant::now(), prepare()?);
    let folder = RunDir::claim(&settings.run_dir)?;
    let _lock = claim::take_lock(&folder, !on_demand)?;
    let listener = claim::listen(&folder)?;
    if on_demand {
        detach::give_up_start_lock();
        let (program, sender) = (settings.binary.clone().unwrap_or_default(), sender.clone());
        spawn(move || stop_when_replaced(program, &sender))?;
    }
    let checkpoints = Checkpoints::new(RunDir::open(&settings.run_dir)?);
    let sampling = Sampling::start(sender.clone(), checkpoints.suspects())?;
    let accounts = Accounts::start(adopt_steps(&checkpoints, &sender)?, checkpoints)?;
    let jobs = jobs::Jobs::start(&settings.run_dir, sender.clone())?;
    spawn(move || connection::accept_all(&listener, &sender))?;

    let lifetime = if on_demand { Lifetime::OnDemand } else { Lifetime::Foreground };
    let leaves_steps = Agent::new(lifetime, epoch, sampling, accounts, Some(jobs)).run(&events);
    folder.remove(SOCKET)?;
    Ok(leaves_steps)
}

/// `gpu-sampler private-agent`, for a caller that may not share the node's.
pub fn run_private() -> ! {
    let socket = detach::connection("private-agent");
    if Identity::of_peer(&socket).is_some_and(|caller| caller.step.is_some()) {
        detach::leave_job();
    }
    detach::fork();
    let run = || -> io::Result<bool> {
        let (epoch, (sender, events)) = (Instant::now(), prepare()?);
        let sampling = Sampling::start(sender.clone(), Vec::new())?;
        let accounts = Accounts::start(Vec::new(), Checkpoints::default())?;
        spawn(move || connection::serve(socket, &sender).unwrap_or(()))?;
        Ok(Agent::new(Lifetime::Private, epoch, sampling, accounts, None).run(&events))
    };
    os::leave(run().is_err().into())
}

/// Has the node's agent, if there is one, forget its strikes and sample now.
pub fn rearm(run_dir: &Path) {
    let _ = RunDir::open(run_dir)
        .and_then(|folder| claim::tell(&folder, &Request::Rearm, claim::PATIENCE));
}

/// Whether the node has an agent that answers.
pub fn is_running(run_dir: &Path) -> bool {
    RunDir::open(run_dir)
        .and_then(|folder| claim::tell(&folder, &Request::Ping, claim::PATIENCE))
        .is_ok()
}

fn prepare() -> io::Result<(Sender<Event>, Receiver<Event>)> {
    os::use_one_heap();
    syslog::install();
    // An agent that has lost a thread would answer, and never sample. Its successor will.
    std::panic::set_hook(Box::new(|panic| {
        log::error!("the agent has a bug: {panic}");
        os::leave(1)
    }));
    let (sender, events) = crossbeam_channel::unbounded();
    let (mut signals, stop) = (Signals::new([SIGTERM, SIGINT])?, sender.clone());
    spawn(move || signals.forever().for_each(|_| _ = stop.send(Event::Stop)))?;
    Ok((sender, events))
}

/// Takes up the steps of an earlier agent at once: they connect only at their next poll.
fn adopt_steps(checkpoints: &Checkpoints, events: &Sender<Event>) -> io::Result<Vec<Account>> {
    let mut accounts = Vec::new();
    for account in checkpoints.steps().into_iter().filter_map(Account::resume) {
        let (id, caller, events) = (account.id(), account.caller.clone(), events.clone());
        if procfs::has_ended(id.pid, id.started) {
            account.close_unseen(checkpoints);
            continue;
        }
        accounts.push(account);
        let _ = events.send(Event::Joined(caller.clone(), None));
        spawn(move || {
            while !procfs::has_ended(id.pid, id.started) {
                thread::sleep(STEP_GLANCE);
            }
            let _ = events.send(Event::Left(caller));
        })?;
    }
    Ok(accounts)
}

/// After an upgrade the guard starts the new program, so that a busy node does not run the old for ever.
fn stop_when_replaced(program: PathBuf, events: &Sender<Event>) {
    let file = || fs::metadata(&program).ok().map(|file| (file.dev(), file.ino()));
    let running = file();
    while file().is_none_or(|installed| Some(installed) == running) {
        thread::sleep(PROGRAM_GLANCE);
    }
    let _ = events.send(Event::Stop);
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().stack_size(512 << 10).spawn(work).map(drop)
}
