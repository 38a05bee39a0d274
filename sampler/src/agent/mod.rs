//! The agent: one host of the client that samples for all of a node's steps, outside every job.
//!
//! [`planner`] decides, and [`main_loop`] carries that out. All that can block has a
//! thread of its own: the driver ([`sampling`]), files ([`accounts`] for steps, and [`jobs`]) and each peer ([`connection`]).
//! [`supervisor`] ends an agent that is stuck or out of date.

mod account;
mod accounts;
mod caller;
mod checkpoint;
mod claim;
mod connection;
mod events;
mod figures;
pub mod guard;
pub mod hook;
mod id;
mod jobs;
mod main_loop;
mod planner;
pub mod relay;
mod return_code;
mod sampling;
mod since_poll;
mod step_record;
mod supervisor;
mod syslog;
mod threads;
mod view;
pub mod wire;

use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam_channel::{Receiver, Sender};
use gpu_sampler_client::Settings;
use gpu_sampler_os::procfs;
use gpu_sampler_os::run_dir::RunDir;
use gpu_sampler_protocol::agent::Request;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::{detach, os};
use account::Account;
use accounts::Accounts;
use caller::Identity;
use checkpoint::Checkpoints;
use events::Event;
pub use main_loop::Departure;
use main_loop::{Agent, Lifetime};
use sampling::Sampling;
use supervisor::{Heartbeat, Supervisor};
use threads::spawn;

/// How often to look at a step without a connection, whose end gives no event.
const STEP_PAUSE: Duration = Duration::from_millis(200);

/// Runs the node's agent.
pub fn run(settings: &Settings, on_demand: bool) -> io::Result<Departure> {
    let epoch = Instant::now();
    let (sender, events) = prepare()?;
    let folder = RunDir::claim(&settings.run_dir)?;
    let lock = claim::take_lock(&folder, !on_demand)?;
    let listener = claim::listen(&folder)?;
    if on_demand {
        detach::give_up_start_lock();
    }
    let program = settings.binary.clone().filter(|_| on_demand);
    let mut supervisor = Supervisor::new(settings.run_dir.clone(), &lock, program)?;
    let checkpoints = Checkpoints::new(&settings.run_dir);
    let sampling = Sampling::start(sender.clone(), checkpoints.suspects())?;
    let steps = adopt_steps(&checkpoints, &sender)?;
    let accounts = Accounts::start(steps, checkpoints, supervisor.watch("steps"))?;
    let jobs = jobs::Jobs::start(&settings.run_dir, sender.clone(), supervisor.watch("jobs"))?;
    let main_thread = sender.clone();
    spawn(move || {
        supervisor.run();
        let _ = main_thread.send(Event::Outdated);
    })?;
    spawn(move || connection::accept_all(&listener, &sender))?;

    let lifetime = if on_demand { Lifetime::OnDemand } else { Lifetime::Foreground };
    let departure = Agent::new(lifetime, epoch, sampling, accounts, Some(jobs)).run(&events);
    claim::stop_listening(&folder, &lock)?;
    Ok(departure)
}

/// `gpu-sampler private-agent`, for a caller that may not share the node's.
pub fn run_private() -> ! {
    let socket = detach::connection("private-agent");
    if Identity::of_peer(&socket).is_some_and(|caller| caller.step.is_some()) {
        detach::leave_job();
    }
    detach::fork();
    let run = || -> io::Result<Departure> {
        let (epoch, (sender, events)) = (Instant::now(), prepare()?);
        let sampling = Sampling::start(sender.clone(), Vec::new())?;
        let accounts = Accounts::start(Vec::new(), Checkpoints::default(), Heartbeat::default())?;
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
                thread::sleep(STEP_PAUSE);
            }
            let _ = events.send(Event::Left(caller));
        })?;
    }
    Ok(accounts)
}
